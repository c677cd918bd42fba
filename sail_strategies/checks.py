"""A conformance check that authors can run on their own strategies."""

import pickle
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from river import linear_model, optim, preprocessing
from sklearn.linear_model import SGDClassifier, SGDRegressor

from .auto_pipeline import SAILAutoPipeline
from .data.schema import TaskName

SEARCH_ROWS = 200
"""The `search_data_size` of the checked models. It is small so that the check is quick."""
SEARCH_FOLDS = 2
"""The fewest that a search accepts. Most of the check's time is spent in searches."""
BATCH_ROWS = 50
CONCEPT_BATCHES = 16
"""The batches before the concept reverses, and after: four searches' worth of rows."""
BATCHES_BETWEEN_SAVES = 3
"""It is no divisor of a search's batches, so that the saves fall in different states."""
MIN_MEMORY_CHECK_ROWS = 4000
"""The rows after which every bounded buffer, such as that of the recent metrics, is full."""
MAX_RETAINED_FRACTION = 0.75
"""Growth by this fraction of the new rows' size means that they are kept. The window varies far less."""

Batches = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class CheckedTask:
    """What the checks need to know about one task.

    Attributes
    ----------
    name : str
        The value for `task`.
    river_model, sklearn_model : type
        An incremental linear model of each library.
    make_labels : callable
        Converts the stream's numeric signal to labels.
    compute_score : callable
        The task's default metric, as a function of the labels and the predictions.
    """

    name: TaskName
    river_model: type
    sklearn_model: type
    make_labels: Callable[[np.ndarray], np.ndarray]
    compute_score: Callable[[np.ndarray, np.ndarray], float]


CHECKED_TASKS = (
    CheckedTask(
        "classification",
        linear_model.LogisticRegression,
        SGDClassifier,
        make_labels=lambda signal: (signal > 0).astype(int),
        compute_score=lambda y, predictions: (y == predictions).mean(),
    ),
    CheckedTask(
        "regression",
        linear_model.LinearRegression,
        SGDRegressor,
        make_labels=lambda signal: signal,
        compute_score=lambda y, predictions: np.abs(y - predictions).mean(),
    ),
)


def check_strategy(strategy: Any) -> None:
    """Check a strategy's guarantees, for classification and regression, on a stream whose concept reverses.

    Parameters
    ----------
    strategy : str, type or PipelineStrategy
        Its name, its class or an instance.

    Raises
    ------
    AssertionError
        The message names the violated rule. A malformed list of actions raises a ValueError instead.
    """
    for task in CHECKED_TASKS:
        reference = ReferenceRun(strategy, task)
        for check in CHECKS:
            if not check(reference):
                raise AssertionError(f"{check.__name__} failed for {task.name}. The rule: {check.__doc__}")


class ReferenceRun:
    """An ordinary run of `strategy` on the stream for `task`, with which the checks compare their own runs.

    Attributes
    ----------
    batches : list of (X, y)
        The stream.
    model : SAILAutoPipeline
        The model after the run.
    labels, predictions : ndarray
        For all rows after the first batch.
    """

    def __init__(self, strategy: Any, task: CheckedTask) -> None:
        self.strategy = strategy
        self.task = task
        self.batches = _generate_batches(task)
        self.labels = np.concatenate([y for _, y in self.batches[1:]])
        self.model = self.create_model()
        self.predictions = _predict_then_train(self.model, self.batches)

    def create_model(self) -> SAILAutoPipeline:
        """Return an unfitted model with the settings of this run."""
        model_class = self.task.river_model
        return SAILAutoPipeline(
            preprocessing.StandardScaler() | model_class(optim.SGD(0.05)),
            {f"{model_class.__name__}__l2": [0.0, 0.01]},
            self.strategy,
            search_method_params={"cv": SEARCH_FOLDS},
            search_data_size=SEARCH_ROWS,
            task=self.task.name,
            random_state=0,
        )


def check_test_then_train(reference: ReferenceRun) -> bool:
    """Every row after the first batch is predicted, and is scored exactly once, on that prediction."""
    model = reference.model
    expected_score = reference.task.compute_score(reference.labels, reference.predictions)
    is_scored_once = model.strategy.cumulative_scorer.row_count == len(reference.labels)
    return is_scored_once and bool(np.isclose(model.progressive_score, expected_score))


def check_recovery(reference: ReferenceRun) -> bool:
    """At the end of the stream, the error is less than half of the error just after the concept reversed."""
    errors = np.abs(reference.predictions - reference.labels)
    change_index = (CONCEPT_BATCHES - 1) * BATCH_ROWS
    error_after_change = errors[change_index : change_index + BATCH_ROWS].mean()
    return bool(errors[-2 * BATCH_ROWS :].mean() < error_after_change / 2)


def check_predict_is_pure(reference: ReferenceRun) -> bool:
    """A prediction does not depend on the other rows in the call, their order, or earlier calls."""
    model = reference.create_model().train(*reference.batches[0])
    sampled_indices = [0, 7]
    batch_predictions = []
    single_predictions = []
    for X, y in reference.batches[1:]:
        batch_predictions.append(model.predict(X[::-1])[::-1])
        single_predictions.append([model.predict(X[[index]])[0] for index in sampled_indices])
        model.train(X, y)
    is_independent = np.allclose(np.array(batch_predictions)[:, sampled_indices], single_predictions)
    return is_independent and np.allclose(np.concatenate(batch_predictions), reference.predictions)


def check_seed_fixes_everything(reference: ReferenceRun) -> bool:
    """Runs with the same seed are equal, and change neither the global random state nor their arguments."""
    model = reference.create_model()

    def serialize_external_state() -> bytes:
        random_states = random.getstate(), np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random_states, model.pipeline, model.pipeline_params_grid))

    state_before = serialize_external_state()
    predictions = _predict_then_train(model, reference.batches)
    is_equal = np.array_equal(predictions, reference.predictions) and model.events == reference.model.events
    return is_equal and serialize_external_state() == state_before


def check_resume(reference: ReferenceRun) -> bool:
    """A run that is repeatedly saved and loaded equals the uninterrupted run."""
    batches = reference.batches
    model = reference.create_model().train(*batches[0])
    predictions = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        for start in range(1, len(batches), BATCHES_BETWEEN_SAVES):
            model.save_model(path)
            model = SAILAutoPipeline.load_model(path)
            predictions.append(_predict_then_train(model, batches[start : start + BATCHES_BETWEEN_SAVES]))
    return np.array_equal(np.concatenate(predictions), reference.predictions)


def check_memory_is_bounded(reference: ReferenceRun) -> bool:
    """Once the window is full, the size of the strategy stops growing with the stream."""
    model = reference.create_model()
    model.set_params(pipeline=reference.task.sklearn_model(), pipeline_params_grid=None)
    model.train(*reference.batches[0])
    X, y = (np.concatenate(arrays) for arrays in zip(*reference.batches[:CONCEPT_BATCHES], strict=True))

    def measure_size_at(row_count: int) -> int:
        while model.rows_seen < row_count:
            model.train(X.copy(), y)
        return len(cloudpickle.dumps(model.strategy))

    warm_up_rows = max(MIN_MEMORY_CHECK_ROWS, 2 * model.strategy.window.capacity)
    added_rows = 2 * warm_up_rows
    size_before = measure_size_at(warm_up_rows)
    size_after = measure_size_at(warm_up_rows + added_rows)
    return size_after - size_before < MAX_RETAINED_FRACTION * added_rows * X[0].nbytes


CHECKS = (
    check_test_then_train,
    check_recovery,
    check_predict_is_pure,
    check_seed_fixes_everything,
    check_resume,
    check_memory_is_bounded,
)


def _generate_batches(task: CheckedTask) -> Batches:
    """Return a stream whose signal is the noisy sum of four columns, and changes its sign halfway."""
    generator = np.random.default_rng(0)
    batches = []
    for sign in [1] * CONCEPT_BATCHES + [-1] * CONCEPT_BATCHES:
        X = generator.normal(size=(BATCH_ROWS, 4))
        signal = sign * X.sum(axis=1) + generator.normal(0, 0.3, BATCH_ROWS)
        batches.append((X, task.make_labels(signal)))
    return batches


def _predict_then_train(model: SAILAutoPipeline, batches: Batches) -> np.ndarray:
    """Run `model` on `batches`, and return its predictions for those that it could predict."""
    predictions = []
    for X, y in batches:
        if model.is_fitted:
            predictions.append(model.predict(X))
        model.train(X, y)
    return np.concatenate(predictions)
