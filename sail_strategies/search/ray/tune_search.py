"""A search that any Ray Tune searcher and scheduler can drive."""

from dataclasses import replace
from typing import Any, ClassVar

from .._sklearn import HasMethods
from ..backends import BackendSpec
from ..base import MultiFidelitySearch
from ..parameters import POSITIVE_INTEGER, Constraints, inherit_parameters
from ..rung_results import Trial
from ..rungs import HALVING_ZONES, DataZones
from ..study import Study
from .backend import Dispatcher, RayWorkers


@inherit_parameters
class TuneSearchCV(MultiFidelitySearch):
    """Search with Ray Tune: a free worker takes a new candidate without waiting for the others.

    A trial runs on growing samples and reports `score` and `n_rows` after each zone, so a scheduler's
    `training_iteration` counts zones. With more than one worker, the result depends on timing. Tune
    starts new processes for every search, which takes several seconds.

    Parameters
    ----------
    searcher : str or ray.tune.search.Searcher
        "random", "optuna" or another name that Tune knows. Give an instance no space, metric or mode.
    scheduler : str, ray.tune.schedulers.TrialScheduler or None
        "asha", "hyperband", "median" or another name that Tune knows. None gives every trial all the rows.
    n_iter : int
        Distinct candidates to try.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> search = TuneSearchCV(SVC(), {"C": (0.01, 100.0, 9, "log")}, searcher="optuna", scheduler="asha")
    """

    searcher: Any = "random"
    scheduler: Any = "asha"
    n_iter: int = 25
    data_zones: DataZones = HALVING_ZONES
    backend: BackendSpec = "ray"

    _parameter_constraints: ClassVar[Constraints] = {
        "searcher": [str, HasMethods(["suggest"]), HasMethods(["next_trial"])],
        "scheduler": [str, HasMethods(["on_trial_result", "choose_trial_to_run"]), None],
        "n_iter": [POSITIVE_INTEGER],
    }

    def _search(self, study: Study) -> None:
        if not isinstance(study.workers, RayWorkers):
            raise ValueError(f'TuneSearchCV runs on Ray only, but backend is {self.backend!r}. Use "ray".')
        # The driver may be another process, so it fills an empty copy of the study.
        empty_study = replace(study, workers=None, verbose=0)  # type: ignore[arg-type]
        trials = study.workers.call_in_driver(
            _run_in_driver, empty_study, self.searcher, self.scheduler, self.n_iter
        )
        for trial in trials:
            study.record_results(trial.point, trial.rung, trial.results)
        # The first start point is always scored on all rows, so that a small sample alone cannot reject it.
        study.evaluate_points(study.start_points[:1], study.top_rung)


def _run_in_driver(
    dispatcher: Dispatcher, study: Study, searcher: Any, scheduler: Any, n_iter: int
) -> list[Trial]:
    """Run Tune and return the trials. The driver is the only process that has to import Tune."""
    from .tuner import run_tuner

    run_tuner(dispatcher, study, searcher, scheduler, n_iter)
    return study.trials
