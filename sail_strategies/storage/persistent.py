"""The base class by which a component declares its saved state, and the registry of components by tag."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any, ClassVar

FORMAT_VERSION = 3
"""The file format that this release writes, and the default version of each component."""
PACKAGE = __name__.partition(".")[0]
IMPORTED_ON_FIRST_USE = ("auto_pipeline", "evaluation", "evaluation.merged")
"""Importing these modules must register every component."""
COMPONENTS: dict[str, type["Persistent"]] = {}


class ModelFileError(ValueError):
    """The file is not a saved model that this release can open."""


class Persistent:
    """A component: an object whose attributes are saved as plain data.

    A class of this package is declared as `class Window(Persistent, tag="window")`. Files identify it by
    that tag, so it can be renamed or moved. A change to its saved attributes needs a migration: see
    `migrations.format3`. A user's subclass declares no tag, and the class itself is pickled.

    Attributes
    ----------
    unsaved : tuple of str
        The attributes that are not saved. Each needs a class-level default, or is a cached property.
    """

    unsaved: ClassVar[tuple[str, ...]] = ()
    __saved__: ClassVar[tuple[str, int]]
    """The tag and the version."""

    def __init_subclass__(cls, tag: str | None = None, version: int = FORMAT_VERSION, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if tag is None:
            return
        registered_class = COMPONENTS.get(tag, cls)
        # Names are compared, because a reloaded module registers a class again.
        if (registered_class.__module__, registered_class.__qualname__) != (cls.__module__, cls.__qualname__):
            raise TypeError(f"tag={tag!r} of {cls} is already used by {registered_class}.")
        COMPONENTS[tag] = cls
        cls.__saved__ = (tag, version)

    def __getstate__(self) -> dict[str, Any]:
        unsaved = get_layout(type(self)).unsaved
        return {name: value for name, value in vars(self).items() if name not in unsaved}


@dataclass(frozen=True)
class Layout:
    """The declarations of a class and its base classes, combined.

    Attributes
    ----------
    versions : dict
        The version for each tag, in method resolution order.
    unsaved : frozenset of str
        The attributes that are not saved.
    """

    versions: dict[str, int]
    unsaved: frozenset[str]


def _compute_layout(component_class: type) -> Layout:
    namespaces = [vars(base) for base in component_class.__mro__]
    versions = dict(namespace["__saved__"] for namespace in namespaces if "__saved__" in namespace)
    unsaved = frozenset(name for namespace in namespaces for name in namespace.get("unsaved", ()))
    return Layout(versions, unsaved)


get_layout: Callable[[type], Layout] = lru_cache(maxsize=1024)(_compute_layout)


def is_package_class(value_class: type) -> bool:
    """Return whether `value_class` is defined in this package."""
    return value_class.__module__.partition(".")[0] == PACKAGE


def get_tag(value_class: type) -> str | None:
    """Return the tag that `value_class` itself declares, or None. An inherited tag does not count."""
    declaration = vars(value_class).get("__saved__")
    return declaration[0] if declaration else None


def component(tag: str) -> type[Persistent]:
    """Return the class that has `tag`. Saved pickles call this function, so its name and module are fixed."""
    for module in IMPORTED_ON_FIRST_USE:
        if tag not in COMPONENTS:
            import_module(f"{PACKAGE}.{module}")
    if tag not in COMPONENTS:
        raise ModelFileError(f"component {tag!r} is newer than this release reads. Upgrade sail-strategies.")
    return COMPONENTS[tag]


def set_state(instance: Any, state: dict[str, Any]) -> None:
    """Set `state` on the empty `instance` as unpickling does: through `__setstate__`, if it has one."""
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)
