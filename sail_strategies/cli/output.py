"""Terminal output: results go to standard output, and everything else to standard error."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TextIO

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ..auto_pipeline import SAILAutoPipeline
from ..display.text import describe_event, escape_control_characters
from ..distributed.pipeline import load_any_model
from ..storage.files import FilePath
from .partitions import close_with_command

PIPE_WIDTH = 2000
"""Wide enough that no line is wrapped when the output is not a terminal."""


def make_console(stderr: bool = False) -> Console:
    """Return a console that treats no text as markup."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


class Spinner:
    """One line with `text` and the elapsed time, for standard error."""

    def __init__(self, text: str) -> None:
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        console = make_console(stderr=True)
        self.display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self.display.add_task(escape_control_characters(text))

    def set_text(self, text: str) -> None:
        self.display.update(self._task, description=escape_control_characters(text), refresh=True)

    def print_line(self, text: str) -> None:
        """Print `text` above the spinner, if that is shown."""
        if self.display.console.is_terminal:
            self.display.console.print(escape_control_characters(text), style="dim")


@contextmanager
def show_spinner(text: str) -> Iterator[Spinner]:
    """Show a spinner during the block, if standard error is a terminal."""
    spinner = Spinner(text)
    with spinner.display if spinner.display.console.is_terminal else nullcontext():
        yield spinner


def print_output(*renderables: Any, stderr: bool = False) -> None:
    """Print each of `renderables`. In a pipe, lines have no trailing spaces."""
    console = make_console(stderr)
    for renderable in renderables:
        if console.is_terminal:
            console.print(renderable)
            continue
        with console.capture() as capture:
            console.print(renderable)
        print(*map(str.rstrip, capture.get().splitlines()), sep="\n", file=console.file, flush=True)


def print_notes(notes: Iterable[str]) -> None:
    print_output(*(f"Note: {escape_control_characters(note)}" for note in notes), stderr=True)


def print_result_location(path: FilePath) -> None:
    print_output(f"Results are in {escape_control_characters(path)}")


def load_model(path: FilePath, ray_address: str | None = None) -> SAILAutoPipeline:
    """Load a model, with a note if it had to be refitted. A partitioned one runs at `ray_address`."""
    with show_spinner(f"Loading {path}"):
        model = load_any_model(path, ray_address)
    close_with_command(model)
    print_notes(
        f"{path}: {describe_event(event)}" for event in model.events[-1:] if event.kind == "recovered"
    )
    return model


def get_csv_stdout() -> TextIO:
    """Return standard output, set to UTF-8 like the output files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout
