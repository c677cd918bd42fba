"""Several learners served as one model, with weights that follow their recent out-of-sample errors.

- `ensemble` coordinates the parts below, and `builder` creates the initial ensemble.
- `member_pool` holds the members, and `fit_scheduler` decides when and on which rows they train.
- `scoring_round` collects labelled rows, on which `combiner` updates the `weights`.
- `heads` turns the weighted outputs into predictions, with `fallback` to trivial predictors.
- `contributions` explains a prediction.
- `adaptation` tells a strategy how to tune the ensemble and how to respond to drift.
- `config` holds the tuning constants.
"""

from .builder import build_ensemble, get_training_loss
from .config import EnsembleConfig
from .contributions import Contributions, explain_learner
from .ensemble import Ensemble

__all__ = [
    "Contributions",
    "Ensemble",
    "EnsembleConfig",
    "build_ensemble",
    "explain_learner",
    "get_training_loss",
]
