"""Mistyped labels are left out and reported, and outliers that the inputs explain are kept."""

import numpy as np
import pandas as pd
import pytest
from tables import create_feature_pipeline, make_labelled_rows, stream_features

from sail_strategies import SAILAutoPipeline
from sail_strategies.features.outliers import (
    TargetOutlierFilter,
    clip_unexplained_outliers,
    find_label_outliers,
)

SPIKE_INDICES = [900, 2000, 3100]
TYPO_INDEX = 2500
CAUSES = {
    "flag": lambda is_spike, rng: is_spike * 1,
    "category": lambda is_spike, rng: np.where(is_spike, "sale", rng.choice(["a", "b"], len(is_spike))),
    "code": lambda is_spike, rng: np.where(is_spike, 5, rng.choice([1, 9], len(is_spike))),
    "amount": lambda is_spike, rng: rng.normal(size=len(is_spike)) + 20 * is_spike,
}


def make_spiky_rows(cause):
    rng = np.random.default_rng(0)
    is_spike = np.isin(np.arange(4000), SPIKE_INDICES)
    X = pd.DataFrame(rng.normal(size=(4000, 5))).assign(cause=CAUSES[cause](is_spike, rng))
    y = rng.normal(size=4000) + 2000 * is_spike
    y[TYPO_INDEX] = 1e6
    return make_labelled_rows(X.rename(columns=str), y)


@pytest.mark.parametrize("cause", CAUSES)
def test_only_the_unexplained_outlier_is_left_out_of_a_fit(cause):
    rows = make_spiky_rows(cause)
    assert np.flatnonzero(find_label_outliers(rows)).tolist() == [TYPO_INDEX]
    assert np.flatnonzero(clip_unexplained_outliers(rows.y, rows) != rows.y).tolist() == [TYPO_INDEX]


@pytest.mark.parametrize("cause", CAUSES)
def test_filter_accepts_an_explained_outlier_from_its_second_occurrence(cause):
    rows = make_spiky_rows(cause)
    outlier_filter = TargetOutlierFilter()
    flagged_indices = set()
    for start in range(0, len(rows), 50):
        outlier_mask = outlier_filter.update(rows[start : start + 50])
        if outlier_mask is not None:
            flagged_indices.update(start + np.flatnonzero(outlier_mask))
    assert TYPO_INDEX in flagged_indices
    assert flagged_indices <= {SPIKE_INDICES[0], TYPO_INDEX}


def test_dropped_labels_are_counted_in_events():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = X[:, 0].copy()
    y[[150, 350]] = 1e6, -1e7
    model = SAILAutoPipeline(task="regression", effort=0.2, random_state=0).train(X[:300], y[:300])
    model.train(X[300:], y[300:])
    assert [event.details for event in model.events if event.kind == "label_outliers"] == [
        {"rows": 1, "total": 1, "label": 1e6},
        {"rows": 1, "total": 2, "label": -1e7},
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [1e200, -1e308, np.inf])
def test_extreme_input_gives_missing_features(value):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=200), "card": rng.integers(0, 30, 200).astype(str)})
    X.loc[[100, 150], "x"] = value
    rows = make_labelled_rows(X, rng.normal(size=200))
    pipeline, rows = create_feature_pipeline(rows, entities=["card"])
    rows = stream_features(pipeline, rows, 10)
    assert np.isnan(rows.feature("x: deviation from mean, last 2 rows")[150])
    is_visible = [bool(feature.views) for feature in rows.schema.features]
    assert np.nanmax(np.abs(rows.features[:, is_visible])) < 1e5
