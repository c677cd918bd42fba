import logging
import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from streams import (
    BUILT_IN,
    RowSpy,
    get_events,
    make_linear_stream,
    make_numbered_stream,
    make_small_model,
    run_stream,
)

from sail_strategies import Callback, SAILAutoPipeline
from sail_strategies.events import MAX_EVENTS


def test_threads_never_see_a_half_updated_model():
    X, y = make_linear_stream(1500, flips=[700], task="regression")
    model = make_small_model("PrequentialTraining", "regression").train(X[:50], y[:50])
    complete_outputs = {model.predict(X[:3]).tobytes()}
    served_outputs = set()
    stop_event = threading.Event()

    def predict_repeatedly(rows):
        while not stop_event.wait(0.0001):
            served_outputs.add(model.predict(X[:rows])[:3].tobytes())

    threads = [threading.Thread(target=predict_repeatedly, args=(rows,)) for rows in (3, 4, 5)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for start in range(50, 1500, 50):
            model.train(X[start : start + 50], y[start : start + 50])
            complete_outputs.add(model.predict(X[:3]).tobytes())
    finally:
        stop_event.set()
        sys.setswitchinterval(interval)
    for thread in threads:
        thread.join()
    assert served_outputs
    assert served_outputs <= complete_outputs


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_ctrl_c_anywhere_in_train_leaves_a_usable_model(strategy, tmp_path):
    X, y = make_linear_stream(1600, flips=[500])
    model = make_small_model(strategy, pipeline=None).train(X[:20], y[:20])
    rng, lines_left, interruptions = np.random.default_rng(0), [0], 0

    def trace_and_interrupt(frame, event, argument):
        if "sail_strategies" not in frame.f_code.co_filename or "threads" in frame.f_code.co_filename:
            return None
        lines_left[0] -= event == "line"
        if lines_left[0] == 0 and frame.f_code.co_name != "train":
            raise KeyboardInterrupt
        return trace_and_interrupt

    for start in range(20, 900, 20):
        lines_left[0] = int(rng.choice([300, 1500]) * rng.random())
        sys.settrace(trace_and_interrupt)
        try:
            model.train(X[start : start + 20], y[start : start + 20])
        except KeyboardInterrupt:
            interruptions += 1
        finally:
            sys.settrace(None)
        assert model.predict(X[:2]).shape == (2,)
    model.save_model(tmp_path / "model")
    model = SAILAutoPipeline.load_model(tmp_path / "model")
    assert interruptions > 5
    assert (run_stream(model, X[900:], y[900:])[-200:] == y[-200:]).mean() > 0.7


def test_a_failed_partial_fit_raises_and_leaves_a_usable_model():
    X, y = make_numbered_stream(400)
    model = make_small_model("PrequentialTraining", pipeline=RowSpy(fail_from=300)).train(X[:200], y[:200])
    with pytest.raises(ArithmeticError):
        model.train(X[300:], y[300:])
    assert model.train(X[200:300], y[200:300]).best_pipeline.learned_ == list(range(300))


def test_a_failing_callback_does_not_stop_the_stream():
    class FailingCallback(Callback):
        def on_batch(self, model, rows, prediction):
            raise OSError("disk full")

    X, y = make_linear_stream(1000, flips=[500])
    received_events = []
    model = make_small_model(callbacks=[FailingCallback(), received_events.append])
    assert np.array_equal(run_stream(model, X, y), run_stream(make_small_model(), X, y))
    assert model.event_counts["callback_failed"] == 20
    assert "disk full" in get_events(model, "callback_failed")[0].details["error"]
    assert {"search", "drift", "refit", "callback_failed"} == {event.kind for event in received_events}


def test_events_are_bounded_counted_and_logged(caplog):
    model = make_small_model().train(*make_linear_stream(10))
    with caplog.at_level(logging.INFO, "sail_strategies"):
        for _ in range(MAX_EVENTS + 5):
            model.strategy.emit("note", text="hello")
    assert len(model.events) == MAX_EVENTS
    assert model.event_counts == {"note": MAX_EVENTS + 5}
    assert caplog.messages[0] == "note at row 10: {'text': 'hello'}"


def test_a_default_run_prints_nothing_writes_nothing_and_imports_no_optional_package(tmp_path):
    script = """
import sys
import sail_strategies.search
assert not {"ray", "optuna", "river"} & set(sys.modules), "The searches import an optional package."
from sail_strategies import SAILAutoPipeline, drifting_stream
model = SAILAutoPipeline()
for X, y in drifting_stream(1300, drifts=1):
    model.train(X, y)
assert model.cv_results and not {"ray", "optuna"} & set(sys.modules)
"""
    environment = {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    environment |= {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert list(tmp_path.iterdir()) == []


def test_callbacks_that_can_be_read_only_once_are_refused():
    with pytest.raises(TypeError, match="read only once"):
        make_small_model(callbacks=iter([print])).train(*make_linear_stream(5))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("ends_in_time", [True, False])
def test_a_child_that_is_forked_while_another_thread_trains_predicts(ends_in_time, background):
    X, y = make_linear_stream(150)
    model = make_small_model("DetectAndBlend", pipeline=None, background=background).train(X[:100], y[:100])
    model.engine.lock.fork_timeout = 10 if ends_in_time else 0.01
    training, forked = threading.Event(), threading.Event()

    class BlockingCallback(Callback):
        def on_action(self, *arguments):
            if not training.is_set():
                training.set()
                forked.wait(0.05 if ends_in_time else 30)

    model.add_callback(BlockingCallback())
    trainer = threading.Thread(target=model.train, args=(X[100:], y[100:]))
    trainer.start()
    training.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(bool(model.score(X, y) < 0.8 or not model.train(X[:5], y[:5]).metrics))
    )
    child.start()
    forked.set()
    trainer.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert model.train(X[:5], y[:5]).rows_seen == 155
