"""Searches on one real cluster, in an order that starts few processes.

The tests that need both nodes come first, and the last of them kills one. Those that kill workers follow.
"""

import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import sklearn
from manual import RAY_PAGE, get_code_blocks
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.tree import DecisionTreeClassifier
from waiting import wait_until

from ray_backend.support import FitLog, PeakEstimator, X, Y, has_exited
from sail_strategies.search import BayesHalvingSearchCV, GridSearchCV
from sail_strategies.search.ray import RayBackend, TuneSearchCV
from sail_strategies.search.ray.driver import RAY_HOME_DIRECTORY, find_driver

pytestmark = pytest.mark.xdist_group("ray")

DEFAULT_GRID = {"x": list(range(5, 9))}


@pytest.fixture
def backend_spec(cluster):
    return {"name": "ray", "address": cluster.address}


def fit_grid_search(backend, on_fit=None, param_grid=DEFAULT_GRID, **settings):
    settings = {"cv": 2, "refit": False, "backend": backend, **settings}
    return GridSearchCV(PeakEstimator(on_fit=on_fit), param_grid, **settings).fit(X, Y)


def fit_tune_search(backend, param_grid=DEFAULT_GRID, on_fit=None, **settings):
    settings = {"cv": 2, "refit": False, "random_state": 0, "backend": backend, **settings}
    return TuneSearchCV(PeakEstimator(on_fit=on_fit), param_grid, **settings).fit(X, Y)


def list_candidates(search, row_count):
    results = search.cv_results_
    return [
        params
        for params, size in zip(results["params"], results["n_resources"], strict=True)
        if size == row_count
    ]


def test_fits_run_on_both_nodes_and_workers_are_reused(cluster, backend_spec, tmp_path):
    cluster.set_node_count(2)
    log = FitLog(tmp_path, node_count=2)
    assert fit_grid_search(backend_spec, log).best_params_ == {"x": 7}
    fit_grid_search("ray", log)
    assert len(log.read_column("pid")) == 16
    assert len(set(log.read_column("node"))) == len(set(log.read_column("pid"))) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_seeded_search_matches_local_result_and_pickles_data_once(backend_spec):
    pickled_lengths = []

    class Rows(list):
        def __reduce__(self):
            pickled_lengths.append(len(self))
            return list, (self[:],)

    rows, y = make_classification(300, n_features=6, random_state=0)
    param_grid = {"max_depth": [1, 2, 3, 5, 8], "min_samples_leaf": [-1, 1, 5, 20]}  # -1 fails.
    search = BayesHalvingSearchCV(
        DecisionTreeClassifier(random_state=0), param_grid, data_zones=2, random_state=1
    )
    local = search.set_params(cv=2).fit(rows, y).cv_results_
    remote = search.set_params(backend=backend_spec).fit(Rows(rows.tolist()), y).cv_results_
    for column in ("params", "n_resources", "mean_test_score", "rank_test_score", "error"):
        np.testing.assert_array_equal(remote[column], local[column])
    assert pickled_lengths == [300]


def test_workers_inherit_import_paths_and_settings(backend_spec, tmp_path, monkeypatch):
    (tmp_path / "my_checks.py").write_text(
        "import sklearn\ndef check(model):\n    assert sklearn.get_config()['transform_output'] == 'pandas'"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from my_checks import check

    with sklearn.config_context(transform_output="pandas"):
        assert (
            fit_grid_search(backend_spec, param_grid={"on_fit": [check]}, error_score="raise").best_score_
            == -7
        )
    with pytest.raises(AssertionError) as caught:
        fit_grid_search(backend_spec, param_grid={"on_fit": [check]}, error_score="raise", cv=[([0], [1])])
    assert "my_checks.py" in caught.value.__notes__[0]
    del sys.modules["my_checks"]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"backend": "local"}, ValueError, "Ray only"),
        ({"searcher": "optunna"}, ValueError, "optuna"),
        ({"scheduler": "ashaa"}, ValueError, "asha"),
        ({"backend": {"name": "ray", "cpus_per_trail": 1}}, ValueError, "cpus_per_trial"),
        ({"backend": {"name": "ray", "max_concurrent": 0}}, ValueError, "max_concurrent"),
        ({"backend": RayBackend("127.0.0.1")}, ValueError, "host:port"),
        ({"backend": RayBackend(cpus_per_trial=2, node_timeout=0)}, RuntimeError, "Lower cpus_per_trial"),
    ],
)
def test_invalid_parameter_is_named_in_error(backend_spec, settings, error, message):
    with pytest.raises(error, match=message):
        fit_tune_search(**{"backend": backend_spec, **settings})


def test_unreachable_address_raises_connection_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"No Ray cluster answers at {address}"):
            fit_grid_search(RayBackend(address))


def test_driver_overrides_the_variables_under_which_ray_connects_outwards(cluster, monkeypatch):
    """With "0" in the first, `ray.util.get_node_ip_address` asks for no route to a public address."""
    driver = find_driver(cluster.address)
    names = ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"]
    for name in names:
        monkeypatch.setenv(name, "1")
    assert driver(lambda: [os.environ[name] for name in names]) == ["0", "0"]
    assert (RAY_HOME_DIRECTORY / "ray_bootstrap_config.yaml").read_text().splitlines()[-1] == "{}"


def test_error_of_ray_reaches_the_program_as_a_runtime_error(cluster):
    def raise_ray_error():
        from ray.exceptions import GetTimeoutError

        raise GetTimeoutError("no reply")

    with pytest.raises(RuntimeError, match="GetTimeoutError: no reply") as caught:
        find_driver(cluster.address)(raise_ray_error)
    assert type(caught.value) is RuntimeError


def test_manual_page_runs(cluster, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(get_code_blocks(RAY_PAGE, "python")), "utf-8")
    assert runpy.run_path(str(script), run_name="__main__")["on_ray"].backend == "ray"


def test_fit_reserves_gpu(backend_spec, tmp_path):
    log = FitLog(tmp_path)
    fit_grid_search({**backend_spec, "gpus_per_trial": 1}, log, {}, cv=[([0], [1])])
    assert log.read_column("gpus") == ["1"]


def test_fit_is_retried_after_node_loss(cluster, backend_spec, tmp_path):
    cluster.set_node_count(2)
    log = FitLog(tmp_path, node_count=2)
    blocked_marker = tmp_path / "blocked"

    def block_on_second_node(model):
        import ray

        log(model)
        node_id = ray.get_runtime_context().get_node_id()
        if any(node["NodeID"] == node_id and "GPU" not in node["Resources"] for node in ray.nodes()):
            blocked_marker.touch()
            time.sleep(600)

    def kill_node_once_blocked():
        wait_until(blocked_marker.exists)
        cluster.kill_second_node()

    threading.Thread(target=kill_node_once_blocked, daemon=True).start()
    search = fit_grid_search(backend_spec, block_on_second_node)
    assert search.cv_results_["error"] == [None] * 4
    assert len(log.read_column("node")) == 8 + 1


def test_tune_prunes_poor_and_failing_candidates_without_output(backend_spec, capfd):
    param_grid = [{"x": list(range(3, 12))}, {"x": ["not a number"], "variant": ["a"]}]
    with pytest.warns(UserWarning, match="TypeError"):
        search = fit_tune_search({**backend_spec, "max_concurrent": 1}, param_grid, searcher="optuna")
    assert search.best_params_ == {"x": 7}
    assert len(list_candidates(search, 20)) == 10 > len(list_candidates(search, 60)) + 1
    assert capfd.readouterr() == ("", "")
    assert not Path("~/ray_results").expanduser().exists()


def test_paused_tune_trial_resumes_at_next_rung(backend_spec, tmp_path):
    log = FitLog(tmp_path)
    backend = {**backend_spec, "max_concurrent": 1}
    search = fit_tune_search(backend, {"x": range(4, 9)}, log, scheduler="hyperband", data_zones=2)
    assert search.best_params_ == {"x": 7}
    assert len(log.read_column("pid")) == 2 * len(search.cv_results_["params"]) < 2 * 10


def test_time_budget_cancels_running_fit(backend_spec, tmp_path):
    log = FitLog(tmp_path, node_count=3)  # Never reached, so the fit runs until it is ended.
    param_grid = {"on_fit": [log, lambda model: wait_until(lambda: log.read_column("pid"))]}
    search = fit_grid_search({**backend_spec, "cpus_per_trial": 0.5}, param_grid=param_grid, time_budget=0.2)
    assert search.best_index_ == 1
    wait_until(lambda: has_exited(int(log.read_column("pid")[0])))


def test_candidate_fails_after_max_retries(backend_spec, tmp_path):
    def kill_worker(model):
        with (tmp_path / "attempts").open("a") as file:
            file.write("x")
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.warns(FitFailedWarning, match="worker died"):
        search = fit_grid_search(
            {**backend_spec, "max_retries": 1}, param_grid={"on_fit": [kill_worker, None]}, cv=[([0], [1])]
        )
    assert search.best_params_ == {"on_fit": None}
    assert (tmp_path / "attempts").read_text() == "xx"


def test_sigint_cancels_running_fits(backend_spec, tmp_path):
    log = FitLog(tmp_path, node_count=3)

    def send_interrupt():
        wait_until(lambda: log.read_column("pid"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fit_grid_search({**backend_spec, "max_concurrent": 1}, log)
    wait_until(lambda: has_exited(int(log.read_column("pid")[0])), 60)


def test_search_uses_cluster_from_ray_init(cluster, tmp_path):
    script = Path(__file__).with_name("connected_script.py")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, script, cluster.address], check=True, cwd=tmp_path, env=environment)
