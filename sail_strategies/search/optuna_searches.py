"""The searches that use Optuna: one class, and presets for common pairs of sampler and pruner."""

from typing import Any, ClassVar

import numpy as np

from ._sklearn import HasMethods, StrOptions
from .base import MultiFidelitySearch
from .folds import Rung, SplitData
from .optuna_driver import OptunaDriver, silence_optuna
from .parameters import POSITIVE_INTEGER, Constraints, inherit_parameters
from .rungs import HALVING_ZONES, DataZones
from .study import Study


@inherit_parameters
class OptunaSearchCV(MultiFidelitySearch):
    """Search with an Optuna sampler and, optionally, a pruner that stops candidates on samples of the rows.

    Parameters
    ----------
    sampler : {"tpe", "cmaes", "qmc", "gp", "random"} or an Optuna sampler
        An instance is copied, and keeps its own seed.
    pruner : {"median", "successive_halving", "hyperband"}, an Optuna pruner or None
        Zones are reported as steps 1, 3, 9 and so on. Without a pruner every candidate gets all the data.
    n_iter : int
        Distinct candidates to try.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 3]}
    >>> search = OptunaSearchCV(tree, grid, sampler="qmc", random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """

    sampler: Any = "tpe"
    pruner: Any = None
    n_iter: int = 25
    data_zones: DataZones = HALVING_ZONES

    _parameter_constraints: ClassVar[Constraints] = {
        "sampler": [StrOptions({"tpe", "cmaes", "qmc", "gp", "random"}), HasMethods(["sample_relative"])],
        "pruner": [StrOptions({"median", "successive_halving", "hyperband"}), HasMethods(["prune"]), None],
        "n_iter": [POSITIVE_INTEGER],
    }

    def _build_rungs(self, data: SplitData, rng: np.random.Generator) -> list[Rung]:
        return [data.full_rung] if self.pruner is None else super()._build_rungs(data, rng)

    def _search(self, study: Study) -> None:
        with silence_optuna():
            OptunaDriver(study, self.sampler, self.pruner, self.n_iter).run_trials()


@inherit_parameters
class CMAESSearchCV(OptunaSearchCV):
    """The covariance matrix adaptation evolution strategy."""

    sampler: Any = "cmaes"


@inherit_parameters
class QMCSearchCV(OptunaSearchCV):
    """A scrambled Sobol sequence."""

    sampler: Any = "qmc"


@inherit_parameters
class GPSearchCV(OptunaSearchCV):
    """Optuna's Gaussian process, which needs PyTorch."""

    sampler: Any = "gp"


@inherit_parameters
class MedianPruningSearchCV(OptunaSearchCV):
    """TPE, stopping each candidate that falls below the median in a zone."""

    pruner: Any = "median"


@inherit_parameters
class SuccessiveHalvingSearchCV(OptunaSearchCV):
    """Random candidates, of which the best third are promoted to each next zone."""

    sampler: Any = "random"
    pruner: Any = "successive_halving"


@inherit_parameters
class HyperbandSearchCV(OptunaSearchCV):
    """Random candidates, assigned to brackets that begin pruning in different zones."""

    sampler: Any = "random"
    pruner: Any = "hyperband"


@inherit_parameters
class BOHBSearchCV(OptunaSearchCV):
    """TPE with Hyperband."""

    pruner: Any = "hyperband"
