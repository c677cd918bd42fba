"""A pretrained Chronos-2 model as a member."""

import pickle
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from types import MappingProxyType
from typing import Any

import numpy as np

from ..features import PairTable
from ..history import History
from ..windows import gather_windows
from .base import Member

CONTEXT_LENGTH = 1024
"""Periods that the model reads. Its cost grows with them, and longer contexts gain little."""
MAX_STEP = 1024
"""The largest step that the model forecasts in one pass."""
BATCH_SIZE = 64
SCORED_CONTEXT_COUNT = 400
"""Contexts that the scoring in a first fit may cost. Each covariate of a series is one more context."""
MIN_ORIGIN_COUNT = 3


class PretrainedModel(Member, tag="forecast_pretrained"):
    """Zero-shot forecasts of Chronos-2 from each series and its covariates.

    Only `source` is saved. The weights are loaded from it at the first forecast in each process.

    Parameters
    ----------
    source : str
        A Hugging Face model id, or a directory that holds the model.
    """

    name = "pretrained"
    prior_weight = 10.0
    is_median = True
    forecasts_from_end = True
    unsaved = ("_last_medians",)
    _last_medians: Mapping[bytes, np.ndarray] = MappingProxyType({})

    def __init__(self, source: str) -> None:
        self.source = source

    def count_affordable_origins(self, history: History) -> float:
        context_count = history.series_count * (1 + len(history.covariates))
        return max(SCORED_CONTEXT_COUNT // context_count, MIN_ORIGIN_COUNT)

    def predict(self, table: PairTable) -> np.ndarray:
        forecasts = np.full(len(table), np.nan)
        rows = np.flatnonzero((table.pairs.steps <= MAX_STEP) & (table.statistics.scale > 0))
        if len(rows) == 0:
            return forecasts
        pairs = table.pairs.select_rows(rows)
        series, indices = np.unique(pairs.series, return_inverse=True)
        step_count = int(pairs.steps.max())
        future = np.full((len(series), len(table.known_columns), step_count), np.nan, dtype=np.float32)
        future[indices, :, pairs.steps - 1] = pairs.covariates
        inputs = [
            _build_input(table, index, covariates) for index, covariates in zip(series, future, strict=True)
        ]
        medians = self._forecast_contexts(inputs, step_count)
        forecasts[rows] = medians[indices, pairs.steps - 1]
        return forecasts

    def _forecast_contexts(self, inputs: list[dict[str, Any]], step_count: int) -> np.ndarray:
        """Return the medians, with shape (inputs, steps). Serving and then scoring an origin run it once."""
        keys = [sha256(pickle.dumps((context, step_count))).digest() for context in inputs]
        medians = {key: self._last_medians[key] for key in keys if key in self._last_medians}
        missing = {key: context for key, context in zip(keys, inputs, strict=True) if key not in medians}
        if missing:
            quantiles, _ = load_pipeline(self.source).predict_quantiles(
                list(missing.values()),
                prediction_length=step_count,
                quantile_levels=[0.5],
                batch_size=BATCH_SIZE,
            )
            medians |= {key: tensor[0, :, 0].numpy() for key, tensor in zip(missing, quantiles, strict=True)}
            self._last_medians = medians
        return np.array([medians[key] for key in keys])


def _build_input(table: PairTable, index: int, future_covariates: np.ndarray) -> dict[str, Any]:
    """Return the context of series `index` in the form that Chronos-2 takes."""
    history = table.history
    series = np.array([index])
    width = min(int(history.lengths[index]), CONTEXT_LENGTH)
    target, *covariates = (
        gather_windows(matrix, series, history.lengths[series], width)[0]
        for matrix in [history.values, *history.covariates]
    )
    return {
        "target": target,
        "past_covariates": {str(column): values for column, values in enumerate(covariates)},
        "future_covariates": {
            str(column): future_covariates[column] for column in np.flatnonzero(table.known_columns)
        },
    }


@lru_cache(maxsize=2)
def load_pipeline(source: str) -> Any:
    """Load Chronos-2 from the directory or model id `source`. An id is downloaded unless it is cached."""
    try:
        from chronos import Chronos2Pipeline
    except ImportError as error:
        raise ImportError(
            f"pretrained={source!r} needs the packages torch and chronos-forecasting: "
            "pip install torch chronos-forecasting"
        ) from error
    return Chronos2Pipeline.from_pretrained(source, device_map="cpu")
