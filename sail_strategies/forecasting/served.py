"""Scores every served forecast when its target arrives, by step."""

import numpy as np
import pandas as pd

from ..data.batch import pad_axis
from ..storage.persistent import Persistent
from .history import History

MAX_ROWS_PER_CALL = 100_000
"""A larger call is represented by an even sample of its rows."""
MAX_PENDING_ROWS = 2_000_000
MAX_STEP = 10_000
INTEGER_COLUMNS = ("series", "period", "step")
FLOAT_COLUMNS = ("prediction", "alternative", "scale", "lower", "upper")
REGRET_RATE = 0.35
"""The weight of the latest scored batch in `regret`."""
MAX_BATCH_REGRET = 0.5
"""One batch's log ratio is clipped here, so that a single shock does not decide for long."""
SUM_NAMES = ("rows", "errors", "targets", "scaled_rows", "scaled_errors", "intervals", "covered")


class ServedForecasts(Persistent, tag="forecast_served"):
    """The forecasts that wait for their targets, and the sums of the errors of the others.

    A period that was forecast from several origins is scored once for each of them.

    Attributes
    ----------
    regret : float
        The recent mean log ratio of the forecasts' scaled error to that of the alternative predictions
        that were held with them. It is positive if the alternative has done better.
    """

    def __init__(self) -> None:
        self._pending: dict[str, np.ndarray] = {name: np.empty(0, np.int64) for name in INTEGER_COLUMNS}
        self._pending |= {name: np.empty(0) for name in FLOAT_COLUMNS}
        self.regret = 0.0
        self._sums = np.zeros((0, len(SUM_NAMES)))

    def add_forecasts(self, **columns: np.ndarray) -> None:
        """Hold forecasts, given as one array for each of `INTEGER_COLUMNS` and `FLOAT_COLUMNS`."""
        rows = np.flatnonzero((columns["step"] >= 1) & (columns["step"] <= MAX_STEP))
        if len(rows) > MAX_ROWS_PER_CALL:
            rows = np.sort(np.random.default_rng(0).choice(rows, MAX_ROWS_PER_CALL, replace=False))
        self._pending = {
            name: np.concatenate([held, columns[name][rows].astype(held.dtype)])[-MAX_PENDING_ROWS:]
            for name, held in self._pending.items()
        }

    def score_due(self, history: History) -> None:
        """Score and drop the forecasts whose period `history` has reached."""
        is_due = self._pending["period"] < history.end_periods[self._pending["series"]]
        if not is_due.any():
            return
        due = pd.DataFrame({name: column[is_due] for name, column in self._pending.items()})
        self._pending = {name: column[~is_due] for name, column in self._pending.items()}
        # Repeated calls from one origin count once, with the last interval that any of them had.
        due = due.groupby(list(INTEGER_COLUMNS), as_index=False).last()
        series = due["series"].to_numpy(np.int64)
        due["target"] = history.get_values(series, due["period"].to_numpy() - history.first_periods[series])
        due = due.dropna(subset="target")
        errors = (due["target"] - due["prediction"]).abs()
        has_scale = due["scale"] > 0
        self._update_regret(due[has_scale & due["alternative"].notna()])
        terms = [
            np.ones(len(due)),
            errors,
            due["target"].abs(),
            has_scale,
            (errors / due["scale"]).where(has_scale, 0),
            due["lower"].notna(),
            due["target"].between(due["lower"], due["upper"]),
        ]
        self._sums = pad_axis(self._sums, int(due["step"].to_numpy().max(initial=0)) + 1, axis=0)
        np.add.at(self._sums, due["step"].to_numpy(), np.column_stack(terms).astype(float))

    def _update_regret(self, scored: pd.DataFrame) -> None:
        own_error, alternative_error = (
            float(((scored["target"] - scored[name]).abs() / scored["scale"]).sum())
            for name in ("prediction", "alternative")
        )
        if own_error != alternative_error:
            with np.errstate(divide="ignore"):
                log_ratio = np.log(own_error) - np.log(alternative_error)
            self.regret += REGRET_RATE * (
                float(np.clip(log_ratio, -MAX_BATCH_REGRET, MAX_BATCH_REGRET)) - self.regret
            )

    def drop_series(self, series: np.ndarray) -> None:
        """Drop the pending forecasts of `series`."""
        is_kept = ~np.isin(self._pending["series"], series)
        self._pending = {name: column[is_kept] for name, column in self._pending.items()}

    def compute_metrics(self) -> pd.DataFrame:
        """Return the columns "step", "rows", "MAE", "MASE", "WAPE" and "coverage"."""
        sums = pd.DataFrame(self._sums, columns=list(SUM_NAMES)).query("rows > 0")
        metrics = {
            "rows": sums["rows"].astype(int),
            "MAE": sums["errors"] / sums["rows"],
            "MASE": sums["scaled_errors"] / sums["scaled_rows"],
            "WAPE": sums["errors"] / sums["targets"],
            "coverage": sums["covered"] / sums["intervals"],
        }
        return pd.DataFrame(metrics).rename_axis("step").reset_index()
