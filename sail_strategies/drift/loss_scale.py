"""Converts absolute errors to losses between 0 and 1, which have no unit."""

from ..storage.persistent import Persistent

MEMORY_ROWS = 5000
MAX_UPDATE_RATIO = 10
"""An error is clipped at this multiple of the mean before it updates the mean."""
LOSS_RANGE = 3
"""The loss reaches 1 at this multiple of the mean."""
STALE_RATIO = 8
STALE_ROWS = 12
"""The mean restarts after this many consecutive non-zero errors that are `STALE_RATIO` times smaller."""


class LossScale(Persistent, tag="loss_scale"):
    """The running mean of the absolute errors of one series, or of the whole stream."""

    def __init__(self) -> None:
        self.row_count = 0
        self._mean = 0.0
        self._small_error_count = 0

    def compute_loss(self, error: float) -> float:
        """Update the mean with the absolute `error`, and return the loss."""
        mean = self._mean
        if STALE_RATIO * error >= mean:
            self._small_error_count = 0
        elif error:
            self._small_error_count += 1
            if self._small_error_count >= STALE_ROWS:  # A mean in an earlier unit would hide every rise.
                self.row_count = 0
        if self.row_count < MEMORY_ROWS:
            self.row_count += 1
        limit = MAX_UPDATE_RATIO * mean
        mean += ((error if error < limit or not mean else limit) - mean) / self.row_count
        self._mean = mean
        return error / (LOSS_RANGE * mean) if error < LOSS_RANGE * mean else float(error > 0)
