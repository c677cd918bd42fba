import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.svm import LinearSVC

from sail_strategies import SAILAutoPipeline


def test_linear_importances_equal_explained_variance_shares():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["noise", "small", "large"])
    shares = SAILAutoPipeline(LinearRegression()).fit(X, 2 * X.large + X.small).feature_importances()
    assert list(shares) == ["large", "small", "noise"]
    assert list(shares.values()) == pytest.approx([0.8, 0.2, 0], abs=0.04)
    assert sum(shares.values()) == pytest.approx(1)


def test_derived_features_are_credited_to_their_source():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=1500, freq="h")})
    X["shop"], X["noise"] = generator.choice(list("abcdef"), 1500), generator.normal(size=1500)
    y = 3.0 * (X.when.dt.hour > 11) + 3 * X.shop.isin(list("abc")) + generator.normal(size=1500) / 5
    shares = SAILAutoPipeline(random_state=0).fit(X, y).feature_importances()
    assert min(shares["when"], shares["shop"]) > 0.25 and shares["noise"] < 0.02


def test_importances_without_probabilities_and_for_constant_model():
    X = np.random.default_rng(0).normal(size=(300, 2))
    assert SAILAutoPipeline(LinearSVC()).fit(X, X[:, 1] > 0).feature_importances()[1] > 0.9
    assert SAILAutoPipeline().fit(X[:1], ["a"]).feature_importances() == {0: 0.5, 1: 0.5}


def test_shap_explains_single_rows_as_each_would_be_predicted_alone():
    shap = pytest.importorskip("shap")
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=["a", "b", "noise"])
    model, y = SAILAutoPipeline(random_state=0, effort=0.2), 3 * X.a + X.b
    for first in range(0, 600, 100):
        model.train(X[first : first + 100], y[first : first + 100])
    explained = shap.KernelExplainer(model.predict_each, X[:30])(X[30:33], silent=True)
    alone = [model.predict(X[row : row + 1])[0] for row in range(30, 33)]
    assert explained.values.sum(1) + explained.base_values == pytest.approx(alone, abs=1e-4)
    assert explained.values == pytest.approx(((X[30:33] - X[:30].mean()) * [3, 1, 0]).to_numpy(), abs=0.4)


def test_shap_explains_a_classifier_of_text_and_times():
    shap = pytest.importorskip("shap")
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=400, freq="h")})
    X["shop"], X["noise"] = generator.choice(list("ab"), 400), generator.normal(size=400)
    model = SAILAutoPipeline(random_state=0, effort=0.2).fit(X, np.where(X.shop == "a", "yes", "no"))
    values = shap.KernelExplainer(model.predict_each, X[-20:]).shap_values(X[-2:], silent=True)
    assert np.abs(values[:, :, 1]).argmax(1).tolist() == [1, 1]


def test_predicted_row_count_does_not_grow_with_the_column_count():
    class RowCountingRegression(LinearRegression):
        predicted_row_count = 0

        def predict(self, X):
            RowCountingRegression.predicted_row_count += len(X)
            return super().predict(X)

    row_counts = []
    for column_count in (120, 360):
        X = np.random.default_rng(0).normal(size=(500, column_count))
        model = SAILAutoPipeline(RowCountingRegression()).fit(X, 2 * X[:, 110] + X[:, 3])
        RowCountingRegression.predicted_row_count = 0
        shares = model.feature_importances(rows=300)
        row_counts.append(RowCountingRegression.predicted_row_count)
        assert len(shares) == column_count
        assert list(shares)[:2] == [110, 3]
        assert shares[110] == pytest.approx(0.8, abs=0.06)
    assert row_counts[1] < 1.25 * row_counts[0]
