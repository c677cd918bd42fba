"""Tracks the labels of rare classes that arrive before the others, such as chargebacks."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ..data.batch import Batch
from ..data.window import concatenate_batches
from ..storage.persistent import Persistent

SAMPLE_COUNT = 200
MAX_RETAINED_ROWS = 2000
MIN_SAMPLE_COUNT = 5
"""A replay imitates early labels once this many have arrived."""


class EarlyLabelTracker(Persistent, tag="early_label_tracker"):
    """Measures how many rare labels arrive early, and how soon, so that a replay can imitate them.

    Early labels of the most frequent class are ignored, because they are often provisional.
    """

    def __init__(self) -> None:
        self.class_counts = np.zeros(1, int)
        self.arrival_time = np.nan
        """The time of the row that arrived last."""
        self.delays: deque[float] = deque(maxlen=SAMPLE_COUNT)
        self.early_count = 0
        self.mature_count = 0
        """The number of rare labels that have matured since the first early one."""
        self.was_replayed = False
        self.recent_rows: Batch | None = None
        """The latest rows with an early label, which new blocks must be shown again."""

    @property
    def is_replay_due(self) -> bool:
        """Whether early labels have become known, and the history has not been replayed with them."""
        return len(self.delays) >= MIN_SAMPLE_COUNT and not self.was_replayed

    def record_arrival(self, time: float) -> None:
        if not math.isnan(time):
            self.arrival_time = float(time)

    def add_mature_labels(self, y: np.ndarray) -> None:
        """Count the class indices `y`, which are being learned."""
        counts = np.bincount(y, minlength=len(self.class_counts))
        counts[: len(self.class_counts)] += self.class_counts
        self.class_counts = counts
        if self.early_count:
            self.mature_count += int(np.count_nonzero(self.find_rare_labels(y)))

    def add_early_labels(self, rows: Batch, time_column: Hashable) -> None:
        """Record that the rare labels of `rows` have just arrived."""
        rows = replace(rows, features=None)
        all_rows = rows if self.recent_rows is None else concatenate_batches([self.recent_rows, rows])
        self.recent_rows = all_rows[-MAX_RETAINED_ROWS:]
        delays = self.arrival_time - rows.column(time_column)
        self.delays.extend(np.maximum(delays[np.isfinite(delays)], 0).tolist())
        self.early_count += len(rows)

    def find_rare_labels(self, y: np.ndarray) -> np.ndarray:
        """Return a mask of the class indices `y` that are not the most frequent class."""
        return y != self.class_counts.argmax()

    def plan_replay(self, y: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the time at which each of the labels `y` would have arrived early, or infinity."""
        release_times = np.full(len(y), np.inf)
        if len(self.delays) < MIN_SAMPLE_COUNT:
            return release_times
        self.was_replayed = True
        generator = np.random.default_rng(0)
        early_share = self.early_count / max(self.mature_count, self.early_count)
        is_early = self.find_rare_labels(y) & (generator.random(len(y)) < early_share)
        delays = generator.choice(np.array(self.delays), np.count_nonzero(is_early))
        release_times[is_early] = times[is_early] + delays
        return release_times
