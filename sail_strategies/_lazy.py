"""Defers the import of a package's exports until their first use, which keeps the startup fast."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`. `modules` maps each name to its module, such as ".io"."""

    def import_export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(modules[name], package), name)
        setattr(import_module(package), name, value)
        return value

    return import_export
