"""Migrates the components inside a pickle, which exist as instances before their state is known.

A conversion must see the same plain data as it does in `state.json`. So the instances that a component
refers to are replaced by `Plain` views while its conversion runs, and are put back afterwards.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ..persistent import FORMAT_VERSION, PACKAGE, Persistent, component, get_layout, get_tag, set_state
from . import format2
from .plain import Plain, Tag
from .steps import migrate_components

ESTIMATOR_TAG = "auto_pipeline"
"""The tag under which a pickled `SAILAutoPipeline`, which is not a component, is migrated."""


def create_placeholder_class(tag: str) -> type[Persistent]:
    """Return a class that holds the state of a removed component until a conversion replaces it."""
    return type(tag, (Persistent,), {"__saved__": (tag, FORMAT_VERSION)})


def migrate_instance(instance: Any, versions: dict[str, int], state: dict[str, Any]) -> None:
    """Upgrade `state`, which was saved with `versions`, and set it on the empty `instance`."""
    plain = Plain(dict(versions), state)
    if isinstance(instance, Persistent) and get_tag(type(instance)) is None:
        plain.subclass = type(instance)
    views = _PlainViews(instance, plain)
    views.replace_instances()
    migrate_components([plain])
    views.restore_instances()
    set_state(instance, plain.state)


def migrate_unversioned_instances(objects: Iterable[Any]) -> None:
    """Upgrade those `objects` of this package that were pickled without versions.

    These are the components in a format-1 pickle, and the `SAILAutoPipeline` in any old pickle. `objects`
    are in the order of their creation, in which an object precedes its parts.
    """
    for instance in reversed(list(objects)):
        tag = _find_tag(type(instance))
        if tag is not None:
            state = dict(vars(instance))
            vars(instance).clear()
            migrate_instance(instance, format2.get_versions(tag), state)


def _find_tag(instance_class: type) -> str | None:
    for base in instance_class.__mro__:
        if (base.__module__, base.__name__) == (f"{PACKAGE}.auto_pipeline", "SAILAutoPipeline"):
            return ESTIMATOR_TAG
        if get_tag(base):
            return get_tag(base)
    return None


class _PlainViews:
    """Swaps the instances that are reachable from the state of `root` for `Plain` views, and back."""

    def __init__(self, root_instance: Any, root: Plain) -> None:
        self._root = root
        self._views = {id(root_instance): root}
        self._instances = {root: root_instance}
        self._saved_tags = {root: root.tag}

    def replace_instances(self) -> None:
        _replace_values(self._root.state, self._get_view, {})

    def restore_instances(self) -> None:
        # A conversion may have dropped its reference to a part that other components still refer to.
        visited: dict[int, Any] = {}
        for view in list(self._instances):
            _replace_values(view.state, self._get_instance, visited)
        for view, instance in self._instances.items():
            if view.tag != self._saved_tags[view] and view.subclass is None:
                object.__setattr__(instance, "__class__", component(view.tag))
            if view is not self._root:
                object.__setattr__(instance, "__dict__", view.state)

    def _get_view(self, value: Any) -> tuple[Any, dict[str, Any] | None]:
        tag = get_tag(value) if isinstance(value, type) else None
        if tag:
            return Tag(tag), None
        if not isinstance(value, Persistent):
            return value, None
        if id(value) not in self._views:
            subclass = None if get_tag(type(value)) else type(value)
            view = Plain(dict(get_layout(type(value)).versions), vars(value), subclass)
            self._views[id(value)] = view
            self._register_view(view, value)
        view = self._views[id(value)]
        return view, view.state

    def _get_instance(self, value: Any) -> tuple[Any, dict[str, Any] | None]:
        if isinstance(value, Tag):
            return component(value.name), None
        if not isinstance(value, Plain):
            return value, None
        if value not in self._instances:
            self._register_view(value, object.__new__(value.subclass or component(value.tag)))
        return self._instances[value], value.state

    def _register_view(self, view: Plain, instance: Any) -> None:
        self._instances[view] = instance
        self._saved_tags[view] = view.tag


def _replace_values(
    value: Any, replace: Callable[[Any], tuple[Any, dict[str, Any] | None]], visited: dict[int, Any]
) -> Any:
    """Apply `replace` to everything in the nested containers of `value`, in place except for tuples.

    `replace` returns the replacement and, for a component, its state, which is traversed too. `visited`
    holds the containers that have been traversed, by id.
    """
    if type(value) is tuple:
        return tuple(_replace_values(item, replace, visited) for item in value)
    if not isinstance(value, dict | list | deque):
        replacement, state = replace(value)
        if state is not None:
            _replace_values(state, replace, visited)
        return replacement
    if id(value) not in visited:
        visited[id(value)] = value
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        for key, item in items:
            value[key] = _replace_values(item, replace, visited)
    return value
