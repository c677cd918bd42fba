"""Turns a median forecast into quantiles, from the errors of earlier forecasts."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from ..storage.persistent import Persistent
from .booster import Booster
from .features import normalize
from .records import ForecastRecords, SeriesType
from .spread import CombinedForecasts, SpreadModel
from .steps import group_steps

LOWER_LEVELS = np.array([0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4])
LEVELS = np.concatenate([LOWER_LEVELS, [0.5], 1 - LOWER_LEVELS[::-1]])
"""The quantiles that are calibrated. Others are interpolated."""
ANCHOR_LEVELS = (0.1, 0.9)
"""The quantiles whose distance from the median is modelled. The others are multiples of that distance."""
PRIOR_MULTIPLIERS = stdtrit(4, LEVELS) / stdtrit(4, ANCHOR_LEVELS[1])
"""Until enough errors are scored, they are taken to follow Student's t with 4 degrees of freedom."""
PRIOR_WIDTH = 1.7
"""The distance from the median to an anchor quantile, in mean absolute errors."""
FOLD_BLOCK_HORIZONS = 4
"""Horizons for which a series stays in one fold."""
MIN_FOLD_SHARE = 0.2
MIN_LEAF_SIZE = 50
LEAF_SIZE_DIVISOR = 60
"""A booster's leaf needs the rows over this, and `MIN_LEAF_SIZE`, since a tail quantile needs many."""
MIN_WIDTH = 0.02
"""The least such distance, since errors are divided by it."""


@dataclass(frozen=True)
class QuantileConfig(Persistent, tag="forecast_quantile_config"):
    """How far a `QuantileModel` trusts the scored forecasts.

    The scored forecasts span few horizons, and a shock that all series share skews them all alike. The
    skew that they show is therefore only half believed, except for intermittent demand, where it is real.
    """

    prior_row_count: float = 20.0
    """Independent errors at which the empirical anchor quantiles and their prior count equally."""
    subset_row_count: float = 80.0
    """The same, for one type of series or one group of steps, whose prior is the level above."""
    min_booster_row_count: float = 60.0
    """Independent errors from which boosters refine the widths."""
    skew_share: float = 0.5
    """The share of the estimated skew that is kept."""
    inflation: float = 1.04
    """Widens all quantiles, since the weights were chosen on the same errors that calibrate them."""
    widening_row_count: float = 3.0
    """With n independent errors, their size is uncertain, and quantiles widen by 1 / (n + this)."""


class QuantileModel(Persistent, tag="forecast_quantile_model"):
    """Conditional quantiles around a median forecast, in three stages.

    1. A `SpreadModel` predicts the size of each error.
    2. Boosters predict the distance to the 0.1 and 0.9 quantiles in that unit, which captures skew.
    3. The empirical quantiles of the errors over those distances calibrate every level, for each type of
       series and group of steps. The boosters are cross-fitted, so these errors are out of sample.
    """

    def __init__(self, config: QuantileConfig) -> None:
        self.config = config
        self.spread_model = SpreadModel()
        self._fold_boosters: list[list[Booster]] = []
        self._multipliers = np.tile(PRIOR_MULTIPLIERS, (len(SeriesType), 1, 1))

    def fit(self, forecasts: CombinedForecasts, row_weights: np.ndarray) -> None:
        """Fit all stages on scored `forecasts`, each of which counts by its entry in `row_weights`."""
        records = forecasts.records
        independent_count = records.count_independent_rows(np.arange(len(records)))
        self.spread_model.fit(forecasts, row_weights, independent_count)
        spreads = self.spread_model.predict(forecasts)
        errors = normalize(records.targets - forecasts.values, spreads)

        widths = np.full((len(records), 2), PRIOR_WIDTH)
        self._fold_boosters = []
        # Overlapping errors of one series mostly fall in the same fold.
        is_first_fold = (
            records.series + records.target_periods // (FOLD_BLOCK_HORIZONS * records.steps.max())
        ) % 2 == 0
        if (
            independent_count >= self.config.min_booster_row_count
            and MIN_FOLD_SHARE < is_first_fold.mean() < 1 - MIN_FOLD_SHARE
        ):
            features = _build_features(forecasts, spreads)
            for is_training in (is_first_fold, ~is_first_fold):
                boosters = _fit_boosters(features[is_training], errors[is_training], row_weights[is_training])
                widths[~is_training] = _predict_widths(boosters, features[~is_training])
                self._fold_boosters.append(boosters)
        widths = self._shrink_widths(records, widths)
        self._calibrate_levels(records, errors / np.where(errors < 0, *widths.T), row_weights)
        self._multipliers *= 1 + 1 / (independent_count + self.config.widening_row_count)

    def predict(self, forecasts: CombinedForecasts, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles at `levels` for each of `forecasts`, with shape (rows, levels)."""
        records = forecasts.records
        spreads = self.spread_model.predict(forecasts)
        widths = np.full((len(records), 2), PRIOR_WIDTH)
        if self._fold_boosters:
            features = _build_features(forecasts, spreads)
            fold_widths = [_predict_widths(boosters, features) for boosters in self._fold_boosters]
            widths = self._shrink_widths(records, np.mean(fold_widths, axis=0))
        table = np.apply_along_axis(
            lambda row: np.interp(ndtri(levels), ndtri(LEVELS), row), 2, self._multipliers
        )
        groups = np.minimum(group_steps(records.steps), table.shape[1] - 1)
        multipliers = table[records.series_types, groups] * self.config.inflation
        side_widths = np.where(levels < 0.5, widths[:, :1], widths[:, 1:])
        return forecasts.values[:, None] + multipliers * side_widths * spreads[:, None]

    def _get_skew_shares(self, series_types: np.ndarray) -> np.ndarray:
        return np.where(series_types == SeriesType.INTERMITTENT, 1, self.config.skew_share)

    def _shrink_widths(self, records: ForecastRecords, widths: np.ndarray) -> np.ndarray:
        shares = self._get_skew_shares(records.series_types)[:, None]
        return shares * widths + (1 - shares) * PRIOR_WIDTH

    def _calibrate_levels(
        self, records: ForecastRecords, scores: np.ndarray, row_weights: np.ndarray
    ) -> None:
        """Set the multipliers to the quantiles of `scores`, each subset shrunk to its superset."""

        def estimate_multipliers(
            is_selected: np.ndarray, prior: np.ndarray, prior_count: float
        ) -> np.ndarray:
            rows = np.flatnonzero(is_selected)
            if len(rows) == 0:
                return prior
            empirical = np.quantile(scores[rows], LEVELS, weights=row_weights[rows], method="inverted_cdf")
            symmetric = (empirical - empirical[::-1]) / 2
            empirical = (
                symmetric + (empirical - symmetric) * self._get_skew_shares(records.series_types[rows]).mean()
            )
            tail_shares = np.minimum(np.minimum(LEVELS, 1 - LEVELS) / ANCHOR_LEVELS[0], 1)
            counts = records.count_independent_rows(rows) * tail_shares
            blended = np.sort((counts * empirical + prior_count * prior) / (counts + prior_count))
            return np.where(np.sign(blended) == np.sign(LEVELS - 0.5), blended, 0)

        config = self.config
        groups = group_steps(records.steps)
        overall = estimate_multipliers(groups >= 0, PRIOR_MULTIPLIERS, config.prior_row_count)
        multipliers = np.empty((len(SeriesType), groups.max() + 1, len(LEVELS)))
        for series_type in SeriesType:
            is_type = records.series_types == series_type
            by_type = estimate_multipliers(is_type, overall, config.subset_row_count)
            for group in range(multipliers.shape[1]):
                is_selected = is_type & (groups == group)
                multipliers[series_type, group] = estimate_multipliers(
                    is_selected, by_type, config.subset_row_count
                )
        self._multipliers = multipliers


def _fit_boosters(features: np.ndarray, errors: np.ndarray, row_weights: np.ndarray) -> list[Booster]:
    min_leaf_size = max(len(errors) // LEAF_SIZE_DIVISOR, MIN_LEAF_SIZE)
    return [
        Booster(level, tree_count=25, leaf_count=12, learning_rate=0.25, min_leaf_size=min_leaf_size).fit(
            features, errors, row_weights
        )
        for level in ANCHOR_LEVELS
    ]


def _predict_widths(boosters: list[Booster], features: np.ndarray) -> np.ndarray:
    lower, upper = boosters
    return np.maximum(np.column_stack([-lower.predict(features), upper.predict(features)]), MIN_WIDTH)


def _build_features(forecasts: CombinedForecasts, spreads: np.ndarray) -> np.ndarray:
    records = forecasts.records
    references = [records.levels, records.minimums, records.maximums, records.member_forecasts.mean(axis=1)]
    distances = [forecasts.values, *[reference - forecasts.values for reference in references]]
    columns = [normalize(column, spreads) for column in distances + forecasts.error_indicators]
    columns += [normalize(forecasts.values, records.magnitudes), records.zero_shares, records.steps]
    return np.column_stack(columns).astype(np.float32)
