"""Turns the members' forecasts into a median, a mean and quantiles."""

import numpy as np

from ..storage.persistent import Persistent
from .combiner import Combiner, CombinerConfig
from .features import normalize
from .members.base import Member
from .quantiles import QuantileConfig, QuantileModel
from .records import Forecast, ForecastRecords, SeriesType
from .spread import CombinedForecasts


class Blender(Persistent, tag="forecast_blender"):
    """One combination of `members` for the median, another for the mean, and quantiles around the first.

    Parameters
    ----------
    members : list of Member
        Only their tags are read.
    combiner_config, quantile_config : CombinerConfig, QuantileConfig
        The shrinkage of the weights and of the quantiles.
    regression_share : float
        The share of their prior weights that the regression members keep.
    """

    def __init__(
        self,
        members: list[Member],
        combiner_config: CombinerConfig,
        quantile_config: QuantileConfig,
        regression_share: float = 1.0,
    ) -> None:
        priors = np.tile([member.prior_weight for member in members], (len(SeriesType), 1))
        priors[:, [member.is_regression for member in members]] *= regression_share
        priors[SeriesType.SHORT] = [member.short_prior_weight for member in members]
        mean_priors = priors.copy()
        is_median = np.array([member.is_median for member in members])
        if not is_median.all():
            mean_priors[SeriesType.INTERMITTENT, is_median] = 0
        self._median_combiner = Combiner(priors, False, combiner_config)
        self._mean_combiner = Combiner(mean_priors, True, combiner_config)
        self._quantile_model = QuantileModel(quantile_config)
        self.mean_weights = priors[SeriesType.NOISY] / priors[SeriesType.NOISY].sum()

    def fit(self, records: ForecastRecords, row_weights: np.ndarray) -> None:
        """Fit on scored `records`, each of which counts by its entry in `row_weights`."""
        self._median_combiner.fit(records, row_weights)
        self._mean_combiner.fit(records, row_weights)
        medians = _combine_members(self._median_combiner, records)
        self._quantile_model.fit(medians, row_weights)
        self.mean_weights = np.average(medians.weights, axis=0, weights=row_weights)

    def predict(self, records: ForecastRecords, levels: np.ndarray) -> Forecast:
        """Return the forecast of each row of `records`, with the quantiles at `levels`."""
        medians = _combine_members(self._median_combiner, records)
        quantiles = (
            self._quantile_model.predict(medians, levels) if len(levels) else np.empty((len(records), 0))
        )
        return Forecast(
            median=_round_to_support(medians.values[:, None], records)[:, 0],
            mean=_combine_members(self._mean_combiner, records).values,
            quantiles=_round_to_support(quantiles, records),
            spreads=self._quantile_model.spread_model.predict(medians),
            scales=records.scales,
        )

    def standardize_errors(self, records: ForecastRecords) -> np.ndarray:
        """Return the error of the mean in each of the scored `records`, over its expected size."""
        spreads = self._quantile_model.spread_model.predict(_combine_members(self._median_combiner, records))
        return normalize(records.targets - _combine_members(self._mean_combiner, records).values, spreads)


def _combine_members(combiner: Combiner, records: ForecastRecords) -> CombinedForecasts:
    return CombinedForecasts(records, combiner.compute_weights(records))


def _round_to_support(quantiles: np.ndarray, records: ForecastRecords) -> np.ndarray:
    """Move `quantiles` to values that the series takes: not negative, whole for counts, and exact zeros."""
    quantiles = np.maximum(quantiles, records.lower_bounds[:, None])
    quantiles = np.where(records.is_count[:, None], np.rint(quantiles), quantiles)
    return np.where(np.abs(quantiles) < records.zero_gaps[:, None] / 2, 0.0, quantiles)
