"""Converts components from format 2 to format 3. Each layer of the package has one module here.

A file identifies a component by its tag, so renaming or moving a class needs no migration. Keep the tag.
Any change to the saved attributes of a `Persistent` class needs an entry in its layer's module.

Renaming an attribute
---------------------
Add it to `RENAMED_ATTRIBUTES`, under the tag of the class that stores it. The key is always the format-2
name, which `tests/fixtures/format2/components.json` lists: to rename again, change the value::

    RENAMED_ATTRIBUTES = {"window": {"end": "row_count"}}

An entry under a base class's tag applies to all subclasses, including users'. Attributes that are not listed
are kept, so a user's subclass keeps its own.

Any other change
----------------
Add a function to `CONVERSIONS`. It changes a `Plain` in place, and sees the names after the renames::

    def convert_window(window: Plain) -> None:
        state = window.state
        state.setdefault("revision", 0)  # Add an attribute, or replace a class-level default.
        state.pop("latest", None)  # Remove one.
        state["cursor"] = create_component("cursor", position=state["row_count"])  # Add a component.
        state["buffer"] = window.extract_component("row_buffer", "capacity", blocks="_blocks")  # Split.
        first_targets = state["buffer"].state["blocks"][0].state["y"]  # Read a part.

    CONVERSIONS = {"window": convert_window}

- Use only plain data: never import or call a live class, because it will change again. `create_component`
  (from `..plain`) calls no constructor, so pass every attribute. A new class needs a new tag and no entry.
- A nested component is a `Plain`. Containers, arrays and generators are themselves. Treat any other object
  as opaque: it is a `Pickled` in `state.json`, and the object itself inside a user's pickle.
- An attribute that format 2 set lazily, or left at a class-level default, may be absent from `state`.
- To remove a class, let its owner's conversion absorb the `state` of the part and drop it, or call
  `plain.change_tag(...)` in its own conversion. Entries under a removed tag still run.
- An import path in an old pickle (a public class, function or enum) that moves needs an entry in `..moved`.
- A `SAILAutoPipeline` inside a user's pickle is migrated under the tag "auto_pipeline", after its
  `__setstate__` has run on the old attributes. `__setstate__` then runs again.

Order
-----
1. Parts come before their owner: when a conversion runs, the components in its `state` are fully migrated.
   The exception is a reference that closes a cycle: keep or move it, but do not read its `state`.
2. A shared component is migrated once, and stays shared. So do arrays, lists and dicts. Copy one before
   changing it on behalf of one owner.
3. For one component, all renames are applied at once, so names can be swapped. Then the conversions of
   its format-2 tags run, from the last base class to the class itself.

Format-1 files are converted to format 2 first, so they need nothing more. In those, the built-in models are
left out and are fitted again after loading, so a strategy's model may be None during a conversion.

`pytest tests/storage/test_migrations.py` opens every old fixture, and names each attribute that a migrated
component lacks or should no longer have.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from ...persistent import ModelFileError
from ..plain import Plain
from . import (
    data,
    drift,
    engine,
    ensemble,
    evaluation,
    events,
    features,
    insight,
    metrics,
    models,
    rows,
    strategies,
)

T = TypeVar("T")

LAYERS = (
    data,
    rows,
    events,
    features,
    models,
    ensemble,
    strategies,
    drift,
    metrics,
    insight,
    engine,
    evaluation,
)


def _merge_tables(tables: Iterable[Mapping[str, T]]) -> dict[str, T]:
    merged: dict[str, T] = {}
    for table in tables:
        duplicate_tags = sorted(merged.keys() & table.keys())
        if duplicate_tags:
            raise ValueError(f"Each tag must be migrated by one layer only; got two for {duplicate_tags}.")
        merged.update(table)
    return merged


RENAMED_ATTRIBUTES = _merge_tables(layer.RENAMED_ATTRIBUTES for layer in LAYERS)
CONVERSIONS = _merge_tables(layer.CONVERSIONS for layer in LAYERS)


def convert_component(plain: Plain) -> None:
    """Apply to `plain`, in place, the renames and then the conversions of each of its tags."""
    tags_from_last_base = list(reversed(plain.versions))
    new_names: dict[str, str] = {}
    for tag in tags_from_last_base:
        new_names.update(RENAMED_ATTRIBUTES.get(tag, {}))
    _rename_attributes(plain, new_names)
    for tag in tags_from_last_base:
        if tag in CONVERSIONS:
            CONVERSIONS[tag](plain)


def _rename_attributes(plain: Plain, new_names: Mapping[str, str]) -> None:
    old_names: dict[str, str] = {}
    for old_name in plain.state:
        new_name = new_names.get(old_name, old_name)
        if new_name in old_names:
            raise ModelFileError(
                f"attributes {old_names[new_name]!r} and {old_name!r} of component {plain.tag!r} "
                f"would both be loaded as {new_name!r}."
            )
        old_names[new_name] = old_name
    plain.state = {new_name: plain.state[old_name] for new_name, old_name in old_names.items()}
