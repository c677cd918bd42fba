"""A saved model resumes exactly, recovers from library upgrades, and is never left half written."""

import contextlib
import copy
import io
import json
import os
import pickle
import signal
import sys
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
from forks import run_script
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from streams import (
    BUILT_IN,
    GRID,
    ScriptedDetector,
    get_events,
    make_linear_stream,
    make_river_pipeline,
    make_small_model,
    run_stream,
)

from sail_strategies import ModelFileError, SAILAutoPipeline

X, Y = make_linear_stream(900, flips=[450])
PICKLE_OF_MISSING_MODULE = b"cmissing_module\nClass\n."
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses fork and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sail"


@pytest.fixture(scope="module")
def trained_model():
    model = make_small_model()
    run_stream(model, X, Y)
    return model


@pytest.fixture
def saved_model(trained_model, path):
    trained_model.save_model(path)
    return trained_model


def save_and_load(model):
    file = io.BytesIO()
    model.save_model(file)
    return SAILAutoPipeline.load_model(file)


def rewrite_members(path, suffix, transform):
    """Apply `transform` to the content of each zip member whose name ends with `suffix`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, transform(content) if name.endswith(suffix) else content)


def simulate_library_upgrade(path, transform_pickle):
    """Apply `transform_pickle` to each pickle, and record scikit-learn 0.1.0 as their writer."""

    def set_old_version(content):
        manifest = json.loads(content)
        manifest["versions"]["scikit-learn"] = "0.1.0"
        return json.dumps(manifest)

    rewrite_members(path, "manifest.json", set_old_version)
    rewrite_members(path, ".pkl", transform_pickle)


@pytest.mark.parametrize("strategy", ["DetectAndIncrement", "DetectAndWarmStart", "DetectAndBlend"])
def test_built_in_models_resume_exactly_with_pending_rows(strategy):
    frame = pd.DataFrame(X, columns=list("abc")).assign(level=np.where(X[:, 0] > 0, "high", None))
    y = np.array(["no", "yes"])[Y]
    settings = {"search_data_size": 200, "scoring": ["Accuracy", "ROCAUC"], "random_state": 0, "effort": 0.3}
    uninterrupted = SAILAutoPipeline(pipeline_strategy=strategy, **settings).train(frame[:100], y[:100])
    resumed = SAILAutoPipeline(pipeline_strategy=strategy, **settings).train(frame[:100], y[:100])
    for ids in np.split(np.arange(100, 700), 5):
        assert np.array_equal(
            resumed.observe(frame.iloc[ids], ids), uninterrupted.observe(frame.iloc[ids], ids)
        )
        resumed = save_and_load(resumed)
        resumed.label(ids, y[ids])
        uninterrupted.label(ids, y[ids])
    assert np.array_equal(resumed.predict_proba(frame), uninterrupted.predict_proba(frame))
    assert resumed.metrics == uninterrupted.metrics
    assert resumed.events == uninterrupted.events


@pytest.mark.parametrize(
    ("strategy", "detector"),
    [(strategy, None) for strategy in BUILT_IN if strategy != "PrequentialTraining"]
    + [("DetectAndRetrain", name) for name in ("KSWIN", "DDM", "PageHinkley", "HDDMW", "DummyDriftDetector")],
)
def test_strategies_and_detectors_resume_exactly(strategy, detector):
    uninterrupted = make_small_model(strategy, drift_detector=detector)
    run_stream(uninterrupted, X, Y)
    resumed = make_small_model(strategy, drift_detector=detector)
    run_stream(resumed, X[:400], Y[:400])
    resumed = save_and_load(resumed)
    run_stream(resumed, X[400:], Y[400:])
    assert resumed.events == uninterrupted.events
    assert get_events(uninterrupted, "drift") or strategy == "PeriodicRestart"
    assert np.array_equal(resumed.predict_proba(X), uninterrupted.predict_proba(X))


def test_unfitted_model_keeps_settings_and_extras(path):
    make_small_model("PeriodicRestart").save_model(path, extras={"offset": 12})
    model = SAILAutoPipeline.load_model(path)
    assert model.pipeline_strategy == "PeriodicRestart"
    assert model.pipeline_params_grid == GRID
    assert model.extras == {"offset": 12}
    assert np.array_equal(run_stream(model, X, Y), run_stream(make_small_model("PeriodicRestart"), X, Y))


@pytest.mark.xdist_group("forks")
def test_strategy_defined_in_a_script_loads_in_another_process(path):
    script = f"""
import numpy as np
from sail_strategies import SAILAutoPipeline
from sail_strategies.strategies import PeriodicRestart

class BatchCounter(PeriodicRestart):
    batch_count = 0
    def _cumulative_scoring(self, rows, prediction):
        self.batch_count += 1
        super()._cumulative_scoring(rows, prediction)

model = SAILAutoPipeline(pipeline_strategy="BatchCounter")
model.train(np.eye(3), [0, 1, 1]).train(np.eye(3), [0, 1, 1]).save_model({str(path)!r})
"""
    run_script(script)
    assert SAILAutoPipeline.load_model(path).train(X[:5], Y[:5]).strategy.batch_count == 2


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_default_resumes_exactly_with_entities_text_and_delayed_labels(task):
    generator = np.random.default_rng(0)
    shops = generator.choice([f"shop {number}" for number in range(12)], 900)
    words = generator.choice(["late", "good", "cold", "wet", "odd"], (900, 6))
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        shop=shops,
        when=pd.date_range("2024-03-20", periods=900, freq="h", tz="Europe/Paris"),
        note=[" ".join(row_words) for row_words in words],
    )
    y = Y if task == "classification" else X[:, 0] + 5 * Y
    settings = {"entities": ["shop"], "time_column": "when", "search_data_size": 200, "random_state": 0}
    uninterrupted = SAILAutoPipeline(task=task, effort=0.3, **settings).train(frame[:150], y[:150])
    resumed = copy.deepcopy(uninterrupted)
    for start in range(210, 630, 60):
        unlabelled = slice(start, start + 60)
        labelled = slice(start - 60, start)
        assert np.array_equal(resumed.predict(frame[unlabelled]), uninterrupted.predict(frame[unlabelled]))
        resumed = save_and_load(resumed)
        resumed.train(frame[labelled], y[labelled])
        uninterrupted.train(frame[labelled], y[labelled])
        assert resumed.metrics == uninterrupted.metrics
    assert resumed.events == uninterrupted.events
    assert resumed.feature_importances() == uninterrupted.feature_importances()
    predict = (
        SAILAutoPipeline.predict_proba if task == "classification" else SAILAutoPipeline.predict_interval
    )
    assert np.array_equal(predict(resumed, frame[870:]), predict(uninterrupted, frame[870:]))


def test_prefitted_pipeline_is_saved_before_any_label():
    pipeline = LogisticRegression().fit(X[:400], Y[:400])
    model = SAILAutoPipeline(pipeline)
    model.observe(X[:5], range(5))
    assert np.array_equal(save_and_load(model).predict(X), pipeline.predict(X))


@pytest.mark.parametrize(
    "pipeline", [make_pipeline(StandardScaler(), LogisticRegression(C=0.5)), make_river_pipeline()]
)
@pytest.mark.parametrize("strategy", ["DetectAndRetrain", "DetectAndBlend"])
def test_estimators_that_fail_to_unpickle_are_refitted(strategy, pipeline, path):
    model = make_small_model(strategy, pipeline=pipeline)
    run_stream(model, X, Y)
    model.save_model(path)
    simulate_library_upgrade(path, lambda content: PICKLE_OF_MISSING_MODULE)
    events = []
    loaded = SAILAutoPipeline.load_model(path, callbacks=events.append)
    assert events[-1].kind == "recovered"
    assert "missing_module" in events[-1].details["error"]
    assert loaded.best_params == model.best_params
    assert loaded.metrics == model.metrics
    assert loaded.score(X[-200:], Y[-200:]) > 0.85
    run_stream(loaded, X[450:], Y[450:])
    assert (run_stream(loaded, X[:450], Y[:450])[-100:] == Y[350:450]).mean() > 0.8


@pytest.mark.parametrize(
    "break_estimator",
    [
        lambda estimator: vars(estimator).pop("tol"),
        lambda estimator: vars(estimator).pop("intercept_", None),
        lambda estimator: vars(estimator).update(max_iter=-1),
    ],
    ids=["lacks a parameter", "cannot predict", "has a default that is now invalid"],
)
@pytest.mark.parametrize("strategy", ["DetectAndRetrain", "DetectAndBlend"])
def test_estimators_that_unpickle_but_fail_in_use_are_refitted(strategy, break_estimator, path):
    def transform_pickle(content):
        value = pickle.loads(content)
        if isinstance(value, LogisticRegression):
            break_estimator(value)
        return pickle.dumps(value)

    make_small_model(strategy, pipeline=LogisticRegression(C=0.5)).train(X[:400], Y[:400]).save_model(path)
    simulate_library_upgrade(path, transform_pickle)
    loaded = SAILAutoPipeline.load_model(path)
    assert loaded.events[-1].details["refitted"]
    assert loaded.best_pipeline.C == 0.5
    assert loaded.score(X[:400], Y[:400]) > 0.9
    assert (run_stream(loaded, X[400:], Y[400:])[-100:] == Y[-100:]).mean() > 0.8
    assert "fit_failed" not in loaded.event_counts


def test_failed_refit_raises_with_library_versions(path, monkeypatch):
    make_small_model(pipeline=LogisticRegression()).train(X[:400], Y[:400]).save_model(path)
    simulate_library_upgrade(path, lambda content: PICKLE_OF_MISSING_MODULE)
    monkeypatch.setattr(LogisticRegression, "fit", lambda *arguments: 1 / 0)
    with pytest.raises(ModelFileError, match=r"ZeroDivision.*saved under scikit-learn 0.1.0, and 1"):
        SAILAutoPipeline.load_model(path)


def test_setting_from_a_missing_module_raises(path, monkeypatch):
    make_small_model(drift_detector=ScriptedDetector(5)).train(X[:300], Y[:300]).save_model(path)
    monkeypatch.setitem(sys.modules, "streams", None)
    with pytest.raises(ModelFileError, match=r"setting that cannot be loaded.*streams"):
        SAILAutoPipeline.load_model(path)


def test_unloadable_extra_or_detector_does_not_change_predictions(saved_model, path):
    def transform_pickle(content):
        is_detector_or_extra = b"ADWIN" in content or b"\x05range" in content
        return PICKLE_OF_MISSING_MODULE if is_detector_or_extra else content

    saved_model.save_model(path, {"range": range(3)})
    simulate_library_upgrade(path, transform_pickle)
    loaded = SAILAutoPipeline.load_model(path)
    assert loaded.extras == {"range": None}
    assert not loaded.events[-1].details["refitted"]
    assert np.array_equal(loaded.predict_proba(X), saved_model.predict_proba(X))


def test_conftest_fails_a_recovery_under_unchanged_libraries(saved_model, path):
    rewrite_members(path, ".pkl", lambda content: PICKLE_OF_MISSING_MODULE)
    with pytest.raises(pytest.fail.Exception, match="had to be recovered"):
        SAILAutoPipeline.load_model(path)


def test_flipped_byte_raises_model_file_error_or_is_harmless(saved_model, path):
    content = path.read_bytes()
    for index in np.random.default_rng(0).integers(len(content), size=60):
        damaged = bytearray(content)
        damaged[index] ^= 0xFF
        with contextlib.suppress(ModelFileError):
            assert SAILAutoPipeline.load_model(io.BytesIO(damaged)).metrics == saved_model.metrics


@posix_only
def test_saved_file_is_owner_only(saved_model, path):
    path.chmod(0o644)
    saved_model.save_model(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("remaining_share", [0, 0.1, 0.5, 0.999])
def test_truncated_file_raises(saved_model, path, remaining_share):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * remaining_share)])
    with pytest.raises(ModelFileError, match="truncated"):
        SAILAutoPipeline.load_model(path)


@pytest.mark.parametrize(
    ("manifest_changes", "message"),
    [
        ({"format_version": 99}, "has format 99, which is newer"),
        ({"components": {"window": 99}}, "'window' has version 99, which is newer"),
        ({"components": {"future_component": 3}}, "'future_component' is newer"),
        ({"format": "other"}, "not a saved model"),
    ],
)
def test_newer_or_foreign_file_raises(saved_model, path, manifest_changes, message):
    rewrite_members(path, "manifest.json", lambda content: json.dumps(json.loads(content) | manifest_changes))
    with pytest.raises(ModelFileError, match=message):
        SAILAutoPipeline.load_model(path)


def test_save_does_not_delete_other_files(saved_model, path):
    (path.parent / "notes.txt").write_text("unrelated")
    with pytest.raises(IsADirectoryError):
        saved_model.save_model(path.parent)
    saved_model.save_model(path)
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.sail", "notes.txt"]


@posix_only
def test_full_disk_leaves_the_old_file(saved_model, path):
    import resource

    old_content = path.read_bytes()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, hard_limit))
    try:
        with pytest.raises(OSError, match="too large"):
            saved_model.save_model(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert path.read_bytes() == old_content
    assert list(path.parent.iterdir()) == [path]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kill_during_save_leaves_a_loadable_file(saved_model, path):
    for delay_seconds in np.random.default_rng(0).uniform(0, 0.03, 20):
        child_pid = os.fork()
        if child_pid == 0:
            try:
                while True:
                    saved_model.save_model(path)
            finally:
                os._exit(1)
        time.sleep(delay_seconds)
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)
        assert SAILAutoPipeline.load_model(path).rows_seen == 900
