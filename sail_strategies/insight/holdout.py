"""Obtains out-of-sample predictions for a stream that has too few scored rows."""

from dataclasses import replace

import numpy as np

from ..data.batch import Batch
from ..data.window import Window
from ..features.names import CLOSENESS, OVERSHOOT
from ..models.model import Model

MIN_HOLDOUT_ROWS = 300
"""The number of out-of-sample errors that is sufficient for calibration."""
MAX_SPLIT_ROWS = 40_000
HOLDOUT_DIVISOR = 4
"""The last quarter of the rows is held out."""
LONG_HORIZON_OVERSHOOT = 1e6


def make_holdout(model: Model, window: Window) -> tuple[Batch, Model]:
    """Return the latest rows of `window`, and a model that has not been trained on them.

    That is `model` itself if enough rows are new to it, and otherwise a copy fitted on the earlier rows.
    The rows are empty if the fit fails.
    """
    rows = window.last(MAX_SPLIT_ROWS)
    unlearned_count = window.row_count - model.learned_row_count
    if unlearned_count >= MIN_HOLDOUT_ROWS:
        return rows[-unlearned_count:], model
    split = len(rows) - len(rows) // HOLDOUT_DIVISOR
    try:
        return rows[split:], model.fit_challenger(rows[:split], None, window.row_count - len(rows) + split)
    except Exception:  # A user's estimator can raise anything when it has too few rows.
        return rows[:0], model


def simulate_long_horizon(rows: Batch) -> Batch:
    """Return a copy of `rows` whose features say that they lie far beyond the last label."""
    assert rows.features is not None
    rows = replace(rows, features=rows.features.copy())
    rows.feature(OVERSHOOT)[:] = LONG_HORIZON_OVERSHOOT
    rows.feature(CLOSENESS)[:] = 0.0
    return rows


def predict_probabilities(model: Model, rows: Batch) -> np.ndarray:
    """Return class probabilities. A classifier that has none gets 1 for its predicted class."""
    try:
        return np.asarray(model.predict(rows, True).probabilities)
    except AttributeError:
        is_predicted = model.predict(rows).values[:, None] == np.arange(len(rows.schema.classes))
        return is_predicted.astype(float)
