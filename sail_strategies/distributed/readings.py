"""Merges what the partitions' models report about themselves: scores, members, importances and reasons."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..features.entities import EntityKey
from ..forecasting.layout import number_groups
from ..metrics.merging import compute_weighted_mean
from ..metrics.scorer import CumulativeScorer
from .actor import encode_request
from .partition import Partition
from .router import CallRouter, encode_parts, split_columns
from .routing import RowIndices, convert_to_frame, read_frame
from .state import PartitionedState


def merge_metrics(state: PartitionedState) -> dict[str, float]:
    """Return each metric over the scored rows of all partitions together."""
    scorers = list(_query_fitted_partitions(state, _get_scorer).values())
    return scorers[0].merge_values(scorers[1:]) if scorers else {}


def merge_recent_metrics(state: PartitionedState) -> dict[str, float]:
    """Return the mean of the partitions' recent metrics, weighted by their rows."""
    return _average_by_name(_read_attributes(state, "recent_metrics"), list_row_counts(state))


def merge_estimated_metrics(state: PartitionedState) -> dict[str, float]:
    """Return the mean of the partitions' estimated metrics, weighted by their pending rows."""
    pending_counts = [status.pending_count for status in state.group.statuses]
    return _average_by_name(_read_attributes(state, "estimated_metrics"), pending_counts)


def merge_metrics_coverage(state: PartitionedState) -> float:
    """Return the share of the rows of all partitions that is scored."""
    counts = _query_fitted_partitions(state, _count_scored_and_immature_rows).values()
    if not counts:
        return np.nan
    scored_count, immature_count = map(sum, zip(*counts, strict=True))
    row_log = state.row_log
    unlabelled_count = len(row_log.pending) + row_log.expired_count + row_log.missing_label_count
    total_count = scored_count + immature_count + unlabelled_count
    return scored_count / total_count if total_count else np.nan


def merge_members(state: PartitionedState) -> list[dict[str, Any]]:
    """Return each member with its mean weight, and with its parameters in the largest partition."""
    row_counts = list_row_counts(state)
    members = _read_attributes(state, "members")
    descriptions: dict[str, dict[str, Any]] = {}
    weights: dict[str, float] = defaultdict(float)
    for partition in sorted(members, key=lambda partition: -row_counts[partition]):
        for member in members[partition]:
            descriptions.setdefault(member["name"], member)
            weights[member["name"]] += member["weight"] * row_counts[partition] / max(sum(row_counts), 1)
    return [member | {"weight": weights[name]} for name, member in descriptions.items()]


def read_best_params(state: PartitionedState) -> dict[str, Any] | None:
    """Return the parameters of the largest partition."""
    params = _read_attributes(state, "best_params")
    return params[state.group.largest_partition] if params else None


def merge_importances(state: PartitionedState, row_count: int) -> dict[Hashable, float]:
    """Return the mean of the partitions' importances, which share the `row_count` sampled rows."""
    row_counts = list_row_counts(state)
    partitions = np.flatnonzero(row_counts).tolist()
    sample_size = math.ceil(row_count / max(len(partitions), 1))
    request = encode_request(Partition.call_model, "feature_importances", sample_size)
    importances = _average_by_name(state.group.read_values(dict.fromkeys(partitions, request)), row_counts)
    return dict(sorted(importances.items(), key=lambda item: -item[1]))


def explain_rows(state: PartitionedState, X: Any, top_k: int) -> pd.DataFrame:
    """Return the frame of `explain_predictions`, with `row` counted within `X`."""
    frames, row_indices = _query_rows(state, "explain_predictions", read_frame(X, state.schema), top_k)
    for partition, frame in frames.items():
        frame["row"] = row_indices[partition][frame["row"].to_numpy(int)]
    return pd.concat(frames.values()).sort_values("row", kind="stable", ignore_index=True)


def compute_row_features(state: PartitionedState, X: Any) -> pd.DataFrame:
    """Return the frame of `compute_features`. A feature that a row's partition lacks is NaN."""
    frames, row_indices = _query_rows(state, "compute_features", read_frame(X, state.schema))
    return pd.concat(frames.values()).iloc[np.argsort(np.concatenate(list(row_indices.values())))]


def read_recent_rows(state: PartitionedState, target: Hashable, entity_count: int) -> pd.DataFrame:
    """Return the retained rows of `entity_count` large entities, with their labels in the column `target`."""
    key = state.get_layout().entity_columns or state.partition_key
    own_count = math.ceil(entity_count / len(state.group.partitions))
    frames = _query_fitted_partitions(state, _read_largest_entities, target, key, own_count)
    return pd.concat(frames.values(), ignore_index=True)


def list_row_counts(state: PartitionedState) -> list[int]:
    """Return the number of labelled rows of each partition."""
    return [status.rows_seen for status in state.group.statuses]


def _query_fitted_partitions(state: PartitionedState, function: Any, *arguments: Any) -> dict[int, Any]:
    group = state.group
    return group.read_values(dict.fromkeys(group.fitted_partitions, encode_request(function, *arguments)))


def _read_attributes(state: PartitionedState, name: str) -> dict[int, Any]:
    return _query_fitted_partitions(state, _read_attribute, name)


def _query_rows(
    state: PartitionedState, model_method: str, frame: pd.DataFrame, *arguments: Any
) -> tuple[dict[int, pd.DataFrame], RowIndices]:
    """Call `model_method` in each partition on its rows of `frame`. Return the results, and those rows."""
    state.get_layout()  # Raises unless the model is fitted.
    router = CallRouter(state)
    row_indices = router.group_by_fitted_partition(frame)
    parts = split_columns((frame,), row_indices)
    requests = encode_parts(Partition.call_model, model_method, parts, *arguments)
    return router.read_row_values(requests, row_indices, ("validate_prediction", frame)), row_indices


def _average_by_name(values: Mapping[int, Mapping[Any, float]], weights: list[int]) -> dict[Any, float]:
    """Return the mean of each name's `values` over the partitions, by their `weights`."""
    names = dict.fromkeys(name for own_values in values.values() for name in own_values)
    own_weights = [weights[partition] for partition in values]
    return {
        name: compute_weighted_mean(
            [own_values.get(name, 0.0) for own_values in values.values()], own_weights
        )
        for name in names
    }


# These run in the actors.


def _read_attribute(partition: Partition, name: str) -> Any:
    return getattr(partition.model, name)


def _get_scorer(partition: Partition) -> CumulativeScorer:
    return partition.model.strategy.cumulative_scorer


def _count_scored_and_immature_rows(partition: Partition) -> tuple[int, int]:
    return _get_scorer(partition).row_count, len(partition.model.engine.state.row_log.immature)


def _read_largest_entities(
    partition: Partition, target: Hashable, key: EntityKey, entity_count: int
) -> pd.DataFrame:
    """Return the window's rows of the `entity_count` entities with the largest sums of the target."""
    rows = partition.model.strategy.window.get_retained_rows()
    entities = number_groups(rows, key)
    largest = np.argsort(-np.bincount(entities, np.abs(rows.y)), kind="stable")[:entity_count]
    rows = rows[np.isin(entities, largest)]
    frame = convert_to_frame(rows)
    frame[target] = rows.labels
    return frame
