"""Detects columns whose block statistics leave their reference range."""

import copy
from collections import deque
from typing import NamedTuple

import numpy as np

from ..storage.persistent import Persistent
from .input_reference import (
    BLOCK,
    BLOCK_ROWS,
    BROKEN_MARGINS,
    LEVEL,
    MAGNITUDE,
    MIN_MARGINS,
    MISSING,
    SETTLING_BLOCKS,
    STATISTIC_COUNT,
    WINDOW,
    WINDOW_BLOCKS,
    InputReference,
    split_into_blocks,
)

JUMP_BLOCKS = 3
JUMP_SIZES = np.array([1.0, 0.9, np.inf, 0.25])[:, None]
"""No seasonal pattern changes this much in `JUMP_BLOCKS` blocks, except in magnitude where it crosses 0."""
MAX_GRADUAL_SHIFT = 1.0
"""Gradual changes of the level are reported once they add up to this."""
MIN_REPORTED_SHIFT = 0.7
"""When one column is confirmed, others are reported with it if they have used this share of their margin."""
MIN_BROKEN_SHARE = 0.9
"""A column stays broken if this share of the settling blocks exceeds half of `BROKEN_MARGINS`."""
SUDDEN_DELAY_BLOCKS = 2
GRADUAL_DELAY_BLOCKS = 5
"""The typical detection delays of a change that shows in a block, and of one that shows only in a window."""
COOLDOWN_BLOCKS = WINDOW_BLOCKS + 2
"""One change can be confirmed in several columns in turn. Gradual alarms are suppressed for this long."""


class Alarm(NamedTuple):
    """A change that is confirmed after `block_count` of the blocks that were passed to `update`."""

    block_count: int
    delay_rows: int
    columns: list[int]
    """The indices of the changed columns, the most shifted first."""
    shifts: np.ndarray
    """For every column, its distance from the range, in multiples of the margin."""
    statistics: np.ndarray
    """For every column, the statistic that is furthest from its range."""


class InputDetector(Persistent, tag="input_detector"):
    """Compares each block of rows, and the window that ends with it, with a reference.

    The first `values` define the reference. After an alarm, a column *settles* for `SETTLING_BLOCKS` blocks.
    A moderate change then joins its range. A column that has jumped far is *broken*: it gets a temporary
    range, and its earlier range is restored without an alarm when its values return.

    A column whose level has only risen is a counter. Only the missing values of counters, and of the columns
    in `id_mask`, are monitored.
    """

    def __init__(self, values: np.ndarray, id_mask: np.ndarray) -> None:
        column_count = values.shape[1]
        blocks = split_into_blocks(values)
        self._reference = InputReference(values)
        statistics = self._reference.estimate_ranges(values)
        self._reference_before_break = copy.deepcopy(self._reference)
        self._block_count = 0
        self._recent_blocks = deque(blocks[-SETTLING_BLOCKS:].copy(), maxlen=SETTLING_BLOCKS)
        self._window = statistics[-WINDOW_BLOCKS:].copy()
        """A ring buffer of the statistics of the latest blocks."""
        self._pending_statistics = np.full((2 * SETTLING_BLOCKS, 2, STATISTIC_COUNT, column_count), np.nan)
        """A ring buffer of statistics that join the reference once no change can have begun in them."""

        level_changes = statistics[WINDOW_BLOCKS:, LEVEL] - statistics[:-WINDOW_BLOCKS, LEVEL]
        self._has_fallen = (level_changes < 0).any(axis=0)
        self._has_risen = (level_changes > 0).any(axis=0)
        self._is_id = id_mask
        self._is_suspected = np.zeros(column_count, bool)
        self._is_broken = np.zeros(column_count, bool)
        self._has_jumped = np.zeros(column_count, bool)
        self._allows_gradual_shift = np.zeros(column_count, bool)
        self._settling_end = np.zeros(column_count, int)
        """For each column, the block count at which it has settled, or 0 if it is not settling."""
        self._alarm_statistics = np.zeros((STATISTIC_COUNT, column_count))
        """For each settling column, the statistics of the block that confirmed its change."""
        self._cooldown_end = 0
        self._update_limits()

    @property
    def blocks_until_alarm(self) -> int:
        """The minimum number of further blocks that can confirm a change."""
        return 1 if self._is_suspected.any() else 2

    def set_id_mask(self, id_mask: np.ndarray) -> None:
        """Monitor only the missing values of the columns in `id_mask`."""
        if not np.array_equal(id_mask, self._is_id):
            self._is_id = id_mask
            self._update_limits()

    def update(self, values: np.ndarray) -> list[Alarm]:
        """Process `values`, which must hold whole blocks, and return the alarms."""
        blocks = split_into_blocks(values)
        all_statistics = self._reference.compute_statistics(blocks)
        revision = self._reference.revision
        alarms = []
        for block_count, (block, statistics) in enumerate(zip(blocks, all_statistics, strict=True), 1):
            if self._reference.revision != revision:
                statistics = self._reference.compute_statistics(block)
            latest = self._add_block(block, statistics)
            is_outside = np.abs(latest - self._limit_center) > self._limit_radius
            if is_outside.any() or self._is_suspected.any():
                alarm = self._confirm_change(latest, is_outside.any(axis=(0, 1)), block_count)
                if alarm:
                    alarms.append(alarm)
            if self._block_count in self._settling_end:
                self._settle_columns(self._settling_end == self._block_count)
            if self._block_count % SETTLING_BLOCKS == 0:
                self._update_reference()
        return alarms

    def _add_block(self, block: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """Store `block`, and return a view of its `statistics` stacked with those of the window."""
        self._recent_blocks.append(block.copy())
        latest = self._pending_statistics[self._block_count % len(self._pending_statistics)]
        window_index = self._block_count % WINDOW_BLOCKS
        self._block_count += 1
        latest[BLOCK] = statistics
        if not self._has_fallen.all():
            self._track_counters(block, statistics[LEVEL] - self._window[window_index, LEVEL])
        self._window[window_index] = statistics
        latest[WINDOW] = self._window.sum(axis=0) / WINDOW_BLOCKS
        return latest

    def _track_counters(self, block: np.ndarray, level_changes: np.ndarray) -> None:
        """Update which columns are counters, from each level's change over the length of a window."""
        is_first_fall = (level_changes < 0) & ~self._has_fallen
        is_first_rise = (level_changes > 0) & ~self._has_risen & ~self._has_fallen
        if is_first_fall.any():
            self._has_fallen |= is_first_fall
            # The column is periodic, like a month number, so it will return to the values that it passed.
            was_counter = is_first_fall & self._has_risen
            earlier_statistics = self._pending_statistics.copy()
            earlier_statistics[(self._block_count - 1) % len(earlier_statistics)] = np.nan
            self._reference.extend_range(earlier_statistics, was_counter)
            self._allows_gradual_shift |= was_counter
            self._update_limits()
        elif is_first_rise.any():
            # A panel's step number is constant at first, and is recognized by an increment of exactly 1.
            is_increment = block[-1] == self._reference.center + 1
            is_increment &= (np.diff(block, axis=0) >= 0).all(axis=0)
            self._has_risen |= is_first_rise & (is_increment | (self._settling_end > 0))
            self._update_limits()

    def _confirm_change(self, latest: np.ndarray, is_outside: np.ndarray, block_count: int) -> Alarm | None:
        """Require two consecutive blocks outside the limits, so the second has only rows after the change."""
        is_confirmed = is_outside & self._is_suspected
        if not is_confirmed.any():
            self._is_suspected = is_outside
            return None
        self._is_suspected = np.zeros_like(is_outside)

        reference = self._reference
        excess = np.fmax(latest - reference.high, reference.low - latest) / reference.compute_margins()
        is_monitored = np.isfinite(self._limit_radius) & (is_outside | (self._settling_end == 0))
        excess = np.where(is_monitored, np.nan_to_num(excess), 0.0)
        max_excess = excess.max(axis=(0, 1))
        shifts = np.where(is_outside, np.maximum(max_excess, 1.0), np.maximum(max_excess, 0.0))
        is_changed = shifts > MIN_REPORTED_SHIFT
        self._allows_gradual_shift |= is_confirmed & (max_excess < 1)  # It is reported only once.
        self._start_settling(is_changed, latest[BLOCK])
        is_restored = self._restore_columns(is_changed)
        self._update_limits()

        is_sudden = (excess[BLOCK] > 1).any(axis=0)
        is_cooled_down = self._block_count >= self._cooldown_end
        if not (is_confirmed & ~is_restored & (is_sudden | is_cooled_down)).any():
            return None
        self._cooldown_end = self._block_count + COOLDOWN_BLOCKS
        columns = np.flatnonzero(is_changed & ~is_restored).tolist()
        columns.sort(key=lambda column: -shifts[column])
        delay_blocks = SUDDEN_DELAY_BLOCKS if is_sudden.any() else GRADUAL_DELAY_BLOCKS
        return Alarm(
            block_count, delay_blocks * BLOCK_ROWS, columns, shifts, excess.max(axis=0).argmax(axis=0)
        )

    def _start_settling(self, column_mask: np.ndarray, statistics: np.ndarray) -> None:
        self._settling_end[column_mask] = self._block_count + SETTLING_BLOCKS
        self._alarm_statistics[:, column_mask] = statistics[:, column_mask]
        earlier_statistics = self._window[(self._block_count - 1 - JUMP_BLOCKS) % WINDOW_BLOCKS]
        self._has_jumped |= column_mask & (np.abs(statistics - earlier_statistics) > JUMP_SIZES).any(axis=0)

    def _restore_columns(self, is_changed: np.ndarray) -> np.ndarray:
        """Restore the earlier range of broken columns that have returned to it, and return their mask."""
        earlier = self._reference_before_break
        is_still_broken = earlier.is_broken(earlier.compute_statistics(self._recent_blocks[-1]))
        is_restored = is_changed & self._is_broken & ~is_still_broken
        self._reference.copy_columns(earlier, is_restored)
        self._is_broken &= ~is_restored
        self._pending_statistics[..., is_restored] = np.nan
        return is_restored

    def _settle_columns(self, column_mask: np.ndarray) -> None:
        """End the settling period of the columns in `column_mask`, or extend it if they are still erratic."""
        reference = self._reference
        blocks = np.array(self._recent_blocks)
        statistics = reference.compute_statistics(blocks)
        is_broken_block = reference.is_broken(statistics) & self._has_jumped & ~self._is_counter
        had_break = column_mask & is_broken_block.any(axis=0)
        broken_share = reference.is_broken(statistics, BROKEN_MARGINS / 2).mean(axis=0)
        stays_broken = had_break & (broken_share > MIN_BROKEN_SHARE)
        is_erratic = column_mask & ~stays_broken & is_broken_block[-WINDOW_BLOCKS:].any(axis=0)

        self._pending_statistics[..., had_break] = np.nan
        reference.extend_range(self._pending_statistics, column_mask)
        reference.settle_levels(column_mask)
        if stays_broken.any():
            self._reference_before_break.copy_columns(reference, stays_broken & ~self._is_broken)
            self._is_broken |= stays_broken
            reference.reset_columns(blocks.reshape(-1, blocks.shape[-1]), stays_broken)
            window = np.roll(reference.compute_statistics(blocks[-WINDOW_BLOCKS:]), self._block_count, axis=0)
            self._window[..., stays_broken] = window[..., stays_broken]
        self._has_jumped &= ~column_mask | is_erratic
        self._settling_end[column_mask] = 0
        self._settling_end[is_erratic] = self._block_count + WINDOW_BLOCKS
        self._update_limits()

    def _update_reference(self) -> None:
        """Add the older half of the pending statistics to the reference, which so follows gradual changes."""
        start = self._block_count % len(self._pending_statistics)
        statistics = self._pending_statistics[start : start + SETTLING_BLOCKS]
        is_settled = self._settling_end == 0
        self._reference.extend_range(statistics, is_settled)
        self._reference.update_movement(statistics, is_settled)
        self._update_limits()

    @property
    def _is_counter(self) -> np.ndarray:
        return self._has_risen & ~self._has_fallen

    def _update_limits(self) -> None:
        """Compute each statistic's alarm limits as a center and a radius, infinite if unmonitored."""
        reference = self._reference
        margins = reference.compute_margins()
        low = reference.low - margins
        high = reference.high + margins

        max_shift = MAX_GRADUAL_SHIFT * margins[WINDOW, LEVEL] / MIN_MARGINS[WINDOW, LEVEL]
        max_shift = np.fmax(max_shift, np.ptp(reference.settled_levels, axis=0))
        max_shift[self._allows_gradual_shift] = np.inf
        low[WINDOW, LEVEL] = np.fmax(low[WINDOW, LEVEL], reference.settled_levels[0] - max_shift)
        high[WINDOW, LEVEL] = np.fmin(high[WINDOW, LEVEL], reference.settled_levels[1] + max_shift)

        # A settling column is monitored only for another unit or missing values, relative to its new values.
        is_settling = self._settling_end > 0
        if is_settling.any():
            settling_low = np.fmin(low[BLOCK], self._alarm_statistics - margins[BLOCK])
            settling_high = np.fmax(high[BLOCK], self._alarm_statistics + margins[BLOCK])
            low[BLOCK] = np.where(is_settling, settling_low, low[BLOCK])
            high[BLOCK] = np.where(is_settling, settling_high, high[BLOCK])
        self._limit_center = (low + high) / 2
        self._limit_radius = (high - low) / 2
        self._limit_radius[WINDOW, :, is_settling] = np.inf
        self._limit_radius[BLOCK, :MAGNITUDE, is_settling] = np.inf
        self._limit_radius[:, :MISSING, self._is_id | self._is_counter] = np.inf
