"""Detects that rows are labelled depending on their prediction, such as only the alerts."""

from collections import deque

import numpy as np

from ..data.batch import Prediction
from ..storage.persistent import Persistent
from .row_store import PredictedRows, RowStore

FIRST_TEST_LABELS = 40
"""The test runs at this many labels, and again whenever their number has doubled."""
SAMPLE_LABELS = 200
SAMPLE_PENDING_ROWS = 5000
MIN_AUC_DISTANCE = 0.25
"""From 0.5. At `FIRST_TEST_LABELS` that is over 3.5 standard errors."""


class SelectionBiasMonitor(Persistent, tag="selection_bias_monitor"):
    """Compares the predictions of labelled rows with those of rows of the same age that are still pending."""

    def __init__(self) -> None:
        self._label_count = 0
        self._next_test_at: float = FIRST_TEST_LABELS
        self._scores: deque[float] = deque(maxlen=SAMPLE_LABELS)
        self._call_ends: deque[float] = deque(maxlen=SAMPLE_LABELS)

    def test_labels(self, labelled: PredictedRows, pending: RowStore) -> float | None:
        """Take rows whose labels overtook `pending` ones.

        Returns, the first time that it is far from 0.5, the chance that a labelled row has a higher
        prediction than a pending one. Otherwise returns None.
        """
        sample = labelled[-SAMPLE_LABELS:]
        self._scores.extend(_compute_scores(sample.prediction).tolist())
        self._call_ends.extend(sample.call_ends.tolist())
        self._label_count += len(labelled)
        if self._label_count < self._next_test_at:
            return None
        self._next_test_at = 2 * self._label_count
        auc = self._compute_auc(pending)
        if auc is None or abs(auc - 0.5) < MIN_AUC_DISTANCE:
            return None
        self._next_test_at = np.inf
        return auc

    def _compute_auc(self, pending: RowStore) -> float | None:
        first_call_end = min(self._call_ends)
        last_call_end = max(self._call_ends)
        ids = [
            row_id for row_id in pending if first_call_end <= pending.get_call_end(row_id) <= last_call_end
        ]
        if len(ids) < len(self._scores):
            return None
        stride = len(ids) // SAMPLE_PENDING_ROWS + 1
        pending_scores = _compute_scores(pending.read_rows(ids[::stride]).prediction)
        differences = np.array(self._scores)[:, None] - pending_scores
        differences = differences[~np.isnan(differences)]
        return float(np.sign(differences).mean() + 1) / 2 if differences.size else None


def _compute_scores(prediction: Prediction) -> np.ndarray:
    """Return one number for each row: the probability of any class but the first, or else the value."""
    if prediction.probabilities is None:
        return prediction.values
    return np.where(np.isnan(prediction.values), np.nan, 1 - prediction.probabilities[:, 0])
