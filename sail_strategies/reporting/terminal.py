"""Live progress and the closing summary, for a terminal."""

import time
from typing import Any, Self

from rich import box, progress
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from ..data.batch import Batch, Prediction
from ..display.text import describe_event, escape_control_characters, format_number
from ..engine.multi_target.merging import format_target_key
from ..evaluation import Backtest, Comparison, Evaluation
from ..events import Callback, Event
from .summaries import build_ranking, list_backtest_figures, list_key_figures

MAX_COLUMNS = 7
"""The columns of numbers that fit in 80 characters beside the names."""
EVENT_STYLES = {"drift": "yellow", "input_drift": "magenta", "search": "cyan"}


class Progress(Callback):
    """A live line with the rows and the score, under a line for each drift, search and failure.

    It draws inside its `with` block, on standard error, and only if that is a terminal.

    Parameters
    ----------
    total : int, optional
        The rows to expect, for a bar and the time left.
    title : str
        The text at the start of the line.
    console : rich.console.Console, optional
        Where to draw instead.
    refresh_seconds : float
        The minimum time between two readings of the scores.
    """

    def __init__(
        self,
        total: int | None = None,
        title: str = "",
        console: Console | None = None,
        refresh_seconds: float = 0.1,
    ) -> None:
        self.refresh_seconds = refresh_seconds
        self.console = console or Console(stderr=True)
        self._display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", style="bold", markup=False),
            *([progress.BarColumn(16), progress.TaskProgressColumn()] if total else []),
            progress.TextColumn("{task.fields[status]}", markup=False),
            progress.TimeElapsedColumn(),
            *([progress.TimeRemainingColumn(compact=True)] if total else []),
            console=self.console,
            transient=True,
            redirect_stdout=False,  # It may be a pipe that carries predictions.
            disable=not self.console.is_terminal,
        )
        self._task = self._display.add_task(
            escape_control_characters(title, 24), total=total, status="first fit"
        )
        self._is_active = False
        self._next_update = 0.0

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self._display.start()
            self._is_active = True
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_active:
            self._is_active = False
            self._display.stop()

    def __sklearn_clone__(self) -> Self:
        return self

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        if not self._is_active or time.monotonic() < self._next_update:
            return
        self._next_update = time.monotonic() + self.refresh_seconds
        status = [f"{model.rows_seen:,} rows"]
        if prediction is not None:
            metric, score = next(iter(model.metrics.items()))
            recent_score = format_number(model.recent_metrics[metric])
            name = format_target_key(model.target_name, metric)
            status.append(f"{escape_control_characters(name)} {format_number(score)} (recent {recent_score})")
        self._display.update(self._task, completed=model.rows_seen, status="  ".join(status))

    def on_action(self, model: Any, action: str, started_ns: int, ended_ns: int) -> None:
        if (
            self._is_active and not self._next_update
        ):  # No batch has ended yet, and a long history may take minutes.
            status = f"first fit on {model.rows_seen:,} rows: {escape_control_characters(action)} is done"
            self._display.update(self._task, status=status, refresh=True)

    def on_event(self, model: Any, event: Event) -> None:
        style = "red" if event.kind.endswith("_failed") else EVENT_STYLES.get(event.kind)
        if style and self._is_active:
            line = Text.assemble(
                (f"row {event.row:>9,}  ", "dim"), (f"{event.kind:<6}  ", style), describe_event(event)
            )
            self.console.print(line, no_wrap=style != "red", overflow="ellipsis")


def build_summary_table(result: Evaluation | Backtest | Comparison) -> RenderableType:
    """Return the key figures of a run or a backtest, or the ranking of a comparison."""
    if not isinstance(result, Comparison):
        key_figures = (
            list_key_figures(result) if isinstance(result, Evaluation) else list_backtest_figures(result)
        )
        columns = Column(), Column(justify="right", style="bold"), Column(style="dim")
        table = Table(*columns, show_header=False, box=None)
        for key_figure in key_figures:
            table.add_row(*map(Text, key_figure))
        return table

    # Columns that do not fit continue in a further table, so that no number is truncated.
    ranking = build_ranking(result)
    column_count = len(ranking.header) - 1
    columns_per_table = column_count if column_count <= MAX_COLUMNS else MAX_COLUMNS - 2
    tables = []
    for start in range(1, column_count + 1, columns_per_table):
        header, *rows = (
            [row[0], *row[start : start + columns_per_table]] for row in (ranking.header, *ranking.rows)
        )
        tables.append(_build_ranking_table(header, rows, ranking.best_count))
    return Group(*tables)


def _build_ranking_table(header: list[str], rows: list[list[str]], best_count: int) -> Table:
    columns = [Column(Text(name.replace(" ", "\n")), justify="right", no_wrap=True) for name in header[1:]]
    name_column = Column(header[0], overflow="fold")
    table = Table(name_column, *columns, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False)
    for index, row in enumerate(rows):
        table.add_row(*map(Text, row), style="bold" if index < best_count else None)
    return table
