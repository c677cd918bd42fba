"""The built-in models by name, and those that the default ensemble starts with.

To add a member, subclass `BuiltInModel` or `FeatureModel`, and list it in `MODELS` and `INITIAL_MEMBERS`.
"""

from typing import NamedTuple

from ..learner import Params
from .base import BuiltInModel
from .booster import Booster
from .forest import Forest
from .kernel import Kernel
from .label_models import LastValue, Median, Succession
from .linear import Linear
from .neighbours import Neighbours


class MemberSpec(NamedTuple):
    """An initial member. It is used for each task that its model supports."""

    params: Params
    """Its parameters, in which "model" is a key of `MODELS`."""
    min_rows: int = 0
    """The rows from which it is used."""


MODELS: dict[str, type[BuiltInModel]] = {
    "booster": Booster,
    "forest": Forest,
    "kernel": Kernel,
    "last_value": LastValue,
    "linear": Linear,
    "median": Median,
    "neighbours": Neighbours,
    "succession": Succession,
}

INITIAL_MEMBERS = (
    MemberSpec({"model": "booster", "view": "recent"}),
    MemberSpec({"model": "booster", "view": "inputs", "dated": False}),
    MemberSpec({"model": "booster", "view": "recent", "window": 4000, "trees": 0.6, "random_splits": True}),
    MemberSpec({"model": "forest", "view": "inputs"}),
    MemberSpec({"model": "forest", "view": "recent", "trees": 16}),
    MemberSpec({"model": "linear", "view": "smooth"}),
    MemberSpec({"model": "linear", "view": "recent", "dated": True}),
    MemberSpec({"model": "kernel"}),
    MemberSpec({"model": "neighbours"}),
    MemberSpec({"model": "median"}),
    MemberSpec({"model": "last_value"}),
    MemberSpec({"model": "succession"}),
    MemberSpec({"model": "booster", "view": "recent", "window": 8000, "trees": 0.5}, min_rows=16_000),
)
