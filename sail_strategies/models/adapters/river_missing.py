"""Presents missing values to each river step in the form that it needs."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

from river import compose, feature_extraction, preprocessing

from ...data.views import Row
from .configure import flatten_steps, get_named_steps

STEPS_THAT_NEED_NONE = preprocessing.StatImputer | preprocessing.PreviousImputer | compose.Select
"""These must see a missing value as None. Most other steps fail on None, so they do not get its key."""


def drop_missing(row: Row) -> Row:
    """Return `row` without the keys whose value is None."""
    return {name: value for name, value in row.items() if value is not None}


def build_missing_safe_pipeline(steps: list[Any], input_names: Sequence[Hashable]) -> compose.Pipeline:
    """Return a pipeline of the same `steps` objects, which adds or drops missing values before each."""

    def restore_missing(row: Row) -> Row:
        return row | {name: None for name in input_names if name not in row}

    guarded_steps: list[Any] = []
    for step in steps:
        if isinstance(step, compose.TransformerUnion):
            guarded_steps.append(_build_missing_safe_union(step, input_names))
            continue
        inner_step = step.transformer if isinstance(step, compose.Grouper) else step
        guarded_steps.append(
            restore_missing if isinstance(inner_step, STEPS_THAT_NEED_NONE) else drop_missing
        )
        if isinstance(inner_step, feature_extraction.BagOfWords) and inner_step.on is not None:
            guarded_steps.append(lambda row, text_name=inner_step.on: {text_name: ""} | row)
        guarded_steps.append(step)
    return compose.Pipeline(*guarded_steps)


def _build_missing_safe_union(union: Any, input_names: Sequence[Hashable]) -> Any:
    guarded_union = copy.copy(union)  # Its constructor would copy the parts, which must stay shared.
    guarded_union._transformers = {
        name: build_missing_safe_pipeline(flatten_steps(part), input_names)
        for name, part in get_named_steps(union)
    }
    guarded_union._build_plan()
    return guarded_union
