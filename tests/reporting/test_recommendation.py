"""When a comparison recommends a cheaper run."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import compare
from sail_strategies.reporting.summaries import recommend_run


def test_a_cheaper_run_is_recommended_only_for_a_saving_of_seconds():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"])
    models = {name: SAILAutoPipeline(Ridge(), random_state=0) for name in ("first", "second")}
    comparison = compare(frame, target="y", models=models, n_jobs=1)

    def recommend_at_costs(first_seconds, second_seconds):
        comparison.runs["first"].history.cost["cpu_seconds"] = first_seconds
        comparison.runs["second"].history.cost["cpu_seconds"] = second_seconds
        return recommend_run(comparison)

    assert recommend_at_costs(10, 1).endswith("second takes 10% of the CPU time of first.")
    assert "CPU" not in recommend_at_costs(1, 0.1)
    assert "CPU" not in recommend_at_costs(10, 6)
