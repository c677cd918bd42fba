from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.utils.estimator_checks import estimator_checks_generator
from streams import make_linear_stream, make_small_model

from sail_strategies import SAILAutoPipeline

TASKS = ["classification", "regression"]
SKIPPED_IN_RIVER = {
    "check_emerging_features": "The first row fixes the columns, so that a misspelt one is an error.",
    "check_regressor_predicts_float_before_learning": "None keeps an invented number out of the metric.",
    "check_bounded_memory_growth": "Its 2,000 rows do not fill the window; check_strategy covers this.",
}
SKIPPED_IN_SCIKIT_LEARN = {
    "check_estimator_tags_renamed": "It takes river's `_more_tags` for scikit-learn's old method.",
    "check_sample_weight_equivalence_on_dense_data": "In a stream, a repeated row also moves time on.",
    "check_supervised_y_2d": "A column of labels is accepted without the warning that it asks for.",
}


def get_check_name(check):
    return getattr(check, "func", check).__name__


def select_checks(pairs, skipped):
    return [
        pytest.param(model, check, id=f"{model.task}-{get_check_name(check)}")
        for model, check in pairs
        if get_check_name(check) not in skipped
    ]


MODELS = [SAILAutoPipeline(task=task, effort=0.25, random_state=0) for task in TASKS]


def list_river_checks(model):
    """Learning is checked on each of river's data sets, and everything else on its last."""
    all_checks = list(checks.yield_checks(model))
    last = {get_check_name(check): check for check in all_checks}
    return [
        check for check in all_checks if check in last.values() or get_check_name(check) == "check_learn_one"
    ]


@pytest.mark.parametrize(
    ("model", "check"),
    select_checks(
        ((model, check) for model in MODELS for check in list_river_checks(model)), SKIPPED_IN_RIVER
    ),
)
def test_rivers_checks(model, check):
    if "dataset" in getattr(check, "keywords", ()):
        check = partial(check, dataset=list(islice(check.keywords["dataset"], 30)))
    check(model.clone())


@pytest.mark.parametrize(
    ("model", "check"),
    select_checks(
        (pair for model in MODELS for pair in estimator_checks_generator(model)), SKIPPED_IN_SCIKIT_LEARN
    ),
)
def test_scikit_learns_checks(model, check):
    check(model)


@pytest.mark.parametrize(
    ("dataset", "metric", "bound"),
    [
        (datasets.Phishing(), metrics.Accuracy(), 0.7),
        (datasets.Phishing(), metrics.ROCAUC(), 0.75),
        (datasets.TrumpApproval(), metrics.R2(), 0.4),
    ],
)
def test_progressive_val_score_agrees_with_our_own_score(dataset, metric, bound):
    model = SAILAutoPipeline(scoring=metric, effort=0.25, random_state=0)
    assert evaluate.progressive_val_score(dataset.take(150), model, metric).get() > bound
    assert model.progressive_score == pytest.approx(metric.get())


def test_fit_forgets_and_partial_fit_continues():
    X, y = make_linear_stream(300)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = make_small_model().fit(X[:, :2], 1 - y).fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abc")
    assert model.partial_fit(frame, y, classes=[0, 1]).rows_seen == 600
    with pytest.raises(ValueError, match="lengths differ"):
        model.fit(frame, y[:5])
    assert model.score(frame, y) == (model.predict(frame) == y).mean() > 0.9
    assert not clone(model).is_fitted


@pytest.mark.parametrize("task", TASKS)
def test_it_works_inside_scikit_learns_tools(task):
    model = clone(make_small_model(task=task)).set_params(task="auto", search_data_size=100)
    assert (is_classifier(model), is_regressor(model)) == (task == TASKS[0], task == TASKS[1])
    assert np.mean(cross_val_score(model, *make_linear_stream(600, task=task), cv=TimeSeriesSplit(2))) > 0.85
