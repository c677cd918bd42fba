"""The package is imported inside the fixtures, so that the thread limits are set before NumPy loads."""

import compileall
import gc
import os
import signal
from contextlib import chdir
from importlib.util import find_spec

import pytest

LONG_GROUPS = ("ray", "forks", "tests.test_docs", "browser", "jobs")
"""The xdist groups that take longest. If one of them started last, the other workers would be idle."""
GC_ALLOCATION_THRESHOLD = 50_000
"""Allocations between two garbage collections. The default is 700 to 2,000."""

# The test processes already fill the cores, and threads that wait for each other make fits many times slower.
os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")})

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package anew."""
    if not hasattr(config, "workerinput"):
        (package,) = find_spec("sail_strategies").submodule_search_locations
        compileall.compile_dir(package, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports create lives to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        gc.set_threshold(GC_ALLOCATION_THRESHOLD)


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own implementation of this hook.
def pytest_collection_modifyitems(items):
    """Start the `LONG_GROUPS` first, and keep each file's other tests in one worker.

    Otherwise every worker builds the file's fixtures, imports its libraries and compiles its kernels.
    """
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    items.sort(key=get_group_rank)


def get_group_rank(item):
    (group,) = item.get_closest_marker("xdist_group").args
    return LONG_GROUPS.index(group) if group in LONG_GROUPS else len(LONG_GROUPS)


@pytest.fixture(scope="session", autouse=True)
def leave_the_checkout(tmp_path_factory):
    """`python -c`, the fork server and Ray's workers import from their working directory first.

    In the checkout, they would test that copy of the package, and compile its modules and kernels again.
    """
    with chdir(tmp_path_factory.mktemp("working_directory")):
        yield


@pytest.fixture(autouse=True)
def forget_strategies_defined_by_a_test():
    from sail_strategies.strategies import PipelineStrategy

    before = dict(PipelineStrategy.defined_strategies)
    yield
    PipelineStrategy.defined_strategies.clear()
    PipelineStrategy.defined_strategies.update(before)


@pytest.fixture(autouse=True)
def only_other_libraries_make_a_load_recover(monkeypatch):
    """A recovered model works, and so would hide a break of the format from every other test."""
    from sail_strategies import auto_pipeline

    def load_state(path, load_unchecked=auto_pipeline.load_state):
        loaded = load_unchecked(path)
        recovery = loaded.recovery_event
        if recovery and recovery.details["saved_with"] == recovery.details["loaded_with"]:
            pytest.fail(f"The model had to be recovered: {recovery.details['error']}")
        return loaded

    monkeypatch.setattr(auto_pipeline, "load_state", load_state)
