"""A program that connects to Ray itself, and then searches: with Tune, and in the background."""

import os
import sys
from pathlib import Path

import ray
from ray.tune.search import Searcher

from ray_backend.support import FitLog, PeakEstimator, X, Y
from sail_strategies.search import GridSearchCV
from sail_strategies.search.jobs import start_job
from sail_strategies.search.ray import TuneSearchCV

ray.init(sys.argv[1], runtime_env={"env_vars": {"FROM_RUNTIME_ENV": "yes"}})
# From here on, only this process knows where the cluster is.
os.environ["RAY_TMPDIR"] = str(Path.cwd())
reported_scores = []
log = FitLog(Path.cwd())


class RepeatingSearcher(Searcher):
    suggestions = iter([5.2, 5.7, 6.1, 5.0])

    def set_search_properties(self, metric, mode, config, **spec):
        return True

    def suggest(self, trial_id):
        return next(({"x": x} for x in self.suggestions), self.FINISHED)

    def on_trial_complete(self, trial_id, result=None, error=False):
        reported_scores.append(result["score"])


settings = {"cv": 2, "refit": False, "backend": {"name": "ray", "max_concurrent": 1}}
TuneSearchCV(
    PeakEstimator(on_fit=log), {"x": range(9)}, searcher=RepeatingSearcher(), data_zones=1, **settings
).fit(X, Y)
assert sorted(reported_scores) == [-2, -2, -2, -1], reported_scores
assert len(log.read_column("pid")) == 4  # No candidate ran twice.


def check_environment(model):
    assert os.environ["FROM_RUNTIME_ENV"] == "yes"
    log(model)


search = GridSearchCV(PeakEstimator(on_fit=check_environment), {"x": [6, 7]}, error_score="raise", **settings)
assert start_job(lambda: search.fit(X, Y).best_params_).result() == {"x": 7}
assert set(log.read_column("node")) <= {node["NodeID"] for node in ray.nodes()}
