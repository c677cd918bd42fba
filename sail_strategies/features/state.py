"""The feature blocks of one profile, and the logic that the live stream and a replay share."""

from dataclasses import replace

import numpy as np

from ..data.batch import NO_LABELS, Batch
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .blocks.base import FeatureSpec
from .blocks.registry import create_blocks
from .input_runner import InputRunner
from .label_delay import LabelDelayEstimator
from .layout import FeatureLayout
from .outliers import TargetClipper, TargetOutlierFilter
from .profile import InputRatio, Profile
from .targets import TargetNames, build_target_names, encode_targets, has_class_labels
from .timeline import Timeline, estimate_time_step
from .window_features import WindowFeature

FLOAT32_MAX_OFFSET_RATIO = 1e3
"""Single precision is used unless the target's magnitude exceeds its spread by this factor..."""
FLOAT32_SPREAD_RANGE = (1e-12, 1e12)
"""...or its spread lies outside this range."""


class FeatureState(Persistent, tag="feature_state"):
    """Everything from which features are computed. It starts empty, and is replaced when the profile changes.

    Parameters
    ----------
    profile : Profile
        The roles of the columns, which determine the blocks.
    sample : Batch
        Labelled rows from which the time step and the precision are chosen. They are not learned.
    layout : FeatureLayout
        The columns of the features, which outlive this state.
    """

    unsaved = ("input_runner",)
    input_runner = InputRunner()

    def __init__(self, profile: Profile, sample: Batch, layout: FeatureLayout) -> None:
        self.profile = profile
        self.layout = layout
        blocks = create_blocks(profile, sample.schema)
        self.blocks = [block for block in blocks if block.uses_labels]
        self.input_blocks = [block for block in blocks if not block.uses_labels]
        self.selected_features: tuple[WindowFeature | InputRatio, ...] = ()
        """The features that a selection has added to those of `profile`."""
        self.input_feature_count = 0
        """The number of features, at the end of `layout.features`, that come from `input_blocks`."""
        self.outlier_filter = TargetOutlierFilter()
        self.target_clipper = TargetClipper()
        time_step = estimate_time_step(sample, profile.time_column)
        self.timeline = Timeline(profile.time_column, time_step, is_single_series=not profile.entities)
        self.dtype = _choose_dtype(sample)
        self.described_class_count = -1
        """The number of classes for which `layout` lists the features."""

    def attach_feature_schema(self, rows: Batch) -> Batch:
        """Return `rows` under a schema that lists the features, of which a new class can add some."""
        schema = rows.schema
        if len(schema.classes) != self.described_class_count:
            specs, input_specs = self._describe_features(build_target_names(schema, use_labels=True))
            stable_specs, _ = self._describe_features(build_target_names(schema, use_labels=False))
            self.layout.set_features(specs + input_specs, [spec.name for spec in stable_specs + input_specs])
            self.input_feature_count = len(input_specs)
            self.described_class_count = len(schema.classes)
        if schema.features is self.layout.features:
            return rows
        schema = replace(schema, features=self.layout.features, time_column=self.profile.time_column)
        return replace(rows, schema=schema)

    @np.errstate(over="ignore")
    def compute_features(
        self, rows: Batch, offset: int | np.ndarray, label_delay: LabelDelayEstimator
    ) -> np.ndarray:
        """Return `Batch.features` for `rows`. See `FeaturePipeline.compute_features` for `offset`."""
        parts = self._compute_label_features(rows, offset, label_delay)
        call_indices = np.arange(len(rows)) + offset if isinstance(offset, np.ndarray) else None
        parts += self.input_runner.compute_features(self.input_blocks, rows, call_indices)
        table = np.empty((len(rows), self.layout.column_count), self.dtype)
        table.fill(np.nan)
        self.layout.write_features(parts, table)
        return table

    @np.errstate(over="ignore")
    def replay_call(self, rows: Batch, label_delay: LabelDelayEstimator, table: np.ndarray) -> None:
        """Write the label blocks' features of `rows` to `table`, and then record the rows' arrival."""
        self.layout.write_features(self._compute_label_features(rows, 0, label_delay), table)
        for block in self.blocks:
            block.update_inputs(rows)

    def replay_input_chunk(self, rows: Batch) -> np.ndarray:
        """Return the input blocks' features of `rows`, and then record the rows' arrival in those blocks."""
        table = np.hstack(self.input_runner.compute_features(self.input_blocks, rows))
        self.input_runner.update_inputs(self.input_blocks, rows)
        return table

    def list_input_columns(self) -> list[int]:
        """Return the columns of `Batch.features` that the input blocks fill."""
        features = self.layout.features
        return [feature.index for feature in features[len(features) - self.input_feature_count :]]

    def update_inputs(self, rows: Batch) -> None:
        """Pass `rows`, which have just arrived, to the blocks."""
        for block in self.blocks:
            block.update_inputs(rows)
        self.input_runner.update_inputs(self.input_blocks, rows)

    def set_input_runner(self, input_runner: InputRunner) -> None:
        self.input_runner = input_runner

    def update_targets(self, rows: Batch) -> np.ndarray:
        """Pass the labelled `rows`, in time order, to the blocks. Return the labels that seem mistyped."""
        rows = rows.drop_zero_weights()
        if not len(rows):
            return NO_LABELS
        if has_class_labels(rows.schema):
            targets = encode_targets(rows)
            for block in self.blocks:
                block.update_targets(rows, targets)
            return NO_LABELS

        outlier_mask = self.outlier_filter.update(rows)
        filtered_rows = rows if outlier_mask is None else rows[~outlier_mask]
        if len(filtered_rows):
            clipped_y = self.target_clipper.clip_and_update(filtered_rows.y)
            if clipped_y is not filtered_rows.y:
                filtered_rows = replace(filtered_rows, y=clipped_y)[~np.isnan(clipped_y)]
        for block in self.blocks:
            block_rows = rows if block.handles_outliers else filtered_rows
            if len(block_rows):
                block.update_targets(block_rows, block_rows.y[:, None])
        return NO_LABELS if outlier_mask is None else rows.y[outlier_mask]

    def record_early_targets(self, rows: Batch) -> None:
        """Show the blocks the labels of `rows`, which `update_targets` will receive later."""
        rows = rows.drop_zero_weights()
        if len(rows):
            targets = encode_targets(rows)
            for block in self.blocks:
                block.record_early_targets(rows, targets)

    def correct_targets(self, rows: Batch, previous_y: np.ndarray) -> None:
        """Tell the blocks that `rows`, which they learned with `previous_y`, now have the labels `rows.y`."""
        was_learned = np.ones(len(rows), bool) if rows.weights is None else rows.weights > 0
        # A block that does not handle outliers has not learned the old label, or should not learn the new.
        is_typical = ~self.outlier_filter.is_outside(rows.y) & ~self.outlier_filter.is_outside(previous_y)
        targets = encode_targets(rows)
        previous_targets = encode_targets(replace(rows, y=previous_y))
        for block in self.blocks:
            mask = was_learned if block.handles_outliers else was_learned & is_typical
            if mask.any():
                block.correct_targets(rows[mask], targets[mask], previous_targets[mask])

    def refresh_profile(self, profile: Profile, sample: Batch) -> None:
        """Take `profile`, which was built from `sample`, if it calls for the current blocks."""
        if profile == self.profile:
            self.profile = profile
            self.dtype = _choose_dtype(sample)

    def set_selected_features(self, features: tuple[WindowFeature | InputRatio, ...], schema: Schema) -> None:
        """Replace the input blocks by empty ones that also compute `features`."""
        windows = tuple(feature for feature in features if isinstance(feature, WindowFeature))
        ratios = tuple(feature for feature in features if isinstance(feature, InputRatio))
        profile = replace(
            self.profile, window_features=self.profile.window_features + windows, input_ratios=ratios
        )
        self.input_blocks = [block for block in create_blocks(profile, schema) if not block.uses_labels]
        self.selected_features = features
        self.described_class_count = -1

    def inherit_label_blocks(self, other: "FeatureState") -> None:
        """Take the label blocks of `other`, which has an equal profile and has seen more rows."""
        self.blocks = other.blocks
        self.outlier_filter = other.outlier_filter
        self.target_clipper = other.target_clipper

    def inherit_input_blocks(self, other: "FeatureState") -> None:
        """Take the input blocks of `other`, whose profile has the same time-window features."""
        self.input_blocks = other.input_blocks
        self.selected_features = other.selected_features
        self.described_class_count = -1

    def _compute_label_features(
        self, rows: Batch, offset: int | np.ndarray, label_delay: LabelDelayEstimator
    ) -> list[np.ndarray]:
        parts = [self.timeline.compute_features(rows, offset, label_delay)]
        for block in self.blocks:
            parts += block.compute_features(rows)
        return parts

    def _describe_features(self, target_names: TargetNames) -> tuple[list[FeatureSpec], list[FeatureSpec]]:
        """Describe the features of the timeline and the label blocks, and those of the input blocks."""
        specs = self.timeline.describe_features()
        specs += [spec for block in self.blocks for spec in block.describe_features(target_names)]
        return specs, [spec for block in self.input_blocks for spec in block.describe_features(target_names)]


def _choose_dtype(rows: Batch) -> str:
    """Return "float32", which halves the memory of the history, unless it would round the target's means."""
    if has_class_labels(rows.schema):
        return "float32"
    y = rows.drop_zero_weights().y
    low, high = np.quantile(y if len(y) else [0.0], [0.1, 0.9])
    min_spread, max_spread = FLOAT32_SPREAD_RANGE
    min_spread = max(abs(high) / FLOAT32_MAX_OFFSET_RATIO, min_spread)
    return "float32" if min_spread < high - low < max_spread else "float64"
