"""Bayesian search: a surrogate model predicts scores, and an acquisition function ranks the candidates."""

from .search import BayesHalvingSearchCV, ForestSearchCV

__all__ = ["BayesHalvingSearchCV", "ForestSearchCV"]
