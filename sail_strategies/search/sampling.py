"""Random and space-filling samples of the points of a search space."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.stats import qmc

from .space import Point, Space

SEED_LIMIT = 2**31  # Exclusive upper bound of a seed that every library accepts.
POOL_POINTS_PER_START = 10  # Size of the pool from which `select_start_points` picks distant points.


def _sample_sobol(count: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the next power of two, as the Sobol sequence requires, and keep the first `count` rows."""
    return qmc.Sobol(dimensions, seed=rng).random_base2((count - 1).bit_length())[:count]


# Each function returns `count` rows in the unit cube.
DESIGNS: dict[str, Callable[[int, int, np.random.Generator], np.ndarray]] = {
    "random": lambda count, dimensions, rng: rng.random((count, dimensions)),
    "latin_hypercube": lambda count, dimensions, rng: qmc.LatinHypercube(dimensions, seed=rng).random(count),
    "sobol": _sample_sobol,
    "halton": lambda count, dimensions, rng: qmc.Halton(dimensions, seed=rng).random(count),
}


def draw_seed(rng: np.random.Generator) -> int:
    """Draw an integer seed for another library's random number generator."""
    return int(rng.integers(SEED_LIMIT))


def sample_design(space: Space, design: str, count_per_grid: int, rng: np.random.Generator) -> list[Point]:
    """Draw up to `count_per_grid` distinct points of each grid by `design`, with the grids interleaved."""
    points_by_grid = []
    for grid, shape in enumerate(space.shapes):
        samples = DESIGNS[design](count_per_grid, max(len(shape), 1), rng)
        points_by_grid.append(space.from_unit_cube(grid, samples))
    interleaved = itertools.chain.from_iterable(zip(*points_by_grid, strict=True))
    return list(dict.fromkeys(interleaved))


def sample_without_replacement(
    space: Space, count_per_grid: int, rng: np.random.Generator
) -> Iterator[Point]:
    """Yield up to `count_per_grid` uniformly drawn points of each grid, with the grids interleaved."""
    draws_by_grid = [rng.choice(size, min(count_per_grid, size), replace=False) for size in space.sizes]
    for flat_indices in itertools.zip_longest(*draws_by_grid):
        for grid in rng.permutation(len(flat_indices)).tolist():
            if flat_indices[grid] is not None:
                indices = np.unravel_index(flat_indices[grid], space.shapes[grid])
                yield Point(grid, tuple(map(int, indices)))


def get_nearest_distance(space: Space, point: Point, others: Sequence[Point]) -> float:
    """Return the distance from `point` to the nearest of `others`."""
    return min(space.compute_distance(point, other) for other in others)


def select_start_points(
    space: Space, given: Sequence[Point], count: int, rng: np.random.Generator
) -> list[Point]:
    """Return up to `count` points: `given`, then the grid centers, then greedy maximin picks."""
    selected = list(dict.fromkeys([*given, *space.list_centers()]))[:count]
    if len(selected) == count:
        return selected
    samples = sample_design(space, "halton", POOL_POINTS_PER_START * count, rng)
    pool = [point for point in samples if point not in selected]
    while pool and len(selected) < count:
        farthest = max(pool, key=lambda point: get_nearest_distance(space, point, selected))
        selected.append(farthest)
        pool.remove(farthest)
    return selected
