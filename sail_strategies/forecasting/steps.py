"""Groups neighbouring forecast steps, which share coefficients, weights and quantiles."""

import numpy as np


def group_steps(steps: np.ndarray) -> np.ndarray:
    """Return the group of each step: 0 for step 1, 1 for step 2, 2 for steps 3 and 4, and so on."""
    return np.ceil(np.log2(steps)).astype(np.int64)
