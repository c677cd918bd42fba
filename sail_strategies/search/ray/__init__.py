"""Searches on a Ray cluster. Ray itself is imported only when a search runs."""

from .backend import RayBackend
from .tune_search import TuneSearchCV

__all__ = ["RayBackend", "TuneSearchCV"]
