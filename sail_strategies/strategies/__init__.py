"""Strategies: linked lists of actions that decide when to collect rows, search, detect drift and refit."""

from ..data.batch import Batch, Prediction
from ..models.learner import Learner, LearnerTags
from ..models.model import Model
from .actions import PipelineAction, PipelineActions, PipelineActionType
from .base import PipelineStrategy
from .blend import DetectAndBlend
from .builtin import (
    DetectAndIncrement,
    DetectAndRestart,
    DetectAndRetrain,
    DetectAndWarmStart,
    PeriodicRestart,
    PrequentialTraining,
)

__all__ = [
    "Batch",
    "DetectAndBlend",
    "DetectAndIncrement",
    "DetectAndRestart",
    "DetectAndRetrain",
    "DetectAndWarmStart",
    "Learner",
    "LearnerTags",
    "Model",
    "PeriodicRestart",
    "PipelineAction",
    "PipelineActionType",
    "PipelineActions",
    "PipelineStrategy",
    "Prediction",
    "PrequentialTraining",
]
