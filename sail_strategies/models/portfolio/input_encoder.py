"""Selects and standardises the columns that a built-in model uses."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch, pad_columns
from ...data.schema import Feature
from ...features.blocks.calendar import list_unrepeated_features
from ...features.names import CATEGORY_CODE
from ...features.scaling import SAMPLE_ROWS, RobustScale
from ...storage.persistent import Persistent
from ...tasks import get_task

CONSTANT_TEST_ROWS = 200
"""The size of the sample on which a column is tested for being nearly constant."""
TIME_SPAN_QUANTILES = (0.01, 0.99)
"""The span of the time column is taken between these, so that a mistyped date does not extend it."""
CONSTANT_SHARE = 0.9
"""A column is nearly constant if one value fills more than this share of the rows."""
MAX_SEPARABLE_CATEGORIES = 16
"""Trees can separate this many categories of a column by splits on their codes."""


class InputEncoder(Persistent, tag="input_encoder"):
    """Builds a matrix of the numeric input columns followed by the features of one view.

    Parameters
    ----------
    rows : Batch
        The training rows, which determine each column's centre and spread.
    view : str
        The name of the feature view.
    includes_date : bool
        Whether to include the columns that reveal the date.
    includes_codes : bool
        Whether to include the codes of the columns with few categories, even if the view lacks them.
    """

    def __init__(self, rows: Batch, view: str, includes_date: bool, includes_codes: bool = False) -> None:
        schema = rows.schema
        features = [feature for feature in schema.features if view in feature.views]
        if includes_codes:
            features += [
                code for code in _find_separable_codes(rows, schema.features) if code not in features
            ]
        if not includes_date and get_task(schema).supports_probabilities:
            features = _drop_redundant_means(rows, features)
        features.sort(key=lambda feature: feature.index)
        date_names = _find_date_columns(rows, features)
        excluded_names = () if includes_date else date_names
        column_names = [name for name in schema.sorted_number_names if name not in excluded_names]
        features = [feature for feature in features if feature.name not in excluded_names]

        self.number_indices = np.array([schema.column_indices[name] for name in column_names], int)
        self.feature_indices = np.array([feature.index for feature in features], int)
        self.time_dependent_mask = np.array(
            [name in date_names for name in column_names]
            + [feature.name in date_names or "inputs" not in feature.views for feature in features]
        )
        """The columns that lose information with the distance from the last label."""
        self.scale = self._fit_scale(rows)

    def keep_columns(self, columns: np.ndarray, rows: Batch) -> None:
        """Reduce the matrix to the sorted indices `columns`. `rows` are the training rows."""
        number_count = len(self.number_indices)
        self.number_indices = self.number_indices[columns[columns < number_count]]
        self.feature_indices = self.feature_indices[columns[columns >= number_count] - number_count]
        self.time_dependent_mask = self.time_dependent_mask[columns]
        self.scale = self._fit_scale(rows)

    def get_source_columns(self, rows: Batch) -> np.ndarray:
        """Return each column's index among those of `rows.numbers` followed by those of `rows.features`."""
        return np.concatenate([self.number_indices, rows.numbers.shape[1] + self.feature_indices])

    def encode_inputs(self, rows: Batch, limit: float, missing_value: float) -> np.ndarray:
        """Return the standardised float32 matrix, clipped to +-`limit`, with `missing_value` for NaN."""
        X = np.empty((len(rows.numbers), len(self.scale.centre)), np.float32)
        _standardise_columns(
            np.ascontiguousarray(rows.numbers),
            self.number_indices,
            _get_features(rows),
            self.feature_indices,
            self.scale.centre,
            self.scale.spread,
            limit,
            missing_value,
            X,
        )
        return X

    def _fit_scale(self, rows: Batch) -> RobustScale:
        sample = rows[:: math.ceil(len(rows) / SAMPLE_ROWS)]
        features = pad_columns(_get_features(sample), self.feature_indices.max(initial=-1) + 1, np.nan)
        return RobustScale(
            np.hstack([sample.numbers[:, self.number_indices], features[:, self.feature_indices]])
        )


@jit_compile
def _standardise_columns(
    numbers: np.ndarray,
    number_indices: np.ndarray,
    features: np.ndarray,
    feature_indices: np.ndarray,
    centres: np.ndarray,
    spreads: np.ndarray,
    limit: float,
    missing_value: float,
    X: np.ndarray,
) -> None:
    for row in range(len(X)):
        for column in range(len(centres)):
            if column < len(number_indices):
                value = numbers[row, number_indices[column]]
            else:  # Rows that were predicted before a feature was added have no column for it.
                index = feature_indices[column - len(number_indices)]
                value = features[row, index] if index < features.shape[1] else np.nan
            value = (value - centres[column]) / spreads[column]
            X[row, column] = missing_value if np.isnan(value) else min(max(value, -limit), limit)


def _get_features(rows: Batch) -> np.ndarray:
    if rows.features is None:
        return np.empty((len(rows), 0), np.float32)
    return np.ascontiguousarray(rows.features)


def _find_separable_codes(rows: Batch, features: Iterable[Feature]) -> list[Feature]:
    """Return those of `features` that are the codes of a column with few categories in `rows`."""
    sample = rows[:: math.ceil(len(rows) / SAMPLE_ROWS)]
    return [
        feature
        for feature in features
        if feature.name.endswith(CATEGORY_CODE)
        and len(np.unique(sample.feature(feature.name))) <= MAX_SEPARABLE_CATEGORIES
    ]


def _drop_redundant_means(rows: Batch, features: list[Feature]) -> list[Feature]:
    """Return `features` without the target means of the columns that have a code and few categories.

    Such a mean adds nothing to the code but its fluctuation over time. A classifier's trees learn that
    fluctuation, and their thresholds then separate the wrong categories on later rows.
    """
    separable_sources = {code.sources for code in _find_separable_codes(rows, features)}
    return [
        feature
        for feature in features
        if feature.sources not in separable_sources or "smooth" not in feature.views
    ]


def _find_date_columns(rows: Batch, features: list[Feature]) -> list[Hashable]:
    """Return the names of the columns and features from which a model could infer the date.

    These are the time column, the calendar features whose cycle has not repeated, and the long-term features
    that vary although their source columns do not, such as the mean target of "no holiday".
    """
    sample = rows[:: math.ceil(len(rows) / CONSTANT_TEST_ROWS)]
    long_term_features = [feature for feature in features if feature.sources and "lasting" in feature.views]
    sources = {name for feature in long_term_features for name in feature.sources}
    constant_sources = {name for name in sources if _is_nearly_constant(sample.column(name))}
    names: list[Hashable] = [
        feature.name
        for feature in long_term_features
        if constant_sources.issuperset(feature.sources)
        and not _is_nearly_constant(sample.feature(feature.name))
    ]
    time_column = rows.schema.time_column
    if time_column is not None:
        times = rows.column(time_column)
        times = times[~np.isnan(times)]
        time_span = float(np.ptp(np.quantile(times, TIME_SPAN_QUANTILES))) if len(times) else 0.0
        names += [time_column, *list_unrepeated_features(time_column, time_span)]
    return names


def _is_nearly_constant(values: np.ndarray) -> bool:
    return max(Counter(values.tolist()).values()) > CONSTANT_SHARE * len(values)
