"""Block statistics of the input columns, and the ranges that they have had so far.

Arrays have the columns on their last axis. The axis before it selects a statistic (`LEVEL`, `SPREAD`,
`MAGNITUDE`, `MISSING`), and the one before that, where present, a resolution (`BLOCK`, `WINDOW`).
"""

from typing import Any

import numpy as np

from ..storage.persistent import Persistent

BLOCK_ROWS = 32
WINDOW_BLOCKS = 8
SETTLING_BLOCKS = 15
"""The number of blocks from which a range is first estimated, and estimated again after a change."""

LEVEL = 0
"""The mean of the standardized values, after an inverse hyperbolic sine."""
SPREAD = 1
"""The logarithm of their mean absolute deviation."""
MAGNITUDE = 2
"""The mean logarithm of the absolute values."""
MISSING = 3
"""The share of missing values."""
STATISTIC_COUNT = 4
BLOCK = 0
WINDOW = 1

MIN_MARGINS = np.array([[0.8, 0.9, 1.2, 0.5], [0.3, 0.35, 0.9, 0.15]])[..., None]
"""How far each statistic of a block, and of a window, may exceed its range without an alarm."""
BROKEN_MARGINS = np.array([2.5, 1.5, 1.5, 0.25])[:, None]
"""A block that exceeds the range by this much has another unit, or is stuck or empty."""
RANGE_MARGIN_SHARE = 0.25
"""A margin is at least this share of the range, because a column that has varied widely may vary further."""
MOVEMENT_MARGIN_FACTOR = 3.0
"""A margin is at least this multiple of the column's mean change from one window to the next."""
MISSING_MARGIN_SHARE = 0.8
MIN_MISSING_MARGIN = 0.1
"""A sparse column's margin is a share of its non-missing values, so that it can still be seen to go empty."""
BLOCK_NOISE = 0.15
"""The part of the change between two blocks that is sampling noise, and is absent between windows."""
MAX_MISSING_SHARE = 0.75
"""A block with more missing values has no level and no spread."""
SPREAD_OFFSET = 0.05
"""Keeps the logarithm of the spread of a constant block finite."""
DISCRETE_SPREAD_DIVISOR = 3
"""A discrete column's spread is its magnitude divided by this, because few non-zero values make it noisy."""
MAX_MODE_SHARE = 0.3
"""A column is continuous if its most frequent value has less than this share."""
SCALE_SAMPLE_ROWS = 20_000
MAX_CHUNK_CELLS = 50_000
"""Statistics are computed for this many values at a time, so that temporary arrays stay in the CPU cache."""
COLUMN_ATTRIBUTES = (
    "center",
    "scale",
    "is_continuous",
    "low",
    "high",
    "settled_levels",
    "movement",
    "movement_weight",
)


class InputReference(Persistent, tag="input_reference"):
    """For each column, a scale and the range of each statistic.

    The constructor takes the scales from `values`. `estimate_ranges` must be called next.

    Attributes
    ----------
    center, scale : ndarray of shape (columns,)
        They standardize the values.
    is_continuous : ndarray of shape (columns,)
        Whether the values are varied enough to have a meaningful spread.
    low, high : ndarray of shape (resolutions, statistics, columns)
        The range so far.
    settled_levels : ndarray of shape (2, columns)
        The range of the windows' level before it began to follow gradual changes.
    movement : ndarray of shape (resolutions, 2, columns)
        The mean absolute change of the level and of the spread over the length of a window.
    movement_weight : ndarray of shape (columns,)
        The number of settling periods that `movement` is averaged over.
    revision : int
        Increases when `center` or `scale` may have changed.
    """

    def __init__(self, values: np.ndarray) -> None:
        centers, scales, continuous_flags = zip(*map(_describe_column, values.T), strict=True)
        self.center = np.array(centers)
        self.scale = np.array(scales)
        self.is_continuous = np.array(continuous_flags)
        self.revision = 0

    def estimate_ranges(self, values: np.ndarray) -> np.ndarray:
        """Set the ranges from `values`, which must hold whole blocks. Return each block's statistics."""
        blocks = self.compute_statistics(split_into_blocks(values))
        windows = np.lib.stride_tricks.sliding_window_view(blocks, WINDOW_BLOCKS, axis=0).mean(axis=-1)
        self.low = np.stack([np.fmin.reduce(blocks), np.fmin.reduce(windows)])
        self.high = np.stack([np.fmax.reduce(blocks), np.fmax.reduce(windows)])
        self.settled_levels = np.stack([self.low[WINDOW, LEVEL], self.high[WINDOW, LEVEL]])
        block_movement = _compute_movement(blocks)
        self.movement = np.stack([block_movement, np.fmax(block_movement - BLOCK_NOISE, 0)])
        self.movement_weight = np.ones(values.shape[1])
        if len(windows) > WINDOW_BLOCKS:
            self.update_movement(np.stack([blocks[-len(windows) :], windows], axis=1), True)
        return blocks

    def compute_statistics(self, blocks: np.ndarray) -> np.ndarray:
        """Reduce the rows of one block, or of an array of blocks, to the statistics. Some may be NaN."""
        chunk_count = min(blocks.size // MAX_CHUNK_CELLS, len(blocks))
        if blocks.ndim > 2 and chunk_count > 1:
            return np.concatenate(list(map(self._compute_chunk, np.array_split(blocks, chunk_count))))
        return self._compute_chunk(blocks)

    def _compute_chunk(self, blocks: np.ndarray) -> np.ndarray:
        # arcsinh limits the influence of outliers, and still separates orders of magnitude.
        scaled = np.arcsinh((blocks - self.center) / self.scale)
        is_missing = ~np.isfinite(scaled)
        has_missing = is_missing.any()
        value_count: Any = np.float64(BLOCK_ROWS)
        statistics = np.zeros((*blocks.shape[:-2], STATISTIC_COUNT, blocks.shape[-1]))
        if has_missing:
            scaled[is_missing] = 0.0
            missing_share = is_missing.sum(axis=-2) / BLOCK_ROWS
            statistics[..., MISSING, :] = missing_share
            value_count = np.where(
                missing_share <= MAX_MISSING_SHARE, BLOCK_ROWS * (1 - missing_share), np.nan
            )

        level = scaled.sum(axis=-2) / value_count
        deviations = np.abs(scaled - level[..., None, :])
        if has_missing:
            deviations[is_missing] = 0.0
        spread = np.log(deviations.sum(axis=-2) / value_count * np.cosh(level) + SPREAD_OFFSET)

        log_values = np.log(np.abs(blocks))
        is_nonzero = np.isfinite(log_values)
        nonzero_count = is_nonzero.sum(axis=-2)
        magnitude = np.where(is_nonzero, log_values, 0.0).sum(axis=-2) / nonzero_count

        statistics[..., LEVEL, :] = level
        statistics[..., SPREAD, :] = np.where(self.is_continuous, spread, magnitude / DISCRETE_SPREAD_DIVISOR)
        statistics[..., MAGNITUDE, :] = np.where(nonzero_count > BLOCK_ROWS // 2, magnitude, np.nan)
        return statistics

    def compute_margins(self) -> np.ndarray:
        """Return how far each statistic may exceed its range, in the shape of `low`."""
        margins = np.fmax(MIN_MARGINS, RANGE_MARGIN_SHARE * (self.high - self.low))
        margins[:, :MAGNITUDE] = np.fmax(margins[:, :MAGNITUDE], MOVEMENT_MARGIN_FACTOR * self.movement)
        missing_margin = MISSING_MARGIN_SHARE * (1 - self.high[BLOCK, MISSING])
        margins[BLOCK, MISSING] = np.clip(missing_margin, MIN_MISSING_MARGIN, MIN_MARGINS[BLOCK, MISSING])
        # The standard error of a statistic grows with the share of missing values.
        margins[:, :MISSING] /= np.sqrt(np.fmax(1 - self.high[WINDOW, MISSING], 1 - MAX_MISSING_SHARE))
        return margins

    def is_broken(self, block_statistics: np.ndarray, margins: np.ndarray = BROKEN_MARGINS) -> np.ndarray:
        """Return, for each block and column, whether any statistic exceeds its range by `margins`."""
        excess = np.fmax(block_statistics - self.high[BLOCK], self.low[BLOCK] - block_statistics)
        return (excess > margins).any(axis=-2)

    def extend_range(self, statistics: np.ndarray, column_mask: np.ndarray) -> None:
        """Extend the range of the columns in `column_mask` to a sequence of `statistics`."""
        self.low[..., column_mask] = np.fmin(self.low, np.fmin.reduce(statistics))[..., column_mask]
        self.high[..., column_mask] = np.fmax(self.high, np.fmax.reduce(statistics))[..., column_mask]

    def settle_levels(self, column_mask: np.ndarray) -> None:
        """Measure the gradual changes of the columns in `column_mask` from their current range."""
        self.settled_levels[0, column_mask] = self.low[WINDOW, LEVEL, column_mask]
        self.settled_levels[1, column_mask] = self.high[WINDOW, LEVEL, column_mask]

    def update_movement(self, statistics: np.ndarray, column_mask: np.ndarray | bool) -> None:
        """Average the changes in a sequence of `statistics` into `movement`."""
        movement = _compute_movement(statistics)
        weight = np.where(column_mask, len(statistics) / SETTLING_BLOCKS, 0.0)
        self.movement_weight += weight
        average = self.movement + (movement - self.movement) * weight / self.movement_weight
        self.movement = np.where(np.isfinite(average), average, np.fmax(self.movement, movement))

    def copy_columns(self, source: "InputReference", column_mask: np.ndarray) -> None:
        """Replace the state of the columns in `column_mask` by that of `source`."""
        self._assign_columns(column_mask, source, column_mask)

    def reset_columns(self, values: np.ndarray, column_mask: np.ndarray) -> None:
        """Estimate the state of the columns in `column_mask` from `values` alone."""
        values = values[:, column_mask]
        reference = InputReference(values)
        reference.estimate_ranges(values)
        self._assign_columns(column_mask, reference, slice(None))

    def _assign_columns(
        self, mask: np.ndarray, source: "InputReference", columns: np.ndarray | slice
    ) -> None:
        self.revision += 1
        for name in COLUMN_ATTRIBUTES:
            getattr(self, name)[..., mask] = getattr(source, name)[..., columns]


def split_into_blocks(values: np.ndarray) -> np.ndarray:
    """Reshape `values` to (blocks, `BLOCK_ROWS`, columns)."""
    return values.reshape(-1, BLOCK_ROWS, values.shape[1])


def _compute_movement(statistics: np.ndarray) -> np.ndarray:
    """Return the mean absolute change of the level and of the spread over the length of a window, or NaN."""
    changes = np.abs(statistics[WINDOW_BLOCKS:] - statistics[:-WINDOW_BLOCKS])[..., :MAGNITUDE, :]
    return np.nansum(changes, axis=0) / np.isfinite(changes).sum(axis=0)


def _describe_column(values: np.ndarray) -> tuple[float, float, bool]:
    """Return a column's median, its robust standard deviation, and whether it is continuous."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0, False
    values = values[:: len(values) // SCALE_SAMPLE_ROWS + 1]
    low, median, high = np.quantile(values, [0.01, 0.5, 0.99])
    scale_if_constant = (np.ptp(values) or abs(median) or 1) / 4
    scale = np.clip(values, low, high).std() if low < high else scale_if_constant
    mode_count = int(np.unique(values, return_counts=True)[1].max())
    return median, scale, mode_count < MAX_MODE_SHARE * len(values)
