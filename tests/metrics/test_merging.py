from dataclasses import replace

import numpy as np
import pytest
from river import metrics, utils

from sail_strategies.data.batch import Prediction
from sail_strategies.data.inputs import read_inputs
from sail_strategies.metrics.batch_metric import METRICS
from sail_strategies.metrics.scorer import CumulativeScorer
from sail_strategies.metrics.unsupervised import UNSUPERVISED_METRICS

SUPERVISED_NAMES = METRICS.keys() - {metric.__name__ for metric in UNSUPERVISED_METRICS}


def score_rows(scoring, y, predicted, classes=()):
    """Score the rows as a partition does. For a classifier, `predicted` is the probability of class 1."""
    rows = read_inputs(np.zeros((len(y), 1)), None)
    prediction = Prediction(predicted)
    if classes:
        probabilities = np.column_stack([1 - predicted, predicted])[:, classes]
        prediction = Prediction(probabilities.argmax(axis=1), probabilities)
        y = np.array([classes.index(label) for label in y])
    rows = replace(rows, schema=replace(rows.schema, classes=classes), y=y, naive_errors=1.0 + y)
    scorer = CumulativeScorer(scoring)
    scorer.update(rows, prediction)
    return scorer


@pytest.mark.parametrize("name", sorted(SUPERVISED_NAMES - {"RollingPRAUC"}))
def test_merged_score_equals_that_of_one_scorer(name):
    generator = np.random.default_rng(0)
    if CumulativeScorer(name).task == "regression":
        y = np.sort(generator.uniform(10, 100, 300))
        predicted = y * generator.uniform(0.7, 1.3, 300)
        classes = [()] * 3
    else:
        predicted = np.where(np.arange(300) < 250, generator.integers(100, size=300) / 99, 0.0)
        y = (generator.random(300) < predicted).astype(int)
        classes = [(0, 1), (1, 0), (0,)]  # Partitions meet the classes in any order, or meet only one.
    first, *others = [
        score_rows(name, y[rows], predicted[rows], partition_classes)
        for rows, partition_classes in zip(np.split(np.arange(300), [70, 250]), classes, strict=True)
    ]
    values_before = first.values
    merged = first.merge_values([*others, first.clone_empty()])
    assert merged == pytest.approx(score_rows(name, y, predicted, classes[0]).values)
    assert first.values == values_before


def test_rolling_metric_is_weighted_by_rows():
    scoring = utils.Rolling(metrics.MAE, window_size=2)
    first = score_rows(scoring, np.array([9.0, 1.0, 1.0]), np.zeros(3))
    assert first.merge_values([score_rows(scoring, np.array([5.0]), np.zeros(1))]) == {"RollingMAE": 2.0}


def test_scorers_without_rows_or_with_other_metrics():
    assert np.isnan(CumulativeScorer("MAE").merge_values([])["MAE"])
    with pytest.raises(ValueError, match=r"others must have the metrics \['MAE'\]"):
        CumulativeScorer("MAE").merge_values([CumulativeScorer("R2")])
