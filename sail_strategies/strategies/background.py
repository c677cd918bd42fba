"""Runs a search in a worker process, and trains its winner on the rows that arrived in the meantime."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..data.batch import Batch
from ..data.window import Window
from ..drift import Drift, DriftMonitor
from ..drift.detectors import is_statistical_detector
from ..models.learner import Learner
from ..search.jobs import Job, start_job
from ..storage.persistent import Persistent
from .tuning import SearchOutcome

T = TypeVar("T")
SearchHook = Callable[[Batch, bool], SearchOutcome]

BUFFER_SEARCH_SIZES = 10
"""The rows kept for the winner, in multiples of the search's rows. It bounds the memory of a slow search."""
CATCH_UP_BATCHES = 3
"""The missed rows learned for each new batch, in multiples of its size. It bounds the delay of one call."""
CATCH_UP_EXTRA_ROWS = 32
"""Rows added to that amount, so that a stream of single rows also catches up quickly."""


class RefitResult(NamedTuple):
    """What a worker returns after refitting the winner on the first `row_count` buffered rows."""

    learner: Learner
    row_count: int
    drifts: list[Drift]
    monitor: DriftMonitor | None


class BackgroundSearch(Persistent, tag="background_search"):
    """One search in a worker process. The job is not saved, so the search starts again after loading.

    Parameters
    ----------
    rows : Batch
        The rows to search on.
    warm_start : bool
        Whether the search starts from the current best parameters.
    monitor : DriftMonitor or None
        If given, a copy tests the winner on each missed row before it learns that row. The outdated model
        in service may not reveal a further drift.
    row_count : int
        The number of labelled rows so far.

    Attributes
    ----------
    drifts : list of Drift
        The drifts that the copy of `monitor` has found.
    """

    unsaved = ("_job",)
    _job: Job[Any] | None = None

    def __init__(self, rows: Batch, warm_start: bool, monitor: DriftMonitor | None, row_count: int) -> None:
        self.search_rows = rows
        self.warm_start = warm_start
        self.drifts: list[Drift] = []
        self._buffer = Window(BUFFER_SEARCH_SIZES * len(rows))
        self._buffer.append(rows)
        self._first_row = row_count - len(rows)
        self._learned_row_count = len(rows)
        self._outcome: SearchOutcome | None = None
        self._monitor: DriftMonitor | None = None
        # A detector that follows a schedule ignores the errors, and has counted these rows already.
        if monitor and is_statistical_detector(monitor.detector):
            self._monitor = copy.deepcopy(monitor)
            self._monitor.restart()

    @property
    def missed_row_count(self) -> int:
        """The number of rows that have arrived since the search started."""
        return self._buffer.row_count - len(self.search_rows)

    def append_rows(self, rows: Batch) -> None:
        """Keep newly labelled `rows` for the winner."""
        self._buffer.append(rows)

    def advance_search(self, hook: SearchHook, batch_size: int) -> SearchOutcome | None:
        """Do work in proportion to `batch_size`. Returns the outcome once the winner has caught up."""
        if self._outcome is None:
            self._outcome = self._poll_job(partial(hook, self.search_rows, self.warm_start))
        if self._outcome is None:
            return None
        return self._catch_up(self._outcome, batch_size)

    def wait(self) -> None:
        """Block until `advance_search` can make progress. It is left to raise any error of the job."""
        if self._job:
            with suppress(Exception):
                self._job.result()

    def _catch_up(self, outcome: SearchOutcome, batch_size: int) -> SearchOutcome | None:
        """Train the winner on some of the missed rows. Returns the outcome if none is left."""
        if self._learned_row_count == self._buffer.row_count:
            return outcome
        missed_rows = self._buffer.since(self._learned_row_count)
        first_index = self._buffer.row_count - len(missed_rows)  # The buffer may have dropped earlier ones.
        first_row = self._first_row + first_index
        if not outcome.learner.can_partial_fit(missed_rows):
            return self._refit_winner(outcome, missed_rows, first_row, batch_size)
        rows = missed_rows[: CATCH_UP_BATCHES * batch_size + CATCH_UP_EXTRA_ROWS]
        self._learned_row_count = first_index + len(rows)
        self.drifts += _detect_drifts(outcome.learner, rows, first_row, self._monitor)
        outcome.learner.partial_fit(rows, transformers=True)
        return outcome if len(rows) == len(missed_rows) else None

    def _refit_winner(
        self, outcome: SearchOutcome, missed_rows: Batch, first_row: int, batch_size: int
    ) -> SearchOutcome | None:
        """Refit the winner on all buffered rows. That would stall the stream, so a worker does it."""
        all_rows = self._buffer.since(0)
        result = self._poll_job(
            partial(
                _refit_learner,
                outcome.learner,
                all_rows,
                self._buffer.row_count,
                missed_rows,
                first_row,
                self._monitor,
            )
        )
        if result is None:
            return None
        self._monitor = result.monitor
        self._learned_row_count = result.row_count
        self.drifts += result.drifts
        self._outcome = replace(outcome, learner=result.learner)
        # An incremental winner was refitted for a new class, and can learn the rows that came meanwhile.
        has_new_rows = result.row_count < self._buffer.row_count
        if has_new_rows and result.learner.can_partial_fit(self._buffer.since(result.row_count)):
            return self._catch_up(self._outcome, batch_size)
        return self._outcome

    def _poll_job(self, function: Callable[[], T]) -> T | None:
        """Run `function` in a worker unless a job is running. Returns the job's result once it is done."""
        job = self._job or start_job(function)
        if not job.done():
            self._job = job
            return None
        self._job = None
        return job.result()


def _refit_learner(
    learner: Learner,
    rows: Batch,
    row_count: int,
    missed_rows: Batch,
    first_row: int,
    monitor: DriftMonitor | None,
) -> RefitResult:
    drifts = _detect_drifts(learner, missed_rows, first_row, monitor)
    return RefitResult(learner.clone_and_fit(rows), row_count, drifts, monitor)


def _detect_drifts(
    learner: Learner, rows: Batch, first_row: int, monitor: DriftMonitor | None
) -> list[Drift]:
    if monitor is None:
        return []
    predicted = learner.predict(rows, False).values
    return monitor.update(rows.y, predicted, first_row=first_row, series_ids=rows.series_ids)
