"""Computes named features for the built-in models from the rows and labels that a stream has delivered.

`FeaturePipeline` is the entry point. `profile` finds the role of each column, `blocks` holds the feature
blocks, and `replay` gives a history the features that it would have had as a live stream.
"""

from .delay_samples import PendingSummary
from .entities import EntityKey, EntityList, validate_entity_keys
from .events import FeatureEvent
from .pipeline import FeaturePipeline

__all__ = [
    "EntityKey",
    "EntityList",
    "FeatureEvent",
    "FeaturePipeline",
    "PendingSummary",
    "validate_entity_keys",
]
