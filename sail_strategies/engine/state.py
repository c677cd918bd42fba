"""Everything that is saved of one model on one stream."""

import copy
from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.exceptions import NotFittedError

from ..data.batch import Batch
from ..data.inputs import TypeChanges, read_inputs
from ..data.revision import find_column_changes
from ..data.schema import Schema
from ..data.shared_inputs import SharedInputs
from ..drift.inputs import InputMonitor
from ..events import Event, EventLog, to_plain_data
from ..features import FeaturePipeline
from ..features.entities import EntityKey, validate_entity_keys
from ..forecasting.model import ForecastModel
from ..forecasting.panel_forecaster import PanelForecaster
from ..insight.decisions import make_cost_rule
from ..insight.uncertainty import ModelContext, UncertaintyEstimator
from ..metrics.naive_errors import NaiveErrorTracker
from ..models.portfolio import Portfolio
from ..storage.persistent import Persistent
from ..storage.pickles import deep_copy
from ..strategies import PipelineStrategy
from ..strategies.runner import StrategyRunner, copy_for_serving
from ..unsupervised.anomaly_model import AnomalyModel
from .label_encoder import LabelEncoder
from .label_maturity import LabelMaturity
from .row_log import RowLog
from .settings import Settings, validate_false_alarm_rate
from .shared_work import SharedWork

NEW_COLUMN_REFIT_COUNTS = (200, 1000, 5000)
"""A refit is scheduled when the newest column reaches these numbers of non-missing values."""


class StreamState(Persistent, tag="stream"):
    """The parts of a model, and the schema that they share. `Predictor` and `Trainer` operate on it.

    Attributes
    ----------
    schema : Schema or None
        None until the first rows have been accepted.
    strategy : PipelineStrategy or None
        None until the first labelled rows have been accepted.
    features : FeaturePipeline or None
        Only the built-in models have features.
    on_demand_forecaster : PanelForecaster or None
        Without a `horizon`, the first multi-step request creates it from the window.
    forecasts_long_calls : bool
        Whether a long `predict` call counts as such a request. A model that was saved before there was a
        forecaster goes on predicting as it did.
    version : int
        Rises whenever the model learns.
    """

    unsaved = ("_monitors_inputs", "_shared_work")
    _monitors_inputs = True
    _shared_work: SharedWork | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.row_log = RowLog(settings.max_pending, settings.build_label_window())
        self.label_encoder = LabelEncoder(settings.infer_task())
        self.label_maturity = LabelMaturity()
        self.cost_rule = make_cost_rule(settings.threshold, settings.costs)
        self.naive_error_tracker = NaiveErrorTracker()
        self.event_log = EventLog()
        self.schema: Schema | None = None
        self.strategy: PipelineStrategy | None = None
        self.features: FeaturePipeline | None = None
        self.on_demand_forecaster: PanelForecaster | None = None
        self.forecasts_long_calls = True
        self._uncertainty: UncertaintyEstimator | None = None
        self._input_monitor: InputMonitor | None = None
        self.version = 0
        self._newest_column_value_count = 0

    @property
    def entity_keys(self) -> tuple[EntityKey, ...]:
        """The keys in use. Only the built-in models look for any that the user has not named."""
        if self.features:
            return self.features.entities
        if self.strategy and isinstance(self.strategy.learner, AnomalyModel):
            return (self.strategy.learner.entity_key,) if self.strategy.learner.entity_key else ()
        if self.strategy and isinstance(self.strategy.learner, ForecastModel):
            key_columns = self.strategy.learner.forecaster.panel.layout.key_columns
            return (key_columns,) if key_columns else ()
        return (self.schema and validate_entity_keys(self.settings.entities, None, self.schema)) or ()

    @property
    def uncertainty(self) -> UncertaintyEstimator:
        """Computes intervals and estimated metrics. It is created when the first rows are learned."""
        if self._uncertainty is None:
            self._uncertainty = UncertaintyEstimator()
        return self._uncertainty

    def get_strategy(self) -> PipelineStrategy:
        """Return the running strategy, or raise `NotFittedError`."""
        if self.strategy is None:
            raise make_not_fitted_error()
        return self.strategy

    def get_model_context(self) -> ModelContext:
        """Return what `uncertainty` needs of the running strategy."""
        strategy = self.get_strategy()
        return ModelContext(strategy.learner, strategy.window, self.entity_keys)

    def get_schema(self) -> Schema:
        """Return the schema of a model that has started, or raise `NotFittedError`."""
        if self.strategy is None or self.schema is None:
            raise make_not_fitted_error()
        return self.schema

    def get_input_monitor(self) -> InputMonitor | None:
        """Return the monitor of the input columns, which is created once there is a schema."""
        if self._input_monitor is None and self.schema and self._monitors_inputs:
            keys = validate_entity_keys(self.settings.entities, None, self.schema) or ()
            key_columns = [name for key in keys for name in key]
            self._input_monitor = InputMonitor([self.settings.time_column, *key_columns])
        return self._input_monitor

    def set_task(self, task: str) -> None:
        """State the `task` of a stream that has had no label."""
        assert self.strategy is None
        settings = replace(self.settings, task=task)
        self.label_encoder = LabelEncoder(settings.infer_task())
        self.settings = settings

    def disable_input_monitor(self) -> None:
        """Leave the inputs to the monitor of another target."""
        self._monitors_inputs = False

    def share_work(self, shared_work: SharedWork) -> None:
        """Share input features and search results with the other targets, from now on."""
        self._shared_work = shared_work
        shared_work.connect_parts(self.features, self.strategy)

    def make_runner(self) -> StrategyRunner:
        # A prediction that was served before an action must not be reused after it.
        return StrategyRunner(self.get_strategy(), after_actions=self.row_log.served.flush_last_call)

    def read_rows(self, X: Any, will_be_stored: bool) -> Batch | None:
        """Return the user's X as a batch, or None if it is empty.

        If the rows `will_be_stored`, their schema takes in new columns and revised types. Otherwise a new
        column is ignored. A user's estimator is never given a new column, and never another type.
        """
        type_changes: TypeChanges = "revise" if will_be_stored else "ignore"
        has_own_estimator = self.settings.pipeline is not None and self.settings.horizon is None
        if has_own_estimator or getattr(self.strategy, "extra_members", None):
            type_changes = "refuse"
        read: Any = SharedInputs.read_rows if type(X) is SharedInputs else read_inputs
        return read(
            X,
            self.schema,
            "add" if will_be_stored else "ignore",
            type_changes=type_changes,
            time_column=self.settings.time_column,
            use_index=self.settings.pipeline is None or self.settings.time_column is not None,
        )

    def start_strategy(self, first_rows: Batch) -> None:
        """Start on the first labelled rows, or raise and change nothing. `first_rows` gets the new schema."""
        settings = self.settings
        validate_entity_keys(settings.entities, settings.time_column, first_rows.schema)
        first_rows.schema = replace(first_rows.schema, time_column=settings.time_column)
        if settings.default_label is not None:
            first_rows.schema = self.label_encoder.add_default_label(
                settings.default_label, first_rows.schema
            )
        strategy = settings.start_strategy(first_rows, self.event_log)
        if first_rows.weights is not None:
            check_supports_weights(strategy)
        if self.cost_rule:
            self.cost_rule.check_applicable(strategy.tuner.template, first_rows.schema)
        if isinstance(strategy.tuner.template, Portfolio):
            self.reset_features(first_rows)
        self.label_encoder.start_counting(first_rows.schema)
        self.row_log.start_labelled_rows(strategy.window)
        if self._shared_work:
            self._shared_work.connect_parts(None, strategy)
        self.strategy = strategy
        self.adopt_schema(first_rows.schema)

    def reset_features(self, rows: Batch) -> FeaturePipeline:
        """Replace the feature pipeline by a new one that is profiled on `rows`, and return it."""
        self.features = FeaturePipeline(rows, self.settings.entities, self.settings.time_column)
        if self._shared_work:
            self._shared_work.connect_parts(self.features, None)
        return self.features

    def adopt_schema(self, schema: Schema) -> None:
        """Make `schema` the current one, with a "column" event for each column that it adds or revises."""
        changes = find_column_changes(self.schema, schema)
        self.schema = schema
        if self.strategy:
            self.make_runner().update_schema(schema)
        for change in changes:
            details: dict[str, Any] = {"name": change.name, "kind": change.kind}
            if change.previous_kind is None:
                self._newest_column_value_count = 0
            elif change.needs_rebuild:
                details["previous_kind"] = change.previous_kind
            if change.missing_values:
                details["missing_values"] = change.missing_values
            self.emit_event("column", **details)

    def reset_monitors(self) -> None:
        """Discard the input monitor and the interval estimator, which depend on the types of the columns."""
        self._input_monitor = None
        self._uncertainty = None

    def count_newest_column_values(self, rows: Batch) -> None:
        """Schedule refits as values of an added column arrive. Routine ones are rare on a long history."""
        previous_count = self._newest_column_value_count
        if previous_count >= NEW_COLUMN_REFIT_COUNTS[-1]:
            return
        self._newest_column_value_count += int(pd.notna(rows.column(rows.schema.names[-1])).sum())
        if any(
            previous_count < count <= self._newest_column_value_count for count in NEW_COLUMN_REFIT_COUNTS
        ):
            self.get_strategy().window.request_refit()

    def set_cost_rule(self, threshold: Any, costs: Any) -> None:
        """Change the decision rule for the rows that are yet to be predicted, or raise and change nothing."""
        rule = make_cost_rule(threshold, costs)
        if rule and self.strategy:
            rule.check_applicable(self.strategy.tuner.template, self.get_schema(), classes_are_known=True)
        self.row_log.served.flush_last_call()
        self.cost_rule = rule
        self.settings = replace(self.settings, threshold=threshold, costs=costs)

    def set_false_alarm_rate(self, rate: Any) -> None:
        """Change the rate for the rows that are yet to be predicted, or raise and change nothing."""
        valid_rate = validate_false_alarm_rate(rate)
        if self.strategy and isinstance(self.strategy.learner, AnomalyModel):
            self.row_log.served.flush_last_call()
            self.strategy.learner.set_false_alarm_rate(valid_rate)
        self.settings = replace(self.settings, false_alarm_rate=rate)

    def set_on_demand_forecaster(self, forecaster: PanelForecaster) -> None:
        self.on_demand_forecaster = forecaster

    def set_version(self, version: int) -> None:
        self.version = version

    def emit_event(self, kind: str, /, **details: Any) -> None:
        self.event_log.emit(Event(kind, self.event_log.row_count, to_plain_data(details)))

    # For the read replica.

    def make_shallow_copy(self) -> "StreamState":
        """Return a copy with an empty row log of its own, which still shares the model and the features."""
        replica = copy.copy(self)
        window = self.strategy.window.make_snapshot() if self.strategy else None
        replica.row_log = self.row_log.make_replica_log(window)
        replica.event_log = EventLog()
        if self.strategy and window:
            replica.strategy = copy_for_serving(self.strategy, self.strategy.learner, window)
            replica._uncertainty = self.uncertainty.make_snapshot()
        return replica

    def copy_models(self) -> "StreamState":
        """Return a copy that shares this one's row log, and has its own model and features."""
        replica = copy.copy(self)
        replica.features = copy.deepcopy(self.features)
        replica.on_demand_forecaster = deep_copy(self.on_demand_forecaster)
        if self.strategy:
            replica.strategy = copy_for_serving(
                self.strategy, deep_copy(self.strategy.learner), self.strategy.window
            )
        return replica

    def copy_with(self, row_log: RowLog, schema: Schema | None) -> "StreamState":
        """Return a shallow copy with another row log and schema."""
        replica = copy.copy(self)
        replica.row_log = row_log
        replica.schema = schema
        return replica


def make_not_fitted_error() -> NotFittedError:
    return NotFittedError("This SAILAutoPipeline has seen no labelled rows yet. Call `train` first.")


def check_supports_weights(strategy: PipelineStrategy) -> None:
    if not strategy.tuner.supports_weights:
        raise ValueError(f"sample_weight was given, but {strategy.tuner.template.name} cannot use weights.")
