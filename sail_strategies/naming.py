"""Resolves the names that users type, and suggests a valid one for a typo."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


def look_up_name(name: str, registry: Mapping[str, T], description: str) -> T:
    """Return the entry of `registry` for `name`, ignoring case, hyphens and underscores.

    An unknown name raises a ValueError that begins with "Unknown" and `description`, such as "metric".
    """
    if name in registry:
        return registry[name]
    valid_name = _index_names(registry).get(_normalize_name(name))
    if valid_name is None:
        raise ValueError(f"Unknown {description} {name!r}.{format_suggestion(name, registry)}")
    return registry[valid_name]


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return the end of an error message, which gives the closest match to `name` and all `valid_names`."""
    names = _index_names(valid_names)
    if not names:
        return ""
    matches = difflib.get_close_matches(_normalize_name(name), names, n=1)
    hint = f" Did you mean {names[matches[0]]!r}?" if matches else ""
    return f"{hint} Choose from: {', '.join(sorted(names.values()))}."


def _index_names(names: Iterable[str]) -> dict[str, str]:
    return {_normalize_name(name): name for name in names}


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
