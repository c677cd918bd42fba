"""Features for many classes, long texts and wide tables, and for labels that come early or are corrected."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from tables import create_feature_pipeline, make_labelled_rows


def compute_holdout_features(X, y, train_row_count, name_part):
    """Return the features whose names contain `name_part`, for the rows after `train_row_count`."""
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, y, "classification"))
    pipeline.update_targets(rows[:train_row_count], None, None)
    indices = [feature.index for feature in rows.schema.features if name_part in feature.name]
    return pipeline.compute_features(rows[train_row_count:])[:, indices]


def compute_separability(features, y):
    half = len(y) // 2
    return KNeighborsClassifier(1).fit(features[:half], y[:half]).score(features[half:], y[half:])


def test_category_means_tell_all_of_many_classes_apart():
    y = np.random.default_rng(0).permutation(np.arange(3000) % 40)
    features = compute_holdout_features(
        pd.DataFrame({"code": y.astype(str)}).map("c{}".format), y, 2000, "1000 rows"
    )
    assert len(np.unique(np.sign(features.round(1) - 0.4), axis=0)) == 40


@pytest.mark.parametrize(("class_count", "word_count"), [(140, 4), (2, 600)])
def test_text_scores_cover_every_class_and_the_end_of_a_long_text(class_count, word_count):
    rng = np.random.default_rng(0)
    y = np.arange(max(10 * class_count, 200)) % class_count
    texts = [
        " ".join([*map("w{}".format, rng.integers(0, 50, word_count)), *[f"topic{label}"] * 3]) for label in y
    ]
    train_row_count = len(y) * 6 // 10
    features = compute_holdout_features(pd.DataFrame({"text": texts}), y, train_row_count, "text score")
    assert compute_separability(features, y[train_row_count:]) > 0.95


def test_wide_table_keeps_the_informative_category():
    codes = np.random.default_rng(0).integers(0, 3, (300, 250))
    X = pd.DataFrame(np.array(["a", "b", "c"])[codes]).add_prefix("column ")
    pipeline, _ = create_feature_pipeline(make_labelled_rows(X, codes[:, 222] == 1, "classification"))
    categories = pipeline.state.profile.categories
    assert len(categories) == 100
    assert "column 222" in categories


@pytest.fixture
def terminal_stream():
    """Return a pipeline that has learned 300 rows, and all rows. The last 20 are of one terminal."""
    rng = np.random.default_rng(0)
    terminals = np.r_[rng.integers(0, 10, 300), np.zeros(20, int)]
    X = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=320, freq="7min"), "terminal": terminals})
    y = np.where(np.isin(np.arange(320), np.flatnonzero(terminals == 5)[1:4]), "fraud", "good")
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, y, "classification"), ["terminal"])
    pipeline.replay(rows[:300])
    return pipeline, rows


def get_feature(pipeline, row, name):
    return replace(row, features=pipeline.compute_features(row)).feature(f"terminal: {name}").item()


def test_early_positive_counts_at_once_and_only_once(terminal_stream):
    pipeline, rows = terminal_stream
    fraud = replace(rows[305:306], y=np.ones(1, int))
    assert get_feature(pipeline, rows[319:], "share of class fraud, last 7 rows") == 0
    for _ in range(2):
        pipeline.record_early_labels(fraud)
        assert get_feature(pipeline, rows[319:], "time since class fraud") == 14 * 7 * 60
        assert get_feature(pipeline, rows[319:], "share of class fraud, last 7 rows") == pytest.approx(
            0.15, abs=0.01
        )
    pipeline.update_targets(rows[300:305], None, None)
    pipeline.update_targets(fraud, None, None)
    assert get_feature(pipeline, rows[319:], "share of class fraud, last 7 rows") == pytest.approx(
        0.15, abs=0.01
    )


def test_correction_reaches_the_entity_features(terminal_stream):
    pipeline, rows = terminal_stream
    pipeline.update_targets(rows[300:310], None, None)
    pipeline.correct_targets(replace(rows[305:306], y=np.ones(1, int)), previous_y=np.zeros(1, int))
    label_count = get_feature(pipeline, rows[319:], "label count")
    assert get_feature(pipeline, rows[319:], "time since class fraud") == 14 * 7 * 60
    assert get_feature(pipeline, rows[319:], "share of class fraud, last 500 rows") == pytest.approx(
        1 / label_count, rel=0.1
    )


def test_replay_releases_rare_labels_as_early_as_the_stream_does():
    X = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=420, freq="37min"), "terminal": "t1"})
    pipeline, rows = create_feature_pipeline(
        make_labelled_rows(X, np.arange(420) % 50 == 49, "classification"), ["terminal"]
    )
    pipeline.replay(rows[:400])
    for _ in range(3):
        pipeline.label_delay.add_sample(lag=40 * 37 * 60, horizon=41 * 37 * 60, call_rows=1)
    for index in range(400, 410):
        pipeline.update_inputs(rows[index + 10 : index + 11])
        pipeline.record_early_labels(replace(rows[index : index + 1], y=np.ones(1, int)))
    ages = pipeline.revise_features(rows[:400]).feature("terminal: time since class True") / (37 * 60)
    assert (ages[200:].min(), ages[200:].max()) == (11, 60)
    assert get_feature(pipeline, rows[419:], "time since class True") == 10 * 37 * 60
