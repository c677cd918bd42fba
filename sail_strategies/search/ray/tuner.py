"""Runs a study with Ray Tune's `Tuner`.

The trials stay on the driver's node and submit their fits as Ray tasks. Tune's files and checkpoints
thus need no shared storage, and fits are scheduled, retried and cancelled as in every other search on Ray.
"""

import copy
import io
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import TrialScheduler, create_scheduler
from ray.tune.search import BasicVariantGenerator, create_searcher

from ..backends import Deadline
from ..encoding import PointEncoder
from ..evaluator import FitTask, FoldResult
from ..optuna_driver import silence_optuna
from ..rung_results import RungResults, Trial
from ..rungs import REDUCTION_FACTOR
from ..sampling import draw_seed, sample_without_replacement
from ..study import Study
from .backend import Dispatcher
from .searcher import METRIC, MODE, DeduplicatingSearcher, TuneResult, build_config, build_param_space

# The `time_attr` of a named scheduler. It grows by REDUCTION_FACTOR per rung, so Tune's rungs match ours.
FIDELITY = "fidelity"
SCHEDULER_ALIASES = {"asha": "async_hyperband", "median": "median_stopping_rule", "bohb": "hb_bohb"}
# Each node has 1.0 of a resource named after it. The trials share this much of it, which limits how many
# run at once. Ray stores resources with four decimals.
NODE_RESOURCE_TOTAL = 0.9
RESOURCE_DECIMALS = 4


@dataclass(kw_only=True)
class FileDeadline(Deadline):
    """Expires once `path` exists. Tune alone would wait for the running fits of a trial that it stops."""

    path: Path

    def get_remaining_seconds(self) -> float:
        return 0 if self.path.exists() else math.inf

    def expire_now(self) -> None:
        self.path.touch()


def run_tuner(dispatcher: Dispatcher, study: Study, searcher: Any, scheduler: Any, n_iter: int) -> None:
    """Record the results of up to `n_iter` distinct candidates in `study`."""
    with (
        silence_optuna() if find_spec("optuna") else nullcontext(),
        tempfile.TemporaryDirectory(prefix="tune", ignore_cleanup_errors=True) as storage_directory,
        redirect_stdout(io.StringIO()),  # Tune prints its progress at any verbosity.
        ThreadPoolExecutor(1) as executor,  # On the main thread, Tune would intercept Ctrl-C.
    ):
        scheduler = _make_scheduler(scheduler, study.top_rung)
        searcher = _make_searcher(searcher, draw_seed(study.rng))
        if study.space.size == 1:
            return
        encoder = PointEncoder(study.space)
        random_points = sample_without_replacement(study.space, n_iter, study.rng)
        points = list(dict.fromkeys([*study.start_points, *random_points]))[:n_iter]
        if isinstance(searcher, BasicVariantGenerator):  # Population-based training accepts no other class.
            searcher = BasicVariantGenerator([build_config(encoder, point) for point in points])
            param_space = build_param_space(encoder, use_categorical=True)
        else:
            searcher = DeduplicatingSearcher(study, searcher, points)
            param_space = {}
        deadline = FileDeadline(path=Path(storage_directory, "stop"))
        recorder = ResultRecorder(study, n_iter, deadline)
        tuner = tune.Tuner(
            _build_trainable(dispatcher, study, encoder, deadline),
            param_space=param_space,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=len(points),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(storage_directory).name,
                storage_path=storage_directory,
                stop=recorder,
                callbacks=[recorder],
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(fail_fast=True),
            ),
        )
        try:
            errors = executor.submit(tuner.fit).result().errors
        finally:
            deadline.expire_now()
    if errors:
        raise getattr(errors[0], "cause", errors[0])


def _build_trainable(
    dispatcher: Dispatcher, study: Study, encoder: PointEncoder, deadline: FileDeadline
) -> Any:
    """Return `RungTrainable` bound to its context, with resources that allow one trial per concurrent fit."""
    row_counts = [rung.row_count for rung in study.rungs]
    context = TrialContext(dispatcher, encoder, deadline, row_counts, study.rung_results)
    node_resource = f"node:{ray.util.get_node_ip_address()}"
    amount = round(NODE_RESOURCE_TOTAL / dispatcher.get_concurrency(), RESOURCE_DECIMALS)
    resources = tune.PlacementGroupFactory([{node_resource: max(amount, 10**-RESOURCE_DECIMALS)}])
    return tune.with_resources(tune.with_parameters(RungTrainable, context=context), resources)


def _make_searcher(searcher: Any, seed: int) -> Any:
    """Return a copy of `searcher`, or create the one that it names."""
    if not isinstance(searcher, str):
        return copy.deepcopy(searcher)
    try:  # Tune passes on only the keywords that the searcher accepts.
        return create_searcher(searcher, seed=seed, random_state=seed, random_state_seed=seed)
    except AssertionError as error:  # Tune's searchers assert that their package is installed.
        raise ImportError(str(error)) from error


def _make_scheduler(scheduler: Any, top_rung: int) -> TrialScheduler:
    """Return a copy of `scheduler`, or create the one that it names, with the metric and mode set."""
    if scheduler is None or isinstance(scheduler, str):
        name = scheduler or "fifo"
        scheduler = create_scheduler(
            SCHEDULER_ALIASES.get(name, name),
            time_attr=FIDELITY,
            max_t=REDUCTION_FACTOR**top_rung,
            grace_period=1,
            reduction_factor=REDUCTION_FACTOR,
        )
    scheduler = copy.deepcopy(scheduler)
    if not scheduler.set_search_properties(METRIC, MODE):
        raise ValueError("scheduler has its own metric or mode. Omit both; the search sets them.")
    return scheduler


@dataclass(frozen=True)
class TrialContext:
    """What every trial of a search needs. The lists are indexed by rung."""

    dispatcher: Dispatcher
    encoder: PointEncoder
    deadline: FileDeadline
    row_counts: list[int]
    rung_results: list[RungResults]


class RungTrainable(tune.Trainable):
    """A Tune trial, which scores its candidate in the next rung at each step."""

    def setup(self, config: dict[str, Any], **parameters: Any) -> None:
        self._context: TrialContext = parameters["context"]

    def step(self) -> TuneResult:
        context = self._context
        top_rung = len(context.row_counts) - 1
        trial = Trial(context.encoder.decode_point(self.config), rung=min(self.iteration, top_rung))
        results = context.rung_results[trial.rung]
        tasks = [FitTask(trial.point, trial.rung, fold) for fold in results.folds]
        for task, result in context.dispatcher.run_tasks(tasks, context.deadline).items():
            results.add_result(trial, task.fold, result)
        score = results.get_mean_score(trial) if results.is_complete(trial) else math.nan
        fields_by_fold = {fold: vars(result) for fold, result in trial.results.items()}
        return {
            METRIC: score,
            "n_rows": context.row_counts[trial.rung],
            FIDELITY: REDUCTION_FACTOR**trial.rung,
            "done": trial.rung == top_rung or not math.isfinite(score),
            "evaluation": [trial.point, trial.rung, fields_by_fold],  # Tune flattens dicts, but not lists.
        }

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Return a minimal checkpoint. The only state is `iteration`, which Tune saves."""
        return {"iteration": self.iteration}

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Do nothing, because Tune has restored `iteration`."""


class ResultRecorder(tune.Stopper, tune.Callback):
    """Stores each result in `study`, and stops Tune when the time budget elapses or a warm start stalls."""

    def __init__(self, study: Study, budget: int, deadline: FileDeadline) -> None:
        self._study = study
        self._budget = budget
        self._deadline = deadline

    def __call__(self, trial_id: str, result: TuneResult) -> bool:
        point, rung, fields_by_fold = result["evaluation"]
        results = {fold: FoldResult(**fields) for fold, fields in fields_by_fold.items()}
        self._study.record_results(point, rung, results)
        return False

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._study.finish_candidate(PointEncoder(self._study.space).decode_point(trial.config))

    def stop_all(self) -> bool:
        if self._study.deadline.is_expired() or self._study.has_stalled(self._budget):
            self._deadline.expire_now()
        return self._deadline.is_expired()
