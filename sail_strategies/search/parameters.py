"""Declaration and validation of the constructor parameters of the searches."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, dataclass_transform

from ..naming import format_suggestion
from ._sklearn import Interval

Constraints = dict[str, Any]
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


@dataclass_transform(eq_default=False, kw_only_default=True)
def inherit_parameters(cls: Any) -> Any:
    """Make `cls` a dataclass that inherits the parameters, constraints and docstring entries of its base."""
    base = cls.__base__
    cls._parameter_constraints = base._parameter_constraints | cls._parameter_constraints
    summary, own_sections = _split_docstring(cls.__doc__)
    _, base_sections = _split_docstring(base.__doc__)
    sections = {}
    for title in ("Parameters", "Attributes"):
        sections[title] = f"{base_sections.get(title, '')}\n{own_sections.pop(title, '')}".strip()
    sections.update(own_sections)
    cls.__doc__ = summary
    for title, text in sections.items():
        cls.__doc__ += f"\n\n{title}\n{'-' * len(title)}\n{text}"
    return dataclass(cls, kw_only=True, eq=False, repr=False)


def _split_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Split a numpydoc docstring into its summary and its sections by title."""
    summary, *parts = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(docstring or ""))
    return summary, dict(zip(parts[::2], parts[1::2], strict=True))


def check_keywords(cls: type, names: Iterable[str]) -> None:
    """Raise a ValueError, with the closest valid name, if the constructor of `cls` lacks one of `names`."""
    parameters = inspect.signature(cls).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in names:
        if name not in parameters:
            raise ValueError(
                f"{cls.__name__} has no parameter {name!r}.{format_suggestion(name, parameters)}"
            )
