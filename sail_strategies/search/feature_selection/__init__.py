"""Feature selection by simulated annealing."""

from .selector import RandomWalkFeatureSelection

__all__ = ["RandomWalkFeatureSelection"]
