"""Decides which past rows count as normal: it keeps faults out, and admits a new regime."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..data.batch import Batch
from ..data.durations import Duration
from ..data.window import concatenate_batches
from ..storage.persistent import Persistent
from .scaling import MIN_ENTITY_ROWS

MAX_ROWS = 20_000
MAX_CELLS = 2_000_000
MAX_LABELLED_ROWS = 500
NEUTRAL_SCORE = 2.0
"""A score above this adds to the evidence for a fault, and a score below it subtracts."""
MAX_EVIDENCE_PER_ROW = 2.0
FAULT_EVIDENCE = 10.0
"""An episode that reaches this is a fault, which takes at least five rows. The rows of others are normal."""
MAX_EVIDENCE = 20.0
"""This bound ends a fault after about a dozen normal rows."""
SEVERE_SCORE = 4.0
"""A fault with a lower mean score counts as normal once it has ended. In an autocorrelated stream, the normal
tail also comes in runs: if all were withheld, the tail would shrink, and the alerts grow, with each fit."""
MIN_HISTORY_ROWS = 200
"""Scores from a shorter history are too unreliable to keep rows out of it."""
MIN_REGIME_ROWS = 30
EARLIER_ROWS_PER_REGIME_ROW = 2
"""An adopted regime gets at least a fifth of the normal rows, so that it is not trimmed as contamination."""
MAX_EPISODE_ROWS = 5000
MIN_REGIME_SECONDS = 24 * 3600
MIN_TIMED_REGIME_ROWS = 1000
"""By default, a regime needs both `MIN_REGIME_SECONDS` and this many rows, or else `MAX_REGIME_SECONDS`."""
MAX_REGIME_SECONDS = 3 * 24 * 3600
UNTIMED_REGIME_ROWS = 2000


@dataclass
class Episode(Persistent, tag="anomaly_episode"):
    """A run of mostly high scores of one entity, whose rows are withheld until it ends.

    Attributes
    ----------
    first_row : int
        The number of its first row in the stream.
    start_time : float
        The time of that row, or NaN.
    evidence : float
        The cumulative sum of the scores above `NEUTRAL_SCORE`. The episode ends when it falls to zero.
    is_fault : bool
        Whether `evidence` has reached `FAULT_EVIDENCE`.
    row_count : int
        The number of its rows.
    rows : list of Batch
        Its latest rows, one in each batch.
    score_sum : float
        The sum of the scores of all its rows.
    """

    first_row: int
    start_time: float
    evidence: float = 0.0
    is_fault: bool = False
    row_count: int = 0
    rows: list[Batch] = field(default_factory=list)
    score_sum: float = 0.0

    @property
    def is_severe(self) -> bool:
        return self.is_fault and self.score_sum > SEVERE_SCORE * self.row_count

    def add_row(self, row: Batch, score: float) -> None:
        self.evidence = min(self.evidence + min(score - NEUTRAL_SCORE, MAX_EVIDENCE_PER_ROW), MAX_EVIDENCE)
        self.is_fault |= self.evidence >= FAULT_EVIDENCE
        self.row_count += 1
        self.rows.append(row)
        self.score_sum += score
        del self.rows[:-MAX_EPISODE_ROWS]


class ReferenceSample(Persistent, tag="reference_sample"):
    """The latest normal rows, the latest labelled anomalies, and each entity's open episode.

    Parameters
    ----------
    regime_duration : Duration or None
        How long a fault lasts before it is adopted. None is 1,000 rows but 24 to 72 hours, or 2,000 rows
        without timestamps; but no longer than the entity's whole normal history.

    Attributes
    ----------
    anomaly_count : int
        How many rows have been labelled as anomalies.
    """

    def __init__(self, regime_duration: Duration | None) -> None:
        self.regime_duration = regime_duration
        self.anomaly_count = 0
        self._normal: list[Batch] = []
        self._anomalies: list[Batch] = []
        self._episodes: dict[int, Episode] = {}
        self._history_counts: dict[int, int] = {}
        """The number of normal rows of each entity whose scores are reliable."""
        self._dropped_counts: Counter[int] = Counter()
        """The number of each such entity's normal rows that are no longer retained."""

    def add_labelled_rows(self, rows: Batch) -> None:
        """Keep the anomalies among `rows` apart, and add the others to the normal rows."""
        self.anomaly_count += int(np.count_nonzero(rows.y))
        if rows.y.any():
            self._anomalies = [
                concatenate_batches([*self._anomalies, rows[rows.y == 1]])[-MAX_LABELLED_ROWS:]
            ]
        if not rows.y.all():
            self._normal.append(rows[rows.y == 0])

    def add_rows(
        self, rows: Batch, scores: np.ndarray, times: np.ndarray | None, first_row: int
    ) -> list[Episode]:
        """Add unlabelled `rows` with their anomaly `scores`. Returns the faults that became a regime.

        `times` are in seconds, and `first_row` is the number of the first of `rows`.
        """
        entity_ids = _get_entity_ids(rows).tolist()
        is_normal = np.ones(len(rows), bool)
        regimes = []
        for index, (entity, score) in enumerate(zip(entity_ids, scores.tolist(), strict=True)):
            episode = self._episodes.get(entity)
            if episode is None and (score <= NEUTRAL_SCORE or entity not in self._history_counts):
                continue
            time = np.nan if times is None else float(times[index])
            episode = self._episodes.setdefault(entity, episode or Episode(first_row + index, time))
            episode.add_row(rows[[index]], score)
            is_normal[index] = False
            if episode.evidence <= 0:
                del self._episodes[entity]
                self._normal += [] if episode.is_severe else episode.rows
            elif self._is_regime(episode, entity, time):
                self._adopt_regime(entity)
                regimes.append(episode)
        self._normal.append(rows if is_normal.all() else rows[is_normal])
        return regimes

    def compact_rows(self) -> Batch | None:
        """Drop the oldest normal rows beyond the capacity. Returns the others, or None if there are none."""
        if not self._normal:
            return None
        rows = concatenate_batches(self._normal)
        capacity = min(MAX_ROWS, MAX_CELLS // max(rows.shape[1], 1))
        self._dropped_counts.update(_get_entity_ids(rows)[:-capacity].tolist())
        rows = rows[-capacity:]
        self.replace_rows(rows)
        return rows if len(rows) else None

    def replace_rows(self, rows: Batch) -> None:
        """Make `rows` the normal rows."""
        self._normal = [rows]
        ids, counts = np.unique(_get_entity_ids(rows), return_counts=True)
        is_reliable = (counts >= MIN_ENTITY_ROWS) & (
            len(rows) >= MIN_HISTORY_ROWS or bool(self._history_counts)
        )
        self._history_counts = dict(zip(ids[is_reliable].tolist(), counts[is_reliable].tolist(), strict=True))
        self._episodes = {key: value for key, value in self._episodes.items() if key in self._history_counts}
        self._dropped_counts = Counter({key: self._dropped_counts[key] for key in self._history_counts})

    def get_anomalies(self) -> list[Batch]:
        """Return the latest rows that are labelled as anomalies, as a list of at most one batch."""
        return self._anomalies

    def _is_regime(self, episode: Episode, entity: int, time: float) -> bool:
        duration = self.regime_duration
        if duration and duration.unit == "rows":
            return episode.row_count >= duration.amount
        if episode.row_count < MIN_REGIME_ROWS:
            return False
        elapsed_seconds = time - episode.start_time
        history_count = self._history_counts[entity] + self._dropped_counts[entity]
        if duration is None and episode.row_count >= history_count:
            return True
        if np.isnan(elapsed_seconds):
            return episode.row_count >= UNTIMED_REGIME_ROWS
        if duration:
            return elapsed_seconds >= duration.amount
        has_enough_rows = episode.row_count >= MIN_TIMED_REGIME_ROWS
        return elapsed_seconds >= (MIN_REGIME_SECONDS if has_enough_rows else MAX_REGIME_SECONDS)

    def _adopt_regime(self, entity: int) -> None:
        """Admit the episode's rows, and thin out the entity's earlier ones, which may yet return."""
        new_rows = self._episodes.pop(entity).rows
        rows = concatenate_batches(self._normal)
        is_kept = np.ones(len(rows), bool)
        earlier_indices = np.flatnonzero(_get_entity_ids(rows) == entity)
        step = max(len(earlier_indices) // (EARLIER_ROWS_PER_REGIME_ROW * len(new_rows)), 1)
        is_kept[earlier_indices] = np.arange(len(earlier_indices)) % step == 0
        self._normal = [rows[is_kept], *new_rows]
        self._dropped_counts[entity] += int(np.count_nonzero(~is_kept))
        del self._history_counts[entity]  # Its scores are out of date until the next fit.


def _get_entity_ids(rows: Batch) -> np.ndarray:
    return np.zeros(len(rows), np.int64) if rows.series_ids is None else rows.series_ids
