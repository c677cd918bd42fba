"""Encodes an object graph as a JSON tree, arrays and pickles, and decodes it again."""

import datetime as dt
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from . import pickles
from .migrations.plain import Pickled, Plain, Tag
from .persistent import Persistent, component, get_layout, get_tag, set_state
from .recipes import SCALAR_TYPES, build_from_recipe, create_recipe

SEQUENCE_TYPES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
MAPPING_TYPES: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
VALUE_TYPES = (*SCALAR_TYPES, bytes, dt.date, dt.time, dt.timedelta, Decimal, UUID, np.generic)
"""The immutable types that ids and labels have. A long list of them is stored as one pickle."""
MIN_PACKED_ITEMS = 32
"""From this length on, a list of simple items is packed, since a node for each item is large and slow."""

Node = dict[str, Any]
Owners = tuple[Persistent, ...]
"""The components that contain a value, from the outermost to the innermost."""


class LoadFailure(NamedTuple):
    """A pickle that could not be used. If it `has_recipe`, an unfitted estimator has replaced it."""

    error: Exception
    owners: Owners
    has_recipe: bool


@dataclass
class Encoded:
    """An encoded object graph.

    Attributes
    ----------
    tree : JSON value
        Each node is a scalar, a list of nodes, or an object whose "$" key gives its type.
    arrays : list of ndarray
        The arrays that the tree refers to by index.
    files : dict
        The pickles that the tree refers to by name.
    versions : dict
        The version of each component in the tree, by tag.
    """

    tree: Any = None
    arrays: list[np.ndarray] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)


def encode_graph(root: Any) -> Encoded:
    """Encode `root`, which may hold live objects, or the plain data that `PlainDecoder` returns."""
    encoder = _Encoder()
    encoder.result.tree = encoder.encode(root)
    return encoder.result


class _Encoder:
    def __init__(self) -> None:
        self.result = Encoded()
        # By `id`: the reference number, the node, and the object, which is held so that its id is not reused.
        self._visited: dict[int, tuple[int, Node, Any]] = {}

    def encode(self, value: Any) -> Any:
        """Return the node for `value`, or a reference if the same mutable object was encoded before."""
        value_type = type(value)
        if value_type in SCALAR_TYPES:
            return value
        if value_type in SEQUENCE_TYPES.values():
            return {"$": "sequence", "type": value_type.__name__, "items": self._encode_items(value)}
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return {"$": "scalar", "dtype": value.dtype.str, "value": value.item()}
        if value_type is Tag:
            return {"$": "class", "tag": value.name}
        if isinstance(value, type) and get_tag(value):
            return {"$": "class", "tag": get_tag(value)}
        if id(value) in self._visited:
            reference_number, node, _ = self._visited[id(value)]
            node["id"] = reference_number
            return {"$": "same", "as": reference_number}
        node = {}
        self._visited[id(value)] = (len(self._visited), node, value)
        node.update(self._encode_mutable(value))
        return node

    def _encode_mutable(self, value: Any) -> Node:
        value_type = type(value)
        if value_type is list:
            return {"$": "list", "items": self._encode_items(value)}
        if value_type in MAPPING_TYPES.values():
            keys = self._encode_items(value)
            values = self._encode_items(value.values())
            return {"$": "mapping", "type": value_type.__name__, "keys": keys, "values": values}
        if value_type is deque:
            return {"$": "deque", "maxlen": value.maxlen, "items": self._encode_items(value)}
        if isinstance(value, Persistent):
            subclass = None if get_tag(value_type) else value_type
            plain = Plain(get_layout(value_type).versions, value.__getstate__(), subclass)
            return self._encode_component(plain)
        if value_type is Plain:
            return self._encode_component(value)
        if value_type is np.random.Generator:
            return {"$": "generator", "state": self.encode(value.bit_generator.state)}
        if value_type is np.ndarray and value.dtype == object:
            return {"$": "cells", "shape": value.shape, "items": self._encode_items(value.ravel().tolist())}
        if value_type is np.ndarray and not value.dtype.hasobject:
            self.result.arrays.append(value)
            return {"$": "array", "number": len(self.result.arrays) - 1}
        if value_type is bytes:
            return {"$": "bytes", "array": self.encode(np.frombuffer(value, np.uint8))}
        if value_type is Pickled:
            return self._encode_pickle(value)
        return self._encode_pickle(Pickled(pickles.dumps(value), create_recipe(value)))

    def _encode_component(self, plain: Plain) -> Node:
        self.result.versions |= plain.versions
        node: Node = {"$": "object", "tags": " ".join(plain.versions)}
        if plain.subclass is not None:
            node["subclass"] = self.encode(plain.subclass)
        node["state"] = {name: self.encode(value) for name, value in plain.state.items()}
        return node

    def _encode_pickle(self, pickled: Pickled) -> Node:
        name = f"pickles/{len(self.result.files)}.pkl"
        self.result.files[name] = pickled.content
        return {"$": "pickle", "file": name, "recipe": pickled.recipe}

    def _encode_items(self, items: Collection[Any]) -> Any:
        """Return the node for the `items` of a container. A long collection of simple items is packed."""
        item_types = set(map(type, items))
        if len(items) >= MIN_PACKED_ITEMS:
            if item_types <= {str, type(None)}:
                return self._encode_strings(items)
            if item_types == {tuple} and _have_same_short_length(items):
                columns = [self._encode_items(column) for column in zip(*items, strict=True)]
                return {"$": "records", "columns": columns}
            are_values = all(issubclass(item_type, VALUE_TYPES) for item_type in item_types)
            if are_values and not item_types <= SCALAR_TYPES:
                return self._encode_pickle(Pickled(pickles.dumps(list(items))))
        if item_types <= SCALAR_TYPES:
            return list(items)
        return [self.encode(item) for item in items]

    def _encode_strings(self, strings: Collection[str | None]) -> Node:
        """Dictionary-encode `strings` as their distinct values and an array of indices."""
        code_by_string: defaultdict[str | None, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(code_by_string.__getitem__, strings), np.uint32, len(strings))
        narrow_codes = codes.astype(np.min_scalar_type(len(code_by_string)))
        return {"$": "texts", "distinct": list(code_by_string), "codes": self.encode(narrow_codes)}


def _have_same_short_length(records: Collection[tuple[Any, ...]]) -> bool:
    lengths = set(map(len, records))
    return len(lengths) == 1 and 0 < lengths.pop() < MIN_PACKED_ITEMS


class PlainDecoder:
    """Decodes a tree as plain data: components become `Plain`, and pickled objects `Pickled`.

    A node of type "x" is decoded by the method `_decode_x`.

    Attributes
    ----------
    components : list of Plain
        The decoded components. Each comes after those that it refers to, except in a cycle.
    """

    def __init__(self, encoded: Encoded) -> None:
        self.encoded = encoded
        self.components: list[Plain] = []
        self._references: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        """Return the value that `node` encodes."""
        if type(node) is list:
            has_only_scalars = set(map(type, node)) <= SCALAR_TYPES
            return node.copy() if has_only_scalars else [self.decode(item) for item in node]
        if type(node) is not dict:
            return node
        decode_node = getattr(self, f"_decode_{node['$']}")
        return self._register_reference(node, decode_node(node))

    def _register_reference(self, node: Node, value: Any) -> Any:
        """Let later nodes refer to `value`. A container is registered while empty, so that cycles resolve."""
        if "id" in node:
            self._references[node["id"]] = value
        return value

    def _read_items(self, node: Any) -> list[Any]:
        if type(node) is dict and node["$"] == "pickle":  # It holds only `VALUE_TYPES`.
            return pickles.loads(self.encoded.files[node["file"]])
        return self.decode(node)

    def _read_state(self, node: Node) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in node["state"].items()}

    def _decode_same(self, node: Node) -> Any:
        return self._references[node["as"]]

    def _decode_list(self, node: Node) -> list[Any]:
        items = self._register_reference(node, [])
        items.extend(self._read_items(node["items"]))
        return items

    def _decode_sequence(self, node: Node) -> Any:
        return SEQUENCE_TYPES[node["type"]](self._read_items(node["items"]))

    def _decode_mapping(self, node: Node) -> Any:
        mapping = self._register_reference(node, MAPPING_TYPES[node["type"]]())
        keys = self._read_items(node["keys"])
        values = self._read_items(node["values"])
        mapping.update(dict(zip(keys, values, strict=True)))  # A Counter would count the pairs themselves.
        return mapping

    def _decode_deque(self, node: Node) -> deque[Any]:
        return deque(self._read_items(node["items"]), node["maxlen"])

    def _decode_texts(self, node: Node) -> list[str | None]:
        return np.array(node["distinct"], object)[self.decode(node["codes"])].tolist()

    def _decode_records(self, node: Node) -> list[tuple[Any, ...]]:
        return list(zip(*map(self._read_items, node["columns"]), strict=True))

    def _decode_scalar(self, node: Node) -> Any:
        return np.dtype(node["dtype"]).type(node["value"])

    def _decode_generator(self, node: Node) -> np.random.Generator:
        state = self.decode(node["state"])
        bit_generator = getattr(np.random, state["bit_generator"])(0)
        bit_generator.state = state
        return np.random.Generator(bit_generator)

    def _decode_cells(self, node: Node) -> np.ndarray:
        items = self._read_items(node["items"])
        return np.fromiter(items, object, len(items)).reshape(node["shape"])

    def _decode_array(self, node: Node) -> np.ndarray:
        return self.encoded.arrays[node["number"]]

    def _decode_bytes(self, node: Node) -> bytes:
        return self.decode(node["array"]).tobytes()

    def _decode_class(self, node: Node) -> Any:
        return Tag(node["tag"])

    def _decode_object(self, node: Node) -> Any:
        versions = {tag: self.encoded.versions[tag] for tag in node["tags"].split()}
        plain = self._register_reference(node, Plain(versions))
        plain.subclass = self.decode(node.get("subclass"))
        plain.state = self._read_state(node)
        self.components.append(plain)
        return plain

    def _decode_pickle(self, node: Node) -> Any:
        return Pickled(self.encoded.files[node["file"]], node["recipe"])


class Decoder(PlainDecoder):
    """Decodes a tree of the current format as live objects.

    A pickle that cannot be loaded is recorded in `failures`. It is replaced by an unfitted estimator if it
    has a recipe, and otherwise by None.

    Parameters
    ----------
    encoded : Encoded
        The graph to decode.
    changed_libraries : collection of str
        The libraries, and "python", whose installed version is not the one that saved the file.
    format_version : int
        The format in which the pickles were written.
    should_discard : callable or None
        Given the components that contain an estimator, returns whether to treat its pickle as a failure.
    """

    def __init__(
        self,
        encoded: Encoded,
        changed_libraries: Collection[str],
        format_version: int,
        should_discard: Callable[[Owners], bool] | None,
    ) -> None:
        super().__init__(encoded)
        self.failures: list[LoadFailure] = []
        self._have_libraries_changed = bool(changed_libraries)
        self._origin = pickles.Origin(format_version, is_same_python="python" not in changed_libraries)
        self._should_discard = should_discard
        self._owners: list[Persistent] = []

    def _decode_class(self, node: Node) -> Any:
        return component(node["tag"])

    def _decode_object(self, node: Node) -> Any:
        if "subclass" in node:
            component_class = self.decode(node["subclass"])
            if component_class is None:
                raise self.failures[-1].error
        else:
            component_class = component(node["tags"].split()[0])
        instance = self._register_reference(node, object.__new__(component_class))
        self._owners.append(instance)
        set_state(instance, self._read_state(node))
        self._owners.pop()
        return instance

    def _decode_pickle(self, node: Node) -> Any:
        recipe = node["recipe"]
        try:
            if recipe and self._should_discard and self._should_discard(tuple(self._owners)):
                raise ValueError("an estimator does not work under the installed libraries")
            value = pickles.loads(self.encoded.files[node["file"]], self._origin)
            if recipe and self._have_libraries_changed and not create_recipe(value):
                name = type(value).__name__
                raise AttributeError(f"the saved {name} lacks a parameter of the installed class")
        except Exception as error:
            self.failures.append(LoadFailure(error, tuple(self._owners), bool(recipe)))
            return build_from_recipe(recipe, self._origin)
        return value
