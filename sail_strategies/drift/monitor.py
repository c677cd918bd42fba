"""Updates a drift detector with a model's losses, and confirms its alarms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..storage.persistent import Persistent
from .change_point import EVIDENCE_THRESHOLD, ChangePoint, Rise
from .change_test import ChangeTest, recompute_means
from .detectors import expects_booleans, expects_successes, is_statistical_detector, make_detector
from .error_history import ErrorHistory
from .error_models import ClassificationErrors, ErrorModel, RegressionErrors
from .steps import StepCounter

HISTORY_ROWS = 10_000
HISTORY_SHOCKS = 24
"""The history holds this many rows or this many shocks, whichever is longer."""
CONFIRMATION_ROWS = 400
CONFIRMATION_SHOCKS = 8
"""After an alarm, the test is repeated for this many rows or this many shocks, whichever is longer."""
TEST_INTERVAL_ROWS = 4
MAX_TESTS_PER_STEP = 8
MAX_TESTS_PER_HISTORY = 400
"""Dependent errors accumulate evidence slowly, so these two limit how often they are tested."""
ASSUMED_CHANGE_ROWS = 30
"""The rows that count as changed when a rule raises an alarm and the errors show no change."""
SAME_CHANGE_STEPS = 4
"""In a panel, a rise within this many steps of the last reported change is part of that change."""
MAX_HELD_OUT_ERRORS = 100
"""Held-out errors come from a similar model. With few of them, only a large rise from them is significant."""


@dataclass(frozen=True)
class Drift(Persistent, tag="drift"):
    """A change in the errors.

    Parameters
    ----------
    row : int
        The number of rows before the detection.
    change_row : int
        The estimated first row after the change.
    loss_before, loss_after : float, optional
        The mean errors before and after the change.
    confirmed : bool
        Whether the errors show a significant rise.
    """

    row: int
    change_row: int
    loss_before: float | None = None
    loss_after: float | None = None
    confirmed: bool = False


class DriftMonitor(Persistent, tag="drift_monitor"):
    """Reports each significant rise of a model's errors once.

    A river detector discards its state when it raises an alarm, even a false one. An alarm therefore only
    starts a confirmation period, and becomes a drift if a change-point test on the errors confirms it.
    The test allows for dependence between consecutive errors. Rare classes are also tested separately,
    and a regression target that jumps out of its range is reported after three steps.

    Parameters
    ----------
    detector : str, detector or None
        A river detector, its name, or None for the default.
    regression : bool
        Whether the targets are numbers.
    seed : int
        The seed of a randomized detector.

    Attributes
    ----------
    row : int
        The number of the next row.
    steps : StepCounter
        The time structure of the stream.

    Examples
    --------
    >>> y = np.repeat([0, 1], [900, 100])
    >>> [drift.change_row for drift in DriftMonitor().update(y, predicted=np.zeros(1000))]
    [900]
    """

    def __init__(self, detector: Any = None, *, regression: bool = False, seed: int = 0) -> None:
        self.detector = make_detector(detector, seed)
        self.regression = regression
        self.seed = seed
        self.row = 0
        self.steps = StepCounter()
        self._error_model: ErrorModel = RegressionErrors() if regression else ClassificationErrors()
        self._history = ErrorHistory()
        self._change_test = ChangeTest()
        self._next_test_row: int | None = None
        self._confirmation_end = 0
        self._last_change_row: int | None = None

    def restart(self) -> None:
        """Start a new concept, because the errors so far were another model's."""
        if is_statistical_detector(self.detector):
            self.detector = make_detector(self.detector, self.seed)
        self._error_model.restart()
        self._history.start_concept()
        self._next_test_row = None
        self._confirmation_end = 0

    def start_from(self, y: np.ndarray, predicted: np.ndarray, row: int) -> list[Drift]:
        """Initialize a restarted monitor with a new model's errors on held-out rows.

        Without them, a change among the model's training rows, or just after them, would go undetected.

        Parameters
        ----------
        y, predicted : ndarray
            The held-out rows' targets and predictions.
        row : int
            The number of the row that follows them.

        Returns
        -------
        list of Drift
            The drifts among those rows.
        """
        if self._history.concept_length:
            return []
        self.row = row - len(y)
        drifts = self._process_errors(self._error_model.compute_errors(y.tolist(), predicted.tolist()))
        self._history.start_concept(min(self._history.concept_length, MAX_HELD_OUT_ERRORS))
        return drifts

    def update(
        self,
        y: np.ndarray,
        predicted: np.ndarray,
        probabilities: np.ndarray | None = None,
        clock: np.ndarray | None = None,
        *,
        first_row: int | None = None,
        series_ids: np.ndarray | None = None,
    ) -> list[Drift]:
        """Process the next rows.

        Parameters
        ----------
        y, predicted : ndarray
            The targets and the predictions. Classes are given as indices.
        probabilities : ndarray, optional
            One column for each class.
        clock : ndarray, optional
            Each row's time in seconds.
        first_row : int, optional
            The number of the first of these rows, if rows were skipped since the last call.
        series_ids : ndarray, optional
            For a regression, an integer that identifies each row's series. Each series gets its own scale.

        Returns
        -------
        list of Drift
            The drifts among the rows.
        """
        if first_row is None:
            first_row = self.row
        self.row = first_row
        targets = y.tolist()
        errors = self._error_model.compute_errors(targets, predicted.tolist())
        self.steps.update(len(targets), clock)
        if self.steps.is_single_series:
            series_ids = None  # The entities of an event stream are too sparse to have scales of their own.
        if not is_statistical_detector(self.detector):
            return self._process_errors(errors, series_ids)

        errors, rises = self._error_model.screen_errors(
            targets, errors, probabilities, series_ids, first_row, self.steps
        )
        if not rises:
            return self._process_errors(errors, series_ids)
        drifts = []
        for rise in rises:
            segment = slice(self.row - first_row, rise.row - first_row)
            drifts += self._process_errors(errors[segment], _select_ids(series_ids, segment))
            drifts += self._accept_rise(rise)
        segment = slice(self.row - first_row, None)
        return drifts + self._process_errors(errors[segment], _select_ids(series_ids, segment))

    def _accept_rise(self, rise: Rise) -> list[Drift]:
        """Return `rise` as a drift, unless the test on all errors has reported it already."""
        change = rise.change
        drifts = []
        if self._history.concept_length > rise.row - change.position:
            drifts = self._report_once(
                Drift(rise.row, change.position, change.mean_before, change.mean_after, True)
            )
            self._history.start_concept()
        if rise.is_target_jump:
            self.restart()
            self._history = ErrorHistory()
        return drifts

    def _report_once(self, drift: Drift) -> list[Drift]:
        """Return a list with `drift`, or an empty one if it continues the last reported change."""
        if drift.confirmed and self.steps.is_panel and self._last_change_row is not None:
            distance = abs(drift.change_row - self._last_change_row)
            if distance <= SAME_CHANGE_STEPS * self.steps.rows_per_step:
                return []
        self._last_change_row = drift.change_row
        return [drift]

    def _process_errors(self, errors: list[Any], series_ids: np.ndarray | None = None) -> list[Drift]:
        """Update the detector, and run the test at each alarm and each scheduled row.

        A test sees only the errors up to its row, so the result does not depend on the batch size.
        """
        first_row = self.row
        end_row = first_row + len(errors)
        alarm_rows = self._update_detector(errors, series_ids)
        alarm_rows.reverse()
        drifts = []
        while alarm_rows or self._next_test_row:
            row = min([*alarm_rows[-1:], self._next_test_row or end_row + 1])
            if row > end_row:
                break
            self._store_errors(errors, series_ids, slice(self.row - first_row, row - first_row))
            if alarm_rows and alarm_rows[-1] == row:
                alarm_rows.pop()
                shock_rows = self.steps.rows_per_shock if self._change_test.dependence.is_dependent else 0
                self._confirmation_end = row + max(CONFIRMATION_ROWS, CONFIRMATION_SHOCKS * shock_rows)
                if shock_rows and row < (self._next_test_row or 0):
                    continue
            drift = self._run_test()
            if drift:
                drifts += self._report_once(drift)
        self._store_errors(errors, series_ids, slice(self.row - first_row, None))
        return drifts

    def _update_detector(self, errors: list[Any], series_ids: np.ndarray | None) -> list[int]:
        """Pass the loss of each of `errors` to the detector, and return the row count at each alarm."""
        detector = self.detector
        losses: Iterable[Any] = self._error_model.compute_losses(errors, series_ids)
        if expects_booleans(detector):
            is_inverted = expects_successes(detector)
            losses = [(loss > 0.5) != is_inverted for loss in losses]
        else:
            losses = map(float, losses)
        update = detector.update
        alarm_rows = []
        for row, loss in enumerate(losses, self.row + 1):
            update(loss)
            if detector.drift_detected:
                alarm_rows.append(row)
        return alarm_rows

    def _run_test(self) -> Drift | None:
        """Test the current concept. Return a drift, or else schedule the next test."""
        history = self._history.compute_scaled_errors(self._history_capacity)
        max_tested_count = len(history) if self._change_test.dependence.is_dependent else HISTORY_ROWS
        tested_count = min(self._history.concept_length, max_tested_count)
        change = self._change_test.find_change(history, tested_count, self.steps, self._error_model, self.row)
        changed_count = tested_count - change.position
        is_statistical = is_statistical_detector(self.detector)
        self._next_test_row = None

        if change.is_significant_fall:
            self._history.start_concept(changed_count)
        elif change.is_significant_rise or not is_statistical:
            self._history.start_concept()
            if change.evidence < EVIDENCE_THRESHOLD / 2:
                return Drift(self.row, self.row - min(ASSUMED_CHANGE_ROWS, tested_count))
            change = recompute_means(change, np.abs(self._history.get_errors(tested_count)))
            change_row = self.row - changed_count
            return Drift(
                self.row, change_row, change.mean_before, change.mean_after, change.is_significant_rise
            )
        if is_statistical and self.row < self._confirmation_end:
            self._schedule_test(change, tested_count)
        return None

    def _schedule_test(self, change: ChangePoint, tested_count: int) -> None:
        interval = TEST_INTERVAL_ROWS
        if self._change_test.dependence.is_dependent:
            step_interval = self.steps.rows_per_step // MAX_TESTS_PER_STEP
            interval = max(2 * interval, step_interval, tested_count // MAX_TESTS_PER_HISTORY)
        self._next_test_row = self.row + interval * change.retest_delay

    @property
    def _history_capacity(self) -> int:
        return max(HISTORY_ROWS, HISTORY_SHOCKS * self.steps.rows_per_shock)

    def _store_errors(self, errors: list[Any], series_ids: np.ndarray | None, segment: slice) -> None:
        errors = errors[segment]
        self.row += len(errors)
        self._history.append(errors, _select_ids(series_ids, segment), self._history_capacity)


def _select_ids(series_ids: np.ndarray | None, segment: slice) -> np.ndarray | None:
    return None if series_ids is None else series_ids[segment]
