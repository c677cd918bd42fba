"""Imports the optional packages that some search methods need."""

from importlib import import_module
from types import ModuleType


def import_optional(package: str) -> ModuleType:
    """Import `package`, or raise an ImportError that gives the install command."""
    try:
        return import_module(package)
    except ImportError as error:
        raise ImportError(f"This search method needs {package}: pip install {package}") from error
