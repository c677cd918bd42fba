"""The engine: one predict path and one train path, over the state of one stream."""

from .interface import Engine
from .predictor import PredictionResult, Predictor
from .resolved_ids import LabelOutcome
from .settings import Settings

__all__ = ["Engine", "LabelOutcome", "PredictionResult", "Predictor", "Settings"]
