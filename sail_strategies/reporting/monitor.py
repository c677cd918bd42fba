"""The base class of the monitoring callbacks, and the import of their optional dependencies."""

import importlib
import math
import re
from collections.abc import Hashable
from importlib import metadata
from types import ModuleType
from typing import Any, Self

from ..data.batch import Batch, Prediction
from ..engine.multi_target.merging import format_target_key
from ..events import Callback


class Monitor(Callback):
    """Reads the model's scores every `every` labelled rows, and once more on `close`."""

    def __init__(self, every: int) -> None:
        self.every = every
        self._next_rows: dict[Hashable, int] = {}
        self._models_to_read: dict[Hashable, Any] = {}
        """Both are by target, which is None if the model has only one."""

    def on_scores(self, row: int, cumulative: dict[str, float], recent: dict[str, float]) -> None:
        """Receive the scores that are defined after `row` labelled rows.

        Parameters
        ----------
        row : int
            The labelled rows so far.
        cumulative, recent : dict
            Each metric over all rows, and over the latest 1,000.
        """
        raise NotImplementedError

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        self._models_to_read[model.target_name] = model
        if model.rows_seen >= self._next_rows.get(model.target_name, 0):
            self._read_scores(model.target_name)

    def close(self) -> None:
        """Read the scores once more, if rows have arrived since the last reading."""
        for target in list(self._models_to_read):
            self._read_scores(target)

    def _read_scores(self, target: Hashable) -> None:
        model = self._models_to_read.pop(target)
        self._next_rows[target] = model.rows_seen + self.every
        cumulative = _name_defined_scores(target, model.metrics)
        self.on_scores(model.rows_seen, cumulative, _name_defined_scores(target, model.recent_metrics))

    def __sklearn_clone__(self) -> Self:
        """A clone of the model shares this callback, because a writer cannot be copied."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _name_defined_scores(target: Hashable, scores: dict[str, float]) -> dict[str, float]:
    return {format_target_key(target, name): value for name, value in scores.items() if math.isfinite(value)}


def import_optional_module(module: str, extra: str) -> ModuleType:
    """Import `module`. If it is missing, the error names the packages of the optional dependency `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        marker = re.compile(rf"""extra == ['"]{re.escape(extra)}['"]""")
        requirements = filter(marker.search, metadata.requires("sail-strategies") or ())
        packages = " ".join(f"'{requirement.partition(';')[0].strip()}'" for requirement in requirements)
        raise ImportError(f"{module} is not installed. Run: pip install {packages}") from error
