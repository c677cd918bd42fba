"""Builds the objects that a run file names. Only estimators and their parts are allowed."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from river.base import Base as RiverObject
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ..naming import look_up_name
from .yaml_entries import BOOLEAN_WORDS, YamlEntry

TRUSTED_LIBRARIES = ("river", "sklearn")
EXCLUDED_MODULES = ("conftest", "datasets", "experimental", "externals", "tests")
FILE_PARAMETERS = ("memory", "input")
"""scikit-learn's `memory` loads pickles from a directory, and its `input` treats cells as file names."""
TEXT_PARAMETER = re.compile(r"(label|val|value|constant|class|column)s?$|(^|__)(on|by)$")
"""Parameters such as pos_val and fill_value, for which yes and no are text and not booleans."""


def import_modules(names: Iterable[str]) -> tuple[str, ...]:
    """Import the modules or .py files that `--import` names, and return their module names."""
    module_names = []
    for name in names:
        is_file = Path(name).suffix == ".py"
        directory = Path(name).parent if is_file else Path()
        sys.path.append(str(directory.absolute()))
        module_names.append(import_module(Path(name).stem if is_file else name).__name__)
    return tuple(module_names)


class ObjectBuilder:
    """Builds values from YAML entries. Classes may come from river, scikit-learn and `imported_modules`."""

    def __init__(self, imported_modules: Iterable[str] = ()) -> None:
        packages = (name.partition(".")[0] for name in (*TRUSTED_LIBRARIES, *imported_modules))
        self._allowed_packages = tuple(dict.fromkeys(packages))

    def build_value(self, entry: YamlEntry) -> Any:
        """Return plain data, in which a class's path or a mapping with a `class` key becomes an instance."""
        if entry.is_list:
            return [self.build_value(item) for item in entry.as_list()]
        if entry.is_mapping:
            items = entry.as_mapping()
            if "class" in items:
                return self.build_instance(entry)
            return {
                int(key) if key.isdecimal() else key: self.build_value(item) for key, item in items.items()
            }
        package, dot, _ = entry.as_text().partition(".")
        return self.build_instance(entry) if dot and package in self._allowed_packages else entry.as_scalar()

    def build_parameter(self, name: str, entry: YamlEntry, default: Any = None) -> Any:
        """Build the value of the parameter `name`. Words such as yes and no are booleans where that suits."""
        value = self.build_value(entry)
        is_boolean_word = isinstance(value, str) and value.lower() in BOOLEAN_WORDS
        if (
            is_boolean_word
            and not TEXT_PARAMETER.search(name)
            and (entry.is_unquoted or isinstance(default, bool))
        ):
            return entry.as_boolean()
        return tuple(value) if isinstance(default, tuple) and entry.is_list else value

    def build_instance(
        self, entry: YamlEntry, short_names: Mapping[str, type] | None = None, description: str = "class"
    ) -> Any:
        """Build an object. Classes in `short_names` need no module path; errors call them `description`."""
        class_entry = entry.as_mapping().get("class") if entry.is_mapping else entry
        if class_entry is None:
            raise entry.make_error("The key 'class' is missing.")
        with class_entry.locate_errors():
            class_name = class_entry.as_text()
            if short_names is not None and "." not in class_name:
                object_class = look_up_name(class_name, short_names, description)
            else:
                object_class = self._resolve_class(class_name)
        positional, keywords = self._build_arguments(object_class, entry)
        with entry.locate_errors():
            instance = object_class(*positional, **keywords)
            validate_estimator(instance)
        return instance

    def _build_arguments(self, object_class: type, entry: YamlEntry) -> tuple[list[Any], dict[str, Any]]:
        if not entry.is_mapping:
            return [], {}
        parameters = inspect.signature(object_class).parameters
        takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        allowed_keys = None if takes_any_keyword else ["class", *parameters]
        positional = []
        keywords = {}
        for key, item in entry.as_mapping(allowed_keys, f"parameter of {object_class.__name__}").items():
            check_no_file_access(key, item)
            parameter = parameters.get(key)
            if parameter and parameter.kind is parameter.VAR_POSITIONAL:
                positional = [self.build_value(argument) for argument in item.as_list()]
            elif key != "class":
                keywords[key] = self.build_parameter(key, item, parameter and parameter.default)
        return positional, keywords

    def _resolve_class(self, path: str) -> type:
        package, *parts = path.split(".")
        if package not in self._allowed_packages or not parts:
            raise ValueError(
                f"{path!r} is not the full path of a class in {' or '.join(self._allowed_packages)}, such as "
                "river.linear_model.LogisticRegression. Allow another library with --import."
            )
        resolved: Any = import_module(package)
        for part in parts:
            names = _list_public_names(resolved) if isinstance(resolved, ModuleType) else {}
            name = look_up_name(part, names, f"name in {resolved.__name__}")
            resolved = getattr(resolved, name, None) or import_module(f"{resolved.__name__}.{name}")
            if not isinstance(resolved, ModuleType) and not _is_estimator_class(resolved):
                break
        if not _is_estimator_class(resolved):
            raise ValueError(
                f"{path} is not an estimator, detector or metric class, so a run file cannot name it."
            )
        return resolved


def validate_estimator(estimator: Any) -> None:
    """Run scikit-learn's validation of each parameter, which would otherwise wait for the first fit."""
    steps = estimator.get_params().values() if isinstance(estimator, Pipeline) else ()
    for part in (estimator, *steps):
        if hasattr(part, "_parameter_constraints"):
            part._validate_params()


def check_no_file_access(parameter_path: str, entry: YamlEntry) -> None:
    name = parameter_path.rpartition("__")[2]
    if name in FILE_PARAMETERS:
        raise entry.make_error(f"A run file cannot set {name!r}, which gives access to files.")


def _is_estimator_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, RiverObject | BaseEstimator)


def _list_public_names(module: ModuleType) -> dict[str, str]:
    """Return the module's classes, functions and submodules, but not the other modules that it imports."""
    own_names = [name for name, value in vars(module).items() if not isinstance(value, ModuleType)]
    submodules = [submodule.name for submodule in pkgutil.iter_modules(getattr(module, "__path__", []))]
    names = [*submodules, *getattr(module, "__all__", own_names)]
    return {
        name: name for name in names if not name.startswith(("_", "test_")) and name not in EXCLUDED_MODULES
    }
