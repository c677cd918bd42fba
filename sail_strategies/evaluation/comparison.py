"""Several models on one stream, side by side."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import joblib
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from .loop import prequential
from .result import Evaluation
from .scores import convert_to_loss
from .variants import build_variants, validate_models

DETECTION_KEYS = ("changes", "detected", "missed", "false_alarms", "detection_delay")


@dataclass(eq=False)
class Comparison:
    """The result of `compare`. Each table holds the runs' own tables, with a `run` column in front.

    Attributes
    ----------
    runs : dict of Evaluation
        By name, the best score first.
    settings : dict of dict
        By name, the entities, time column and effort that each run ended with.
    """

    runs: dict[str, Evaluation]
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        losses = {name: convert_to_loss(run.score, run.bigger_is_better) for name, run in self.runs.items()}
        self.runs = {name: self.runs[name] for name in sorted(losses, key=losses.__getitem__)}

    @property
    def best(self) -> str:
        """The name of the run with the best first score. Of several with that score, it is the first."""
        return next(iter(self.runs))

    @property
    def summary(self) -> pd.DataFrame:
        """One row for each run: its scores, the baseline's first score, its cost and its alarms."""
        return pd.DataFrame([_build_summary_row(name, run) for name, run in self.runs.items()])

    @property
    def scores(self) -> pd.DataFrame:
        """`Evaluation.scores` of every run."""
        return self._stack_tables("scores")

    @property
    def events(self) -> pd.DataFrame:
        """`Evaluation.events` of every run."""
        return self._stack_tables("events")

    @property
    def cost(self) -> pd.DataFrame:
        """`Evaluation.cost` of every run."""
        return self._stack_tables("cost")

    def _stack_tables(self, attribute: str) -> pd.DataFrame:
        tables = {name: getattr(run, attribute) for name, run in self.runs.items()}
        return pd.concat(tables, names=["run"]).reset_index("run").reset_index(drop=True)

    def __repr__(self) -> str:
        return self.summary.to_string(index=False)

    def _repr_html_(self) -> str:
        return self.summary.to_html(index=False, border=0)


def compare(
    data: Any,
    *,
    strategies: Iterable[Any] | None = None,
    detectors: Iterable[Any] | None = None,
    model: SAILAutoPipeline | None = None,
    models: Mapping[str, SAILAutoPipeline] | None = None,
    n_jobs: int = -1,
    on_finish: Callable[[str, Evaluation], object] | None = None,
    **options: Any,
) -> Comparison:
    """Run a fresh clone of each model over the same stream.

    Parameters
    ----------
    data, options
        As for `iter_prequential`. An iterator is read into memory first, since every run needs it;
        a file, or a function that returns the stream, is read by each run as it goes.
    strategies, detectors
        Names, classes or instances. Given both, every pair runs; given neither, every built-in strategy
        that can use the model's pipeline.
    model
        The settings that the runs share.
    models
        Instead of the three above: the models themselves, by name.
    n_jobs
        Runs at a time, each in a process of its own; -1 uses every core.
    on_finish
        Called with each run's name and record, as it ends.

    Returns
    -------
    Comparison
        The runs, the best first.
    """
    if models is None:
        base_model = SAILAutoPipeline(random_state=0) if model is None else model
        models = build_variants(base_model, strategies, detectors)
    elif any(argument is not None for argument in (strategies, detectors, model)):
        raise ValueError("Pass either models, or strategies and detectors to vary one model by; not both.")
    models = validate_models(models)
    if isinstance(data, Iterator):
        data = list(data)

    worker_count = min(joblib.effective_n_jobs(n_jobs), len(models))
    parallel = joblib.Parallel(worker_count, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    jobs = (joblib.delayed(_evaluate_model)(name, model, data, options) for name, model in models.items())
    runs = {}
    settings = {}
    for name, run, effective_settings in parallel(jobs):
        runs[name] = run
        settings[name] = effective_settings
        if on_finish:
            on_finish(name, run)
    return Comparison({name: runs[name] for name in models}, settings)


def get_effective_settings(model: SAILAutoPipeline) -> dict[str, Any]:
    """Return the entities, time column and effort that `model` was given or has inferred."""
    return {"entities": model.entities_, "time_column": model.time_column_, "effort": model.effort}


def _evaluate_model(
    name: str, model: SAILAutoPipeline, data: Any, options: dict[str, Any]
) -> tuple[str, Evaluation, dict[str, Any]]:
    try:
        run = prequential(model, data, **{"resumable": False, **options})
    except Exception as error:
        error.add_note(f"This happened in the run {name!r}.")
        raise
    return name, run, get_effective_settings(model)


def _build_summary_row(name: str, run: Evaluation) -> dict[str, Any]:
    summary = run.summary()
    return {
        "run": name,
        **summary["metrics"],
        "baseline": summary["baseline"].get(run.metric),
        "cpu_seconds": summary["cpu_seconds"],
        "drifts": summary["events"].get("drift", 0),
        "searches": summary["events"].get("search", 0),
        **{key: summary[key] for key in DETECTION_KEYS if key in summary},
    }
