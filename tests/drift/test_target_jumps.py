import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

from sail_strategies import SAILAutoPipeline
from sail_strategies.drift import DriftMonitor

JUMP_STEP = 60
JUMPS = {
    "leaves a constant": lambda y, step: np.where(step < JUMP_STEP, 5.0, y),
    "larger unit": lambda y, step: np.where(step >= JUMP_STEP, y / 1000, y),
    "smaller unit": lambda y, step: np.where(step >= JUMP_STEP, y * 1000, y),
    "sentinel": lambda y, step: np.where(step == JUMP_STEP, -999_999.0, y),
}


def generate_panel(seed, series_count, step_count, noise_factor=1.0):
    """Return labels of shape (steps, series), with levels from 20 to 20,000, and a column of step numbers."""
    generator = np.random.default_rng(seed)
    levels = np.geomspace(20, 20_000, series_count)
    noise = 0.05 * noise_factor * generator.normal(size=(step_count, series_count))
    return levels * (1 + noise), np.arange(step_count)[:, None]


def find_drifts(y):
    """Monitor a model that predicts the median of each series' last three labels."""
    monitor = DriftMonitor(regression=True)
    series_count = y.shape[1]
    series_ids = np.arange(series_count) + 1 if series_count > 1 else None
    drifts = []
    for step in range(3, len(y)):
        predicted = np.median(y[step - 3 : step], axis=0)
        times = np.full(series_count, step * 86_400.0)
        drifts += monitor.update(
            y[step], predicted, clock=times, first_row=step * series_count, series_ids=series_ids
        )
    return drifts


@pytest.mark.parametrize("series_count", [1, 4, 30])
@pytest.mark.parametrize("jump", JUMPS)
def test_jump_is_reported_once_and_a_later_rise_is_still_detected(jump, series_count):
    rise_step = 260
    noise_factor = np.where(np.arange(340) < rise_step, 1, 4)[:, None]
    y, step = generate_panel(series_count, series_count, 340, noise_factor)
    drifts = find_drifts(JUMPS[jump](y, step))
    if (jump, series_count) != ("sentinel", 1):  # One row is an outlier, not a drift.
        first_drift = drifts.pop(0)
        assert first_drift.change_row == JUMP_STEP * series_count
        assert first_drift.row <= (JUMP_STEP + 3) * series_count
        assert first_drift.loss_after > 4 * first_drift.loss_before
    assert [drift.change_row / series_count for drift in drifts] == [pytest.approx(rise_step, abs=8)]


def test_largest_series_neither_causes_a_drift_nor_hides_one():
    y, step = generate_panel(0, 20, 200)
    y[100:, -1] *= 1000
    assert find_drifts(y) == []

    is_noisier = (step >= 150) & (np.arange(20) < 12)
    y, _ = generate_panel(0, 20, 200, np.where(is_noisier, 3, 1))
    [drift] = find_drifts(y)
    assert drift.change_row / 20 == pytest.approx(150, abs=3)


@pytest.mark.parametrize("series_count", [1, 10])
@pytest.mark.parametrize("distribution", ["intermittent", "heavy-tailed", "closed for a day"])
def test_stationary_extremes_are_not_jumps(distribution, series_count):
    generator = np.random.default_rng(1)
    shape = (600, series_count)
    y = {
        "intermittent": generator.poisson(0.15, shape) * generator.integers(1, 30, shape),
        "heavy-tailed": generator.lognormal(3, 1.5, shape),
        "closed for a day": generator.poisson(200, shape) * (np.arange(600) % 100 != 70)[:, None],
    }[distribution]
    assert find_drifts(y.astype(float)) == []


@pytest.mark.parametrize("jump", JUMPS)
def test_pipeline_with_entities_emits_a_drift_event(jump):
    y, step = generate_panel(0, 5, JUMP_STEP + 4)
    y = JUMPS[jump](y / y.mean(axis=0) * 100, step)
    model = SAILAutoPipeline(
        DummyRegressor(), pipeline_strategy="DetectAndRetrain", task="regression", entities=["shop"]
    )
    for index, day in enumerate(pd.date_range("2024-01-01", periods=len(y))):
        model.train(pd.DataFrame({"day": day, "shop": range(5)}), y[index])
    change_rows = [event.details["change_row"] for event in model.events if event.kind == "drift"]
    assert change_rows == [5 * JUMP_STEP]
