"""The records of a stream's partitions, read as the record of one run."""

import copy
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..distributed.numbering import RowNumbering
from ..events import Event, replace_non_finite
from .drifts import MAX_DRIFTS, DriftRecord
from .entities import MAX_LOGGED_ROWS
from .history import RunHistory
from .insights import PROBABILITY_BIN_EDGES
from .result import Evaluation, get_scorer, get_scores
from .samples import MAX_TIME_SAMPLES, RESIDUAL_SAMPLE_SIZE, TimeAxis
from .scores import SCORE_COLUMNS, convert_to_loss
from .scoring import RunScorer

CPU_COST_NAMES = ["cpu_seconds", "predict_cpu_seconds", "train_cpu_seconds", "search_seconds"]


@dataclass(frozen=True)
class PartitionRecord:
    """The `evaluation` of one `partition`, and the `numbering` that converts its rows to the stream's."""

    partition: int
    evaluation: Evaluation
    numbering: RowNumbering

    @property
    def scored_count(self) -> int:
        scores = get_scores(self.evaluation)
        return scores.scorer.row_count if scores else 0

    def convert_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return one of the evaluation's tables, with the stream's row numbers."""
        names = table.columns.intersection(["row", "first_row"])
        convert = self.numbering.interpolate_row_counts
        return table.assign(**{name: convert(table[name].to_numpy(float)) for name in names})

    def convert_drift(self, drift: DriftRecord) -> DriftRecord:
        def convert_row(row: int) -> int:
            return int(self.numbering.interpolate_row_counts(row))

        change_row = convert_row(drift.change_row)
        recovery_rows = drift.recovery_rows
        if recovery_rows is not None:
            recovery_rows = convert_row(drift.change_row + recovery_rows) - change_row
        return replace(
            drift,
            row=convert_row(drift.row),
            change_row=change_row,
            recovery_rows=recovery_rows,
            responses={name: convert_row(row) for name, row in drift.responses.items()},
        )


class MergedHistory(RunHistory, tag="merged_history"):
    """The events, counts and costs of all `records`. The first of them gives the setup and the layout."""

    def __init__(self, records: Sequence[PartitionRecord]) -> None:
        histories = [record.evaluation.history for record in records]
        super().__init__(sum(history.first_row for history in histories), histories[0].max_points)
        self.row_count = sum(history.row_count for history in histories)
        self.setup = histories[0].setup
        self.insights = histories[0].insights
        self.scorer = _copy_scorer(records[0])
        self.events.extend(_merge_events(records, lambda history: history.events))
        self.input_drifts.extend(_merge_events(records, lambda history: history.input_drifts))
        self.searches_and_failures.extend(
            _merge_events(records, lambda history: history.searches_and_failures)
        )
        for kind, event_rows in self.event_rows.items():
            partition_rows = [
                record.numbering.interpolate_row_counts(list(record.evaluation.history.event_rows[kind]))
                for record in records
            ]
            event_rows.extend(sorted(np.concatenate(partition_rows).tolist()))
        for history in histories:
            self.event_counts.update(history.event_counts)
        for name in self.cost:
            costs = [history.cost[name] for history in histories]
            self.cost[name] = sum(costs) if name in CPU_COST_NAMES else max(costs)


class MergedEvaluation(Evaluation, tag="merged_evaluation"):
    """A finished run of several partitions.

    Totals are over the rows of all partitions. A series over time is the mean of the partitions' series,
    weighted by their scored rows.

    Parameters
    ----------
    evaluations : sequence of Evaluation
        The record of each partition.
    numberings : sequence of RowNumbering
        They convert the rows of each to those of the stream.
    """

    def __init__(self, evaluations: Sequence[Evaluation], numberings: Sequence[RowNumbering]) -> None:
        super().__init__()
        records = map(PartitionRecord, range(len(evaluations)), evaluations, numberings)
        all_records = sorted(records, key=lambda record: (record.scored_count, record.evaluation.rows))[::-1]
        self._records = [record for record in all_records if record.scored_count] or all_records[:1]
        """The largest first. One without scored rows has no tables."""
        self.history = MergedHistory(all_records)
        self.stream_position = sum(evaluation.rows for evaluation in evaluations)
        self.late_labels = all_records[0].evaluation.late_labels
        self._score_summary = _merge_scores(self._records)

    def begin(self, *arguments: Any) -> None:
        raise ValueError("evaluation is merged from several partitions, and cannot be continued.")

    def summary(self) -> dict[str, Any]:
        return super().summary() | copy.deepcopy(self._score_summary)

    @property
    def score(self) -> float:
        score = self.summary()["metrics"].get(self.metric)
        return np.nan if score is None else score

    @property
    def scores(self) -> pd.DataFrame:
        if not self._records[0].scored_count:
            return pd.DataFrame(columns=list(SCORE_COLUMNS))
        best_names = self._score_summary["baseline_names"]

        def read_scores(evaluation: Evaluation) -> pd.DataFrame:
            """A partition has the series of its own best baseline, which counts if it is the stream's."""
            table = evaluation.scores
            own_names = evaluation.summary()["baseline_names"]
            is_other_baseline = table["metric"].map(own_names) != table["metric"].map(best_names)
            table.loc[is_other_baseline, ["baseline_cumulative", "baseline_recent"]] = np.nan
            return table.pivot(index="row", columns="metric")

        table = self._average_series(read_scores).stack("metric").reset_index()
        return table[list(SCORE_COLUMNS)]

    @property
    def cost(self) -> pd.DataFrame:
        tables = self._align_series(lambda evaluation: evaluation.cost.set_index("row"))
        aggregations = dict.fromkeys(CPU_COST_NAMES, "sum") | {"seconds": "max"}
        return pd.concat(tables).groupby("row").agg(aggregations).reset_index()

    @property
    def weights(self) -> pd.DataFrame:
        return self._average_shares(lambda evaluation: evaluation.weights)

    @property
    def importances(self) -> pd.DataFrame:
        return self._average_shares(lambda evaluation: evaluation.importances)

    @property
    def drift_records(self) -> deque[DriftRecord]:
        drifts = [
            record.convert_drift(drift)
            for record in self._records
            for drift in record.evaluation.drift_records
        ]
        drifts.sort(key=lambda drift: drift.row)
        first_number = self.history.event_counts["drift"] - len(drifts) + 1
        numbered_drifts = [replace(drift, number=number) for number, drift in enumerate(drifts, first_number)]
        return deque(numbered_drifts, MAX_DRIFTS)

    @property
    def confusion(self) -> pd.DataFrame:
        tables = [record.evaluation.confusion for record in self._records]
        return pd.concat(tables).groupby("actual").sum().astype(np.int64).sort_index(axis=1)

    @property
    def residuals(self) -> pd.DataFrame:
        scored_count = max(sum(record.scored_count for record in self._records), 1)
        samples = []
        for record in self._records:
            table = record.convert_table(record.evaluation.residuals)
            sample_size = min(RESIDUAL_SAMPLE_SIZE * record.scored_count // scored_count, len(table))
            samples.append(table.sample(sample_size, random_state=0))
        return pd.concat(samples).sort_values("row", kind="stable", ignore_index=True)

    @property
    def predictions(self) -> pd.DataFrame:
        table = self._concatenate_tables(lambda evaluation: evaluation.predictions)
        return table.sort_values(["time", "row"], kind="stable").tail(MAX_LOGGED_ROWS)

    @property
    def entity_errors(self) -> pd.DataFrame:
        table = self._concatenate_tables(lambda evaluation: evaluation.entity_errors)
        if table.index.has_duplicates:  # The entity is not the partition key, and spans partitions.
            entities = table.index
            table = _average_by_rows(table, [entities.get_level_values(name) for name in entities.names])
            table.index = pd.MultiIndex.from_frame(table.index.to_frame())
        sort_columns = ["scaled_error", "error"] if self.task == "regression" else ["error"]
        return table.sort_values(sort_columns, ascending=False, kind="stable")

    @property
    def coverage(self) -> pd.DataFrame:
        table = self._concatenate_tables(lambda evaluation: evaluation.coverage).reset_index(drop=True)
        largest = self._records[0]
        point_rows = np.union1d(
            largest.convert_table(largest.evaluation.coverage)["row"], table["row"].nlargest(1)
        )
        next_point_rows = pd.Series(point_rows[point_rows.searchsorted(table.pop("row"))], name="row")
        return _average_by_rows(table, [next_point_rows]).reset_index()

    @property
    def calibration(self) -> pd.DataFrame:
        table = self._concatenate_tables(lambda evaluation: evaluation.calibration).reset_index(drop=True)
        # The mean of a bin that holds only its upper edge may be rounded beyond that edge.
        bins = PROBABILITY_BIN_EDGES.searchsorted(table["probability"].to_numpy(float).round(12))
        merged = _average_by_rows(table.drop(columns="class"), [table["class"], bins])
        return merged.droplevel(1).reset_index()

    @property
    def estimates(self) -> pd.DataFrame:
        table = self._concatenate_tables(lambda evaluation: evaluation.estimates)
        return table.sort_values("first_row", kind="stable", ignore_index=True)

    def _concatenate_tables(self, read_table: Callable[[Evaluation], pd.DataFrame]) -> pd.DataFrame:
        """Stack the partitions' tables. One that has found other entities than the largest is left out."""
        tables = [record.convert_table(read_table(record.evaluation)) for record in self._records]
        matching_tables = [
            table for table in tables if len(table) and table.index.names == tables[0].index.names
        ]
        return pd.concat(matching_tables or tables[:1])

    def _align_series(self, read_series: Callable[[Evaluation], pd.DataFrame]) -> list[pd.DataFrame]:
        """Return each partition's table, which is indexed by row, at the points of the largest."""
        tables = []
        for record in self._records:
            table = read_series(record.evaluation)
            rows = pd.Index(record.numbering.interpolate_row_counts(table.index.to_numpy(float)), name="row")
            tables.append(table.set_axis(rows)[~rows.duplicated("last")])
        return [table.reindex(tables[0].index, method="nearest" if len(table) else None) for table in tables]

    def _average_series(self, read_series: Callable[[Evaluation], pd.DataFrame]) -> pd.DataFrame:
        """Return the mean of the aligned tables, by scored rows. A NaN does not count."""
        tables = self._align_series(read_series)
        weights = [max(record.scored_count, 1) for record in self._records]
        row_weights = np.repeat(weights, len(tables[0]))
        stacked = pd.concat(tables).astype(float)
        weighted_sums = stacked.mul(row_weights, axis=0).groupby("row").sum()
        return weighted_sums / stacked.notna().mul(row_weights, axis=0).groupby("row").sum()

    def _average_shares(self, read_table: Callable[[Evaluation], pd.DataFrame]) -> pd.DataFrame:
        """Return the mean of tables of a row, a name and its share. A missing name has the share 0."""
        stacked = self._concatenate_tables(read_table)
        _, name_column, share_column = stacked.columns
        names = pd.Index(stacked[name_column].unique(), name=name_column)

        def read_shares(evaluation: Evaluation) -> pd.DataFrame:
            shares = read_table(evaluation).groupby(["row", name_column])[share_column].sum()
            return shares.unstack(fill_value=0.0).reindex(columns=names, fill_value=0.0)

        return self._average_series(read_shares).stack().rename(share_column).reset_index()


def _merge_scores(records: Sequence[PartitionRecord]) -> dict[str, Any]:
    """Return the entries of `Evaluation.summary` that hold scores, over the rows of all `records`."""
    all_scores = [scores for scores in (get_scores(record.evaluation) for record in records) if scores]
    if not all_scores:
        return {}
    scorer = all_scores[0].scorer
    baselines = {}
    for name, baseline_scorer in all_scores[0].baseline_scorers.items():
        if all(name in scores.baseline_scorers for scores in all_scores):
            baselines[name] = baseline_scorer.merge_values(
                [scores.baseline_scorers[name] for scores in all_scores[1:]]
            )
    best_names = {}
    for metric_name, metric in zip(scorer.names, scorer.metrics, strict=True):
        losses = {
            name: convert_to_loss(values[metric_name], metric.bigger_is_better)
            for name, values in baselines.items()
        }
        best_names[metric_name] = min(losses, key=losses.__getitem__)
    summary: dict[str, Any] = replace_non_finite(
        {
            "scored_rows": sum(record.scored_count for record in records),
            "metrics": scorer.merge_values([scores.scorer for scores in all_scores[1:]]),
            "baseline": {
                metric_name: baselines[name][metric_name] for metric_name, name in best_names.items()
            },
            "baseline_names": best_names,
            "baselines": baselines,
        }
    )
    return summary


def _merge_events(
    records: Sequence[PartitionRecord], read_events: Callable[[RunHistory], Sequence[Event]]
) -> list[Event]:
    events = [
        record.numbering.interpolate_event(event, record.partition)
        for record in records
        for event in read_events(record.evaluation.history)
    ]
    return sorted(events, key=lambda event: event.row)


def _copy_scorer(record: PartitionRecord) -> RunScorer | None:
    """Return a shallow copy of the scorer of `record`, whose time axis takes the stream's row numbers."""
    scorer = copy.copy(get_scorer(record.evaluation))
    if scorer is None or not scorer.time_axis.is_defined:
        return scorer
    history = record.evaluation.history
    rows = np.unique(np.linspace(history.first_row, history.row_count, MAX_TIME_SAMPLES).astype(np.int64))
    seconds = scorer.time_axis.interpolate_times(rows).as_unit("s").to_numpy().astype(float)
    scorer.time_axis = TimeAxis()
    scorer.time_axis.add_rows(record.numbering.interpolate_row_counts(rows), seconds)
    return scorer


def _average_by_rows(table: pd.DataFrame, group_keys: list[Any]) -> pd.DataFrame:
    """For each group, sum the column "rows", and average the other columns with it as the weight."""
    values = table.drop(columns="rows").astype(float)
    weighted_sums = values.mul(table["rows"].to_numpy(), axis=0).groupby(group_keys).sum()
    weights = values.notna().mul(table["rows"].to_numpy(), axis=0).groupby(group_keys).sum()
    means: pd.DataFrame = weighted_sums / weights
    means.insert(0, "rows", table["rows"].groupby(group_keys).sum())
    return means
