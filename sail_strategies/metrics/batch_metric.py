"""Resolves metric names, and wraps a river metric so that it takes whole batches."""

import copy
import inspect
import pickle
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
from river import metrics, utils

from ..data.batch import Prediction, pad_columns
from ..data.schema import Schema, TaskName
from ..naming import look_up_name
from ..storage.persistent import Persistent
from .additional import MASE, WAPE, AveragePrecision, Pinball
from .batch_updates import apply_batch
from .merging import PartialScore, create_merge_statistics, merge_partial_scores, update_merge_statistics
from .unsupervised import UNSUPERVISED_METRICS, UnsupervisedMetric

SCALAR_METRICS = metrics.base.ClassificationMetric | metrics.base.RegressionMetric | UnsupervisedMetric
TABLE_METRICS = metrics.ConfusionMatrix | metrics.ClassificationReport
UNDEFINED_FOR_CONSTANT_TARGET = (
    metrics.ROCAUC | metrics.RollingPRAUC | metrics.MCC | metrics.CohenKappa | metrics.R2
)
NAME_WITH_ARGUMENT = re.compile(r"(?P<name>\w+)\s*\(\s*(?:(?P<keyword>\w+)\s*=)?(?P<value>[^()=]+)\)")
RESET_PARAMS = {"cm": None, "pos_val": True}
"""A clone would share the user's confusion matrix, and river miscounts unless `pos_val` is True."""


def _is_scalar_metric(metric_class: Any) -> bool:
    return (
        isinstance(metric_class, type)
        and issubclass(metric_class, SCALAR_METRICS)
        and not issubclass(metric_class, TABLE_METRICS)
    )


def _has_only_optional_parameters(metric_class: type) -> bool:
    parameters = inspect.signature(metric_class).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


_RIVER_CLASSES = filter(_is_scalar_metric, (getattr(metrics, name) for name in metrics.__all__))
METRICS: dict[str, type] = {
    metric_class.__name__: metric_class
    for metric_class in (*_RIVER_CLASSES, AveragePrecision, Pinball, MASE, WAPE, *UNSUPERVISED_METRICS)
    if _has_only_optional_parameters(metric_class)
}


def make_metrics(scoring: Any) -> list["BatchMetric"]:
    """Build the metrics that `scoring` specifies.

    Parameters
    ----------
    scoring
        A name such as "MAE" or "Pinball(0.9)", a metric's class or instance, a list of those, or None.

    Returns
    -------
    list of BatchMetric
        Metrics that have scored no rows.
    """
    if scoring is None:
        return []
    if isinstance(scoring, list | tuple | metrics.base.Metrics):
        return [metric for item in scoring for metric in make_metrics(item)]
    if isinstance(scoring, BatchMetric):
        return [scoring.clone_empty()]
    if isinstance(scoring, str):
        scoring = _parse_metric_name(scoring)
    if scoring is metrics.ROCAUC:
        scoring = metrics.ROCAUC(decimals=5)  # Without rounding, it stores every distinct probability.
    if isinstance(scoring, type):
        scoring = scoring()
    is_rolling = isinstance(scoring, utils.Rolling)
    metric = scoring.obj if is_rolling else scoring
    if not _is_scalar_metric(type(metric)):
        raise TypeError(
            "scoring must be a river classification or regression metric that gives one number, its name, "
            f"or a list of them; got {type(scoring).__name__}."
        )
    return [BatchMetric(metric, scoring.window_size if is_rolling else None)]


def _parse_metric_name(name: str) -> Any:
    """Return the class that `name` stands for, or an instance if `name` includes an argument."""
    match = NAME_WITH_ARGUMENT.fullmatch(name.strip())
    if not match:
        return look_up_name(name, METRICS, "metric")
    metric_class = look_up_name(match["name"], METRICS, "metric")
    if metric_class is not Pinball or match["keyword"] not in (None, "quantile"):
        raise ValueError(
            f"Only Pinball's quantile can be part of a name, as in 'Pinball(0.9)'; got {name!r}."
        )
    return Pinball(float(match["value"]))


class BatchMetric(Persistent, tag="batch_metric"):
    """One river metric that takes whole batches.

    Parameters
    ----------
    metric : river metric
        It is cloned without its state.
    window : int, optional
        The number of latest rows that a rolling metric covers.
    """

    unsaved = ("_pickled_template",)

    def __init__(self, metric: Any, window: int | None = None) -> None:
        params = metric._get_params()
        self.positive_label = params.get("pos_val", True)
        self.window = window
        overrides = {name: value for name, value in RESET_PARAMS.items() if name in params}
        self._reset_state(metric.clone(overrides))

    def _reset_state(self, empty_metric: Any) -> None:
        self.metric = empty_metric
        self._min_target = np.inf
        self._max_target = -np.inf
        self._has_predicted_positive = False
        self._is_out_of_domain = False
        self._merge_statistics = create_merge_statistics(empty_metric)

    def clone_empty(self) -> "BatchMetric":
        """Copy the metric without its state.

        Returns
        -------
        BatchMetric
            The same metric, with no rows scored.
        """
        empty_metric = pickle.loads(self._pickled_template)
        clone = copy.copy(self)
        clone._pickled_template = self._pickled_template
        clone._reset_state(empty_metric)
        return clone

    @cached_property
    def _pickled_template(self) -> bytes:
        """Unpickling is faster than river's `clone`, which takes longer than scoring a small batch."""
        return cloudpickle.dumps(BatchMetric(self.metric).metric)

    @property
    def name(self) -> str:
        """The metric's key in `SAILAutoPipeline.metrics`."""
        name = ("Rolling" if self.window else "") + type(self.metric).__name__
        return f"{name}({self.quantile})" if self.quantile else name

    @property
    def quantile(self) -> float | None:
        """The quantile of a pinball loss. None for any other metric."""
        return self.metric.quantile if isinstance(self.metric, Pinball) else None

    @property
    def task(self) -> TaskName:
        """The task that the metric scores."""
        if isinstance(self.metric, UnsupervisedMetric):
            return self.metric.task
        return "regression" if isinstance(self.metric, metrics.base.RegressionMetric) else "classification"

    @property
    def needs_probabilities(self) -> bool:
        """Whether it scores probabilities instead of labels."""
        return not getattr(self.metric, "requires_labels", True)

    @property
    def needs_naive_errors(self) -> bool:
        """Whether it needs `Batch.naive_errors`."""
        return isinstance(self.metric, MASE)

    @property
    def bigger_is_better(self) -> bool:
        """The direction in which a search optimizes it."""
        return bool(self.metric.bigger_is_better)

    def get(self) -> float:
        """Return the score so far.

        Returns
        -------
        float
            NaN if the metric is undefined for the rows, or one of them was outside its domain.
        """
        return float(self.metric.get()) if self._is_defined([self]) else np.nan

    @classmethod
    def merge_values(cls, parts: Sequence["BatchMetric"], row_counts: Sequence[int]) -> float:
        """Return the score over the rows of several copies of one metric.

        Parameters
        ----------
        parts : sequence of BatchMetric
            They have scored disjoint rows, and are not changed.
        row_counts : sequence of int
            The number of rows that each has scored, at least 1.

        Returns
        -------
        float
            As `get` returns it.
        """
        if not parts or not cls._is_defined(parts):
            return np.nan
        partial_scores = [
            PartialScore(part.metric, row_count, part._merge_statistics)
            for part, row_count in zip(parts, row_counts, strict=True)
        ]
        return merge_partial_scores(partial_scores)

    def update(
        self,
        y: np.ndarray,
        prediction: Prediction,
        schema: Schema,
        revert: bool = False,
        naive_errors: np.ndarray | None = None,
    ) -> None:
        """Score a batch.

        Parameters
        ----------
        y : ndarray
            The targets, in the form of `Batch.y`.
        prediction : Prediction
            Their predictions, with probabilities if the metric needs them.
        schema : Schema
            Provides the class labels.
        revert : bool
            Whether to undo the scoring of these rows instead.
        naive_errors : ndarray, optional
            The rows' `Batch.naive_errors`. MASE leaves out rows without them.
        """
        if isinstance(self.metric, UnsupervisedMetric):
            self.metric.update(y, prediction, -1 if revert else 1)
            return
        predicted = prediction.values
        labels = schema.classes
        if self.needs_probabilities:
            assert prediction.probabilities is not None
            predicted = pad_columns(prediction.probabilities, len(labels))
        if self._has_positive_class:
            y, predicted = self._binarize_batch(y, predicted, get_positive_class(self.positive_label, schema))
            labels = (False, True)
        self._min_target = min(self._min_target, float(y.min()))
        self._max_target = max(self._max_target, float(y.max()))
        sign = -1 if revert else 1
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                if not self.needs_naive_errors:
                    apply_batch(self.metric, y, predicted, labels, revert)
                elif naive_errors is not None:
                    self.metric.update(y, predicted, sign, naive_error=naive_errors)
                if self._merge_statistics is not None:
                    self._merge_statistics = update_merge_statistics(
                        self._merge_statistics, y, predicted, sign
                    )
        except (ArithmeticError, ValueError):  # For example, RMSLE takes the logarithm of a negative number.
            self._is_out_of_domain = True

    @property
    def _has_positive_class(self) -> bool:
        return isinstance(self.metric, metrics.base.BinaryMetric) and type(self.metric) is not metrics.LogLoss

    def _binarize_batch(
        self, y: np.ndarray, predicted: np.ndarray, positive_code: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `y` as 1 for the positive class, and `predicted` likewise or as that class's probability."""
        if self.needs_probabilities:
            predicted = pad_columns(predicted, positive_code + 1)[:, positive_code]
        else:
            predicted = (predicted == positive_code).astype(int)
            self._has_predicted_positive |= bool(predicted.any())
        return (y == positive_code).astype(int), predicted

    @staticmethod
    def _is_defined(parts: Sequence["BatchMetric"]) -> bool:
        """Return whether the metric has a value on the rows of all `parts`."""
        if any(part._is_out_of_domain for part in parts):
            return False
        metric = parts[0].metric
        if isinstance(metric, UnsupervisedMetric):
            return True
        min_target = min(part._min_target for part in parts)
        max_target = max(part._max_target for part in parts)
        if isinstance(metric, UNDEFINED_FOR_CONSTANT_TARGET):
            return max_target > min_target
        if parts[0]._has_positive_class:
            return max_target > 0 or any(part._has_predicted_positive for part in parts)
        return max_target >= min_target


def get_positive_class(pos_val: Any, schema: Schema) -> int:
    """Return the index of the positive class, or the class count if that class has not occurred yet.

    It is `pos_val` if the user named one, else the class 1, or the greater of the first two labels.
    """
    first_labels = schema.classes[:2]
    if pos_val is not True or 1 in first_labels or first_labels == (0,):
        return schema.class_codes.get(pos_val, len(schema.classes))
    return schema.class_codes[max(first_labels)]
