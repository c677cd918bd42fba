"""YAML values that know their location, so that an error can name it. Nothing in a file is executed."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..naming import look_up_name

MAX_VALUES = 100_000
"""Aliases can make a few lines stand for billions of values, or for themselves."""
MAX_SHOWN_LENGTH = 60
BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
TAG_PREFIX = "tag:yaml.org,2002:"
ALLOWED_TAGS = {TAG_PREFIX + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "merge")}
SCALAR_PATTERNS = {
    "null": r"~|null|",
    "bool": r"true|false",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=e))(e[-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": r"<<",
}


class Yaml12Loader(yaml.SafeLoader):
    """Types scalars as YAML 1.2 does: 1e-3 is a number, while no, 010, 12:30 and 2024-01-01 are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for tag_name, pattern in SCALAR_PATTERNS.items():
    Yaml12Loader.add_implicit_resolver(
        TAG_PREFIX + tag_name, re.compile(f"({pattern})$", re.IGNORECASE), None
    )


class YamlError(ValueError):
    """An error whose message starts with the file, line and column."""


@dataclass(frozen=True)
class YamlEntry:
    """One node of the YAML file at `path`. Each `as_...` method converts it, or raises `YamlError`."""

    node: yaml.Node
    path: Path

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_unquoted(self) -> bool:
        """Whether it is a scalar without quotes."""
        return isinstance(self.node, yaml.ScalarNode) and not self.node.style

    def make_error(self, message: str) -> YamlError:
        return YamlError(f"{_format_location(self.path, self.node.start_mark)}: {message}")

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Give this entry's location to any error that has none yet."""
        try:
            yield
        except YamlError:
            raise
        except (ValueError, TypeError, AssertionError) as error:
            raise self.make_error(str(error)) from error

    def as_mapping(
        self, allowed_keys: Iterable[str] | None = None, key_description: str = "key"
    ) -> dict[str, "YamlEntry"]:
        """Return the entries by key, with merge keys applied. `key_description` names a key in errors."""
        if not self.is_mapping:
            raise self.make_error(f"Expected 'key: value' lines here; got {_describe_node(self.node)}.")
        known_keys = None if allowed_keys is None else {key: key for key in allowed_keys}
        merged: dict[str, YamlEntry] = {}
        entries: dict[str, YamlEntry] = {}
        for key_node, value_node in self.node.value:
            key = YamlEntry(key_node, self.path)
            value = YamlEntry(value_node, self.path)
            if key_node.tag == TAG_PREFIX + "merge":
                for part in value.as_list():
                    merged = part.as_mapping(known_keys, key_description) | merged
                continue
            name = key.as_text()
            if known_keys is not None:
                with key.locate_errors():
                    name = look_up_name(name, known_keys, key_description)
            if name in entries:
                raise key.make_error(f"{name!r} is given twice.")
            entries[name] = value
        return merged | entries

    def read_fields(
        self, readers: dict[str, Callable[["YamlEntry"], Any]], required: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Convert each value of a mapping with its key's reader. A key with no value counts as absent."""
        values = {}
        for key, entry in self.as_mapping(readers).items():
            if entry.node.tag != TAG_PREFIX + "null":
                with entry.locate_errors():
                    values[key] = readers[key](entry)
        for key in required:
            if key not in values:
                raise self.make_error(f"The key {key!r} is missing.")
        return values

    def as_list(self) -> list["YamlEntry"]:
        """Return the items. A single value stands for a list of one."""
        return [YamlEntry(node, self.path) for node in self.node.value] if self.is_list else [self]

    def as_text(self) -> str:
        """Return a scalar as it was typed, so that a column may be called 2024 or true."""
        if self.is_mapping or self.is_list:
            raise self.make_error(f"Expected a single value; got {_describe_node(self.node)}.")
        return self.node.value

    def as_texts(self) -> tuple[str, ...]:
        return tuple(item.as_text() for item in self.as_list())

    def as_scalar(self) -> Any:
        """Return a scalar with its YAML type."""
        self.as_text()
        with self.locate_errors():
            return Yaml12Loader("").construct_object(self.node)

    def as_plain_data(self) -> Any:
        if self.is_mapping:
            return {key: entry.as_plain_data() for key, entry in self.as_mapping().items()}
        return [item.as_plain_data() for item in self.as_list()] if self.is_list else self.as_scalar()

    def as_number(self, minimum: float = 0) -> float:
        text = self.as_text()
        with suppress(ValueError):
            if float(text) >= minimum:
                return float(text)
        raise self.make_error(f"Expected a number of at least {minimum}; got {_describe_node(self.node)}.")

    def as_integer(self, minimum: int = 0) -> int:
        number = self.as_number(minimum)
        if not number.is_integer():
            raise self.make_error(f"Expected a whole number; got {_describe_node(self.node)}.")
        return int(number)

    def as_positive_integer(self) -> int:
        return self.as_integer(minimum=1)

    def as_boolean(self) -> bool:
        return look_up_name(self.as_text(), BOOLEAN_WORDS, "answer")


def is_yaml(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def load_yaml(path: str) -> YamlEntry:
    """Return the root of the file at `path`, which may hold only plain data."""
    try:
        node = yaml.compose(Path(path).read_bytes(), Yaml12Loader)
    except yaml.MarkedYAMLError as error:
        location = _format_location(Path(path), error.context_mark or error.problem_mark)
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise YamlError(f"{location}: not valid YAML: {cause}.") from None
    except yaml.YAMLError as error:
        raise YamlError(f"{path}: not YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if node is None:
        raise YamlError(f"{path} is empty.")
    root = YamlEntry(node, Path(path))
    _check_tags_and_size(root)
    return root


def _check_tags_and_size(root: YamlEntry) -> None:
    unvisited = [root.node]
    for _ in range(MAX_VALUES):
        if not unvisited:
            return
        entry = YamlEntry(unvisited.pop(), root.path)
        if entry.node.tag not in ALLOWED_TAGS:
            raise entry.make_error(f"The tag {entry.node.tag.replace(TAG_PREFIX, '!!')} is not allowed.")
        if entry.is_list:
            unvisited += entry.node.value
        elif entry.is_mapping:
            unvisited += chain.from_iterable(entry.node.value)
        if len(unvisited) > MAX_VALUES:
            break
    raise root.make_error(f"The file expands to more than {MAX_VALUES:,} values.")


def _describe_node(node: yaml.Node) -> str:
    if isinstance(node, yaml.MappingNode):
        return "a mapping"
    return "a list" if isinstance(node, yaml.SequenceNode) else repr(node.value[:MAX_SHOWN_LENGTH])


def _format_location(path: Path, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}, column {mark.column + 1}"
