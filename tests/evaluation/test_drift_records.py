from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from evaluation.support import build_model, generate_drifting_frame
from scipy import stats

from sail_strategies.data.inputs import read_inputs
from sail_strategies.data.scenarios import Concept, Scenario
from sail_strategies.evaluation import prequential
from sail_strategies.evaluation.detection import Detection, get_change_points
from sail_strategies.evaluation.drifts import DriftTracker
from sail_strategies.evaluation.shifts import compute_input_shifts
from sail_strategies.events import Event


def read_rows(frame):
    rows = read_inputs(frame, None)
    return replace(rows, schema=replace(rows.schema, task="regression"), y=np.zeros(len(frame)))


def test_a_drift_names_the_input_that_moved_and_what_the_search_changed():
    model = build_model(pipeline_strategy="DetectAndRestart", pipeline_params_grid={"l2": [0.0, 0.001, 0.01]})
    (drift,) = prequential(
        model, generate_drifting_frame(1600, concept_rows=800), target="y"
    ).drifts.itertuples()
    first, second = (event.details["best_params"]["l2"] for event in model.events if event.kind == "search")
    assert drift.shifted == ["b"]
    assert abs(drift.change_row - 800) < 20
    assert drift.loss_before < 0.15 < 0.7 < drift.loss_after
    assert 200 < drift.recovery_rows < 450
    assert drift.changes == ({} if first == second else {"l2": (first, second)})


@pytest.mark.parametrize("batch_size", [1, 97, 1000, 6000])
def test_recovery_is_exact_for_any_batch_size(batch_size):
    losses = np.zeros(6000)
    losses[1000:1400] = losses[3000:3500] = losses[3500:] = 1
    rows = read_rows(pd.DataFrame({"x": losses, "t": pd.date_range("2024-01-01", periods=6000, freq="min")}))
    alarms = {1050: 1000, 3020: 3000, 3600: 3500}
    tracker = DriftTracker(0)
    for start in range(0, 6000, batch_size):
        for row in alarms:
            if start < row <= start + batch_size:
                tracker.add_event(Event("drift", row, {"change_row": alarms[row]}))
        tracker.add_rows(rows[start : start + batch_size], losses[start : start + batch_size])
    first, second, _ = tracker.drifts
    assert (first.loss_before, first.loss_after, first.time) == (0, 1, "2024-01-01 16:40:00")
    # The first 100 rows with at most 25 errors end at row 1,475.
    assert (first.recovery_rows, second.recovery_rows) == (475, None)
    assert [(shift.column, shift.distance) for shift in first.inputs] == [("x", 0.8)]


def test_one_search_is_the_response_to_every_unanswered_alarm():
    tracker = DriftTracker(0)
    search = {
        "previous_params": {"depth": 2, "rate": 1},
        "best_params": {"depth": 4, "rate": 1, "limit": None},
    }
    for kind, row in [
        ("drift", 10),
        ("refit", 20),
        ("drift", 30),
        ("drift", 40),
        ("search", 50),
        ("search", 60),
    ]:
        tracker.add_event(Event(kind, row, search))
    assert [drift.responses for drift in tracker.drifts] == [{"refit": 20}, {"search": 50}, {"search": 50}]
    changes = {"depth": (2, 4), "limit": ("(unused)", None)}
    assert [drift.changes for drift in tracker.drifts] == [None, changes, changes]


def test_shifts_of_numbers_missing_values_and_categories():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 3)), columns=["wider", "lost", "same"])
    frame["constant"], frame["city"] = 0.1, ["Oslo"] * 800 + ["Lima"] * 200
    frame.loc[500:, "wider"] *= 3
    frame.loc[500:, "lost"] = np.nan
    rows = read_rows(frame)
    shifts = {shift.column: shift for shift in compute_input_shifts(rows[:500], rows[500:])}
    assert list(shifts) == ["lost", "city", "wider", "same", "constant"]
    assert [shift.is_significant for shift in shifts.values()] == [
        True,
        True,
        True,
        False,
        False,
    ]
    assert shifts["wider"].distance == pytest.approx(
        stats.ks_2samp(frame["wider"][:500], frame["wider"][500:])[0]
    )
    assert [shifts[name].after for name in ("lost", "city", "constant")] == [
        "all missing",
        "40% are Lima",
        "0.1 ± 0",
    ]


def test_stationary_columns_have_no_significant_shift():
    rows = read_rows(np.random.default_rng(0).normal(size=(600, 400)))
    assert all(not shift.is_significant for shift in compute_input_shifts(rows[:500], rows[500:]))


def test_alarms_are_classified_by_the_known_changes():
    detection = Detection([1000, (2000, 2500), 3000, 9000])
    for row in (400, 1000, 1030, 1500, 2100, 2400, 2600):
        detection.add_alarm(row)
    expected = {"changes": 3, "detected": 2, "missed": 1, "false_alarms": 4, "detection_delay": 65}
    assert detection.summarize_alarms(4000) == expected


def test_a_scenario_provides_its_change_points():
    scenario = Scenario([Concept("SEA", 100), Concept("SEA", 100, transition=40), Concept("SEA", 100)])
    assert get_change_points(scenario) == [(100, 140), (200, 200)]
