"""Test-then-train evaluation, comparisons of models, and backtests of forecasts."""

from .backtesting import Backtest, backtest
from .comparison import Comparison, compare
from .loop import Step, iter_prequential, prequential
from .recorder import Recorder
from .result import Evaluation

__all__ = [
    "Backtest",
    "Comparison",
    "Evaluation",
    "Recorder",
    "Step",
    "backtest",
    "compare",
    "iter_prequential",
    "prequential",
]
