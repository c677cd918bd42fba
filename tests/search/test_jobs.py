import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from concurrent.futures import CancelledError
from functools import partial

import psutil
import pytest
import sklearn
from ray_backend.support import has_exited
from waiting import wait_until

from sail_strategies.search.jobs import WorkerDiedError, start_job

pytestmark = pytest.mark.xdist_group("jobs")


def test_job_runs_in_reused_worker_process():
    first = start_job(os.getpid).result()
    assert first != os.getpid()
    assert start_job(os.getpid).result() == first


def test_job_copies_its_data_at_start_and_is_pending_until_it_returns(tmp_path):
    rows = [1, 2]
    release_file = tmp_path / "release"

    def work():
        while not release_file.exists():
            time.sleep(0.01)
        print("output that must not corrupt the reply")
        return sum(rows)

    job = start_job(work)
    rows.append(100)
    assert not job.done()
    release_file.touch()
    wait_until(job.done)
    job.cancel()
    assert job.result() == 3


def test_result_uses_callers_class_without_rebinding_methods():
    class Local:
        def method(self):
            return 1

    method = Local.method
    assert type(start_job(Local).result()) is Local
    assert Local.method is method


def test_job_inherits_working_directory_import_paths_and_settings(tmp_path, monkeypatch):
    (tmp_path / "local_module.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SET_LATER", "yes")
    assert start_job(partial(os.getenv, "SET_LATER")).result() == "yes"

    def work():
        import local_module

        return local_module.VALUE, os.listdir(), sklearn.get_config()["transform_output"]  # noqa: PTH208

    with sklearn.config_context(transform_output="pandas"):
        value, files, output = start_job(work).result()
    assert (value, output) == (7, "pandas")
    assert "local_module.py" in files
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="careful"):
        start_job(partial(warnings.warn, "careful")).result()


def test_exception_is_reraised_with_worker_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        start_job(lambda: 1 / 0).result()
    assert "<lambda>" in caught.value.__notes__[0]


def test_unpicklable_input_result_or_exception_raises():
    class UnpicklableError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def raise_unpicklable(*arguments):
        raise UnpicklableError(*arguments)

    def raise_with_lock():
        raise ValueError("locked", threading.Lock())

    with pytest.raises(TypeError, match="pickle"):
        start_job(threading.Lock().acquire)
    with pytest.raises(TypeError, match="pickle"):
        start_job(lambda: threading.Lock()).result()
    with pytest.raises(RuntimeError, match="this and that"):
        start_job(partial(raise_unpicklable, "this", "that")).result()
    with pytest.raises(RuntimeError, match=r"ValueError.*locked"):
        start_job(raise_with_lock).result()


def test_worker_exit_raises_worker_died_error():
    with pytest.raises(WorkerDiedError, match="exit code 3"):
        start_job(partial(os._exit, 3)).result()


def test_cancel_terminates_worker_and_children(tmp_path):
    pid_file = tmp_path / "pids"

    def work():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        pid_file.write_text(f"{os.getpid()} {child.pid}")
        child.wait()

    job = start_job(work)
    wait_until(lambda: pid_file.exists() and pid_file.read_text())
    job.cancel()
    wait_until(lambda: all(has_exited(int(pid)) for pid in pid_file.read_text().split()))
    assert job.done()
    with pytest.raises(CancelledError):
        job.result()


def test_garbage_collected_job_is_cancelled():
    before = set(psutil.Process().children())
    job = start_job(partial(time.sleep, 600))
    (worker,) = set(psutil.Process().children()) - before
    del job
    assert has_exited(worker.pid)


SCRIPT = """
    import sys, time
    from joblib import Parallel, delayed
    from sail_strategies.search.jobs import start_job

    class Work:
        def __call__(self):
            Parallel(n_jobs=2)(delayed(abs)(n) for n in range(2))
            open("started", "w").close()
            time.sleep(600)

    job = start_job(Work())
    try:
        sys.stdin.read()
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_script_without_main_guard_leaves_no_processes(tmp_path, signal_number):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as script:
        wait_until((tmp_path / "started").exists)
        descendants = psutil.Process(script.pid).children(recursive=True)
        os.killpg(script.pid, signal_number)
        _, stderr = script.communicate(timeout=60)
    assert len(descendants) >= 3
    wait_until(lambda: all(has_exited(process.pid) for process in descendants))
    assert stderr == b""
