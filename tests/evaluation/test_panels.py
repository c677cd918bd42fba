import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from evaluation.support import build_mean_model, collect_predictions, drop_timings, generate_panel

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import Evaluation, compare, iter_prequential, prequential
from sail_strategies.events import Callback

PANEL = generate_panel(shop_count=30, step_count=8)


class KnownLabels(Callback):
    """Lists, for each scored row, its day and the latest day whose label the model had when predicting it."""

    def __init__(self):
        self.days = []
        self.day_pairs = []

    def on_batch(self, model, rows, prediction):
        days = rows.column("day").tolist()
        if prediction is not None:
            counts = prediction.labelled_row_count
            counts = [len(self.days)] * len(days) if counts is None else counts.astype(int)
            self.day_pairs += [(day, max(self.days[:count])) for day, count in zip(days, counts, strict=True)]
        self.days += days

    def get_lead_days(self):
        return np.array([(day - known_day) / 86_400 for day, known_day in self.day_pairs])


def compute_lead_days(data, **options):
    known_labels = KnownLabels()
    prequential(build_mean_model(callbacks=[known_labels]), data, target="y", **options)
    return known_labels.get_lead_days()


@pytest.mark.parametrize("batch_size", [1, 7, 30, 45, 100])
@pytest.mark.parametrize("delay", [0, 5, 40, "1min"])
def test_no_label_reaches_a_row_of_the_same_timestamp(batch_size, delay):
    time_column = "day" if delay == "1min" else None
    lead_days = compute_lead_days(PANEL, batch_size=batch_size, delay=delay, time_column=time_column)
    assert len(lead_days) >= len(PANEL) - 100
    assert lead_days.min() >= 1


@pytest.mark.parametrize("batch_size", [1, 7, 13, 30])
def test_each_row_has_the_labels_of_the_previous_timestamp(batch_size):
    assert set(compute_lead_days(PANEL, batch_size=batch_size)) == {1}


def write_csv(frame, directory):
    frame.to_csv(directory / "sales.csv", index=False)
    return directory / "sales.csv"


SOURCES = {
    "file": lambda directory: write_csv(PANEL, directory),
    "polars": lambda _: pl.from_pandas(PANEL),
    "text dates": lambda _: PANEL.astype({"day": str}),
    "integer ids": lambda _: PANEL.assign(shop=np.arange(len(PANEL)) % 30),
    "iterator": lambda _: (PANEL[start : start + 20] for start in range(0, len(PANEL), 20)),
    "samples": lambda _: zip(PANEL[["day", "shop"]].to_dict("records"), PANEL["y"], strict=True),
    "ragged": lambda _: PANEL.sample(frac=0.7, random_state=0).sort_index(),
    "sorted by shop": lambda _: PANEL.sort_values(["shop", "day"]),
    "index levels": lambda _: PANEL.assign(price=1.5).set_index(["shop", "day"]).sort_index(),
    "newest first": lambda _: pl.from_pandas(PANEL[::-1]),
}


@pytest.mark.parametrize("source", SOURCES)
def test_no_source_leaks_labels(source, tmp_path):
    assert set(compute_lead_days(SOURCES[source](tmp_path), batch_size=20)) <= {1, 2}


def test_steps_of_a_sorted_frame_give_the_original_row_numbers():
    frame = PANEL.sort_values(["shop", "day"], ignore_index=True)
    for step in iter_prequential(build_mean_model(), frame, target="y"):
        assert step.y.tolist() == frame["y"][step.rows].tolist()


def test_a_named_numeric_time_column_defines_the_timestamps():
    frame = PANEL.assign(day=np.arange(len(PANEL)) // 30 * 86_400)
    assert set(compute_lead_days(frame, batch_size=7, time_column="day")) == {1}


def test_period_numbers_that_the_model_has_found_define_the_timestamps():
    frame = generate_panel(shop_count=30, step_count=22).assign(day=np.arange(660) // 30)
    model = SAILAutoPipeline(task="regression", effort=0.1, random_state=0)
    steps = iter_prequential(model, frame, target="y", batch_size=70, insights=False, resumable=False)
    learned_counts = [model.rows_seen for _ in steps]
    assert model.time_column_ == "day"
    assert [count % 30 for count in learned_counts[5:]] == [0] * len(learned_counts[5:])


def test_a_batch_that_spans_two_timestamps_has_reasons_for_every_row():
    options = {"target": "y", "batch_size": 25, "insights": False, "resumable": False}
    plain_steps, steps = (
        list(
            iter_prequential(
                SAILAutoPipeline(task="regression", effort=0.1, random_state=0),
                PANEL[:150],
                explain=explain,
                **options,
            )
        )
        for explain in (None, 1)
    )
    assert collect_predictions(steps) == collect_predictions(plain_steps)
    assert steps[0].reasons is None
    assert steps[-2].reasons["row"].tolist() == list(range(25))


def test_compare_withholds_labels_too():
    result = compare(PANEL, target="y", batch_size=10, models={"mean": build_mean_model()}, n_jobs=1)
    assert result.runs["mean"].summary()["scored_rows"] == len(PANEL) - 30


@pytest.mark.parametrize(
    "frame",
    [
        PANEL.assign(day=pd.Timestamp("2024-01-01"), shop=[f"order {index}" for index in PANEL.index]),
        PANEL.assign(shop=np.resize(["north", "south", "east"], len(PANEL))),
        PANEL.assign(day=pd.date_range("2024-01-01", periods=len(PANEL), freq="h")),
    ],
    ids=["one timestamp", "events with dates", "distinct timestamps"],
)
def test_labels_are_prompt_outside_a_panel(frame):
    model = build_mean_model()
    steps = iter_prequential(model, frame, target="y", batch_size=20)
    assert [model.rows_seen for _ in steps] == list(range(20, 241, 20))


@pytest.mark.parametrize("step_count", [1, 3, 8])
def test_a_run_resumes_inside_a_timestamp(step_count, tmp_path):
    options = {"target": "y", "batch_size": 13}
    whole = Evaluation()
    expected = collect_predictions(iter_prequential(build_mean_model(), PANEL, evaluation=whole, **options))

    model = build_mean_model()
    run = Evaluation()
    steps = iter_prequential(model, PANEL, evaluation=run, **options)
    predicted = collect_predictions(itertools.islice(steps, step_count))
    model.save_model(tmp_path / "model", extras={"run": run})
    model = SAILAutoPipeline.load_model(tmp_path / "model")
    run = model.extras["run"]
    predicted += collect_predictions(iter_prequential(model, PANEL, evaluation=run, **options))
    assert predicted == expected
    assert drop_timings(run.summary()) == drop_timings(whole.summary())


def test_a_stream_that_ended_inside_a_timestamp_can_grow():
    options = {"target": "y", "batch_size": 20}
    expected = collect_predictions(iter_prequential(build_mean_model(), PANEL, **options))
    model = build_mean_model()
    run = Evaluation()
    predicted = []
    for row_count in 100, len(PANEL):
        predicted += collect_predictions(
            iter_prequential(model, PANEL[:row_count], evaluation=run, **options)
        )
    assert predicted == expected


def test_a_new_run_can_follow_an_abandoned_one():
    model = build_mean_model()
    list(itertools.islice(iter_prequential(model, PANEL[:90], target="y", batch_size=30), 2))
    assert prequential(model, PANEL[60:], target="y").summary()["scored_rows"] == 180


def test_a_timestamp_with_more_rows_than_max_pending_is_refused():
    with pytest.raises(ValueError, match=r"max_pending=25.*share a timestamp"):
        prequential(build_mean_model(max_pending=25), PANEL, target="y", batch_size=10)
