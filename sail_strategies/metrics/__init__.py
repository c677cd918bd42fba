"""river's metrics and a few more, updated with whole batches, and the cumulative scores of a stream."""

from .additional import MASE, WAPE, AveragePrecision, Pinball

__all__ = ["MASE", "WAPE", "AveragePrecision", "Pinball"]
