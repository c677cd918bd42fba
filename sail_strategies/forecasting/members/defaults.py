"""Chooses the members of a forecaster."""

from dataclasses import dataclass
from typing import Any

from ...storage.persistent import Persistent
from ..booster import Booster
from ..calendar import Calendar
from .base import Member
from .intermittent import IntermittentDemand
from .linear import PooledLinear
from .naive import Drift, LastValue, RecentMedian, SeasonalNaive
from .pretrained import PretrainedModel
from .regression import DirectRegression
from .smoothing import MAX_YEARLY_CYCLE, DampedTrend, Theta


@dataclass(frozen=True)
class MemberFactory(Persistent, tag="forecast_member_factory"):
    """Builds the built-in members, or one member from a user's regressor.

    Attributes
    ----------
    regressor : estimator
        The regressor that searches tune: the median booster, or the user's own.
    custom_name : str or None
        The name of the user's regressor, which then replaces all built-in members.
    seed : int
        The source of all randomness.
    """

    regressor: Any
    custom_name: str | None = None
    seed: int = 0

    def build_members(self, calendar: Calendar, horizon: int, pretrained: str | None = None) -> list[Member]:
        """Return unfitted members for series that follow `calendar`, with the model `pretrained` if given."""
        members: list[Member] = (
            [self.build_tuned_member()] if self.custom_name else self._build_built_in(calendar, horizon)
        )
        return members if pretrained is None else [*members, PretrainedModel(pretrained)]

    def build_tuned_member(self) -> DirectRegression:
        """Return the member on whose training set searches compare parameters."""
        if self.custom_name:
            return DirectRegression(self.custom_name, self.regressor, "ratio", is_tuned=True)
        return DirectRegression("ratio_booster", self.regressor, "ratio", is_median=True, is_tuned=True)

    def update_members(self, members: list[Member]) -> None:
        """Give `regressor` to the tuned ones among `members`, for their next fit."""
        for member in members:
            if isinstance(member, DirectRegression) and member.is_tuned:
                member.set_regressor(self.regressor)

    def _build_built_in(self, calendar: Calendar, horizon: int) -> list[Member]:
        smoothed_seasons = calendar.season_lengths
        if calendar.frequency.days_per_period >= 1:
            smoothed_seasons = tuple(length for length in smoothed_seasons if length <= MAX_YEARLY_CYCLE)
        lookahead = max(horizon // 2, 1)
        mean_booster = Booster(None, tree_count=70, leaf_count=24, learning_rate=0.1, random_state=self.seed)
        return [
            LastValue(),
            *[SeasonalNaive(length) for length in calendar.season_lengths],
            Drift(),
            RecentMedian(is_seasonal=False),
            *([RecentMedian(is_seasonal=True)] if calendar.season_lengths else []),
            IntermittentDemand(),
            Theta(smoothed_seasons, lookahead),
            DampedTrend(smoothed_seasons, lookahead),
            PooledLinear(),
            DirectRegression("residual_booster", self.regressor, "residual", is_median=True, is_tuned=True),
            self.build_tuned_member(),
            DirectRegression("mean_booster", mean_booster, "ratio"),
        ]
