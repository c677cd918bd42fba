"""Clustering, through the public methods."""

import numpy as np
import pandas as pd
import pytest
from river import cluster
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from sail_strategies import SAILAutoPipeline

CENTERS = np.array([[0, 0], [12, 0], [0, 12], [25, 25]])
QUICK_SEARCH = {"search_method": "grid", "search_data_size": 400, "random_state": 0}


def make_blobs(row_count, groups, seed=0, shift=0.0):
    generator = np.random.default_rng(seed)
    labels = generator.choice(groups, row_count)
    values = CENTERS[labels] + generator.normal(size=(row_count, 2)) + shift
    return pd.DataFrame(values, columns=["x", "y"]), labels


def make_model(**params):
    grid = {"cluster_count": [2, 3, 4, 5]}
    return SAILAutoPipeline(task="clustering", pipeline_params_grid=grid, **QUICK_SEARCH, **params)


def get_details(model, kind):
    return [event.details for event in model.events if event.kind == kind]


def test_default_search_finds_the_number_of_clusters():
    X, labels = make_blobs(400, [0, 1, 2])
    X.loc[::20, "y"] = X["y"].mask(labels == 1)
    X["noise"] = np.random.default_rng(1).choice(["a", "b"], 400)
    model = SAILAutoPipeline(task="clustering", random_state=0).fit(X)
    assert set(model.predict(X)) == {0, 1, 2}
    assert adjusted_rand_score(labels, model.predict(X)) > 0.98


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_first_search_on_few_rows_tries_the_small_counts(seed):
    X, _ = make_blobs(100, [0, 1, 2], seed)
    model = SAILAutoPipeline(task="clustering", random_state=seed).train(X)
    assert {params["cluster_count"] for params in model.cv_results["params"]} >= set(range(2, 8))
    assert model.best_params["cluster_count"] in (3, 4)


def test_ids_follow_moving_clusters_and_events_report_changes():
    model = make_model().train(make_blobs(400, [0, 1, 2])[0])
    centers = pd.DataFrame(CENTERS, columns=["x", "y"])
    ids = model.predict(centers[:3]).tolist()
    for step in range(1, 33):
        groups = [0, 1, 2] if step < 16 else [0, 1, 2, 3] if step < 24 else [0, 2, 3]
        model.train(make_blobs(100, groups, seed=step, shift=0.25 * step)[0])
    assert model.predict(centers.iloc[[0, 2, 3]] + 8).tolist() == [ids[0], ids[2], 3]
    appeared = get_details(model, "cluster_appeared")
    assert [details["cluster"] for details in appeared] == [0, 1, 2, 3]
    assert appeared[-1]["center"]["x"] == pytest.approx(29, abs=1)
    assert get_details(model, "cluster_disappeared") == [{"cluster": ids[1]}]


@pytest.mark.parametrize(
    ("pipeline", "grid", "expected_params"),
    [
        (KMeans(n_init=2), {"n_clusters": [2, 3, 6]}, {"n_clusters": 3}),
        (GaussianMixture(), {"n_components": [1, 3]}, {"n_components": 3}),
        (DBSCAN(), {"eps": [0.1, 2.0, 20.0]}, {"eps": 2.0}),
        (cluster.DBSTREAM(), {"clustering_threshold": [4.0, 50.0]}, {"clustering_threshold": 4.0}),
    ],
    ids=["KMeans", "GaussianMixture", "DBSCAN", "DBSTREAM"],
)
def test_own_clusterer_is_tuned(pipeline, grid, expected_params):
    model = SAILAutoPipeline(pipeline, grid, **QUICK_SEARCH).train(make_blobs(300, [0, 1, 2])[0])
    assert model.best_params == expected_params
    for seed in (1, 2, 3):
        model.train(*make_blobs(100, [0, 1, 2], seed))
    assert model.metrics["AdjustedRand"] > 0.95


def test_labels_are_scored_and_saved_model_continues(tmp_path):
    model = make_model().train(make_blobs(300, [0, 1, 2])[0])
    X, labels = make_blobs(200, [0, 1, 2], seed=1)
    names = np.array(["low", "low", "high"])[labels]
    predicted = model.predict(X)
    assert model.train(X, names).metrics["AdjustedRand"] == pytest.approx(
        adjusted_rand_score(names, predicted)
    )
    model.save_model(tmp_path / "model.sail")
    loaded = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    X, _ = make_blobs(200, [0, 1, 3], seed=2)
    np.testing.assert_array_equal(model.train(X).predict(X), loaded.train(X).predict(X))
    assert model.events == loaded.events


def test_single_rows_of_categories_only():
    model = make_model()
    for index in range(70):
        model.learn_one({"plan": "ab"[index % 2], "device": "cd"[index % 2], "region": "ef"[index % 2]})
    assert len(set(model.predict([["c", "a", "e"], ["d", "b", "f"]]))) == 2
    assert "fit_failed" not in model.event_counts
