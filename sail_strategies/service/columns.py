"""Applies a run's column options to the rows of a request."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pandas as pd

from ..data.schema import Schema
from ..data.values import AMBIGUOUS_DATE_PATTERN, convert_to_text, parse_time
from ..data.values.column_names import normalize_name
from ..io import FileOptions
from .messages import Row

NON_INPUT_ROLES = ("id_column", "position_column", "partition_column")


class RowConverter:
    """Gives a request's rows the meaning that the same rows had in the run's file.

    Parameters
    ----------
    settings : dict
        As in a run's `settings.json`. The columns of `target`, `ignore` and `NON_INPUT_ROLES` are dropped.
        `missing` lists the values that stand for a missing one, `text` the categorical columns, and `dates`
        is the order of a date's parts.
    has_one_target : bool
        Whether the model is known to have one target. A `target` such as "price,eur" is then one name.
    """

    def __init__(self, settings: dict[str, Any], has_one_target: bool = False) -> None:
        role_names = [settings.get(role) for role in NON_INPUT_ROLES]
        options = FileOptions(settings.get("target"))
        whole_names = [name for name, _ in options.list_targets(lambda name: True)]
        listed_names = [name for name, _ in options.list_targets(lambda name: False)]
        if has_one_target and len(listed_names) > 1:
            listed_names = [",".join(listed_names)]
        exact_names = filter(None, [*role_names, *whole_names, *listed_names])
        self._dropped_names = set(map(normalize_name, exact_names))
        self._dropped_names |= _normalize_names(settings.get("ignore", ()))
        self._text_names = _normalize_names(settings.get("text", ()))
        self._date_order = settings.get("dates")
        self._missing_markers: set[str | float] = set()
        for marker in settings.get("missing", ()):
            self._missing_markers.add(str(marker))
            with suppress(ValueError):
                self._missing_markers.add(float(marker))

    def convert_rows(self, rows: list[Row], schema: Schema | None) -> Any:
        """Return `rows` as the X of a model that has `schema`."""
        if self._missing_markers:
            rows = [dict(zip(row, self.replace_missing(list(row.values())), strict=True)) for row in rows]
        if not (self._dropped_names or self._text_names or self._date_order):
            return rows
        kinds = dict(zip(schema.names, schema.kinds, strict=True)) if schema else {}
        names = set().union(*rows)
        dropped_names = {name for name in names - kinds.keys() if normalize_name(name) in self._dropped_names}
        untyped_names = {name for name in names - dropped_names if kinds.get(name, "empty") == "empty"}
        text_names = {name for name in untyped_names if normalize_name(name) in self._text_names}
        parsers: dict[str, Callable[[Any], Any]] = dict.fromkeys(text_names, convert_to_text)
        if self._date_order:
            time_names = {name for name in names if kinds.get(name) == "time"}
            parsers |= dict.fromkeys(time_names | (untyped_names - text_names), self._parse_date)
        if dropped_names or parsers:
            rows = [_convert_row(row, parsers, dropped_names) for row in rows]
        if text_names:
            return pd.DataFrame(rows, dtype=object).astype(dict.fromkeys(text_names, "category"))
        return rows

    def replace_missing(self, values: list[Any]) -> list[Any]:
        """Return `values` with None in place of each missing-value marker."""
        if not self._missing_markers:
            return values
        return [None if value in self._missing_markers else value for value in values]

    def _parse_date(self, value: Any) -> Any:
        """Parse a date such as 01/02/2024, and return any other `value` unchanged."""
        if isinstance(value, str) and AMBIGUOUS_DATE_PATTERN.search(value):
            return parse_time(value.strip(), self._date_order) or value
        return value


def _convert_row(row: Row, parsers: dict[str, Callable[[Any], Any]], dropped_names: set[str]) -> Row:
    return {
        name: parsers[name](value) if name in parsers else value
        for name, value in row.items()
        if name not in dropped_names
    }


def _normalize_names(options: Iterable[str | None]) -> set[str]:
    """Return the comparable form of each column name. One option may list several, with commas."""
    return {normalize_name(name) for option in options if option for name in (option, *option.split(","))}
