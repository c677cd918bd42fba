"""Encodes points as named numbers, which is the form in which Optuna and Ray Tune propose candidates."""

from collections.abc import Mapping
from typing import NamedTuple

from .space import Point, Space

GRID_DIMENSION = "grid"


class Dimension(NamedTuple):
    """The number of indices of one encoded dimension, and whether they are ordered."""

    size: int
    ordered: bool


class PointEncoder:
    """Converts between the points of `space` and mappings from dimension names to indices.

    With several grids, dimension "grid" selects the grid, and "1.C" is axis C of grid 1.
    """

    def __init__(self, space: Space) -> None:
        self._shapes = space.shapes
        self._has_several_grids = len(space.grids) > 1
        self._names_by_grid: list[list[str]] = []
        self.dimensions: dict[str, Dimension] = {}
        if self._has_several_grids:
            self.dimensions[GRID_DIMENSION] = Dimension(len(space.grids), ordered=False)
        for grid, axes in enumerate(space.grids):
            prefix = f"{grid}." if self._has_several_grids else ""
            dimensions = {prefix + axis.name: Dimension(len(axis), axis.ordered) for axis in axes}
            self._names_by_grid.append(list(dimensions))
            self.dimensions.update(dimensions)

    def encode_point(self, point: Point) -> dict[str, int]:
        """Return the indices of `point` by name, without the dimensions of the other grids."""
        indices = dict(zip(self._names_by_grid[point.grid], point.indices, strict=True))
        return {GRID_DIMENSION: point.grid, **indices} if self._has_several_grids else indices

    def decode_point(self, coordinates: Mapping[str, float]) -> Point:
        """Return the point at `coordinates`, which are truncated to integers and clipped to the grid."""
        grid = _clip_index(coordinates[GRID_DIMENSION], len(self._shapes)) if self._has_several_grids else 0
        values = [coordinates[name] for name in self._names_by_grid[grid]]
        return Point(grid, tuple(map(_clip_index, values, self._shapes[grid])))


def _clip_index(coordinate: float, size: int) -> int:
    return min(max(int(coordinate), 0), size - 1)
