"""What can be said of the scores before all labels have come."""

import numpy as np

from .series import annotate_pending_rows
from .state import StreamState

MAX_ESTIMATED_ROWS = 20_000


def estimate_metrics(state: StreamState) -> dict[str, float]:
    """Return each metric as expected on the pending rows that have a prediction, or on a sample of them."""
    strategy = state.get_strategy()
    ids = list(state.row_log.pending)
    if len(ids) > MAX_ESTIMATED_ROWS:
        sample = np.random.default_rng(0).choice(len(ids), MAX_ESTIMATED_ROWS, replace=False)
        ids = [ids[index] for index in sample]
    if ids and strategy.rows_seen and state.label_encoder.needs_labels:
        pending = state.row_log.pending.read_rows(ids, state.schema)
        predicted = pending[np.isfinite(pending.prediction.values)]
        if len(predicted):
            rows = annotate_pending_rows(state, predicted.rows)
            return state.uncertainty.estimate_scores(
                state.get_model_context(), strategy.cumulative_scorer, rows, predicted.prediction
            )
    return dict.fromkeys(strategy.cumulative_scorer.names, np.nan)


def compute_metrics_coverage(state: StreamState) -> float:
    """Return the share of the rows that is scored, counting those that are pending or never got a label."""
    row_log = state.row_log
    scored_count = state.get_strategy().cumulative_scorer.row_count
    unscored_count = (
        len(row_log.pending) + len(row_log.immature) + row_log.expired_count + row_log.missing_label_count
    )
    total_count = scored_count + unscored_count
    return scored_count / total_count if total_count else np.nan
