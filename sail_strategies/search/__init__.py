"""Hyperparameter searches for scikit-learn estimators. This package does not depend on the streaming code."""

from .base import BaseSearch
from .bayes import BayesHalvingSearchCV
from .feature_selection import RandomWalkFeatureSelection
from .optuna_searches import OptunaSearchCV
from .pattern import PatternSearchCV
from .registry import make_search, search_class
from .simple import GridSearchCV, RandomSearchCV

__all__ = [
    "BaseSearch",
    "BayesHalvingSearchCV",
    "GridSearchCV",
    "OptunaSearchCV",
    "PatternSearchCV",
    "RandomSearchCV",
    "RandomWalkFeatureSelection",
    "make_search",
    "search_class",
]
