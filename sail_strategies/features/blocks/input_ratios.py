"""Ratios of two numeric inputs, such as orders per courier, which trees can only approximate."""

from collections.abc import Sequence

import numpy as np

from ...data.batch import Batch
from ..means import divide_or_nan
from ..profile import InputRatio
from ..scaling import mask_extreme_values
from ..targets import TargetNames
from .base import TREES, FeatureBlock, FeatureSpec


class InputRatios(FeatureBlock, tag="input_ratios"):
    """Computes `ratios`. A ratio is missing where its denominator is not positive."""

    uses_labels = False

    def __init__(self, ratios: Sequence[InputRatio]) -> None:
        self.ratios = tuple(ratios)

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        return [
            FeatureSpec(
                f"{ratio.numerator} over {ratio.denominator}", (ratio.numerator, ratio.denominator), TREES
            )
            for ratio in self.ratios
        ]

    @np.errstate(over="ignore", invalid="ignore")
    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        indices = rows.schema.column_indices
        numerators = rows.numbers.take([indices[ratio.numerator] for ratio in self.ratios], axis=1)
        denominators = rows.numbers.take([indices[ratio.denominator] for ratio in self.ratios], axis=1)
        return [mask_extreme_values(divide_or_nan(numerators, denominators))]
