"""The built-in models, which are used when no pipeline is given. A new one is listed in `registry`."""

from .registry import MODELS
from .template import Portfolio

__all__ = ["MODELS", "Portfolio"]
