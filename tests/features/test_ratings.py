"""Ratings for entities that meet."""

import numpy as np
import pandas as pd
import pytest
from tables import create_feature_pipeline, make_labelled_rows, stream_features

PLAYER_COUNT = 40


def make_matches(row_count, sign=-1, seed=0):
    """Return matches between distinct players, and the score that the players' strengths give each."""
    rng = np.random.default_rng(seed)
    strengths = rng.normal(size=PLAYER_COUNT)
    home = rng.integers(0, PLAYER_COUNT, row_count)
    away = (home + rng.integers(1, PLAYER_COUNT, row_count)) % PLAYER_COUNT
    X = pd.DataFrame({"home": home, "away": away}).map("team {}".format)
    return X, strengths[home] + sign * strengths[away]


@pytest.mark.parametrize(("sign", "operator"), [(-1, "minus"), (1, "plus")])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_ratings_recover_the_strengths(sign, operator, task):
    X, scores = make_matches(2000, sign)
    y = scores + np.random.default_rng(1).logistic(size=len(X))
    rows = make_labelled_rows(X, y > 0 if task == "classification" else y, task)
    pipeline, rows = create_feature_pipeline(rows)
    rows = stream_features(pipeline, rows, 100)
    name = next(
        feature.name for feature in rows.schema.features if f"away {operator} home: rating" in feature.name
    )
    assert abs(np.corrcoef(rows.feature(name)[-500:], scores[-500:])[0, 1]) > 0.9


def test_entity_has_one_rating_in_both_columns():
    X, scores = make_matches(600)
    X.loc[599] = X.loc[598, ["away", "home"]].to_numpy()
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, scores))
    rows = stream_features(pipeline, rows, 100)
    assert rows.feature("home: rating for target")[598] == rows.feature("away: rating for target")[599] != 0


def test_separate_ids_that_overlap_are_not_merged():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"student_id": rng.integers(0, 50, 2000), "question_id": rng.integers(0, 50, 2000)})
    scores = rng.normal(size=50)[X["student_id"]] + rng.normal(size=50)[X["question_id"]]
    pipeline, rows = create_feature_pipeline(
        make_labelled_rows(X, scores + rng.normal(0, 3, 2000)), list(X.columns)
    )
    assert not pipeline.state.profile.matchup.shares_entities
    ratings = stream_features(pipeline, rows, 100).feature(
        "student_id plus question_id: rating with changing student_id for target"
    )
    assert np.corrcoef(ratings[-500:], scores[-500:])[0, 1] > 0.7
