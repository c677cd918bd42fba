"""`SAILAutoPipeline`: its settings, and every method that users call."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any, Self

import numpy as np
import pandas as pd
from river import base as river
from river import dummy, stats
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from .data.durations import DurationLike
from .data.schema import Schema
from .engine import LabelOutcome, Settings
from .engine.estimates import compute_metrics_coverage, estimate_metrics
from .engine.explanations import (
    DEFAULT_REASON_COUNT,
    build_alert_frame,
    build_feature_frame,
    build_reason_frame,
)
from .engine.forecasts import compute_forecast, compute_step_metrics
from .engine.loading import load_state
from .engine.multi_target import TargetStates, create_engine, merging
from .engine.multi_target.merging import for_each_target
from .engine.multi_target.predictor import MultiTargetResult
from .engine.multi_target.scoring import compute_mean_score
from .engine.owner import EngineOwner
from .engine.row_ids import PendingIds
from .engine.settings import validate_count
from .engine.state import make_not_fitted_error
from .events import Event
from .forecasting.served import ServedForecasts
from .insight.importances import compute_importances
from .insight.intervals import get_interval_levels, validate_quantile_levels
from .models.adapters.configure import configure_pipeline, flatten_steps
from .models.fitted import export_snapshot
from .storage.archive import File, write_archive
from .strategies import PipelineStrategy
from .tasks import get_task

Row = Mapping[Hashable, Any]


def _may_give_probabilities(model: "SAILAutoPipeline") -> bool:
    task = model._find_task()
    return task is None or task.supports_probabilities


def _may_give_intervals(model: "SAILAutoPipeline") -> bool:
    task = model._find_task()
    return task is None or task.supports_intervals


def _may_give_anomaly_scores(model: "SAILAutoPipeline") -> bool:
    task = model._find_task()
    return task is not None and task.supports_anomaly_scores


def _is_fitted(model: "SAILAutoPipeline") -> bool:
    return model.is_fitted


def _has_classes(model: "SAILAutoPipeline") -> bool:
    return hasattr(model, "classes_")


def _has_quantities(model: "SAILAutoPipeline") -> bool:
    return model.is_fitted and _may_give_intervals(model)


def _has_features(model: "SAILAutoPipeline") -> bool:
    return model.engine.state.features is not None


class SAILAutoPipeline(EngineOwner, BaseEstimator, river.Estimator):
    """A model that tunes itself on a stream, scores itself test-then-train, and repairs itself on drift.

    It is a scikit-learn estimator and a river one. Settings are read at the first batch, and again by `fit`.
    Any thread may call any method.

    Parameters
    ----------
    pipeline : estimator, optional
        A scikit-learn or river estimator or pipeline, or a scikit-learn pipeline with steps of both.
        None is the built-in portfolio.
    pipeline_params_grid : dict or list of dict, optional
        From `step__parameter` or a step's name to the values to search.
    pipeline_strategy : str, type or PipelineStrategy
        A strategy's name, class or instance.
    search_method : str or type
        A search's name or class.
    search_method_params : dict, optional
        Keywords for that search.
    search_data_size : int
        The rows collected for one search.
    drift_detector : str or detector, optional
        A river detector or its name. None is an ADWIN tuned for errors.
    incremental_training : bool
        Whether to learn from every batch, and not only after a drift.
    scoring : str, metric or list, optional
        A river metric, its name, or a list of them. The first drives the search.
    task : {"auto", "classification", "regression", "anomaly", "clustering"}
        "auto" follows the pipeline, the metric or the labels. The last two need no labels.
    callbacks : iterable
        `Callback` instances, or functions that take an `Event`.
    random_state : int, optional
        Fixes everything, including the seeds that the pipeline leaves at None.
    background : bool
        Whether searches run in a worker process, and other threads predict from a copy of the model while
        one trains, so that they never wait for it.
    max_pending : int
        How many observed rows may wait for their labels before the oldest expire.
    entities : "auto" or list
        The columns that identify an entity, such as `["customer", "terminal"]`. A tuple in the list is one
        key of several columns, `[]` is none, and "auto" finds them. The built-in models give each entity a
        history of its own.
    time_column : str, optional
        The column of timestamps or numbers that orders the stream. None finds it.
    effort : float
        The CPU to spend on the built-in models and their search, relative to the default.
    threshold : float or dict, optional
        The probability from which the positive class is predicted. `{"fraud": 0.2}` also names that class.
    costs : dict, optional
        Instead of a threshold, what each error costs: `{"false_positive": 1, "false_negative": 20}`, or
        `{(actual, predicted): cost}`, where other errors cost 1. `set_params` changes either at any time.
    label_window : str, timedelta or int, optional
        How long after its row a label can still arrive, such as "14d". A whole number counts rows, or the
        units of a numeric `time_column`. It bounds the pending rows in place of `max_pending`.
    default_label : optional
        The label of a row whose `label_window` closes without one. With None, such a row expires.
    horizon : int, optional
        The number of steps ahead to train for. The model is then a forecaster of time series, and `pipeline`
        is a regressor for its lag features. With None, a forecaster is fitted when a call first needs one.
    holidays : str, optional
        The region whose public holidays forecasts use: a country code such as "US", or "DE-BY".
    pretrained : str, optional
        A Chronos-2 model that joins the forecaster's members: a directory, or an id such as
        "amazon/chronos-2", which is downloaded. It needs the `pretrained` extra.
    false_alarm_rate : float
        For anomalies, the share of the normal rows that `predict` flags. `set_params` changes it at any time.
    regime_duration : str, timedelta or int, optional
        How long an anomalous state lasts before it becomes normal, such as "3d", or a number of rows. None is
        24 hours, or 2,000 rows without timestamps, but no longer than the normal history.
    targets : list or dict, optional
        The names of several targets, or each name with its own settings: `{"sales": {"task": "regression"},
        "sold_out": {}}`. With None, the first y decides: if it has several columns, each is a target.

    Examples
    --------
    >>> from sail_strategies import SAILAutoPipeline, drifting_stream
    >>> model = SAILAutoPipeline(random_state=0)
    >>> for X, y in drifting_stream(900, drifts=0):
    ...     model = model.train(X, y)
    >>> model.metrics["Accuracy"] > 0.8
    True
    """

    extras: dict[str, Any]
    """Of a loaded model: what was passed to `save_model`."""

    def __init__(
        self,
        pipeline: Any = None,
        pipeline_params_grid: Any = None,
        pipeline_strategy: str | type[PipelineStrategy] | PipelineStrategy = "DetectAndBlend",
        search_method: str | type = "bayes",
        search_method_params: dict[str, Any] | None = None,
        search_data_size: int = 1000,
        drift_detector: Any = None,
        incremental_training: bool = False,
        scoring: Any = None,
        task: str = "auto",
        callbacks: Iterable[Any] = (),
        random_state: Any = None,
        background: bool = False,
        max_pending: int = 100_000,
        entities: Any = "auto",
        time_column: Hashable | None = None,
        effort: float = 1.0,
        threshold: float | Mapping[Any, float] | None = None,
        costs: Mapping[Any, float] | None = None,
        label_window: DurationLike | None = None,
        default_label: Any = None,
        horizon: int | None = None,
        holidays: str | None = None,
        pretrained: str | None = None,
        false_alarm_rate: float = 0.01,
        regime_duration: DurationLike | None = None,
        targets: Any = None,
    ) -> None:
        self.pipeline = pipeline
        self.pipeline_params_grid = pipeline_params_grid
        self.pipeline_strategy = pipeline_strategy
        self.search_method = search_method
        self.search_method_params = search_method_params
        self.search_data_size = search_data_size
        self.drift_detector = drift_detector
        self.incremental_training = incremental_training
        self.scoring = scoring
        self.task = task
        self.callbacks = callbacks
        self.random_state = random_state
        self.background = background
        self.max_pending = max_pending
        self.entities = entities
        self.time_column = time_column
        self.effort = effort
        self.threshold = threshold
        self.costs = costs
        self.label_window = label_window
        self.default_label = default_label
        self.horizon = horizon
        self.holidays = holidays
        self.pretrained = pretrained
        self.false_alarm_rate = false_alarm_rate
        self.regime_duration = regime_duration
        self.targets = targets

    def train(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Test on the batch, then learn from it.

        Rows that `predict` has served are scored by that prediction, and learned with the features
        that they had then.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            From one row up to a whole history.
        y : array-like
            The labels. Rows with a missing one are only counted, unless the task needs no labels.
            For several targets, a frame, an array or a list of dicts, with a column for each.
        sample_weight : array-like, optional
            Each row's weight in learning, not in scoring.

        Returns
        -------
        SAILAutoPipeline
            This model.
        """
        self._pass_labels("train", X, y, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the rows. The predictions are recorded for scoring, and the model does not change.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.

        Returns
        -------
        ndarray of shape (rows,)
            Classes as they were given, or numbers. For anomalies, 1 is an alert; for clustering, cluster ids.
            With several targets, the shape is (rows, targets).
        """
        return self._serve_rows(X).decode_values()

    @available_if(_may_give_anomaly_scores)
    def score_anomalies(self, X: Any) -> np.ndarray:
        """Score how anomalous each row is. The scores are recorded as `predict` records its predictions.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.

        Returns
        -------
        ndarray of shape (rows,)
            At least 0, and higher when more anomalous. One normal row in `10 ** score` scores higher.
        """
        return self._serve_rows(X).get_anomaly_scores()

    @available_if(_may_give_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each class's probability, as `predict` does the class.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.

        Returns
        -------
        ndarray of shape (rows, classes)
            One column for each of `classes_`. With several targets, a dict of these for the class targets.
        """
        return self._serve_rows(X, probabilities=True).decode_probabilities()

    @available_if(_may_give_intervals)
    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """Predict quantiles of the target. They adapt to each row and entity and to drift, and never cross.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.
        quantiles : sequence of float
            Each above 0 and below 1.

        Returns
        -------
        ndarray of shape (rows, quantiles)
            In the order given. They are infinite until the model has been scored on 19 rows.
        """
        return self._serve_quantiles(X, quantile_levels=validate_quantile_levels(quantiles))

    @available_if(_may_give_intervals)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict an interval for the target. With late labels, call it before `observe`.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.
        coverage : float
            The share of the labels that should fall inside.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and the upper bound. With several targets, a dict of these for the numeric ones.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(400, 2))
        >>> model = SAILAutoPipeline(random_state=0).train(X[:, :1], X.sum(axis=1))
        >>> [[low, high]] = model.predict_interval([[0.0]])
        >>> bool(-3 < low < 0 < high < 3)
        True
        """
        get_interval_levels(coverage)  # Raises unless it is valid.
        return self._serve_quantiles(X, coverage=coverage)

    @available_if(_may_give_intervals)
    @for_each_target(merging.merge_frames, _has_quantities)
    def forecast(
        self, horizon: int | None = None, X: Any = None, quantiles: Any = (), group_by: Any = None
    ) -> pd.DataFrame:
        """Forecast the periods that follow the last label of each series.

        Parameters
        ----------
        horizon : int, optional
            The number of steps. The default is the constructor's `horizon`, or the number of times in `X`.
        X : data frame or list of dicts, optional
            The inputs that are known for the future, with the time column. Without the entity columns, they
            hold for all series. An input that `X` lacks is used through its past values.
        quantiles : sequence of float
            Each above 0 and below 1.
        group_by : list, optional
            Columns that are constant within a series. The result then has the total of each group, and `[]`
            gives the total of all series.

        Returns
        -------
        pandas.DataFrame
            The entity or `group_by` columns, the time column, "step", "prediction", "mean", and a column such
            as "0.9" for each quantile. "prediction" is the median, or the mean if `scoring` is a squared
            error. Only "mean" adds up correctly over periods and series.

        Examples
        --------
        >>> X = pd.DataFrame({"day": pd.date_range("2025-01-06", periods=28)})
        >>> model = SAILAutoPipeline(horizon=2).train(X, [10, 12, 11, 13, 18, 25, 20] * 4)
        >>> model.forecast()[["day", "step", "prediction"]]
                 day  step  prediction
        0 2025-02-03     1        10.0
        1 2025-02-04     2        12.0
        """
        if hasattr(horizon, "columns") or isinstance(horizon, list | dict):
            raise TypeError("The first parameter of forecast is horizon. Pass the future inputs as X=.")
        if horizon is not None:
            validate_count("horizon", horizon, minimum=1)
        levels = validate_quantile_levels(quantiles) if np.size(quantiles) else np.empty(0)
        group_columns = [group_by] if isinstance(group_by, str | int) else group_by
        with self._get_started_engine().lock_for_reading() as predictor:
            return compute_forecast(predictor.state, horizon, X, levels, group_columns)

    def observe(self, X: Any, ids: Any) -> np.ndarray:
        """Predict the rows, and hold them until `label` brings their labels.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.
        ids : sequence
            One id for each row, which no pending row has.

        Returns
        -------
        ndarray of shape (rows,)
            As `predict` gives it.

        Examples
        --------
        >>> model = SAILAutoPipeline().train([[0.0], [1.0]], ["no", "yes"])
        >>> predicted = model.observe([[0.2], [0.9]], ids=["a", "b"])
        >>> list(model.label(["b"], ["yes"]).pending_ids)
        ['a']
        """
        return self._observe_rows(X, ids, probabilities=False).decode_values()

    @available_if(_may_give_probabilities)
    def observe_proba(self, X: Any, ids: Any) -> np.ndarray:
        """Hold rows as `observe` does, and return each class's probability.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.
        ids : sequence
            One id for each row, which no pending row has.

        Returns
        -------
        ndarray of shape (rows, classes)
            As `predict_proba` gives it.
        """
        return self._observe_rows(X, ids, probabilities=True).decode_probabilities()

    def remember(self, X: Any, ids: Any) -> None:
        """Hold rows as `observe` does. It returns nothing, and so works before the first label has come.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            The rows.
        ids : sequence
            One id for each row, which no pending row has.
        """
        self._remember_rows(X, ids)

    def label(self, ids: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score observed rows against the predictions made at the time, then learn from them.

        Parameters
        ----------
        ids : sequence
            Ids of pending rows, in any order.
        y : array-like
            Their labels. With several targets, a row goes on waiting for those that it lacks.
        sample_weight : array-like, optional
            Each row's weight in learning.

        Returns
        -------
        SAILAutoPipeline
            This model.
        """
        self._pass_labels("label", ids, y, sample_weight)
        return self

    def label_each(
        self, ids: Any, y: Any, sample_weight: Any = None, force: bool = False
    ) -> list[LabelOutcome]:
        """Deliver or correct labels. Unlike in `label`, an invalid id does not affect the others.

        Parameters
        ----------
        ids : sequence
            Any ids, in any order.
        y : array-like
            Their labels.
        sample_weight : array-like, optional
            Each row's weight in learning.
        force : bool
            Whether a label that an id had before a correction is taken again. By default it is a late retry.

        Returns
        -------
        list of str
            For each id: "accepted"; "corrected" if it had another label; "repeated" if it had this one;
            "pending" if the label is missing, so that the row still waits; "expired" if its row was dropped;
            or "unknown".

        Examples
        --------
        >>> model = SAILAutoPipeline().train([[0.0], [1.0]], ["no", "yes"])
        >>> predicted = model.observe([[0.2], [0.9]], ids=["a", "b"])
        >>> model.label_each(["a", "a", "x"], ["no", "no", "no"])
        ['accepted', 'repeated', 'unknown']
        >>> model.label_each(["a"], ["yes"])
        ['corrected']
        """
        return self._pass_labels("label_each", ids, y, sample_weight, force)

    @for_each_target(dict, _is_fitted)
    def feature_importances(self, rows: int = 1000) -> dict[Hashable, float]:
        """Measure how much the predictions depend on each input column, with all that is derived from it.

        Parameters
        ----------
        rows : int
            How many recent rows to draw. Each is predicted once for each column. With more than 100
            columns, all are screened on fewer rows, and the 50 most important are measured on all.

        Returns
        -------
        dict
            Each column's share, the largest first. They sum to 1.
        """
        validate_count("rows", rows, minimum=1)
        engine = self._get_started_engine()
        with engine.lock_for_writing():
            strategy = engine.state.get_strategy()
            if not strategy.rows_seen:
                raise make_not_fitted_error()
            return compute_importances(
                strategy.learner, strategy.window, engine.state.get_schema().names, rows
            )

    @for_each_target(merging.merge_frames, _is_fitted)
    def explain_predictions(self, X: Any, top_k: int = DEFAULT_REASON_COUNT) -> pd.DataFrame:
        """Give the main reasons for each row's prediction. Nothing is recorded. Call it before `observe`.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.
        top_k : int
            The maximum number of reasons for each row.

        Returns
        -------
        DataFrame
            The columns are "row" (its index in X), "feature", "value" and "contribution". A contribution is
            to the predicted value, or to the probability of the predicted class. The largest comes first.
        """
        validate_count("top_k", top_k, minimum=1)
        with self._get_started_engine(X).lock_for_reading() as predictor:
            return build_reason_frame(predictor, X, top_k)

    @available_if(_may_give_anomaly_scores)
    def explain_alerts(self, X: Any, top_k: int = DEFAULT_REASON_COUNT) -> pd.DataFrame:
        """Name the columns behind each alert. Nothing is recorded. Call it before `train`.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.
        top_k : int
            The maximum number of columns for each alert.

        Returns
        -------
        DataFrame
            As `explain_predictions` gives it, but only for the rows for which `predict` returns 1.
        """
        validate_count("top_k", top_k, minimum=1)
        with self._get_started_engine(X).lock_for_reading() as predictor:
            return build_alert_frame(predictor.state, predictor.predict(X), top_k)

    @for_each_target(dict, _has_features)
    def compute_features(self, X: Any) -> pd.DataFrame:
        """Compute the features that the built-in models would get for these rows. Nothing is recorded.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.

        Returns
        -------
        DataFrame
            A row for each row of X, with the numeric input columns and then the derived features, by name.
        """
        with self._get_started_engine(X).lock_for_reading() as predictor:
            return build_feature_frame(predictor.state, X)

    @for_each_target(dict, _is_fitted)
    def predict_each(self, X: Any) -> np.ndarray:
        """Predict each row as if it alone came next, and record nothing. Explainers such as shap need that.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            Rows with the model's input columns.

        Returns
        -------
        ndarray
            As `predict` gives it for a regression, and as `predict_proba` does for a classification.
        """
        with self._get_started_engine(X).lock_for_reading() as predictor:
            probabilities = get_task(predictor.state.get_schema()).supports_probabilities
            result = predictor.predict_independently(X, probabilities)
        return result.decode_probabilities() if probabilities else result.decode_values()

    @for_each_target(lambda results: None)
    def finish_search(self) -> None:
        """Wait for a background search, if one is running, and put its winner into service."""
        engine = self.engine
        with engine.lock_for_writing():
            if engine.state.strategy:
                engine.state.make_runner().finish_search()

    def save_model(self, path: File, extras: dict[str, Any] | None = None) -> None:
        """Write one file, atomically, with everything but the callbacks. It holds rows of the data.

        Parameters
        ----------
        path : path or binary file
            Where to write.
        extras : dict, optional
            Anything to save with it. A loaded model has it as `extras`.
        """
        engine = self.engine
        with engine.lock_for_writing():
            write_archive(path, {"stream": engine.get_saved_state(), "extras": extras or {}})

    @classmethod
    def load_model(cls, path: File, callbacks: Iterable[Any] = ()) -> Self:
        """Open a saved model. Like any pickle, it must come from a trusted source.

        Parameters
        ----------
        path : path or binary file
            What `save_model` wrote.
        callbacks : iterable
            As for the constructor.

        Returns
        -------
        SAILAutoPipeline
            A model that continues exactly as the saved one would have.
        """
        state, extras, recovery_event = load_state(path)
        model = cls(**vars(state.settings), callbacks=callbacks)
        model.targets = state.targets if isinstance(state, TargetStates) else None
        model.extras = extras
        engine = model._connect_engine(create_engine(state))
        if recovery_event:
            engine.state.event_log.emit(recovery_event)
        return model

    def restore_from(self, other: "SAILAutoPipeline") -> None:
        """Take over everything that another model has learned, and keep this one's callbacks.

        Parameters
        ----------
        other : SAILAutoPipeline
            Such as an earlier checkpoint of this model. It must not be used afterwards.
        """
        self._connect_engine(other.engine)

    def add_callback(self, callback: Any) -> None:
        """Add a callback to those of the constructor.

        Parameters
        ----------
        callback : Callback or function
            A function is called with each `Event`.
        """
        self._set_added_callbacks((*self._added_callbacks, callback))

    def remove_callback(self, callback: Any) -> None:
        """Remove a callback.

        Parameters
        ----------
        callback : Callback or function
            One that `add_callback` added.
        """
        self._set_added_callbacks(tuple(added for added in self._added_callbacks if added != callback))

    # Properties. All but `classes_` and the column names work before the first batch.

    @property
    def target_models(self) -> Mapping[Hashable, "SAILAutoPipeline"]:
        """Each target's own model, in the order of the columns of `predict`. Empty for a single target."""
        if self.targets is not None:
            _ = self.engine  # The models of declared targets exist before the first batch.
        return self._target_models

    @property
    def target_name(self) -> Hashable | None:
        """The target of one of `target_models`, such as a callback gets. None for any other model."""
        return self._target_name

    @property
    @for_each_target(merging.merge_by_max)
    def is_fitted(self) -> bool:
        """Whether it can predict: it has seen a labelled row, or was given a fitted pipeline."""
        return self._find_schema() is not None or self._collect_settings().pipeline_is_fitted

    @property
    def strategy(self) -> PipelineStrategy:
        """The running strategy, or the one that would run. Print it to see its actions."""
        return (self._engine and self._engine.state.strategy) or self._collect_settings().build_strategy()

    @property
    @for_each_target(dict, _has_classes)
    def classes_(self) -> np.ndarray:
        """The classes seen so far, sorted, as are the columns of `predict_proba`."""
        schema = self._find_schema()
        if not (schema and schema.classes):
            raise AttributeError("classes_ exists once a classification has seen labelled rows.")
        return schema.labels[schema.sorted_codes]

    @property
    def entities_(self) -> list[Hashable]:
        """The entity keys in use, given or found, in the form that `entities` takes."""
        keys = self.engine.entity_keys if self._find_schema() else ()
        return [key[0] if len(key) == 1 else key for key in keys]

    @property
    def time_column_(self) -> Hashable | None:
        """The time column in use, given or found."""
        return self.engine.time_column if self._find_schema() else self.time_column

    @property
    @for_each_target(merging.merge_metrics)
    def metrics(self) -> dict[str, float]:
        """Each metric over all scored rows; NaN where it is undefined."""
        return self._read_state(lambda state: state.get_strategy().cumulative_scorer.values, {})

    @property
    @for_each_target(merging.merge_metrics)
    def recent_metrics(self) -> dict[str, float]:
        """Each metric over the latest 1,000 scored rows."""
        return self._read_state(lambda state: state.get_strategy().cumulative_scorer.recent_values, {})

    @property
    @for_each_target(merging.merge_frames)
    def step_metrics(self) -> pd.DataFrame:
        """The errors of the served forecasts whose labels have come, with one row for each step."""
        return self._read_state(compute_step_metrics, ServedForecasts().compute_metrics())

    @property
    @for_each_target(merging.merge_by_mean)
    def metrics_coverage(self) -> float:
        """The share of the rows that `metrics` covers. The others are pending, or never got a label."""
        return self._read_state(compute_metrics_coverage, np.nan)

    @property
    @for_each_target(merging.merge_metrics)
    def estimated_metrics(self) -> dict[str, float]:
        """Each metric as expected on the pending rows, or NaN. It cannot detect a change of concept."""
        return self._read_state(estimate_metrics, {}, is_slow=True)

    @property
    def progressive_score(self) -> float:
        """The first metric over all scored rows."""
        return next(iter(self.metrics.values()), np.nan)

    @property
    @for_each_target(dict)
    def best_pipeline(self) -> Any:
        """A snapshot of the fitted model in service, which is a provisional one until the first search."""
        return self._read_state(
            lambda state: export_snapshot(state.get_strategy().learner, state.get_schema(), state.features),
            None,
            is_slow=True,
        )

    @property
    @for_each_target(dict)
    def best_params(self) -> dict[str, Any] | None:
        """The winner of the latest search."""
        return self._read_state(lambda state: state.get_strategy().best_params, None)

    @property
    @for_each_target(dict)
    def cv_results(self) -> dict[str, Any] | None:
        """Of the latest search. As in scikit-learn, greater scores are better, so errors are negated."""
        return self._read_state(lambda state: state.get_strategy().cv_results, None)

    @property
    @for_each_target(merging.merge_members)
    def members(self) -> list[dict[str, Any]]:
        """The name, weight and parameters of each model in service."""
        return self._read_state(lambda state: state.get_strategy().learner.members, [])

    @property
    @for_each_target(merging.merge_by_max)
    def searching(self) -> bool:
        """Whether a background search is running or catching up."""
        return self._read_state(lambda state: state.get_strategy().running_search is not None, False)

    @property
    @for_each_target(merging.merge_events)
    def events(self) -> list[Event]:
        """The latest 2,000 events."""
        return list(self._engine.state.event_log.events) if self._engine else []

    @property
    @for_each_target(merging.merge_counts)
    def event_counts(self) -> dict[str, int]:
        """How many events of each kind there have been."""
        return dict(self._engine.state.event_log.counts) if self._engine else {}

    @property
    @for_each_target(merging.merge_by_max)
    def rows_seen(self) -> int:
        """The number of labelled rows that have been learned."""
        return self._engine.state.row_log.labelled_count if self._engine else 0

    @property
    @for_each_target(merging.merge_by_sum)
    def missing_labels(self) -> int:
        """The number of rows that came with a missing label."""
        return self._engine.state.row_log.missing_label_count if self._engine else 0

    @property
    @for_each_target(merging.merge_by_max)
    def expired_rows(self) -> int:
        """The number of observed rows dropped without a label, by `max_pending` or `label_window`."""
        return self._engine.state.row_log.expired_count if self._engine else 0

    @property
    @for_each_target(merging.PendingIdUnion)
    def pending_ids(self) -> Set[Hashable]:
        """The ids that wait for their labels, oldest first. They can be labelled while iterating."""
        return PendingIds(self._engine.state.row_log.pending) if self._engine else frozenset()

    # scikit-learn's protocol.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, and train on this batch. If the batch is refused, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `train`.

        Returns
        -------
        SAILAutoPipeline
            This model.
        """
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        self._train_new_engine(X, y, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """The same as `train`.

        Parameters
        ----------
        X, y, sample_weight
            As for `train`.
        classes : array-like, optional
            Ignored, since new classes are accepted at any time.

        Returns
        -------
        SAILAutoPipeline
            This model.
        """
        return self.train(X, y, sample_weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the rows as scikit-learn does. Nothing is learned or recorded.

        Parameters
        ----------
        X, y, sample_weight
            As for `train`, but the weights count in the score.

        Returns
        -------
        float
            Accuracy, or R² for a regression. With several targets, the mean of their scores.
        """
        task = self._find_task()
        if task and not task.needs_labels:
            raise TypeError(
                f"score needs a classification or a regression; for task={task.name!r}, use metrics."
            )
        with self._get_started_engine(X).lock_for_reading() as predictor:
            result = predictor.predict(X)
        if isinstance(result, MultiTargetResult):
            return compute_mean_score(result, y, sample_weight)
        score_function = accuracy_score if _may_give_probabilities(self) else r2_score
        return float(score_function(y, result.decode_values(), sample_weight=sample_weight))

    def set_params(self, **params: Any) -> Self:
        """Change settings, as in scikit-learn.

        Parameters
        ----------
        **params
            `pipeline__step__parameter` also reaches river's steps, in a copy.

        Returns
        -------
        SAILAutoPipeline
            This model.
        """
        pipeline = params.get("pipeline", self.pipeline)
        nested = [path for path in params if path.startswith("pipeline__")]
        if nested and any(isinstance(step, river.Base) for step in flatten_steps(pipeline)):
            changes = {path.removeprefix("pipeline__"): params.pop(path) for path in nested}
            params["pipeline"] = configure_pipeline(pipeline, changes, None)
        # A trial on a copy, so that an unknown parameter changes nothing.
        BaseEstimator.set_params(self._copy_for_trial(params), **params)
        self._update_decision_rule(params)
        self._update_open_tasks(params.get("targets"))
        return super().set_params(**params)

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        schema = self._find_schema()
        if schema is None:
            raise AttributeError("n_features_in_ exists once the model has seen labelled rows.")
        return len(schema.table_names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input columns."""
        schema = self._find_schema()
        if schema is None or not all(isinstance(name, str) for name in schema.table_names):
            raise AttributeError("feature_names_in_ exists once the model has seen rows with named columns.")
        return np.array(schema.table_names, object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        """shap clears the names of its copy, to pass arrays. Those are taken anyway."""
        if names is not None:
            raise AttributeError("feature_names_in_ comes from the first batch, and cannot be set.")

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        task = self._find_task()
        tags.target_tags.required = task is None or task.needs_labels
        if task and task.supports_probabilities:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        elif task and task.supports_intervals:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags

    # river's protocol.

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        """Train on one row.

        Parameters
        ----------
        x : dict
            The row. A key that it lacks is a missing value, as river's users expect.
        y : str, number or dict
            Its label, or a dict with the label of each of several targets.
        w : float
            Its weight.
        """
        self.train(_wrap_river_row(x, self._find_schema()), [y], None if w == 1 else [w])

    def predict_one(self, x: Row) -> Any:
        """Predict one row.

        Parameters
        ----------
        x : dict
            The row.

        Returns
        -------
        str, number, dict or None
            None before any learning. With several targets, a dict.
        """
        schema = self._find_schema()
        if not (schema or self.is_fitted):
            return None
        predicted = self.predict(_wrap_river_row(x, schema))
        if predicted.ndim == 1:
            return predicted.item(0)
        return dict(zip(self._target_models, predicted[0].tolist(), strict=True))

    @for_each_target(dict, _has_classes)
    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Predict the probabilities of one row.

        Parameters
        ----------
        x : dict
            The row.

        Returns
        -------
        dict
            By class. It is empty before any learning.
        """
        if not self.is_fitted:
            return {}
        probabilities = self.predict_proba(_wrap_river_row(x, self._find_schema()))[0].tolist()
        return dict(zip(self.classes_.tolist(), probabilities, strict=False))

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """Make an unfitted copy, as in river.

        Parameters
        ----------
        new_params : dict, optional
            Settings to change.
        include_attributes : bool
            Ignored.

        Returns
        -------
        SAILAutoPipeline
            The copy.
        """
        return clone(self).set_params(**clone(new_params or {}, safe=False))

    def _get_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    @property
    def _is_stochastic(self) -> bool:
        return False  # river asks in order to set a parameter named `seed`, which this model lacks.

    @property
    def _last_step(self) -> river.Estimator:
        """river reads this to tell a regressor from a classifier. An unstated task counts as the latter."""
        if _may_give_probabilities(self):
            return dummy.PriorClassifier()
        return dummy.StatisticRegressor(stats.Mean())

    # Private hooks.

    def _create_estimator(self, settings: Settings) -> "SAILAutoPipeline":
        return SAILAutoPipeline(**vars(settings), callbacks=self.callbacks)

    def _copy_for_trial(self, params: dict[str, Any]) -> Self:
        """Return an unfitted copy on which setting `params` changes no object of this model."""
        trial = type(self)(**self.get_params(deep=False))
        for name in {path.partition("__")[0] for path in params if "__" in path} & vars(trial).keys():
            setattr(trial, name, copy.deepcopy(getattr(trial, name)))
        return trial

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _repr_html_(self) -> str:
        from .display.notebook import render_model_html

        return render_model_html(self)


def _wrap_river_row(x: Row, schema: Schema | None) -> list[Row]:
    """Return a batch of one row. In river, the order of the keys means nothing, and a key may be absent."""
    if schema is None:
        return [{name: x[name] for name in sorted(x, key=str)}]
    if len(x) >= len(schema.names) or x.keys() - schema.column_indices.keys():
        return [x]
    return [{**dict.fromkeys(schema.names), **x}]
