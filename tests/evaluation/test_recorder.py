import numpy as np
import pandas as pd
import pytest
from evaluation.support import (
    build_mean_model,
    build_model,
    drop_timings,
    generate_drifting_frame,
    generate_panel,
)

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import Evaluation, Recorder, iter_prequential, prequential


def serve_stream(model, frame, batch_size, delay_batches, interval=None, unlabelled_ids=()):
    """Observe each batch, and label it before the batch that is `delay_batches` + 1 later."""
    X = frame.drop(columns="y")

    def label_rows(start, end):
        ids = [index for index in range(max(start, 0), end) if index not in unlabelled_ids]
        model.label(ids, frame["y"][ids])

    for start in range(0, len(frame), batch_size):
        due_end = start - delay_batches * batch_size
        label_rows(due_end - batch_size, due_end)
        batch = X[start : start + batch_size]
        if interval and model.is_fitted:
            model.predict_interval(batch, interval)
        elif hasattr(model, "classes_"):
            model.predict_proba(batch)
        model.remember(batch, batch.index)
    label_rows(len(frame) - (delay_batches + 1) * batch_size, len(frame))


@pytest.mark.parametrize("task", ["classification", "regression", "panel"])
def test_a_served_model_has_the_figures_of_a_run(task):
    if task == "panel":
        frame = generate_panel(50, 24)
        models = [SAILAutoPipeline(task="regression", effort=0.1, random_state=0) for _ in range(2)]
    else:
        frame = generate_drifting_frame(1600, task, concept_rows=800)
        models = [build_model(task) for _ in range(2)]
    interval = None if task == "classification" else 0.8
    options = {"batch_size": 50, "delay": 150, "interval": interval, "probabilities": not interval}
    run = prequential(models[0], frame, target="y", resumable=False, **options)

    recorder = Recorder(insights=True)
    models[1].add_callback(recorder)
    serve_stream(models[1], frame, 50, 3, interval)
    served = recorder.evaluation
    assert "callback_failed" not in models[1].event_counts
    assert drop_timings(served.summary()) == drop_timings(run.summary())
    assert len(run.estimates) and len(run.importances) and (len(run.coverage) or not interval)
    for table in (
        "scores",
        "drifts",
        "weights",
        "coverage",
        "calibration",
        "estimates",
        "importances",
        "entity_errors",
        "predictions",
    ):
        pd.testing.assert_frame_equal(getattr(served, table), getattr(run, table))


def test_baselines_do_not_use_labels_that_came_after_the_prediction():
    frame = generate_drifting_frame(1500)
    frame["y"] = np.arange(1500) // 250 % 2
    model = build_model()
    recorder = Recorder.attach_to(model)
    serve_stream(model, frame, 10, 25)
    last_known_labels = frame["y"][np.arange(260, 1500) // 10 * 10 - 251].to_numpy()
    expected = np.mean(last_known_labels == frame["y"][260:])
    assert recorder.evaluation.summary()["baselines"]["last value"]["Accuracy"] == pytest.approx(expected)


def test_corrections_change_the_scores_of_a_classification():
    frame = generate_drifting_frame(600)
    model = build_model(scoring=["Accuracy", "LogLoss"])
    recorder = Recorder.attach_to(model)
    serve_stream(model, frame, 50, 0)
    run = recorder.evaluation
    score_before = run.score
    corrected_ids = list(range(0, 600, 3))
    labels = frame["y"].copy()
    labels[corrected_ids] = 1 - labels[corrected_ids]
    assert set(model.label_each(corrected_ids, labels[corrected_ids])) == {"corrected"}

    assert run.score < score_before - 0.2
    assert run.summary()["metrics"] == pytest.approx(model.metrics)
    assert np.trace(run.confusion) / 550 == pytest.approx(run.score)
    last_known_labels = frame["y"][np.arange(50, 600) // 50 * 50 - 1].to_numpy()
    expected = np.mean(last_known_labels == labels[50:])
    assert run.summary()["baselines"]["last value"]["Accuracy"] == pytest.approx(expected)


def test_corrections_change_coverage_and_entity_errors(tmp_path):
    frame = generate_panel(10, 60)
    recorder = Recorder(insights=True)
    model = build_mean_model(callbacks=[recorder], scoring=["MAE", "MASE"])
    serve_stream(model, frame, 10, 0, interval=0.9)
    model.save_model(tmp_path / "model", extras={"run": recorder.evaluation})
    model = SAILAutoPipeline.load_model(tmp_path / "model")
    run = Recorder.attach_to(model, model.extras["run"]).evaluation

    model.label_each(list(range(103, 600, 10)), [1e6] * 50)
    rows = run.predictions
    assert run.summary()["metrics"] == pytest.approx(model.metrics)
    assert run.score == pytest.approx((rows["actual"] - rows["predicted"]).abs().mean())
    assert run.entity_errors["error"].idxmax() == ("shop 3",)
    assert (run.residuals["actual"] == 1e6).sum() == 50
    covered_mask = rows["actual"].between(rows["lower"], rows["upper"])[np.isfinite(rows["lower"])]
    assert run.coverage["coverage"] @ run.coverage["rows"] == pytest.approx(covered_mask.sum())


def test_an_id_that_is_never_labelled_gives_no_estimate():
    frame = generate_drifting_frame(1800, "regression")
    recorder = Recorder(insights=True)
    model = build_model("regression", callbacks=[recorder])
    serve_stream(model, frame, 100, 0, unlabelled_ids={150})
    assert recorder.evaluation.estimates.empty
    assert recorder.evaluation.score == pytest.approx(model.metrics["MAE"])


def test_an_estimate_is_compared_with_the_rows_that_were_pending():
    frame = generate_drifting_frame(1200, "regression", concept_rows=5000)
    recorder = Recorder(insights=True)
    model = build_model("regression", callbacks=[recorder])
    serve_stream(model, frame, 100, 2, unlabelled_ids={0})
    (estimate,) = recorder.evaluation.estimates.itertuples()
    residuals = recorder.evaluation.residuals.set_index("row")["residual"]
    assert (estimate.first_row, estimate.row) == (599, 799)
    assert estimate.actual == pytest.approx(residuals.loc[599:798].abs().mean())
    assert estimate.estimated == pytest.approx(estimate.actual, rel=0.25)


def test_recording_continues_when_a_column_changes_its_type():
    frame = generate_drifting_frame(1300, concept_rows=1100)
    frame["code"] = [1, 2, 3, 4, 5] + ["north", "south", "east", "west", "center"] * 259
    model = SAILAutoPipeline(effort=0.1, random_state=0)
    run = Evaluation()
    for _ in iter_prequential(model, [frame[:5], frame[5:1100], frame[1100:]], target="y", evaluation=run):
        assert run.summary()["rows"] == model.rows_seen
    assert "column" in model.event_counts and "callback_failed" not in model.event_counts
    assert run.summary()["metrics"] == pytest.approx(model.metrics)


def test_a_recorder_starts_at_the_next_row_of_a_trained_model():
    frame = generate_drifting_frame(500)
    model = build_model()
    stale_run = prequential(model, frame[:200], target="y")
    model.train(frame[["a", "b", "c"]][200:300], frame["y"][200:300])
    recorders = [Recorder.attach_to(model, stale_run), Recorder()]
    model.add_callback(recorders[1])
    model.train(frame[["a", "b", "c"]][300:], frame["y"][300:])
    assert [recorder.evaluation.scores["row"].tolist() for recorder in recorders] == [[500], [500]]
    assert [recorder.evaluation.rows for recorder in recorders] == [200, 200]
