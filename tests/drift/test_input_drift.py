import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from sail_strategies import SAILAutoPipeline
from sail_strategies.data.inputs import read_inputs
from sail_strategies.drift.inputs import InputMonitor
from sail_strategies.strategies import PipelineActions, PipelineStrategy
from sail_strategies.strategies import PipelineActionType as Action


def generate_table(rows, columns=4):
    values = np.random.default_rng(0).normal(20, 5, size=(rows, columns))
    return pd.DataFrame(values, columns=[f"x{number}" for number in range(columns)])


def find_drifts(X, batch_size=100):
    rows = read_inputs(X, None)
    monitor = InputMonitor()
    return [
        drift
        for first in range(0, len(X), batch_size)
        for drift in monitor.update(rows[first : first + batch_size])
    ]


def train_model(X, pipeline=None, **settings):
    return SAILAutoPipeline(pipeline, random_state=0, **settings).train(
        X[:1000], 3 * X.x2[:1000] + X.x3[:1000]
    )


def get_input_drift_events(model):
    return [event for event in model.events if event.kind == "input_drift"]


def test_stationary_inputs_cause_no_drift():
    assert find_drifts(generate_table(100_000, 20), 5000) == []


@pytest.mark.parametrize(
    ("change", "change_name", "delay"),
    [
        (lambda x: x + 5, "level", 500),
        (lambda x: x * 100, None, 100),
        (lambda x: x * np.nan, "missing values", 100),
    ],
)
def test_one_change_causes_one_drift_for_any_batch_size(change, change_name, delay):
    X = generate_table(6000)
    X.loc[2010:, "x1"] = change(X.x1[2010:])
    [drift] = find_drifts(X)
    assert 2010 < drift.row <= 2010 + delay
    assert list(drift.changes) == ["x1"] and change_name in (None, drift.changes["x1"])
    assert [item.row for item in find_drifts(X, 1)] == [drift.row]


def test_restored_column_is_reported_only_when_it_breaks_again():
    X = generate_table(9000)
    X.loc[2000:4000, "x0"] *= 1000
    X.loc[7000:, "x0"] *= 1000
    assert [drift.row // 100 for drift in find_drifts(X)] == [20, 70]


def test_counters_ids_times_and_known_seasons_cause_no_drift():
    X = generate_table(20_000, 2)
    rows = np.arange(20_000)
    X["counter"] = rows * 3
    X["order"] = [f"o{row}" for row in rows]
    X["customer_id"] = np.random.default_rng(0).integers(0, 100 + rows)
    X["when"] = pd.date_range("2024-01-01", periods=len(X), freq="min")
    X["daily"] = X.x0 + 20 * np.sin(rows / 20)
    X["slow"] = X.x1 + 20 * np.sin(rows * 2 * np.pi / 4000)
    first_period_drifts = find_drifts(X)
    assert {name for drift in first_period_drifts for name in drift.changes} == {"slow"}
    assert first_period_drifts[-1].row < 4000
    assert find_drifts(X, 4000) == []


@pytest.mark.parametrize("factor", [100, np.nan])
def test_break_is_detected_while_column_is_settling(factor):
    X = generate_table(4000)
    X.loc[2000:, "x1"] += 5
    X.loc[2400:, "x1"] *= factor
    first, second = find_drifts(X)
    assert 2000 < first.row < 2400 < second.row <= 2500


def test_break_is_detected_in_autocorrelated_columns():
    X = generate_table(8000, 10).ewm(alpha=0.01).mean()[1000:].reset_index(drop=True)
    X.loc[6000:, "x3"] *= 10
    *others, last = find_drifts(X)
    assert len(others) <= 1
    assert list(last.changes) == ["x3"] and 6000 < last.row <= 6100


@pytest.mark.parametrize("phase", [1, 2])
def test_zero_crossing_season_is_reported_only_in_its_first_period(phase):
    X = generate_table(13_000, 1) - 20
    X["x0"] += 100 * np.sin(X.index * 2 * np.pi / 4000 + phase)
    X = X[:12_100].copy()
    X.loc[12_000:, "x0"] *= 1000
    *seasonal_drifts, break_drift = find_drifts(X, 500)
    assert seasonal_drifts
    assert seasonal_drifts[-1].row < 4000
    assert 12_000 < break_drift.row <= 12_100


def test_panel_step_number_and_calendar_cause_no_drift():
    rows = np.arange(6000)
    assert find_drifts(generate_table(6000).assign(step=rows // 700, Month=(rows // 900 + 9) % 12)) == []


def test_column_added_later_is_monitored():
    X = generate_table(3000)
    X.loc[2500:, "x3"] *= 100
    first_rows = read_inputs(X[["x0", "x1", "x2"]][:1000], None)
    later_rows = read_inputs(X[1000:], first_rows.schema, "add")
    monitor = InputMonitor()
    assert monitor.update(first_rows) + monitor.update(later_rows[:1000]) == []
    [drift] = monitor.update(later_rows[1000:])
    assert list(drift.changes) == ["x3"]
    assert 2500 < drift.row <= 2600


def test_respelled_categories_are_detected():
    X = generate_table(4000)
    X["city"] = np.random.default_rng(0).choice(["Oslo", "Rome", "Lima"], 4000)
    X.loc[2000:, "city"] = X.city.str.upper()
    [drift] = find_drifts(X)
    assert drift.changes == {"city": "categories"}


@pytest.mark.parametrize("pipeline", [None, LinearRegression()])
def test_unlabelled_rows_are_monitored_after_loading_and_ranked_by_importance(pipeline):
    X = generate_table(3000)
    X.loc[1500:, "x0"] *= 1000
    X.loc[1500:, "x2"] *= 3
    model = train_model(X, pipeline)
    model.observe(X[1000:1510], range(1000, 1510))
    file = io.BytesIO()
    model.save_model(file)
    model = SAILAutoPipeline.load_model(io.BytesIO(file.getvalue()))
    model.observe(X[1510:], range(1510, 3000))
    [event] = get_input_drift_events(model)
    assert event.details["columns"] == ["x2", "x0"]
    assert event.row == 1000 and 1500 < event.details["watched_rows"] <= 1600
    assert len(get_input_drift_events(model.label(range(1000, 3000), X.x3[1000:]))) == 1


class RefitOnNewInputs(PipelineStrategy):
    pipeline_actions = PipelineActions(
        Action.DETECT_INPUT_DRIFT, "page", Action.FIT_MODEL, back_to=Action.DETECT_INPUT_DRIFT
    )

    def page(self):
        self.emit("paged")


def test_strategy_responds_before_labels_and_refits_on_changed_rows():
    X = generate_table(3000)
    y = 3 * X.x2 + X.x3
    X.loc[2000:, "x2"] *= 100
    model = train_model(X, LinearRegression(), pipeline_strategy=RefitOnNewInputs)
    model.observe(X[1000:], range(1000, 3000))
    assert model.event_counts["paged"] == 1
    assert "refit" not in model.label(range(1000, 1900), y[1000:1900]).event_counts
    model.label(range(1900, 3000), y[1900:])
    [refit] = [event for event in model.events if event.kind == "refit"]
    assert abs(refit.details["rows"] - 1000) <= 64
