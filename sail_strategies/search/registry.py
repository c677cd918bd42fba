"""Looks up and creates searches by method name."""

from typing import Any, NamedTuple

from ..naming import look_up_name
from .bayes import BayesHalvingSearchCV, ForestSearchCV
from .dependencies import import_optional
from .optuna_searches import (
    BOHBSearchCV,
    CMAESSearchCV,
    GPSearchCV,
    HyperbandSearchCV,
    MedianPruningSearchCV,
    OptunaSearchCV,
    QMCSearchCV,
    SuccessiveHalvingSearchCV,
)
from .parameters import check_keywords
from .pattern import PatternSearchCV
from .ray import TuneSearchCV
from .simple import GridSearchCV, RandomSearchCV
from .space import ParamGrid


class SearchMethod(NamedTuple):
    """A search class, and the optional packages that it imports when it runs."""

    cls: type
    required_packages: tuple[str, ...] = ()


SEARCH_METHODS = {
    "bayes": SearchMethod(BayesHalvingSearchCV),
    "pattern": SearchMethod(PatternSearchCV),
    "grid": SearchMethod(GridSearchCV),
    "random": SearchMethod(RandomSearchCV),
    "smac": SearchMethod(ForestSearchCV),
    "tpe": SearchMethod(OptunaSearchCV, ("optuna",)),
    "cmaes": SearchMethod(CMAESSearchCV, ("optuna", "cmaes")),
    "qmc": SearchMethod(QMCSearchCV, ("optuna",)),
    "gp": SearchMethod(GPSearchCV, ("optuna", "torch")),
    "median": SearchMethod(MedianPruningSearchCV, ("optuna",)),
    "successive_halving": SearchMethod(SuccessiveHalvingSearchCV, ("optuna",)),
    "hyperband": SearchMethod(HyperbandSearchCV, ("optuna",)),
    "bohb": SearchMethod(BOHBSearchCV, ("optuna",)),
    "tune": SearchMethod(TuneSearchCV),
}


def search_class(method: str | type) -> type:
    """Look up a search class by name.

    Parameters
    ----------
    method : str or type
        A method such as "bayes" or "grid", or the name of its class. A class is returned as it is.

    Returns
    -------
    type
        The search class.

    Examples
    --------
    >>> search_class("pattern").__name__
    'PatternSearchCV'
    """
    if isinstance(method, type):
        return method
    names_by_class_name = {entry.cls.__name__: name for name, entry in SEARCH_METHODS.items()}
    entry = look_up_name(names_by_class_name.get(method, str(method)), SEARCH_METHODS, "search method")
    for package in entry.required_packages:
        import_optional(package)
    return entry.cls


def make_search(method: str | type, estimator: Any, param_grid: ParamGrid, **params: Any) -> Any:
    """Create a search by name.

    Parameters
    ----------
    method : str or type
        As in `search_class`.
    estimator : estimator
        The scikit-learn estimator or pipeline to tune.
    param_grid : dict or list of dict
        The values to search.
    **params
        Further parameters of that search. An unknown one raises a ValueError with the nearest name.

    Returns
    -------
    BaseSearch
        The unfitted search.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> make_search("random", SVC(), {"C": (0.01, 100.0, 9, "log")}, n_iter=5).n_iter
    5
    """
    cls = search_class(method)
    check_keywords(cls, params)
    return cls(estimator, param_grid, **params)
