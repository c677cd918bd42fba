"""The settings of a model that concern its forecasts."""

from collections.abc import Hashable
from dataclasses import dataclass

from ..features.entities import EntityKey
from ..storage.persistent import Persistent


@dataclass(frozen=True)
class ForecastSettings(Persistent, tag="forecast_settings"):
    """What a `PanelForecaster` is asked to do.

    Attributes
    ----------
    horizon : int or None
        The steps to train for. None follows the requests.
    holidays, pretrained : str or None
        As for `SAILAutoPipeline`.
    key_columns : tuple or None
        The columns that identify a series. None infers them.
    time_column : hashable or None
        The column of times. None infers it.
    effort : float
        Scales the number of training pairs.
    """

    horizon: int | None
    holidays: str | None
    pretrained: str | None
    key_columns: EntityKey | None
    time_column: Hashable | None
    effort: float
