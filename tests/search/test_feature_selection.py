import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from sail_strategies.search import RandomWalkFeatureSelection


def make_linear_data(row_count=120, relevant_count=2, noise_count=3, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 10, relevant_count) * rng.choice([-1, 1], relevant_count)
    X = rng.uniform(-10, 10, (row_count, relevant_count + noise_count))
    return X, X[:, :relevant_count] @ weights + rng.normal(0, 10, row_count)


def fit_selector(estimator=None, data=None, **settings):
    settings = {"n_steps": 25, "random_state": 0, **settings}
    return RandomWalkFeatureSelection(estimator or Ridge(), **settings).fit(*(data or make_linear_data()))


@parametrize_with_checks([RandomWalkFeatureSelection(Ridge(), cv=2, n_steps=3)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_relevant_features_rank_first_with_under_half_the_fits():
    selector = fit_selector(
        LinearRegression(fit_intercept=False),
        make_linear_data(2000, 6, 24),
        cv=ShuffleSplit(10, test_size=0.25),
        n_steps=400,
        threshold=0.99,
    )
    assert selector.feature_importances_[:6].min() > selector.feature_importances_[6:].max()
    assert selector.best_features_[:6].all()
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 3, 4, 5]
    assert selector.diagnostics_["runs"].sum() < 400 * 10 / 2


@pytest.mark.parametrize(
    ("estimator", "scoring", "is_classification"),
    [(Ridge(), None, False), (RidgeClassifier(), None, True), (Ridge(), "neg_mean_absolute_error", False)],
)
def test_every_recorded_score_is_the_cross_validation_score(estimator, scoring, is_classification):
    X, y = make_linear_data()
    y = np.where(y > 0, "up", "down") if is_classification else y
    selector = fit_selector(estimator, (X, y), n_steps=8, scoring=scoring)
    steps = selector.diagnostics_
    for features, scores in zip(steps["features"], steps["scores"], strict=True):
        expected = cross_val_score(estimator, X[:, features], y, scoring=scoring)
        scored = ~np.isnan(scores)
        assert scored.sum() >= 2
        assert scores[scored] == pytest.approx(expected[scored])
    best = cross_val_score(estimator, selector.transform(X), y, scoring=scoring).mean()
    assert selector.best_score_ == pytest.approx(best)
    assert selector.best_score_ == steps["score"].max()


@pytest.mark.parametrize(
    ("settings", "agg"), [({"early_stopping": False}, np.mean), ({"agg": np.min}, np.min)]
)
def test_without_early_stopping_every_fold_is_scored(settings, agg):
    steps = fit_selector(n_steps=10, **settings).diagnostics_
    assert (steps["runs"] == 5).all()
    assert steps["score"] == pytest.approx(agg(steps["scores"], axis=1))
    assert steps["mean-score"] == pytest.approx(steps["scores"].mean(axis=1))
    assert steps["se"] == pytest.approx(steps["scores"].std(axis=1) / np.sqrt(5))


def test_each_step_toggles_one_feature_and_importances_are_discounted():
    selector = fit_selector(gamma=0.9, temperature=0.5, cooldown_factor=0.8, initial_fraction=0.4)
    steps = selector.diagnostics_
    selections = []
    for features, accepted in zip(steps["features"], steps["accepted"], strict=True):
        assert not selections or (features != selections[-1]).sum() == 1
        selections.append(features if accepted else selections[-1])
    assert steps["feature_count"][0] == 2
    assert steps["temperature"][:3] == pytest.approx([0.5, 0.4, 0.32])
    expected = np.average(selections, axis=0, weights=0.9 ** np.arange(25)[::-1])
    assert selector.feature_importances == pytest.approx(expected)


def test_zero_temperature_rejects_losses_and_high_temperature_accepts_all():
    cold = fit_selector(temperature=0, early_stopping=False).diagnostics_
    assert (np.diff(cold["score"][cold["accepted"]]) >= 0).all()
    assert fit_selector(temperature=1e9, cooldown_factor=1).diagnostics_["accepted"].all()


def test_cache_saves_fits_without_changing_scores():
    plain, cached = (
        fit_selector(cache_scores=cache, early_stopping=False).diagnostics_ for cache in (False, True)
    )
    assert cached["runs"].sum() == 5 * len(np.unique(cached["features"], axis=0)) < plain["runs"].sum()
    np.testing.assert_array_equal(cached["scores"], plain["scores"])


def test_random_state_seeds_folds_and_estimator_for_any_n_jobs():
    state = np.random.get_state()[1:3]  # noqa: NPY002
    tree = ExtraTreeRegressor()
    cv = ShuffleSplit(3)
    with parallel_config("threading"):
        serial, parallel = (
            fit_selector(tree, cv=cv, n_steps=8, n_jobs=n_jobs).diagnostics_ for n_jobs in (1, 2)
        )
    fit_selector(tree, cv=cv, n_steps=2, random_state=None)
    np.testing.assert_array_equal(serial["scores"], parallel["scores"])
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002
    assert tree.random_state is cv.random_state is None


def test_tie_selects_smallest_subset():
    selector = fit_selector(DummyRegressor(), initial_fraction=1)
    assert selector.best_features_.sum() == selector.diagnostics_["feature_count"].min() < 5


def test_data_frame_keeps_column_names_and_types():
    X, y = make_linear_data(noise_count=1)
    frame = pd.DataFrame(X, columns=["a", "b", "noise"]).assign(group=pd.Categorical(["x", "y"] * 60))
    encode = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")), remainder="passthrough"
    )
    selector = fit_selector(
        make_pipeline(encode, Ridge()), (frame, y + 90 * (frame.group == "x")), cv=2, n_steps=12
    )
    chosen = selector.set_output(transform="pandas").transform(frame)
    assert {"a", "b", "group"} <= set(chosen) == set(selector.get_feature_names_out())


def test_missing_values_are_rejected_unless_estimator_supports_them():
    X, y = make_linear_data()
    X[::10, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fit_selector(data=(X, y))
    selector = fit_selector(make_pipeline(SimpleImputer(), Ridge()), (X, y), cv=2, n_steps=12)
    assert np.isnan(selector.transform(X)[0, 0])


def test_groups_are_passed_to_splitter():
    X, y = make_linear_data()
    selector = RandomWalkFeatureSelection(Ridge(), GroupKFold(3), 2).fit(X, y, groups=np.arange(120) % 3)
    assert selector.diagnostics_["scores"].shape == (2, 3)


@pytest.mark.filterwarnings("ignore:Only serial class")
@pytest.mark.parametrize(
    ("single_class_block", "scoring", "n_folds"), [(0, None, 2), (2, "roc_auc", 2), (2, None, 3)]
)
def test_unusable_single_class_folds_are_excluded(single_class_block, scoring, n_folds):
    X, _ = make_linear_data()
    rows = slice(30 * single_class_block, 30 * single_class_block + 30)
    X[rows, 0] = abs(X[rows, 0])
    selector = fit_selector(
        LogisticRegression(), (X, X[:, 0] > 0), cv=TimeSeriesSplit(3), scoring=scoring, n_steps=12
    )
    assert selector.best_features_[0]
    assert selector.diagnostics_["scores"].shape == (12, n_folds)


def test_subset_that_cannot_be_fitted_is_skipped():
    selector = fit_selector(make_pipeline(PCA(3), Ridge()), cv=2, initial_fraction=0.4)
    steps = selector.diagnostics_
    np.testing.assert_array_equal(np.isnan(steps["score"]), steps["feature_count"] < 3)
    assert selector.best_features_.sum() >= 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": Ridge(alpha=-1)}, "'alpha' parameter"),
        ({"scoring": lambda *_: np.nan}, "finite score"),
        ({"n_steps": 0}, "n_steps"),
        ({"cooldown_factor": 0}, "cooldown_factor"),
        ({"initial_fraction": 2}, "initial_fraction"),
    ],
)
def test_invalid_parameter_is_named_in_error(settings, message):
    with pytest.raises(ValueError, match=message):
        fit_selector(**settings)
