"""Converts the components of `events.py` from format 2 to format 3."""

from collections.abc import Callable

from ..plain import Plain

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "event_log": {"row": "row_count"},
}

CONVERSIONS: dict[str, Callable[[Plain], None]] = {}
