"""Converts the components of `data/` from format 2 to format 3."""

from collections.abc import Callable

from ..plain import Plain

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "feature": {"position": "index"},
    "schema": {"clock": "time_column", "added": "added_column_count"},
}


def convert_schema(schema: Plain) -> None:
    """Add the new fields. A column of integers or booleans may be revised to text, as in a new model."""
    state = schema.state
    for name in ("offset_changes", "time_formats", "code_widths", "string_columns", "index_columns"):
        state[name] = ()
    state["value_samples"] = tuple(
        (column, ("0",), ()) for column, _ in state.get("forms", ()) if state["kinds"][column] == "number"
    )


CONVERSIONS: dict[str, Callable[[Plain], None]] = {"schema": convert_schema}
