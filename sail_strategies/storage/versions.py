"""The earlier checkpoints that a run or a service retains, and the schedule of its checkpoints."""

import json
import math
import time
from collections.abc import Container
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .files import copy_atomic, create_directory, open_atomic

MAX_CHECKPOINT_TIME_SHARE = 0.03
"""The largest share of wall-clock time that checkpoints may take, however large the model grows."""
RETAINED_LATEST_COUNT = 5
RETAINED_PERIOD_COUNTS = {"YYYY-MM-DD": 3, "YYYY-MM-DDTHH": 3}
"""For days and for hours, as timestamp prefixes: how many of the latest retain their first checkpoint.

Bad labels are seldom noticed within `RETAINED_LATEST_COUNT` checkpoints.
"""


@dataclass(frozen=True)
class Version:
    """The description of one retained checkpoint.

    Attributes
    ----------
    version : int
        The model's version number.
    saved : str
        The time of the save, in UTC and ISO 8601.
    rows : int
        The number of labelled rows that the model had seen.
    metrics, recent_metrics : dict
        The model's metrics, with None for an undefined one.
    """

    version: int
    saved: str
    rows: int
    metrics: dict[str, float | None]
    recent_metrics: dict[str, float | None]


class VersionStore:
    """The checkpoints in `versions/`: `N.sail` is a saved model, and `N.json` is its `Version`.

    Parameters
    ----------
    output_directory : Path
        The directory of a run or a service.
    """

    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory / "versions"

    def list_versions(self) -> list[Version]:
        """Return the retained versions that have an intact description, oldest first."""
        descriptions = map(self._read_description, self.list_numbers())
        return [description for description in descriptions if description]

    def list_numbers(self) -> list[int]:
        """Return the numbers of the retained models in ascending order, with or without a description."""
        return sorted(int(path.stem) for path in self.directory.glob("[0-9]*.sail") if path.stem.isdecimal())

    def list_undescribed_numbers(self) -> list[int]:
        """Return the numbers of the retained models whose description is missing or damaged."""
        return [version for version in self.list_numbers() if not self._read_description(version)]

    def get_model_path(self, version: int) -> Path:
        """Return the path of the model with the number `version`, or raise `LookupError`."""
        retained_numbers = self.list_numbers()
        if version not in retained_numbers:
            raise LookupError(f"Version {version} is not kept. The kept versions are {retained_numbers}.")
        return self.directory / f"{version}.sail"

    def add_version(self, checkpoint_path: Path, version: int, model: Any) -> None:
        """Copy the file at `checkpoint_path`, which holds `model`, as `version`. Delete expired versions."""
        create_directory(self.directory, mode=0o700)
        copy_atomic(checkpoint_path, self.directory / f"{version}.sail")
        if not self._read_description(version):
            self.write_description(version, model)
        descriptions = self.list_versions()
        # A model without a description has no known age, so it expires with the latest ones.
        latest_numbers = self.list_numbers()[-RETAINED_LATEST_COUNT:]
        self.delete_versions_except(_select_retained_numbers(descriptions).union(latest_numbers))

    def write_description(self, version: int, model: Any) -> None:
        """Describe the retained `version`, which holds `model`."""
        saved_time = datetime.fromtimestamp(self.get_model_path(version).stat().st_mtime, UTC)
        description = Version(
            version=version,
            saved=saved_time.isoformat(timespec="seconds"),
            rows=model.rows_seen,
            metrics=_replace_undefined(model.metrics),
            recent_metrics=_replace_undefined(model.recent_metrics),
        )
        with open_atomic(self.directory / f"{version}.json", text=True) as file:
            json.dump(asdict(description), file)

    def delete_versions_except(self, versions: Container[int]) -> None:
        """Delete each version that is not in `versions`, and the temporary files of an interrupted save."""
        for pattern in ("[0-9]*.sail", "[0-9]*.json", ".*.part"):
            for path in self.directory.glob(pattern):
                if not (path.stem.isdecimal() and int(path.stem) in versions):
                    path.unlink()

    def _read_description(self, version: int) -> Version | None:
        """Return None if the description of `version` is missing or damaged."""
        try:
            description = Version(**json.loads((self.directory / f"{version}.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return description if description.version == version else None


def schedule_next_checkpoint(start_time: float, interval_seconds: float) -> float:
    """Return the `time.monotonic` time at which the next checkpoint is due.

    That is `interval_seconds` from now, or later if the checkpoint that began at `start_time` was too slow
    for `MAX_CHECKPOINT_TIME_SHARE`. An interval of 0 is never extended.
    """
    now = time.monotonic()
    if not interval_seconds:
        return now
    return now + max(interval_seconds, (now - start_time) / MAX_CHECKPOINT_TIME_SHARE)


def _select_retained_numbers(versions: list[Version]) -> set[int]:
    """Return the numbers of the latest `versions`, and of the first in each of the latest days and hours."""
    retained = versions[-RETAINED_LATEST_COUNT:]
    for prefix_pattern, period_count in RETAINED_PERIOD_COUNTS.items():
        prefix_length = len(prefix_pattern)
        first_by_period = {
            description.saved[:prefix_length]: description for description in reversed(versions)
        }
        retained += list(first_by_period.values())[:period_count]
    return {description.version for description in retained}


def _replace_undefined(metrics: dict[str, float]) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}
