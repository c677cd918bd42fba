"""Converts class probabilities to the class with the lowest expected cost."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..data.batch import Prediction, pad_columns
from ..data.schema import Schema
from ..metrics.batch_metric import get_positive_class
from ..models.learner import Learner
from ..naming import format_suggestion
from ..storage.persistent import Persistent
from ..tasks import get_task

FALSE_POSITIVE = "false_positive"
FALSE_NEGATIVE = "false_negative"


class CostRule(Persistent, tag="cost_rule"):
    """Predicts the class with the lowest expected cost.

    Parameters
    ----------
    threshold : float or dict, optional
        The probability from which the positive class is predicted, or `{label: threshold}`. It is
        equivalent to the costs `threshold` for a false positive and `1 - threshold` for a false negative.
    costs : dict, optional
        The costs of "false_positive" and "false_negative", or a cost for each `(actual, predicted)`.
    """

    def __init__(self, threshold: Any = None, costs: Any = None) -> None:
        if threshold is not None and costs is not None:
            raise ValueError("Give threshold or costs, not both: the costs imply a threshold.")
        self.positive_label: Any = None
        """None stands for the positive class of the binary metrics."""
        if threshold is not None:
            if isinstance(threshold, Mapping) and len(threshold) == 1:
                [(self.positive_label, threshold)] = threshold.items()
            if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
                raise ValueError(
                    f"threshold must be above 0 and below 1, such as 0.2 or {{'fraud': 0.2}}; "
                    f"got {threshold!r}."
                )
            costs = {FALSE_POSITIVE: float(threshold), FALSE_NEGATIVE: 1 - float(threshold)}
        if not _are_valid_costs(costs):
            raise ValueError(
                "costs must be like {'false_positive': 1, 'false_negative': 20}, or like "
                f"{{(actual, predicted): cost}}, with no cost below 0; got {costs!r}."
            )
        self.costs = dict(costs)

    def check_applicable(self, learner: Learner, schema: Schema, classes_are_known: bool = False) -> None:
        """Raise a ValueError unless the rule suits `learner` and `schema`.

        If `classes_are_known`, the class that the threshold names must be among `schema.classes`.
        """
        task = get_task(schema)
        if not task.supports_probabilities:
            raise ValueError(f"threshold and costs are for classification, and the task is {task.name}.")
        if not learner.get_tags().supports_probabilities:
            raise ValueError(f"threshold and costs need probabilities, which {learner.name} does not give.")
        must_be_known = classes_are_known and self.positive_label is not None
        if must_be_known and self._get_positive_code(schema) == len(schema.classes):
            hint = format_suggestion(str(self.positive_label), map(str, schema.classes))
            raise ValueError(
                f"threshold names the class {self.positive_label!r}, which the model has not seen.{hint}"
            )
        for label in [label for key in self.costs if isinstance(key, tuple) for label in key]:
            if isinstance(label, str) != isinstance(schema.classes[0], str):
                raise ValueError(f"costs names {label!r}, but the classes are like {schema.classes[0]!r}.")

    def apply_costs(self, prediction: Prediction, schema: Schema) -> Prediction:
        """Return a copy of `prediction` whose values are the classes with the lowest expected cost."""
        assert prediction.probabilities is not None
        probabilities = pad_columns(prediction.probabilities, len(schema.classes))
        if FALSE_POSITIVE in self.costs:
            values = self._apply_threshold(probabilities, schema)
        else:
            values = self._compute_expected_costs(probabilities, schema).argmin(axis=1)
        return replace(prediction, values=values, values_before_costs=prediction.values.astype(float))

    def _get_positive_code(self, schema: Schema) -> int:
        """Return the positive class's index, or the class count if that class has not occurred yet."""
        if self.positive_label is None:
            return get_positive_class(True, schema)
        if self.positive_label in schema.class_codes:
            return schema.class_codes[self.positive_label]
        # The command line gives every label as a string.
        codes_by_text = {str(label): code for label, code in schema.class_codes.items()}
        return codes_by_text.get(str(self.positive_label), len(schema.classes))

    def _apply_threshold(self, probabilities: np.ndarray, schema: Schema) -> np.ndarray:
        """Predict the positive class from the threshold on, and otherwise the most probable other class."""
        class_count = len(schema.classes)
        positive_code = self._get_positive_code(schema)
        if class_count == 1 or positive_code >= class_count:
            return probabilities.argmax(axis=1)
        threshold = self.costs[FALSE_POSITIVE] / (self.costs[FALSE_POSITIVE] + self.costs[FALSE_NEGATIVE])
        other_probabilities = np.where(np.arange(class_count) == positive_code, -1.0, probabilities)
        is_positive = probabilities[:, positive_code] >= threshold
        return np.where(is_positive, positive_code, other_probabilities.argmax(axis=1))

    def _compute_expected_costs(self, probabilities: np.ndarray, schema: Schema) -> np.ndarray:
        """Return the expected cost of each prediction, without building a matrix of all pairs of classes."""
        expected_costs = probabilities.sum(axis=1, keepdims=True) - probabilities
        codes = schema.class_codes
        for (actual, predicted), cost in self.costs.items():
            if actual in codes and predicted in codes:
                default_cost = 0.0 if actual == predicted else 1.0
                expected_costs[:, codes[predicted]] += (cost - default_cost) * probabilities[:, codes[actual]]
        return expected_costs


def make_cost_rule(threshold: Any, costs: Any) -> CostRule | None:
    """Return the rule for `threshold` or `costs`, or None if both are None."""
    return None if threshold is None and costs is None else CostRule(threshold, costs)


def _are_valid_costs(costs: Any) -> bool:
    if not isinstance(costs, Mapping):
        return False
    is_binary = set(costs) == {FALSE_POSITIVE, FALSE_NEGATIVE}
    is_by_pair = all(type(key) is tuple and len(key) == 2 for key in costs)
    are_finite = all(isinstance(cost, Real) and 0 <= float(cost) < np.inf for cost in costs.values())
    return (is_binary or is_by_pair) and are_finite and any(costs.values())
