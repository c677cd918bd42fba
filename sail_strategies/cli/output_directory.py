"""The output directory. Nothing in it is replaced unasked, and only a command's own files are deleted."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from ..io import list_files
from ..storage.files import open_atomic

MODEL_FILE = "model.sail"
RESUME_FILE = "resume.sail"
PREVIOUS_MODEL_FILE = "previous.sail"
SETTINGS_FILE = "settings.json"
PREDICTIONS_FILE = "predictions.csv"
FORECAST_FILE = "forecast.csv"
BACKTEST_FILE = "backtest.csv"
EVENTS_FILE = "events.jsonl"
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
COMPARISON_FILE = "comparison.csv"
JOURNAL_FILE = "journal.sqlite"
TENSORBOARD_DIRECTORY = "tensorboard"
TENSORBOARD_PATTERN = f"{TENSORBOARD_DIRECTORY}/events.out.tfevents.*"

FURTHER_REPORT_FILE = "report-target-{number}.html"
"""The forecast report of the second and later targets."""

RESULT_PATTERNS = (
    MODEL_FILE,
    RESUME_FILE,
    PREVIOUS_MODEL_FILE,
    JOURNAL_FILE,
    f"{JOURNAL_FILE}-wal",
    "quarantine/*",
    "versions/[0-9]*.json",
    "versions/[0-9]*.sail",
    SUMMARY_FILE,
    REPORT_FILE,
    FURTHER_REPORT_FILE.format(number="[0-9]*"),
    COMPARISON_FILE,
    FORECAST_FILE,
    BACKTEST_FILE,
    PREDICTIONS_FILE,
    EVENTS_FILE,
    TENSORBOARD_PATTERN,
    SETTINGS_FILE,
)
"""In order of deletion: the checkpoint first and the settings last, so a half-cleared directory resumes."""
TEMPORARY_PATTERNS = tuple(f".{name}.*.part" for name in RESULT_PATTERNS if "/" not in name)
"""What an interrupted atomic write leaves behind."""


class OutputDirectory:
    """A context in which the directory exists, and no other command can use it."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self._was_created = False
        self._lock_descriptor: int | None = None

    def __enter__(self) -> Self:
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file; --out takes a directory.")
        self._was_created = not self.path.exists()
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if sys.platform != "win32":
            self._acquire_lock()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
        if self._was_created and not any(self.path.iterdir()):
            self.path.rmdir()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def check_writable(self, overwrite: bool, input_paths: Sequence[str]) -> None:
        """Raise if the directory has content without `overwrite`, or if results would replace an input."""
        if not overwrite and set(self.path.iterdir()) - set(self.find_files(TEMPORARY_PATTERNS)):
            resume_advice = " --resume to continue its run," if (self / SETTINGS_FILE).exists() else ""
            raise ValueError(
                f"{self.path} is not empty. Pass{resume_advice} --overwrite to replace results, "
                "or another --out."
            )
        check_outside_inputs(self.path, "--out", input_paths)
        for result_path in self.find_files(RESULT_PATTERNS):
            if is_input_file(result_path, input_paths):
                raise ValueError(
                    f"The results would replace {result_path}, which is the data. Choose another --out."
                )

    def remove_files(self, patterns: tuple[str, ...] = TEMPORARY_PATTERNS + RESULT_PATTERNS) -> None:
        for path in self.find_files(patterns):
            path.unlink()

    def write_json(self, name: str, content: Any) -> None:
        with open_atomic(self / name, text=True, private=True) as file:
            file.write(json.dumps(content, indent=2, allow_nan=False) + "\n")

    def find_files(self, patterns: tuple[str, ...]) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _acquire_lock(self) -> None:
        import fcntl

        self._lock_descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock_descriptor)
            if (self / JOURNAL_FILE).exists():
                message = f"A service is running in {self.path}. Stop it first, or send it the request."
                raise ValueError(message) from None
            raise ValueError(f"Another run is writing to {self.path}.") from None
        except OSError:
            pass  # Some network file systems have no locks.


def resolve_model_path(path: str) -> Path:
    """Return `path`, or the model inside it if it is an output directory."""
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def is_input_file(path: Path, input_paths: Sequence[str]) -> bool:
    """Whether `path` is one of the files that `input_paths` name, also through a link or a glob."""
    if not path.exists():
        return False
    files = [Path(file) for input_path in input_paths for file in list_files(input_path)]
    return any(file.exists() and file.samefile(path) for file in files)


def check_outside_inputs(path: Path, option: str, input_paths: Sequence[str]) -> None:
    """Raise if `path`, the value of `option`, is in an input directory, where it would be read as data."""
    for input_path in map(Path, input_paths):
        if input_path.is_dir() and path.resolve().is_relative_to(input_path.resolve()):
            raise ValueError(
                f"{option} {path} is inside {input_path}, which is the data. Choose another {option}."
            )
