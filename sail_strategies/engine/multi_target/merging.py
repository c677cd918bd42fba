"""Merges what the models of several targets return into one result."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Set
from functools import wraps
from itertools import chain
from typing import Any, TypeVar, cast

import pandas as pd

from ...events import Event

MethodT = TypeVar("MethodT", bound=Callable[..., Any])
ByTarget = Mapping[Any, Any]

TARGET_COLUMN = "target"


def for_each_target(
    merge: Callable[[ByTarget], Any], applies_to: Callable[[Any], bool] = lambda model: True
) -> Callable[[MethodT], MethodT]:
    """Make a method of a model with several targets call the same method of each of its `target_models`.

    Parameters
    ----------
    merge : callable
        Takes a dict of the results by target, and returns the method's result.
    applies_to : callable
        Selects the targets' models. If it selects none, all are called, so that they raise the usual error.
    """

    def decorate(method: MethodT) -> MethodT:
        @wraps(method)
        def call_method(model: Any, *args: Any, **kwargs: Any) -> Any:
            target_models = model.target_models
            if not target_models:
                return method(model, *args, **kwargs)
            selected = {name: other for name, other in target_models.items() if applies_to(other)}
            return merge(
                {name: method(other, *args, **kwargs) for name, other in (selected or target_models).items()}
            )

        return cast(MethodT, call_method)

    return decorate


def merge_metrics(metrics_by_target: ByTarget) -> dict[str, float]:
    """Return each metric's mean over the targets for which it is defined, and then each "target/metric"."""
    values_by_metric = defaultdict(list)
    own_metrics = {}
    for target, metrics in metrics_by_target.items():
        for metric, value in metrics.items():
            values_by_metric[metric].append(value)
            own_metrics[format_target_key(target, metric)] = value
    return {metric: compute_defined_mean(values) for metric, values in values_by_metric.items()} | own_metrics


def format_target_key(target: Hashable | None, name: str) -> str:
    """Return the key of a target's own metric or column, such as "sales/MAE". A single target is None."""
    return name if target is None else f"{target}/{name}"


def compute_defined_mean(values: Any) -> float:
    """Return the mean of `values` without None and NaN, or NaN if there is no other."""
    defined_values = [value for value in values if value is not None and not math.isnan(value)]
    return sum(defined_values) / len(defined_values) if defined_values else math.nan


def merge_by_mean(values: ByTarget) -> float:
    return compute_defined_mean(values.values())


def merge_by_max(values: ByTarget) -> Any:
    return max(values.values())


def merge_by_sum(values: ByTarget) -> int:
    return sum(values.values())


def merge_counts(counts_by_target: ByTarget) -> dict[str, int]:
    return dict(sum(map(Counter, counts_by_target.values()), Counter()))


def merge_frames(frames: ByTarget) -> pd.DataFrame:
    """Stack the frames, with the target's name as the first column."""
    filled_frames = {name: frame for name, frame in frames.items() if len(frame)} or frames
    merged = pd.concat(filled_frames.values(), ignore_index=True)
    targets = [name for name, frame in filled_frames.items() for _ in range(len(frame))]
    merged.insert(0, TARGET_COLUMN, pd.Series(targets, dtype=object), allow_duplicates=True)
    return merged


def merge_members(members_by_target: ByTarget) -> list[dict[str, Any]]:
    return [
        {TARGET_COLUMN: name, **member} for name, members in members_by_target.items() for member in members
    ]


def merge_events(events_by_target: ByTarget) -> list[Event]:
    return sorted(chain.from_iterable(events_by_target.values()), key=lambda event: event.row)


class PendingIdUnion(Set[Hashable]):
    """A read-only view of the ids that wait for the label of any target."""

    def __init__(self, ids_by_target: ByTarget) -> None:
        self._id_sets = list(ids_by_target.values())

    def __len__(self) -> int:
        return len(set().union(*self._id_sets))

    def __contains__(self, row_id: object) -> bool:
        return any(row_id in ids for ids in self._id_sets)

    def __iter__(self) -> Iterator[Hashable]:
        """The target that is furthest behind comes first, since it has the oldest ids."""
        return iter(dict.fromkeys(chain.from_iterable(sorted(self._id_sets, key=len, reverse=True))))

    def __repr__(self) -> str:
        return f"PendingIds({list(self)!r})"

    @classmethod
    def _from_iterable(cls, ids: Any) -> set[Any]:
        """Set operations return plain sets."""
        return set(ids)
