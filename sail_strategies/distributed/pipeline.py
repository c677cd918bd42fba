"""`PartitionedPipeline`: a `SAILAutoPipeline` whose engine spans several Ray actors."""

import secrets
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..engine.settings import SEED_LIMIT, validate_count
from ..insight.intervals import validate_quantile_levels
from ..storage.archive import File
from ..storage.files import FilePath
from . import readings
from .engine import PartitionedEngine
from .forecasts import PartitionedForecast
from .group import PartitionGroup, RecoveryConfig
from .snapshots import Snapshot, is_snapshot, open_snapshot, write_snapshot
from .state import PartitionedState

T = TypeVar("T")


def _merged_property(merge: Callable[[PartitionedState], Any]) -> Any:
    """Return a property whose value and docstring are those of `merge`."""

    def read_value(pipeline: "PartitionedPipeline") -> Any:
        with pipeline.engine.lock:
            return merge(pipeline.engine.state)

    return property(read_value, doc=merge.__doc__)


class PartitionedPipeline(SAILAutoPipeline):
    """One stream, split by key among several models that run as Ray actors.

    It has the methods of `SAILAutoPipeline`. `train` also takes a Parquet directory or a Ray dataset as `X`,
    with the name of the target column as `y`.

    A call is applied by all partitions or by none. A partition whose actor or node dies is restored, and the
    results equal those of an uninterrupted run. Use it in a `with` block, or call `close`.

    Parameters
    ----------
    model : SAILAutoPipeline
        An unfitted model, whose settings each partition gets. Its callbacks get the events of all.
    partition_by : hashable or list
        The column, or the columns, whose values decide a row's partition.
    partition_count : int
        The number of partitions. One for each core of the cluster is fastest.
    address : str, optional
        The Ray head node, as "host:port" or "auto". None uses a running Ray, or else starts a local one.
    recovery : RecoveryConfig, optional
        How often checkpoints are taken.
    """

    _engine: PartitionedEngine | None = None
    searching = False  # A search never runs in the background.
    metrics = _merged_property(readings.merge_metrics)
    recent_metrics = _merged_property(readings.merge_recent_metrics)
    estimated_metrics = _merged_property(readings.merge_estimated_metrics)
    metrics_coverage = _merged_property(readings.merge_metrics_coverage)
    members = _merged_property(readings.merge_members)
    best_params = _merged_property(readings.read_best_params)
    partition_rows = _merged_property(readings.list_row_counts)

    def __init__(
        self,
        model: SAILAutoPipeline,
        partition_by: Hashable | list[Hashable],
        partition_count: int = 4,
        address: str | None = None,
        *,
        recovery: RecoveryConfig | None = None,
    ) -> None:
        validate_count("partition_count", partition_count, minimum=1)
        self._partition_key = (
            tuple(partition_by) if isinstance(partition_by, list | tuple) else (partition_by,)
        )
        if not self._partition_key or None in self._partition_key:
            raise ValueError(f"partition_by must name at least one column; got {partition_by!r}.")
        _check_model(model)
        self._adopt_settings(model)
        self.partition_by = partition_by
        self.partition_count = partition_count
        self.address = address
        self.recovery = recovery

    @property
    def engine(self) -> PartitionedEngine:
        """The interface that the commands use. Until the first rows, it follows changes of the settings."""
        engine = self._engine
        if engine is not None and (engine.schema or self._has_settings(engine.state.settings)):
            return engine
        return self._create_engine(None)

    def set_params(self, **params: Any) -> Self:
        """Change parameters of `model`. After the first rows, only `threshold` and `costs` have an effect.

        Parameters
        ----------
        **params
            As for `SAILAutoPipeline.set_params`.

        Returns
        -------
        PartitionedPipeline
            This model.
        """
        model = SAILAutoPipeline(**self.model.get_params(deep=False)).set_params(**params)
        _check_model(model)
        if self._engine and self._engine.schema and params.keys() & {"threshold", "costs"}:
            with self._engine.lock:
                self._engine.state.set_cost_rule(model.threshold, model.costs)
        self._adopt_settings(model)
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        previous_engine = self._engine
        try:
            self._create_engine(None).train(X, y, sample_weight)
        except BaseException:
            self._engine = previous_engine
            raise
        return self

    def forecast(
        self, horizon: int | None = None, X: Any = None, quantiles: Any = (), group_by: Any = None
    ) -> pd.DataFrame:
        """Forecast the series of all partitions.

        Parameters
        ----------
        horizon, quantiles, group_by
            As for `SAILAutoPipeline.forecast`. A group may span partitions.
        X : data frame, list of dicts, path or ray.data.Dataset, optional
            The inputs that are known for the future. The cluster reads a Parquet directory or a dataset.

        Returns
        -------
        pandas.DataFrame
            As `SAILAutoPipeline.forecast` gives it, sorted by the key columns and the time.
        """
        if horizon is not None:
            validate_count("horizon", horizon, minimum=1)
        levels = validate_quantile_levels(quantiles) if np.size(quantiles) else np.empty(0)
        group_columns = [group_by] if isinstance(group_by, str | int) else group_by
        with self.engine.lock:
            return PartitionedForecast(self.engine.state, X, levels).compute_frame(horizon, group_columns)

    def feature_importances(self, rows: int = 1000) -> dict[Hashable, float]:
        validate_count("rows", rows, minimum=1)
        with self._get_started_engine().lock:
            return readings.merge_importances(self.engine.state, rows)

    def explain_predictions(self, X: Any, top_k: int = 3) -> pd.DataFrame:
        validate_count("top_k", top_k, minimum=1)
        with self.engine.lock:
            return readings.explain_rows(self.engine.state, X, top_k)

    def compute_features(self, X: Any) -> pd.DataFrame:
        with self.engine.lock:
            return readings.compute_row_features(self.engine.state, X)

    def read_recent_rows(self, target: Hashable, entity_count: int = 200) -> pd.DataFrame:
        """Return recent rows of the largest entities, such as the history for a forecast's report.

        Parameters
        ----------
        target : hashable
            The name of the labels' column in the result.
        entity_count : int
            The number of entities, to which each partition contributes equally.

        Returns
        -------
        pandas.DataFrame
            The rows that the partitions still hold, of the entities with the largest sums of the target.
        """
        with self.engine.lock:
            return readings.read_recent_rows(self.engine.state, target, entity_count)

    def save_model(self, directory: File, extras: dict[str, Any] | None = None) -> None:
        """Save all partitions as one snapshot, which replaces an earlier one atomically.

        Parameters
        ----------
        directory : path or binary file
            On this machine. A path that ends in ".sail" gets one file instead of a directory.
        extras : dict, optional
            Saved with the model. A loaded model has it as `extras`.
        """
        with self.engine.lock:
            write_snapshot(directory, self.engine.state.take_snapshot(extras or {}))

    @classmethod
    def load_model(  # type: ignore[override]
        cls, directory: File, address: str | None = None, callbacks: Iterable[Any] = ()
    ) -> Self:
        """Open a saved model on a cluster of any size. Like any pickle, it must come from a trusted source.

        Parameters
        ----------
        directory : path or binary file
            What `save_model` wrote.
        address : str, optional
            As for the constructor.
        callbacks : iterable
            They get the events of all partitions.

        Returns
        -------
        PartitionedPipeline
            A model with the same partitions, which continues exactly as the saved one would have.
        """
        with open_snapshot(directory) as snapshot:
            key = snapshot.partition_key
            model = SAILAutoPipeline(**vars(snapshot.settings), callbacks=callbacks)
            pipeline = cls(model, key[0] if len(key) == 1 else list(key), len(snapshot.model_paths), address)
            pipeline._create_engine(snapshot)
        pipeline.extras = snapshot.extras
        return pipeline

    def restore_from(self, other: SAILAutoPipeline) -> None:
        assert isinstance(other, PartitionedPipeline)
        snapshot = other.engine.state.take_snapshot({})
        other.close()  # It may be on another cluster.
        self.close()
        self._create_engine(snapshot)

    def close(self) -> None:
        """Free the actors. Nothing is lost: a later call gets others, and restores the partitions."""
        if self._engine:
            self._engine.state.group.release_actors()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("A PartitionedPipeline cannot be pickled or copied. Use save_model, or clone.")

    def _adopt_settings(self, model: SAILAutoPipeline) -> None:
        settings = model.engine.state.settings
        if settings.random_state is None:  # A replay must draw the same numbers.
            settings = replace(settings, random_state=secrets.randbelow(SEED_LIMIT))
        super().__init__(**vars(settings), callbacks=model.callbacks)
        self.model = model

    def _create_engine(self, snapshot: Snapshot | None) -> PartitionedEngine:
        group = PartitionGroup(int(self.partition_count), self.address, self.recovery or RecoveryConfig())
        engine = PartitionedEngine(
            PartitionedState(self._collect_settings(), self._partition_key, group, snapshot)
        )
        self._connect_engine(engine)
        return engine

    def _read_state(self, read: Callable[..., T], default: T, is_slow: bool = False) -> T:
        raise AttributeError(
            "Each partition has its own value of this attribute. Read it from a saved partition-*.sail."
        )


def load_any_model(path: FilePath, address: str | None = None) -> SAILAutoPipeline:
    """Load the model at `path`. If it is partitioned, it runs on the Ray cluster at `address`."""
    if is_snapshot(path):
        return PartitionedPipeline.load_model(path, address)
    return SAILAutoPipeline.load_model(path)


def close_model(model: SAILAutoPipeline) -> None:
    """Free the actors of `model`, if it is partitioned."""
    if isinstance(model, PartitionedPipeline):
        model.close()


def _check_model(model: Any) -> None:
    if not isinstance(model, SAILAutoPipeline) or isinstance(model, PartitionedPipeline):
        raise TypeError(f"model must be a SAILAutoPipeline; got {type(model).__name__}.")
    if model.rows_seen:
        raise ValueError(
            f"model must be unfitted, and has learned {model.rows_seen:,} rows. Pass model.clone()."
        )
    if not model.engine.state.label_encoder.needs_labels:
        raise ValueError(f"model must have a task with labels; got task={model.task!r}.")
    if getattr(model, "targets", None) is not None:
        raise ValueError("model must have one target, and so targets=None.")
    if model.background:
        raise ValueError("model must have background=False, so that a partition's replay is deterministic.")
