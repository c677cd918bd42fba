"""One stream, partitioned by key over a Ray cluster. Ray is imported only when a partition is first used."""

from .group import RecoveryConfig
from .pipeline import PartitionedPipeline

__all__ = ["PartitionedPipeline", "RecoveryConfig"]
