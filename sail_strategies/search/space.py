"""The search space: the values of each parameter, and the grids of candidates that they form."""

import inspect
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

MAX_AXIS_VALUES = 100_000  # Every value of an axis is held in memory.
MAX_CANDIDATE_COUNT = 10**18  # Random sampling needs the flat index of a candidate to fit in int64.
DISTRIBUTION_QUANTILE_COUNT = 101  # Odd, so that the center of the axis is the median.
MAX_VALUES_IN_MESSAGE = 12
SUPPORTED_FORMS = (
    'a list, (low, high, num), (low, high, num, "log"), a dict of those four, or a scipy distribution'
)

Params = dict[str, Any]
ParamGrid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Axis:
    """The distinct values of one parameter. If `ordered`, adjacent indices hold similar values."""

    name: str
    values: tuple[Any, ...]
    ordered: bool

    @classmethod
    def from_spec(cls, name: str, spec: Any) -> "Axis":
        """Build the axis of parameter `name` from `spec`, which has one of the `SUPPORTED_FORMS`."""
        values_by_key = {_get_identity_key(value): value for value in _expand_spec(name, spec)}
        values = list(values_by_key.values())
        numbers = [value for value in values if _is_number(value)]
        # None among numbers nearly always means "no limit", as in max_depth, so it sorts last.
        unlimited = [value for value in values if value is None]
        if len(numbers) > 1 and len(numbers) + len(unlimited) == len(values):
            return cls(name, (*sorted(numbers), *unlimited), ordered=True)
        return cls(name, tuple(values), ordered=False)

    def __len__(self) -> int:
        return len(self.values)

    def find_index(self, value: Any) -> int | None:
        """Return the index of `value`, or None. `value` may be a copy made in another process."""
        for get_key in (_get_identity_key, _describe_value):
            requested_key = get_key(value)
            for index, axis_value in enumerate(self.values):
                if get_key(axis_value) == requested_key:
                    return index
        return None


class Point(NamedTuple):
    """A candidate: the index of its grid, and its index on each axis of that grid."""

    grid: int
    indices: tuple[int, ...]


class Space:
    """The candidates that `param_grid` describes. `grids[i]` holds the axes of grid `i`, sorted by name."""

    def __init__(self, param_grid: ParamGrid) -> None:
        grid_specs = [param_grid] if isinstance(param_grid, Mapping) else param_grid
        if not (isinstance(grid_specs, Sequence) and grid_specs and all(map(_is_grid, grid_specs))):
            raise ValueError(
                f"param_grid is {param_grid!r}; expected a dict from parameter names to values, "
                "or a non-empty list of such dicts."
            )
        self.grids = [tuple(Axis.from_spec(name, spec[name]) for name in sorted(spec)) for spec in grid_specs]
        self.shapes = [tuple(map(len, axes)) for axes in self.grids]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)
        if self.size > MAX_CANDIDATE_COUNT:
            raise ValueError(
                f"param_grid has about 1e{math.log10(self.size):.0f} candidates; the limit is "
                f"{MAX_CANDIDATE_COUNT:.0e}. Search fewer parameters or fewer values."
            )

    def __iter__(self) -> Iterator[Point]:
        for grid, shape in enumerate(self.shapes):
            for indices in itertools.product(*map(range, shape)):
                yield Point(grid, indices)

    def get_candidate_params(self, point: Point) -> Params:
        """Return the estimator parameters of `point`."""
        axes = self.grids[point.grid]
        return {axis.name: axis.values[index] for axis, index in zip(axes, point.indices, strict=True)}

    def get_cache_key(self, point: Point) -> Hashable:
        """Return the cache key of `point`. Equal candidates in different grids have the same key."""
        return tuple(
            (name, _get_identity_key(value)) for name, value in self.get_candidate_params(point).items()
        )

    def find_point(self, params: Any) -> Point:
        """Return the point that has `params`, or raise a ValueError that names the mismatch."""
        if not isinstance(params, Mapping):
            raise ValueError(f"A start point is {params!r}; expected a dict of parameters.")
        names_by_grid = [[axis.name for axis in axes] for axes in self.grids]
        mismatch = f"it must set exactly {' or '.join(map(str, names_by_grid))}"
        for grid, axes in enumerate(self.grids):
            if set(params) != set(names_by_grid[grid]):
                continue
            indices = [axis.find_index(params[axis.name]) for axis in axes]
            if None not in indices:
                return Point(grid, tuple(index for index in indices if index is not None))
            axis = axes[indices.index(None)]
            mismatch = f"{axis.name} must be one of {_format_values(axis.values)}"
        raise ValueError(f"The start point {params!r} is not in param_grid: {mismatch}.")

    def get_center(self, grid: int) -> Point:
        """Return the center of `grid`, with the first value of each unordered axis."""
        return Point(grid, tuple(len(axis) // 2 if axis.ordered else 0 for axis in self.grids[grid]))

    def list_centers(self) -> list[Point]:
        """Return the center of every grid."""
        return [self.get_center(grid) for grid in range(len(self.grids))]

    def from_unit_cube(self, grid: int, samples: np.ndarray) -> list[Point]:
        """Map each row of `samples`, in [0, 1), to a point of `grid`. All values are equally likely."""
        shape = self.shapes[grid]
        indices = (samples[:, : len(shape)] * shape).astype(int)
        return [Point(grid, tuple(row)) for row in indices.tolist()]

    def compute_distance(self, first: Point, second: Point) -> float:
        """Return the Euclidean distance between two points.

        Ordered axes are scaled to 0..1, and different values of an unordered axis are 1 apart.
        Points of different grids are farther apart than any two points of one of those grids.
        """
        if first.grid != second.grid:
            return math.sqrt(1 + max(len(first.indices), len(second.indices)))
        differences = []
        axes = self.grids[first.grid]
        for axis, first_index, second_index in zip(axes, first.indices, second.indices, strict=True):
            if axis.ordered:
                differences.append((first_index - second_index) / (len(axis) - 1))
            else:
                differences.append(0.0 if first_index == second_index else 1.0)
        return math.hypot(*differences)

    @property
    def smallest_step(self) -> float:
        """The smallest distance between adjacent values of any ordered axis."""
        steps = [1 / (len(axis) - 1) for axes in self.grids for axis in axes if axis.ordered]
        return min(steps, default=1.0)


def _format_values(values: Sequence[Any]) -> str:
    text = ", ".join(map(repr, values[:MAX_VALUES_IN_MESSAGE]))
    return f"{text}, ..." if len(values) > MAX_VALUES_IN_MESSAGE else text


def _get_identity_key(value: Any) -> object:
    """Return a key that two values share only if they are certainly equivalent."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        # The type matters: max_features=1 is one column and max_features=1.0 is all columns.
        return type(value), value
    return id(value)


def _describe_value(value: Any) -> Any:
    """Return a comparable description of `value` by type and parameters, without identity or fitted state."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.12g}"
    if isinstance(value, str | bytes | bool | None):
        return repr(value)
    if isinstance(value, Mapping):
        return {key: _describe_value(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return set(value)
    if isinstance(value, Sequence):
        return [_describe_value(item) for item in value]
    if inspect.isfunction(value):
        code = value.__code__
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [item for item in (*code.co_consts, *captured) if isinstance(item, str | Real)]
        return value.__qualname__, code.co_code, code.co_names, constants
    if inspect.isclass(value) or inspect.isroutine(value):
        return value.__qualname__
    if hasattr(value, "get_params"):
        return type(value).__qualname__, _describe_value(value.get_params(deep=False))
    # river keeps each constructor argument in an attribute of the same name.
    argument_names = inspect.signature(type(value).__init__).parameters
    arguments = {name: getattr(value, name) for name in argument_names if hasattr(value, name)}
    return type(value).__qualname__, _describe_value(arguments) or repr(value).partition(" at 0x")[0]


def _is_grid(spec: Any) -> bool:
    return isinstance(spec, Mapping) and all(isinstance(name, str) for name in spec)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def _is_range(spec: Any) -> bool:
    """Return whether `spec` is a tuple `(low, high, num)` or `(low, high, num, "log")`."""
    if not isinstance(spec, tuple) or len(spec) < 3 or not all(map(_is_number, spec[:3])):
        return False
    if len(spec) == 3:
        return isinstance(spec[2], Integral)
    return spec[3:] == ("log",)


def _expand_spec(name: str, spec: Any) -> Sequence[Any]:
    """Return the values that `spec` describes for parameter `name`."""
    if _is_range(spec):
        low, high, num = spec[:3]
        return _expand_range(name, low, high, num, log=spec[-1] == "log")
    if isinstance(spec, Mapping) and set(spec) - {"log"} == {"low", "high", "num"}:
        return _expand_range(name, **spec)
    if hasattr(spec, "ppf"):
        probabilities = (np.arange(DISTRIBUTION_QUANTILE_COUNT) + 0.5) / DISTRIBUTION_QUANTILE_COUNT
        is_discrete = hasattr(spec, "pmf")
        return spec.ppf(probabilities).astype(int if is_discrete else float).tolist()
    if getattr(spec, "ndim", None) == 1:
        spec = spec.tolist()
    if isinstance(spec, str | bytes) or not isinstance(spec, Sequence):
        raise ValueError(
            f"The values of {name!r} are {spec!r}; expected {SUPPORTED_FORMS}. Put a single value in a list."
        )
    _check_value_count(name, len(spec))
    return spec


def _expand_range(name: str, low: float, high: float, num: int, log: bool = False) -> list[Any]:
    """Return `num` evenly spaced values from `low` to `high`, rounded if both bounds are integers."""
    has_finite_bounds = all(_is_number(bound) and math.isfinite(bound) for bound in (low, high))
    if not (has_finite_bounds and isinstance(num, Integral) and isinstance(log, bool) and low <= high):
        raise ValueError(
            f"The range of {name!r} has low={low!r}, high={high!r}, num={num!r}, log={log!r}; expected "
            "finite numbers low <= high, an integer num and a boolean log. To give values, use a list."
        )
    if log and low <= 0:
        raise ValueError(f"The log-scaled range of {name!r} starts at {low!r}; it must start above 0.")
    _check_value_count(name, int(num))
    values = np.geomspace(low, high, num) if log else np.linspace(low, high, num)
    if isinstance(low, Integral) and isinstance(high, Integral):
        values = values.round().astype(int)
    return values.tolist()


def _check_value_count(name: str, value_count: int) -> None:
    if not 1 <= value_count <= MAX_AXIS_VALUES:
        raise ValueError(f"{name!r} has {value_count:,} values; expected from 1 to {MAX_AXIS_VALUES:,}.")
