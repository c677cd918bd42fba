"""Columns that barely change a score are not among its reasons."""

import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline


def test_no_reason_is_below_one_percent_of_the_largest():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(540, 6)), columns=list("abcdef"))
    table.loc[500:, "b"] = np.linspace(4, 12, 40)
    model = SAILAutoPipeline(task="anomaly", random_state=0).train(table[:500])
    contributions = model.explain_alerts(table[500:], top_k=6).groupby("row")["contribution"]
    assert contributions.ngroups >= 30
    assert (contributions.min() >= 0.01 * contributions.max()).all()
