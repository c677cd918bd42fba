"""What one target shares with the other targets of its model."""

from collections.abc import Hashable
from dataclasses import dataclass

from ..features import FeaturePipeline
from ..features.input_runner import InputRunner
from ..strategies import PipelineStrategy
from ..strategies.shared_searches import SharedSearches


@dataclass(frozen=True)
class SharedWork:
    """The name of a `target`, with the objects that all targets use.

    `searches` is None for a target whose searches the user has configured, which stay independent.
    """

    target: Hashable
    input_runner: InputRunner
    searches: SharedSearches | None

    def connect_parts(self, features: FeaturePipeline | None, strategy: PipelineStrategy | None) -> None:
        """Give the shared objects to those parts of the target that exist."""
        if features:
            features.set_input_runner(self.input_runner)
        if strategy and self.searches:
            strategy.search_scheduler.share_searches(self.searches, self.target)
