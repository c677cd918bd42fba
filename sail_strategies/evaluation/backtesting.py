"""Measures multi-step forecasts on the last periods of a history."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any, overload

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import clone

from ..auto_pipeline import SAILAutoPipeline
from ..distributed import PartitionedPipeline
from ..distributed.pipeline import close_model
from ..events import replace_non_finite
from ..insight.intervals import get_interval_levels
from ..naming import look_up_name
from .series import SeriesTable

MIN_TRAINING_PERIODS = 2


@dataclass(eq=False)
class Backtest:
    """The result of `backtest`.

    Attributes
    ----------
    forecasts : pandas.DataFrame
        A row for each forecast that has an actual value, indexed by series. The columns are `window`, from 1;
        `time`; `step`; `actual`; `prediction`; `lower` and `upper`; `baseline`; and `scale`, the divisor of
        the MASE.
    horizon : int
        The steps in each window.
    requested_coverage : float
        The share of the actual values that should lie between `lower` and `upper`.
    baseline_name : str
        Such as "seasonal naive (7 steps)".
    """

    forecasts: pd.DataFrame
    horizon: int
    requested_coverage: float
    baseline_name: str

    def summary(self) -> dict[str, Any]:
        """Return the scores over all forecasts.

        Returns
        -------
        dict
            The counts, `metrics` with MASE, WAPE and coverage, and `baseline` with the MASE and WAPE of
            `baseline_name`. It is fit for JSON: an undefined score is None.
        """
        (scores,) = _compute_scores(self.forecasts, np.zeros(len(self.forecasts))).to_dict("records")
        summary = {
            "horizon": self.horizon,
            "windows": int(self.forecasts["window"].nunique()),
            "series": int(self.forecasts.index.nunique()),
            "rows": len(self.forecasts),
            "metrics": {name: scores[name] for name in ("MASE", "WAPE", "coverage")},
            "requested_coverage": self.requested_coverage,
            "baseline": {name: scores[f"baseline_{name}"] for name in ("MASE", "WAPE")},
            "baseline_name": self.baseline_name,
        }
        return replace_non_finite(summary)

    @property
    def by_step(self) -> pd.DataFrame:
        """`rows`, `MASE`, `WAPE`, `coverage`, `baseline_MASE` and `baseline_WAPE`, indexed by step."""
        return _compute_scores(self.forecasts, self.forecasts["step"].to_numpy()).rename_axis("step")

    @property
    def by_series(self) -> pd.DataFrame:
        """The columns of `by_step`, indexed by series, with the highest MASE first."""
        codes, entities = self.forecasts.index.factorize()
        scores = _compute_scores(self.forecasts, codes).set_axis(
            entities.set_names(self.forecasts.index.names)
        )
        return scores.sort_values("MASE", ascending=False, kind="stable")

    def __repr__(self) -> str:
        scores = _compute_scores(self.forecasts, np.zeros(len(self.forecasts))).drop(columns="rows").iloc[0]
        return f"Backtest({', '.join(f'{name}={score:.4g}' for name, score in scores.items())})"


@overload
def backtest(
    model: SAILAutoPipeline, data: Any, *, target: list[Any], **options: Any
) -> dict[Hashable, Backtest]: ...


@overload
def backtest(model: SAILAutoPipeline, data: Any, *, target: Hashable, **options: Any) -> Backtest: ...


def backtest(  # type: ignore[misc]
    model: SAILAutoPipeline | PartitionedPipeline,
    data: Any,
    *,
    target: Hashable | list[Any],
    horizon: int | None = None,
    windows: int = 3,
    coverage: float = 0.8,
    known_inputs: Sequence[Hashable] = (),
    on_window: Callable[[int], object] | None = None,
) -> Backtest | dict[Hashable, Backtest]:
    """Forecast each of the last `windows` spans of `horizon` periods from the rows before it, and score that.

    Parameters
    ----------
    model : SAILAutoPipeline or PartitionedPipeline
        Gives the settings. A clone is trained, so the model itself does not change.
    data : data frame
        One row for each series and time, in any order.
    target : hashable or list
        The column to forecast, or a list of several. No target is an input for another.
    horizon : int, optional
        The steps in each window. The default is the model's `horizon`.
    windows : int
        The number of consecutive windows, of which the last ends with the data.
    coverage : float
        The share of the actual values that the intervals should cover.
    known_inputs : sequence
        The columns whose future values are known in advance, such as a planned price. The model gets no
        other input for the periods that it forecasts.
    on_window : callable, optional
        Called with the number of each window, from 1, before the model is trained for it.

    Returns
    -------
    Backtest or dict
        The forecasts, with their scores overall, by step and by series. For a list, those of each target.

    Examples
    --------
    >>> sales = pd.DataFrame({"day": pd.date_range("2025-01-06", periods=42), "sold": np.arange(42) % 7 + 10})
    >>> backtest(SAILAutoPipeline(), sales, target="sold", horizon=3, windows=2).by_step["rows"].tolist()
    [2, 2, 2]
    """
    template = model.model if isinstance(model, PartitionedPipeline) else model
    if isinstance(target, list):
        options = {"horizon": horizon, "windows": windows, "coverage": coverage, "known_inputs": known_inputs}
        return _backtest_targets(model, data, target, options | {"on_window": on_window})
    if template.targets is not None:
        raise ValueError(f"target must list the model's targets {list(model.target_models)}; got {target!r}.")
    horizon = _validate_count("horizon", template.horizon if horizon is None else horizon)
    windows = _validate_count("windows", windows)
    levels = get_interval_levels(coverage)
    table = SeriesTable(data, target, _get_key_columns(template), template.time_column)
    input_names = {str(name): name for name in table.inputs.columns}
    known_inputs = [known_inputs] if isinstance(known_inputs, str) else known_inputs
    known_inputs = [look_up_name(str(name), input_names, "input column") for name in known_inputs]
    periods = table.rows["period"]
    first_periods = _find_window_starts(periods, horizon, windows)
    season_length = next(iter(table.layout.frequency.season_lengths), 1)

    template = _clone_for_table(template, table, horizon)
    if isinstance(model, PartitionedPipeline):
        model = PartitionedPipeline(template, model.partition_by, model.partition_count, model.address)
    else:
        model = template
    parts = []
    trained_until = periods.min()
    try:
        for window, first_period in enumerate(first_periods, start=1):
            if on_window:
                on_window(window)
            new_rows = table.rows[(periods >= trained_until) & (periods < first_period)]
            trained_until = first_period
            if len(new_rows):
                model.train(table.inputs.loc[new_rows.index], new_rows["actual"])
            actual = table.rows[(periods >= first_period) & (periods < first_period + horizon)]
            if len(actual):
                scored = _forecast_window(model, table, actual, horizon, levels, known_inputs)
                scored = _add_baseline(scored, table.rows[periods < first_period], season_length)
                parts.append(scored.assign(window=window))
    finally:
        close_model(model)

    forecasts = pd.concat(parts, ignore_index=True)
    if forecasts.empty:
        raise ValueError(
            f"No series has values both before and within the last {windows * horizon:,} periods."
        )
    baseline_name = f"seasonal naive ({season_length} steps)" if season_length > 1 else "last value"
    return Backtest(_index_by_series(forecasts, table), horizon, coverage, baseline_name)


def _backtest_targets(
    model: SAILAutoPipeline, data: Any, targets: list[Hashable], options: dict[str, Any]
) -> dict[Hashable, Backtest]:
    """Return the backtest of each of `targets`, with its own settings and without the others' columns."""
    own_models = model.target_models or dict.fromkeys(targets, model)
    if not targets or len(set(targets)) < len(targets) or set(targets) != own_models.keys():
        expected = f"the model's targets {list(own_models)}" if model.target_models else "distinct columns"
        raise ValueError(f"target must list {expected}; got {targets!r}.")
    frame = nw.from_native(data, eager_only=True)
    results = {}
    for name in targets:
        own_data = frame.drop([other for other in targets if other != name], strict=False).to_native()
        results[name] = backtest(own_models[name], own_data, target=name, **options)
    return results


def _validate_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1; got {value!r}.")
    return int(value)


def _get_key_columns(model: SAILAutoPipeline) -> list[Hashable] | None:
    """Return the columns of all entity keys that `model` names, or None if it is to infer them."""
    if isinstance(model.entities, str):
        return None if model.entities == "auto" else [model.entities]
    keys = (key if isinstance(key, tuple | list) else [key] for key in model.entities or ())
    return list(dict.fromkeys(chain.from_iterable(keys)))


def _find_window_starts(periods: pd.Series, horizon: int, windows: int) -> range:
    """Return the first period of each window."""
    period_count = int(periods.max() - periods.min()) + 1 if len(periods) else 0
    required_count = windows * horizon + MIN_TRAINING_PERIODS
    if period_count < required_count:
        raise ValueError(
            f"windows={windows} with horizon={horizon} needs at least {required_count:,} periods; "
            f"the data has {period_count:,}. Reduce windows or horizon."
        )
    end_period = int(periods.max()) + 1
    return range(end_period - windows * horizon, end_period, horizon)


def _clone_for_table(model: SAILAutoPipeline, table: SeriesTable, horizon: int) -> SAILAutoPipeline:
    """Return an unfitted copy of `model` that divides the rows into the same series as `table`."""
    key_columns = table.layout.key_columns
    return clone(model).set_params(
        horizon=model.horizon or horizon,
        time_column=table.layout.time_column,
        entities=[key_columns] if key_columns else [],
        callbacks=(),
    )


def _forecast_window(
    model: SAILAutoPipeline | PartitionedPipeline,
    table: SeriesTable,
    actual: pd.DataFrame,
    horizon: int,
    levels: np.ndarray,
    known_inputs: list[Hashable],
) -> pd.DataFrame:
    """Return those rows of `actual` that `model` forecasts, with `step`, `prediction` and the bounds."""
    X = None
    if known_inputs:
        columns = dict.fromkeys([*table.layout.key_columns, table.layout.time_column, *known_inputs])
        X = table.inputs.loc[actual.index, list(columns)]
    forecast = model.forecast(horizon, X, quantiles=levels)
    located = table.locate_rows(forecast)[["series", "period"]]
    located["step"] = located.groupby("series").cumcount() + 1
    located["prediction"] = forecast["prediction"]
    located[["lower", "upper"]] = forecast.iloc[:, -2:].to_numpy()
    return actual.merge(located, on=["series", "period"])


def _add_baseline(scored: pd.DataFrame, history: pd.DataFrame, season_length: int) -> pd.DataFrame:
    """Add the seasonal naive forecast from `history`, and its mean absolute error within `history`.

    A series with less than a season of history uses its last value instead. One with none is dropped.
    """
    by_series = history.groupby("series")["actual"]
    by_phase = history.groupby(["series", history["period"] % season_length])["actual"]
    phases = pd.MultiIndex.from_arrays([scored["series"], scored["period"] % season_length])
    seasonal_values = by_phase.last().reindex(phases).set_axis(scored.index)
    baseline = seasonal_values.fillna(scored["series"].map(by_series.last()))

    seasonal_scales = by_phase.diff().abs().groupby(history["series"]).mean()
    scales = seasonal_scales.fillna(by_series.diff().abs().groupby(history["series"]).mean())
    scored = scored.assign(baseline=baseline, scale=scored["series"].map(scales.where(scales > 0)))
    return scored.dropna(subset="baseline")


def _index_by_series(forecasts: pd.DataFrame, table: SeriesTable) -> pd.DataFrame:
    columns = ["window", "time", "step", "actual", "prediction", "lower", "upper", "baseline", "scale"]
    key_columns = list(table.layout.key_columns)
    if not key_columns:
        return forecasts[columns].set_axis(pd.Index(forecasts["series"]))
    first_rows = table.rows["series"].drop_duplicates()
    keys = table.inputs.loc[first_rows.index, key_columns].set_axis(first_rows.to_numpy())
    return forecasts[columns].set_axis(pd.MultiIndex.from_frame(keys.loc[forecasts["series"]]))


def _compute_scores(forecasts: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    """Return the scores of the model and of the baseline for each value of `groups`."""
    rows = forecasts.reset_index(drop=True)
    totals = rows["actual"].abs().groupby(groups).sum()
    scores = {"rows": rows.groupby(groups).size()}
    for prefix, column in ("", "prediction"), ("baseline_", "baseline"):
        errors = (rows["actual"] - rows[column]).abs()
        scores[f"{prefix}MASE"] = (errors / rows["scale"]).groupby(groups).mean()
        scores[f"{prefix}WAPE"] = errors.groupby(groups).sum() / totals.where(totals > 0)
    scores["coverage"] = rows["actual"].between(rows["lower"], rows["upper"]).groupby(groups).mean()
    return pd.DataFrame(scores)[["rows", "MASE", "WAPE", "coverage", "baseline_MASE", "baseline_WAPE"]]
