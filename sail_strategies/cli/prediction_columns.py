"""The columns of predictions.csv, and of the output of `predict`."""

import csv
import json
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..engine.multi_target.merging import TARGET_COLUMN, format_target_key
from ..evaluation import Step
from .csv_writer import escape_formula

BOUND_COLUMNS = ("lower", "upper")
PROBABILITY_PREFIX = "probability of "
LATER_CLASSES_COLUMN = "later classes"
REASONS_COLUMN = "reasons"
SCORE_COLUMN = "anomaly score"
RESERVED_COLUMNS = (
    "row",
    "actual",
    "prediction",
    "probability",
    *BOUND_COLUMNS,
    LATER_CLASSES_COLUMN,
    REASONS_COLUMN,
    SCORE_COLUMN,
)


@dataclass(frozen=True)
class TargetLayout:
    """The optional columns of one target's predictions.

    Attributes
    ----------
    classes : tuple of str, optional
        The classes that have a column of probabilities. None if probabilities were not requested.
    has_later_classes : bool
        Whether there is one more column for the probabilities of all other classes.
    has_interval, has_reasons : bool
        Whether those were requested.
    has_anomaly_scores : bool
        Whether the task gives them.
    """

    classes: tuple[str, ...] | None = None
    has_later_classes: bool = True
    has_interval: bool = False
    has_reasons: bool = False
    has_anomaly_scores: bool = False

    @classmethod
    def from_header(cls, header: list[str]) -> "TargetLayout":
        """Return the layout that has written `header`, which holds this target's columns without prefix."""
        classes = [
            name.removeprefix(PROBABILITY_PREFIX) for name in header if name.startswith(PROBABILITY_PREFIX)
        ]
        return cls(
            classes=tuple(classes) if "probability" in header else None,
            has_later_classes=LATER_CLASSES_COLUMN in header,
            has_interval=BOUND_COLUMNS[0] in header,
            has_reasons=REASONS_COLUMN in header,
            has_anomaly_scores=SCORE_COLUMN in header,
        )

    def build_columns(self, step: Step) -> dict[Any, Any]:
        """Return the cells of one step. They are blank for rows that came before there was a model."""
        blank = [None] * len(step.y)
        columns: dict[str, Any] = {"actual": step.y}
        columns["prediction"] = blank if step.y_pred is None else step.y_pred
        if self.has_anomaly_scores:
            columns[SCORE_COLUMN] = blank if step.anomaly_scores is None else step.anomaly_scores
        if self.has_interval:
            columns |= dict.fromkeys(BOUND_COLUMNS, blank)
            if step.y_interval is not None:
                columns |= build_bound_columns(step.y_interval)
        if self.classes is not None:
            columns |= self._build_probability_columns(step, self.classes)
        if self.has_reasons:
            reasons = step.reasons
            columns[REASONS_COLUMN] = blank if reasons is None else format_reasons(reasons, len(blank))
        return columns

    def _build_probability_columns(self, step: Step, classes: tuple[str, ...]) -> dict[str, Any]:
        names = ["probability", *(PROBABILITY_PREFIX + label for label in classes)]
        if self.has_later_classes:
            names.append(LATER_CLASSES_COLUMN)
        columns: dict[str, Any] = dict.fromkeys(names, (None,) * len(step.y))
        if step.y_proba is None or step.classes is None:
            return columns
        columns["probability"] = step.y_proba[step.classes == np.asarray(step.y_pred)[:, None]]
        by_class = dict(zip(map(str, step.classes.tolist()), step.y_proba.T, strict=True))
        for label in classes:
            columns[PROBABILITY_PREFIX + label] = by_class.pop(label, np.zeros(len(step.y)))
        if by_class and self.has_later_classes:
            columns[LATER_CLASSES_COLUMN] = list(map(json.dumps, pd.DataFrame(by_class).to_dict("records")))
        return columns


@dataclass(frozen=True)
class PredictionLayout:
    """The columns of a run's predictions. They are fixed when the header is written.

    Attributes
    ----------
    input_columns : tuple
        The time and entity columns, which are copied from the input.
    target_layouts : dict
        The columns of each target. A single target has the name None, and its columns have no prefix.
    """

    input_columns: tuple[Hashable, ...]
    target_layouts: dict[Hashable, TargetLayout]

    @classmethod
    def from_file(cls, path: Path, X: pd.DataFrame, targets: list[Hashable]) -> "PredictionLayout":
        """Return the layout of the existing file at `path`, whose rows have the columns of X."""
        with path.open(encoding="utf-8", newline="") as file:
            header = next(csv.reader(file))
        input_names = {escape_formula(str(name)): name for name in X.columns}
        first_index = header.index(escape_formula(format_target_key(targets[0], "actual")))
        leading_columns = header[1 + (X.index.name is not None) : first_index]
        target_layouts = {}
        for target in targets:
            prefix = escape_formula(format_target_key(target, ""))
            own_names = [name.removeprefix(prefix) for name in header if name.startswith(prefix)]
            target_layouts[target] = TargetLayout.from_header(own_names)
        return cls(tuple(input_names.get(name, name) for name in leading_columns), target_layouts)

    def build_columns(self, step: Step) -> dict[Any, Any]:
        """Return the cells of one step."""
        columns = build_row_columns(step.start, step.X)
        if step.rows is not None:
            columns["row"] = step.rows
        for name in self.input_columns:
            columns[name] = step.X.get(name, [None] * len(step.y))
        for index, (target, layout) in enumerate(self.target_layouts.items()):
            own_step = step if target is None else _select_target(step, index, target)
            columns |= prefix_columns(target, layout.build_columns(own_step))
        return columns


def prefix_columns(target: Hashable, columns: dict[str, Any]) -> dict[str, Any]:
    """Return `columns` under names such as "sales/prediction". A single target, None, has no prefix."""
    return {format_target_key(target, name): cells for name, cells in columns.items()}


def _select_target(step: Step, index: int, target: Hashable) -> Step:
    """Return the part of `step` that belongs to `target`, which is its column `index`."""
    reasons = step.reasons
    if reasons is not None:
        reasons = reasons[reasons[TARGET_COLUMN] == target].drop(columns=TARGET_COLUMN)
    return replace(
        step,
        y=step.y[target].to_numpy(),
        y_pred=None if step.y_pred is None else step.y_pred[:, index],
        y_proba=(step.y_proba or {}).get(target),
        classes=(step.classes or {}).get(target),
        y_interval=(step.y_interval or {}).get(target),
        reasons=reasons,
    )


def build_bound_columns(bounds: np.ndarray) -> dict[str, Any]:
    return dict(zip(BOUND_COLUMNS, bounds.T, strict=True))


def build_row_columns(first_row: int, X: pd.DataFrame) -> dict[Any, Any]:
    """Return the row numbers, and the id column if X is indexed by one."""
    columns: dict[Any, Any] = {"row": range(first_row, first_row + len(X))}
    id_column = X.index.name
    if id_column is not None:
        columns["id" if id_column in RESERVED_COLUMNS else id_column] = X.index
    return columns


def format_reasons(reasons: pd.DataFrame, row_count: int) -> list[str]:
    """Return one cell for each row, from the frame that `explain_predictions` has returned."""
    phrases: list[list[str]] = [[] for _ in range(row_count)]
    for row, feature, value, contribution in reasons.itertuples(index=False):
        value_text = f"{value:.6g}" if isinstance(value, float) else value
        phrases[row].append(f"{feature} = {value_text} ({contribution:+.3g})")
    return [" | ".join(row_phrases) for row_phrases in phrases]
