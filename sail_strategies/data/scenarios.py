"""Generated streams whose change points are known, built on river's generators."""

import inspect
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, cycle, islice, pairwise
from typing import Any

import pandas as pd
from river.datasets import base, synth

from ..naming import look_up_name
from .schema import TaskName

# The excluded generators have several targets, or end after a few rows.
GENERATORS: dict[str, type] = {
    name: getattr(synth, name)
    for name in synth.__all__
    if name not in ("AnomalySine", "ConceptDriftStream", "Logical")
}
NOISE_POOL_SIZE = 1000
"""A noisy row gets the label of one of this many first rows."""
UNREACHED_ROW = 10**15
CONCEPTS_BY_TASK: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "classification": [("Sine", {"classification_function": index, "has_noise": True}) for index in range(4)],
    "regression": [
        ("Friedman", {}),
        ("FriedmanDrift", {"drift_type": "gra", "position": (0, UNREACHED_ROW)}),
    ],
}
"""The generators and parameters through which `drifting_stream` cycles."""
CLASSIFICATION_NOISE = 0.1


@dataclass(frozen=True)
class Concept:
    """A segment of `rows` rows from the `generator` of that name in `river.datasets.synth`, with `params`.

    Over its first `transition` rows, the probability that a row comes from the previous concept falls to 0.
    """

    generator: str
    rows: int
    params: dict[str, Any] = field(default_factory=dict)
    transition: int = 0

    def __post_init__(self) -> None:
        if self.rows < 1 or not 0 <= self.transition <= self.rows:
            raise ValueError(
                f"rows must be positive and transition from 0 to rows; got {self.rows}, {self.transition}."
            )
        self.build_dataset()

    def build_dataset(self, model_seed: int = 0, sample_seed: int = 0) -> Any:
        """Return the river generator. `model_seed` fixes its rule, and `sample_seed` its rows."""
        generator_class = look_up_name(self.generator, GENERATORS, "generator")
        parameter_names = {name: name for name in inspect.signature(generator_class).parameters}
        seeds = {
            "seed": sample_seed,
            "seed_sample": sample_seed,
            "seed_model": model_seed,
            "seed_tree": model_seed,
        }
        params = {name: seed for name, seed in seeds.items() if name in parameter_names}
        for name, value in self.params.items():
            params[look_up_name(name, parameter_names, f"parameter of {self.generator}")] = value
        return generator_class(**params)


@dataclass(frozen=True)
class Scenario:
    """A sequence of `concepts`. Iterating gives `(X, y)` in batches of `batch_size` rows.

    `noise` is the share of rows that get the label of an earlier row. `seed` fixes the rows.
    """

    concepts: Sequence[Concept]
    seed: int = 0
    noise: float = 0.0
    batch_size: int = 100

    def __post_init__(self) -> None:
        if not self.concepts or self.concepts[0].transition:
            raise ValueError("A scenario needs at least one concept, and the first has no transition.")
        if not 0 <= self.noise <= 1:
            raise ValueError(f"noise is a share of the rows, from 0 to 1; got {self.noise}.")
        signatures = set()
        for concept in self.concepts:
            dataset = concept.build_dataset()
            first_inputs, _ = next(iter(dataset))
            signatures.add((dataset.task == base.REG, frozenset(first_inputs)))
        if len(signatures) > 1:
            raise ValueError("The concepts of a scenario must have the same columns and the same task.")

    @property
    def rows(self) -> int:
        return sum(concept.rows for concept in self.concepts)

    @property
    def change_points(self) -> list[int]:
        """The row at which each concept after the first begins, counting from 0."""
        return list(accumulate(concept.rows for concept in self.concepts[:-1]))

    @property
    def task(self) -> TaskName:
        return "regression" if self.concepts[0].build_dataset().task == base.REG else "classification"

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
        return self.batches(self.batch_size)

    def batches(self, size: int = 100) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
        """Yield `(X, y)` with `size` rows each. The rows are the same on every call, whatever the size."""
        if size < 1:
            raise ValueError(f"A batch has at least one row; got a size of {size}.")
        samples = self._iter_samples()
        for start in range(0, self.rows, size):
            inputs, labels = zip(*islice(samples, size), strict=True)
            index = pd.RangeIndex(start, start + len(labels))
            X = pd.DataFrame(list(inputs), index=index)
            X.columns = [name if isinstance(name, str) else f"x{name}" for name in X.columns]
            yield X, pd.Series(labels, index=index, name="target")

    def frame(self) -> tuple[pd.DataFrame, pd.Series]:
        """Return all rows as one `(X, y)`."""
        return next(self.batches(self.rows))

    def _iter_samples(self) -> Iterator[tuple[dict[Any, Any], Any]]:
        generator = random.Random(self.seed)
        noise_pool: list[Any] = []
        previous_samples: Iterator[Any] = iter(())
        for concept in self.concepts:
            samples = iter(concept.build_dataset(self.seed, generator.getrandbits(32)))
            for row in range(concept.rows):
                is_from_previous = row < concept.transition and generator.randrange(concept.transition) > row
                inputs, label = next(previous_samples if is_from_previous else samples)
                if isinstance(label, bool):
                    label = int(label)
                if len(noise_pool) < NOISE_POOL_SIZE:
                    noise_pool.append(label)
                is_noisy = generator.random() < self.noise
                yield inputs, generator.choice(noise_pool) if is_noisy else label
            previous_samples = samples


def drifting_stream(
    rows: int = 6000,
    *,
    drifts: int = 2,
    task: TaskName = "classification",
    batch_size: int = 100,
    seed: int = 0,
) -> Scenario:
    """Generate a stream for experiments, with evenly spaced abrupt drifts.

    Parameters
    ----------
    rows : int
        The length of the stream.
    drifts : int
        How often the concept changes.
    task : {"classification", "regression"}
        The type of target.
    batch_size : int
        Rows in each batch.
    seed : int
        Fixes the rows.

    Returns
    -------
    Scenario
        An iterable of `(X, y)` batches, whose `change_points` are the rows at which the concept changes.

    Examples
    --------
    >>> stream = drifting_stream(3000)
    >>> stream.change_points
    [1000, 2000]
    >>> X, y = next(iter(stream))
    >>> X.shape
    (100, 4)
    """
    if not 0 <= drifts < rows:
        raise ValueError(f"drifts must be at least 0 and fewer than the {rows} rows; got {drifts}.")
    boundaries = [rows * index // (drifts + 1) for index in range(drifts + 2)]
    definitions = cycle(look_up_name(task, CONCEPTS_BY_TASK, "task"))
    concepts = [
        Concept(generator, end - start, dict(params))
        for (start, end), (generator, params) in zip(pairwise(boundaries), definitions, strict=False)
    ]
    noise = CLASSIFICATION_NOISE if task == "classification" else 0.0
    return Scenario(concepts, seed, noise, batch_size)
