import datetime as dt
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from evaluation.support import (
    build_mean_model,
    build_model,
    collect_predictions,
    drop_timings,
    generate_drifting_frame,
)
from forks import run_script
from river import datasets, dummy, linear_model, naive_bayes, stream
from sklearn import metrics

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import Evaluation, iter_prequential, prequential
from sail_strategies.evaluation.delays import parse_delay
from sail_strategies.events import Callback

FRAME = generate_drifting_frame()
X = FRAME.drop(columns="y")
Y = FRAME["y"]


def test_the_loop_is_predict_then_train():
    model = build_model()
    expected = [None] * 100
    model.train(X[:100], Y[:100])
    for start in range(100, len(X), 100):
        expected += model.predict(X[start : start + 100]).tolist()
        model.train(X[start : start + 100], Y[start : start + 100])
    assert collect_predictions(iter_prequential(build_model(), FRAME, target="y")) == expected


def write_csv(directory):
    FRAME.to_csv(directory / "stream.csv.gz", index=False)
    return directory / "stream.csv.gz"


FORMS = {
    "polars": lambda _: pl.DataFrame(FRAME.to_dict("list")),
    "file": write_csv,
    "pair": lambda _: (X, Y),
    "arrays": lambda _: (X.to_numpy(), Y.to_numpy()),
    "river samples": lambda _: stream.iter_array(X.to_numpy(), Y.tolist(), list(X)),
    "batches": lambda _: ((X[i : i + 100], Y[i : i + 100]) for i in range(0, 1400, 100)),
    "frames": lambda _: [FRAME[i : i + 100] for i in range(0, 1200, 100)],
    "function": lambda _: lambda: FRAME,
}


@pytest.fixture(scope="module")
def expected():
    return collect_predictions(iter_prequential(build_model(), FRAME, target="y"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_stream_gives_the_same_predictions(form, expected, tmp_path):
    assert collect_predictions(iter_prequential(build_model(), FORMS[form](tmp_path), target="y")) == expected


@pytest.mark.parametrize(
    ("row_count", "first_batch_size"), [(2, 1), (30, 3), (99, 10), (100, 10), (101, 100)]
)
@pytest.mark.parametrize("form", ["frame", "file"])
def test_a_short_stream_is_predicted_in_smaller_batches(form, row_count, first_batch_size, tmp_path):
    FRAME[:row_count].to_csv(tmp_path / "short.csv", index=False)
    data = tmp_path / "short.csv" if form == "file" else FRAME[:row_count]
    run = prequential(build_model(), data, target="y")
    assert run.summary()["scored_rows"] == row_count - first_batch_size


def test_a_river_dataset_states_its_task():
    model = SAILAutoPipeline()
    steps = iter_prequential(model, datasets.synth.LED(seed=0), batch_size=50)
    assert len(collect_predictions(itertools.islice(steps, 2))) == 100
    assert len(model.classes_) == 10


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(("size", "delay"), [(100, 0), (1, 0), (7, 30), (100, 1), (64, 250), (2000, 0)])
def test_scores_and_baseline_match_scikit_learn_metrics(task, size, delay):
    frame = generate_drifting_frame(2100 if size > 1000 else 250 if size == 1 else 700, task)
    frame.loc[frame.index % 11 == 10, "y"] = np.nan
    run = Evaluation()
    steps = iter_prequential(
        build_model(task), frame, target="y", batch_size=size, delay=delay, evaluation=run
    )
    predicted = pd.Series(collect_predictions(steps), dtype=float)
    latest_known = frame.index // size * size - delay - 1
    last_values = frame["y"].ffill().reindex(latest_known).reset_index(drop=True)
    assert predicted.isna().equals(last_values.isna())

    scored = predicted.notna() & frame["y"].notna()
    name, measure = (
        ("MAE", metrics.mean_absolute_error) if task == "regression" else ("Accuracy", metrics.accuracy_score)
    )
    summary = run.summary()
    assert (summary["rows"], summary["scored_rows"]) == (len(frame), scored.sum())
    assert summary["metrics"][name] == pytest.approx(measure(frame["y"][scored], predicted[scored]))
    assert summary["baselines"]["last value"][name] == pytest.approx(
        measure(frame["y"][scored], last_values[scored])
    )
    assert run.scores.iloc[-1][["row", "cumulative"]].tolist() == [frame["y"].count(), run.score]


def test_each_recent_score_covers_the_rows_since_the_point_before():
    frame = generate_drifting_frame(5450, "regression")
    run = Evaluation(max_points=8)
    steps = iter_prequential(build_model("regression"), frame, target="y", batch_size=70, evaluation=run)
    errors = (pd.Series(collect_predictions(steps), dtype=float) - frame["y"]).abs()
    rows = run.scores["row"].tolist()
    assert rows == [800, 1600, 2400, 3200, 4000, 4800, 5450]
    assert run.scores["recent"].tolist() == pytest.approx(
        [errors[a:b].mean() for a, b in itertools.pairwise([0, *rows])]
    )
    assert run.scores["cumulative"].tolist() == pytest.approx([errors[:row].mean() for row in rows])


def test_probability_metrics_and_a_new_class():
    labels = np.where((X["c"] > 1) & (X.index > 500), "late", Y.map({0: "no", 1: "yes"}))
    model = build_model("multiclass", scoring=["CrossEntropy", "MacroF1"], incremental_training=True)
    run = Evaluation()
    steps = list(iter_prequential(model, (X, labels), delay=120, probabilities=True, evaluation=run))
    assert run.summary()["metrics"] == pytest.approx(model.metrics)
    assert steps[-1].classes.tolist() == ["late", "no", "yes"]
    assert steps[-1].classes[steps[-1].y_proba.argmax(axis=1)].tolist() == steps[-1].y_pred.tolist()
    expected = metrics.confusion_matrix(labels[200:], collect_predictions(steps)[200:])
    assert run.confusion.to_numpy().tolist() == expected.tolist()


class CountingClassifier(naive_bayes.GaussianNB):
    prediction_count = 0

    def predict_proba_one(self, x):
        CountingClassifier.prediction_count += 1
        return super().predict_proba_one(x)


@pytest.mark.parametrize("options", [{}, {"delay": 100}, {"probabilities": True, "insights": False}])
def test_each_row_is_predicted_once(options):
    model = build_model(pipeline=CountingClassifier(), pipeline_strategy="PrequentialTraining").train(
        X[:200], Y[:200]
    )
    CountingClassifier.prediction_count = 0
    run = prequential(model, (X[200:], Y[200:]), **options)
    assert CountingClassifier.prediction_count == run.summary()["scored_rows"] == 1000


@pytest.mark.parametrize("delay", [0, 50, 500])
def test_rows_without_a_label_get_the_default_when_their_window_closes(delay):
    frame = FRAME.assign(y=pd.Series("fraud", FRAME.index).where(X["a"] > 1))
    model = build_model("multiclass", label_window=200, default_label="good", max_pending=100)
    run = prequential(model, frame, target="y", batch_size=50, delay=delay, resumable=False)
    assert model.missing_labels == 0
    assert 0 < len(model.pending_ids) <= 250
    assert run.summary()["metrics"] == pytest.approx(model.metrics)
    scored_count = run.summary()["scored_rows"]
    scored_labels = frame["y"][model.rows_seen - scored_count : model.rows_seen].fillna("good")
    assert run.confusion.sum(axis=1).to_dict() == pytest.approx(
        scored_labels.value_counts().to_dict(), abs=10
    )


@pytest.mark.parametrize("default_label", [None, "good"])
@pytest.mark.parametrize("delay", [0, 15])
def test_a_batch_longer_than_the_label_window_loses_no_label(delay, default_label):
    learned_labels = []

    class LabelRecorder(Callback):
        def on_batch(self, model, rows, prediction):
            learned_labels.extend(rows.labels)

    frame = FRAME.assign(y=np.where(X["a"] > 1, "fraud", "good"))
    model = build_model(
        "multiclass", label_window=20, default_label=default_label, callbacks=[LabelRecorder()]
    )
    prequential(model, frame, target="y", delay=delay, resumable=False)
    assert learned_labels == frame["y"].tolist()


def test_a_step_comes_before_the_next_batch_is_read():
    batches = iter([(X[i : i + 100], Y[i : i + 100]) for i in range(0, 1200, 100)])
    assert next(iter_prequential(build_model(), batches, delay=500)).start == 0
    assert len(list(batches)) == 11


def test_the_record_of_an_endless_stream_stops_growing():
    steady = generate_drifting_frame(500, "regression")
    run = Evaluation(max_points=10)
    sizes = []
    steps = iter_prequential(
        build_mean_model(), itertools.repeat(steady), target="y", delay=700, evaluation=run
    )
    for step in itertools.islice(steps, 120):
        if step.start >= 8000:
            sizes.append(len(pickle.dumps(run)))
    assert max(sizes[-30:]) < 1.1 * max(sizes[:30])
    assert len(run.residuals) == 2000
    assert run.residuals["row"].median() == pytest.approx(30_000, rel=0.1)


@pytest.mark.parametrize(
    "convert_times", [lambda t: t, lambda t: t.astype(str), lambda t: t.tz_localize("UTC").tz_convert("CET")]
)
def test_a_delay_in_time_delivers_labels_when_river_does(convert_times):
    minutes = np.random.default_rng(0).integers(0, 90, 80).cumsum()
    times = pd.Timestamp("2024-03-29") + pd.to_timedelta(minutes, "min")  # Across a daylight saving change.
    frame = FRAME[:80].assign(when=convert_times(times))
    questions = stream.simulate_qa((({"t": t}, 0) for t in times), moment="t", delay=dt.timedelta(hours=3))
    answered = np.array([item[2] is not None for item in questions])
    model = build_model(pipeline=dummy.PriorClassifier())
    steps = iter_prequential(model, frame, target="y", batch_size=1, delay="3h", time_column="when")
    assert [model.rows_seen for _ in steps] == answered.cumsum()[~answered].tolist()
    assert model.rows_seen == 80


@pytest.mark.parametrize(
    ("delay", "parsed"),
    [
        ("500", (500, "rows")),
        ("7d", (604800, "seconds")),
        ("1 day", (86400, "seconds")),
        ("1.5h", (5400, "seconds")),
        ("2w", (1209600, "seconds")),
        ("1 second", (1, "seconds")),
        (np.timedelta64(2, "m"), (120, "seconds")),
        ("0h", (0, "rows")),
    ],
)
def test_delay_formats_are_parsed(delay, parsed):
    assert parse_delay(delay) == parsed


@pytest.mark.parametrize("delay", [-1, "-3", "soon", "", 1.5, "2.5", "1M", "-2h", None])
def test_a_bad_delay_is_refused(delay):
    with pytest.raises(ValueError, match="number of rows, or a time"):
        iter_prequential(build_model(), FRAME, target="y", delay=delay)


HOURS = pd.date_range("2024-01-01", periods=len(FRAME), freq="h")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FRAME, {"target": None}, "needs target="),
        (FRAME, {"target": "yy"}, "Did you mean 'y'"),
        ((X, Y[:-1]), {}, "1,200 rows, but y has 1,199"),
        ([(X[:10], Y[:0])], {}, "10 rows, but y has 0"),
        (FRAME, {"batch_size": 0}, "at least one row"),
        ([1, 2], {}, "none of these"),
        (FRAME, {"delay": "1h"}, "needs a time column"),
        (FRAME, {"delay": "1h", "time_column": "a"}, "needs timestamps"),
        (FRAME.assign(t=HOURS[::-1]), {"delay": "1h", "time_column": "t"}, "runs backwards"),
        (
            FRAME.assign(t=HOURS.where(FRAME.index != 5)),
            {"delay": "1h", "time_column": "t"},
            "Row 5 has no time",
        ),
        (FRAME, {"delay": 600}, "max_pending"),
    ],
)
def test_invalid_arguments_are_refused(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prequential(build_model(max_pending=500), data, **{"target": "y"} | options)


@pytest.mark.parametrize(
    ("task", "delay", "stop"),
    [
        ("classification", 0, 10),
        ("classification", 150, 1),
        ("classification", 150, 12),
        ("regression", 0, 1),
        ("regression", 150, 12),
        ("regression", 150, 18),
    ],
)
def test_a_resumed_run_equals_the_uninterrupted_one(task, delay, stop, tmp_path):
    frame = generate_drifting_frame(task=task)
    options = {"target": "y", "batch_size": 70, "delay": delay, "change_points": [600]}
    whole = Evaluation()
    run = Evaluation()
    expected = collect_predictions(iter_prequential(build_model(task), frame, evaluation=whole, **options))

    model = build_model(task)
    steps = iter_prequential(model, frame, evaluation=run, **options)
    before = collect_predictions(itertools.islice(steps, stop))
    model.save_model(tmp_path / "model", extras={"run": run})
    model = SAILAutoPipeline.load_model(tmp_path / "model")
    run = model.extras["run"]

    assert before + collect_predictions(iter_prequential(model, frame, evaluation=run, **options)) == expected
    assert list(run.drift_records) == list(whole.drift_records) != []
    assert run.history.events == whole.history.events
    assert run.summary()["detection_delay"] == whole.summary()["detection_delay"]
    for table in ("scores", "weights", "residuals" if task == "regression" else "confusion"):
        pd.testing.assert_frame_equal(getattr(run, table), getattr(whole, table))


def test_the_end_of_a_stream_that_grows_later_leaks_no_label(tmp_path):
    options = {"target": "y", "delay": 250}
    whole = Evaluation()
    run = Evaluation()
    expected = collect_predictions(iter_prequential(build_model(), FRAME, evaluation=whole, **options))
    model = build_model()
    predicted = []
    for rows in 200, 500, 600, 600, 1200:
        predicted += collect_predictions(iter_prequential(model, FRAME[:rows], evaluation=run, **options))
        assert model.rows_seen == rows
        if rows == 500:
            model.save_model(tmp_path / "model", extras={"run": run})
            model = SAILAutoPipeline.load_model(tmp_path / "model")
            run = model.extras["run"]
    assert predicted == expected
    assert drop_timings(run.summary()) == drop_timings(whole.summary())

    model = build_model()
    run = prequential(model, FRAME[:500], resumable=False, **options)
    with pytest.raises(ValueError, match="delivered early"):
        prequential(model, FRAME, evaluation=run, **options)


@pytest.mark.xdist_group("forks")
def test_a_saved_evaluation_opens_in_a_new_process(tmp_path):
    model = build_model()
    run = prequential(model, FRAME, target="y", delay=10, change_points=[600])
    model.save_model(tmp_path / "model", extras={"run": run})
    script = (
        "import json; from sail_strategies import SAILAutoPipeline as S;"
        f"print(json.dumps(S.load_model({str(tmp_path / 'model')!r}).extras['run'].summary()))"
    )
    assert json.loads(run_script(script)) == run.summary()


def test_resuming_with_the_wrong_model_delay_or_data_is_refused():
    model = build_model()
    run = prequential(model, FRAME[:500], target="y")
    before = drop_timings(run.summary())
    with pytest.raises(ValueError, match="model that was saved with it"):
        prequential(build_model(), FRAME, target="y", evaluation=run)
    with pytest.raises(ValueError, match="began with a label delay of 0 rows"):
        prequential(model, FRAME, target="y", delay=5, evaluation=run)
    with pytest.raises(ValueError, match="has only 400"):
        prequential(model, FRAME[:400], target="y", evaluation=run)
    assert drop_timings(run.summary()) == before
    assert (
        prequential(model, FRAME, target="y", batch_size=300, evaluation=run).rows == model.rows_seen == 1200
    )


def test_a_trained_model_is_scored_on_the_new_rows_alone():
    model = build_model()
    prequential(model, FRAME[:400], target="y")
    run = Evaluation()
    predicted = collect_predictions(
        iter_prequential(model, FRAME[400:], target="y", change_points=[200], evaluation=run)
    )
    assert run.score == pytest.approx(np.mean(Y[400:] == predicted))
    assert (run.summary()["detected"], run.summary()["false_alarms"]) == (1, 0)


def test_what_the_model_does_outside_a_step_is_not_recorded():
    model = build_model()
    run = Evaluation()
    steps = iter_prequential(model, FRAME, target="y", evaluation=run)
    list(itertools.islice(steps, 3))
    before = run.summary()
    for start in range(300, 1200, 100):
        model.train(X[start : start + 100], Y[start : start + 100])
    assert model.event_counts["drift"]
    assert run.summary() == before
    with pytest.raises(ValueError, match="stopped after 300 labelled rows"):
        next(steps)


def test_cost_and_events_are_tidy_and_nothing_is_printed(capfd):
    model = build_model(pipeline=linear_model.LogisticRegression(), pipeline_params_grid={"l2": [0, 1]})
    run = prequential(model, FRAME, target="y")
    assert run.events[["kind", "row"]].to_numpy().tolist() == [
        [event.kind, event.row] for event in model.events
    ]
    cost = run.cost.set_index("row")
    assert (cost.diff().dropna() >= -1e-9).all().all()
    assert cost.loc[100, "search_seconds"] == 0 < cost.loc[200, "search_seconds"]
    assert 0 < cost.loc[1200, "predict_cpu_seconds"] < cost.loc[1200, "cpu_seconds"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["frame", "lazy frame", "file"])
def test_a_count_that_begins_with_zeros_and_ones_is_not_taken_for_classes(form, tmp_path):
    def evaluate_counts(later_labels):
        frame = pd.DataFrame({"x": 1.0, "y": [0, 1] * 50 + later_labels})
        path = tmp_path / "counts.csv"
        frame.to_csv(path, index=False)
        data = {"frame": frame, "lazy frame": pl.from_pandas(frame).lazy(), "file": path}[form]
        return prequential(SAILAutoPipeline(), data, target="y")

    assert evaluate_counts(list(range(0, 900, 9))).task == "regression"
    with pytest.raises(ValueError, match="task"):
        evaluate_counts([2, 5, 3])
