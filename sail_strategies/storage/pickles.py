"""Pickles libraries' and users' objects, without depending on this package's internal names."""

import copy
import copyreg
import enum
import io
import pickle
import pkgutil
import sys
from collections import deque
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle

from .migrations.instances import create_placeholder_class, migrate_instance, migrate_unversioned_instances
from .migrations.moved import get_current_path
from .migrations.steps import needs_migration
from .persistent import (
    FORMAT_VERSION,
    PACKAGE,
    ModelFileError,
    Persistent,
    component,
    get_layout,
    get_tag,
    is_package_class,
    set_state,
)

T = TypeVar("T")

PICKLE_PROTOCOL = 5


@dataclass(frozen=True)
class Origin:
    """What wrote a pickle.

    Attributes
    ----------
    format_version : int
        The format of the file that holds it.
    is_same_python : bool
        Whether the minor version of Python is the running one.
    """

    format_version: int = FORMAT_VERSION
    is_same_python: bool = True

    @property
    def is_old_format(self) -> bool:
        return self.format_version < FORMAT_VERSION

    def resolve_path(self, path: str) -> Any:
        """Import the object that `path`, a "module:name", referred to when the pickle was written."""
        return pkgutil.resolve_name(get_current_path(path) if self.is_old_format else path)


CURRENT_ORIGIN = Origin()


def dumps(value: Any) -> bytes:
    """Pickle `value`, including classes and functions from a script, and graphs of any depth."""
    file = io.BytesIO()
    try:
        _Pickler(file, protocol=PICKLE_PROTOCOL).dump(value)
    except (RecursionError, pickle.PicklingError):  # cloudpickle converts the first to the second.
        file = io.BytesIO()
        _IterativePickler(file).dump_graph(value)
    return file.getvalue()


def loads(content: bytes, origin: Origin = CURRENT_ORIGIN) -> Any:
    """Unpickle the `content` that `dumps` returned at `origin`, and migrate the components in it."""
    file = io.BytesIO(content)
    unpickler = _Unpickler(file, origin)
    value = unpickler.load()
    deferred_states = []
    while file.tell() < len(content):
        deferred_states.append(unpickler.load())
    for instance, state in reversed(deferred_states):  # Parts before their owner, as in any pickle.
        set_state(instance, state)
    if origin.is_old_format and PACKAGE.encode() in content:
        objects = list(unpickler.memo.copy().values())
        if origin.format_version > 1:  # `restore` has migrated the components.
            objects = [item for item in objects if not isinstance(item, Persistent)]
        migrate_unversioned_instances(objects)
    return value


def deep_copy(value: T) -> T:
    """Return `copy.deepcopy(value)`, also for a graph that is too deep for it, such as a tall tree."""
    try:
        return copy.deepcopy(value)
    except RecursionError:
        return loads(dumps(value))


def restore(instance: Persistent, saved: tuple[dict[str, int], dict[str, Any]]) -> None:
    """Set the `saved` versions and state on a component inside a pickle, and migrate it if it is old.

    Saved pickles call this function, so its name and module are fixed.
    """
    versions, state = saved
    if needs_migration(versions):
        migrate_instance(instance, versions, state)
    else:
        set_state(instance, state)


def find_public_path(value_class: type) -> str | None:
    """Return the shortest "module:name" of `value_class`, which survives moves between private modules."""
    parts = value_class.__module__.split(".")
    name = value_class.__qualname__
    for depth in range(1, len(parts) + 1):
        module = ".".join(parts[:depth])
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is value_class:
            return f"{module}:{name}"
    return None


class _Pickler(cloudpickle.Pickler):
    """Refers to this package's classes by tag or public path, and saves components with their versions."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Persistent):
            saved = (dict(get_layout(type(obj)).versions), obj.__getstate__())
            return copyreg.__newobj__, (type(obj),), saved, None, None, restore  # type: ignore[attr-defined]
        if isinstance(obj, enum.Enum) and is_package_class(type(obj)):
            return getattr, (type(obj), obj.name)
        if isinstance(obj, type) and is_package_class(obj):
            if get_tag(obj):
                return component, (get_tag(obj),)
            path = find_public_path(obj)
            if path:
                return pkgutil.resolve_name, (path,)
        return super().reducer_override(obj)


class _IterativePickler(_Pickler):
    """Pickles a graph that exceeds the recursion limit.

    An instance with default pickling is written empty. Its state follows in a later pickle in the same
    file, which shares the memo.
    """

    PICKLING_HOOKS = ("__new__", "__reduce__", "__reduce_ex__", "__hash__")

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=PICKLE_PROTOCOL)
        self._deferred_states: deque[tuple[Any, dict[str, Any]]] = deque()

    def dump_graph(self, root: Any) -> None:
        self.dump(root)
        while self._deferred_states:
            self.dump(self._deferred_states.popleft())

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        has_default_hooks = all(
            getattr(type(obj), hook) is getattr(object, hook) for hook in self.PICKLING_HOOKS
        )
        if reduced is not NotImplemented or not has_default_hooks:
            return reduced
        state = obj.__getstate__()
        if not isinstance(state, dict):
            return NotImplemented
        self._deferred_states.append((obj, state))
        return object.__new__, (type(obj),)


class _Unpickler(pickle.Unpickler):
    """Refuses another Python's bytecode, and follows the names that have changed since an older format."""

    def __init__(self, file: io.BytesIO, origin: Origin) -> None:
        super().__init__(file)
        self._origin = origin

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (
            "cloudpickle.cloudpickle",
            "_make_function",
        ) and not self._origin.is_same_python:
            # Another version's bytecode would load, and crash the process when it runs.
            raise ImportError("code from a script or notebook runs only under the Python that saved it")
        if not self._origin.is_old_format:
            return super().find_class(module, name)
        found = super().find_class(*get_current_path(f"{module}:{name}").split(":"))
        if found is pkgutil.resolve_name:
            return self._origin.resolve_path
        if found is component:
            return _get_class_or_placeholder
        return found


def _get_class_or_placeholder(tag: str) -> type[Persistent]:
    try:
        return component(tag)
    except ModelFileError:
        return create_placeholder_class(tag)
