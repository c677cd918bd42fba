"""The record of a run that is merged from those of its partitions. These tests need no Ray."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import SGDRegressor
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, root_mean_squared_error
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sail_strategies import SAILAutoPipeline, reporting
from sail_strategies.distributed.numbering import RowNumbering
from sail_strategies.evaluation import Evaluation, iter_prequential
from sail_strategies.evaluation.merged import MergedEvaluation
from sail_strategies.reporting.report import render_report

DAY_COUNT = 120


def make_sales():
    """The effect of the price is reversed after half of the days."""
    random = np.random.default_rng(0)
    days = pd.date_range("2025-01-06", periods=DAY_COUNT)
    X = pd.MultiIndex.from_product([days, list("abcdefgh")], names=["day", "shop"]).to_frame(index=False)
    X["price"] = random.normal(size=len(X))
    effects = np.where(X.index < len(X) // 2, 3, -3)
    return X, (effects * X["price"] + random.normal(size=len(X))).to_numpy()


def run_partitions(estimator, X, y, partitions, scoring, **options):
    """Return the merged record of three partitions, and each row's prediction."""
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["price"])), estimator)
    predictions = pd.Series(None, X.index, object)
    evaluations = [Evaluation() for _ in range(3)]
    numberings = [RowNumbering() for _ in range(3)]
    for partition, evaluation in enumerate(evaluations):
        mask = partitions == partition
        model = SAILAutoPipeline(
            pipeline,
            {},
            scoring=scoring,
            entities=["shop"],
            time_column="day",
            search_data_size=100,
            random_state=0,
        )
        for step in iter_prequential(
            model, (X[mask], y[mask]), evaluation=evaluation, batch_size=40, **options
        ):
            if step.y_pred is not None:
                predictions[step.X.index] = step.y_pred
        if mask.any():
            numberings[partition].add_span(mask.sum(), len(X), len(X))
    return MergedEvaluation(evaluations, numberings), predictions.dropna()


def test_regression_has_exact_totals_and_series_over_the_rows_of_the_stream():
    X, y = make_sales()
    partitions = np.where(X["shop"] < "d", 0, 2)  # Partition 1 has no rows.
    run, predictions = run_partitions(
        SGDRegressor(), X, y, partitions, "RMSE", interval=0.8, delay="2d", time_column="day"
    )
    summary = run.summary()
    assert (summary["rows"], summary["scored_rows"]) == (len(X), len(predictions))
    assert run.score == pytest.approx(root_mean_squared_error(y[predictions.index], predictions))
    assert summary["baseline"]["RMSE"] == min(scores["RMSE"] for scores in summary["baselines"].values())

    errors = (predictions.astype(float) - y[predictions.index]).abs().groupby(X["shop"]).mean()
    assert run.entity_errors["error"].sort_index().tolist() == pytest.approx(errors.tolist())
    assert len(run.predictions) == len(run.residuals) == len(predictions)
    intervals = run.predictions[np.isfinite(run.predictions["lower"])]
    is_covered = intervals["actual"].between(intervals["lower"], intervals["upper"])
    assert run.coverage["coverage"] @ run.coverage["rows"] == pytest.approx(is_covered.sum())

    assert run.scores["row"].iloc[-1] == run.cost["row"].iloc[-1] == len(X)
    assert run.scores["cumulative"].iloc[-1] == pytest.approx(run.score, rel=0.01)
    assert summary["cpu_seconds"] * 0.9 < run.cost["cpu_seconds"].iloc[-1] <= summary["cpu_seconds"]
    np.testing.assert_allclose(run.weights.groupby("row")["weight"].sum(), 1)
    assert run.drifts["number"].tolist() == list(range(1, summary["events"]["drift"] + 1))
    assert run.drifts["change_row"][:2].tolist() == pytest.approx([len(X) / 2] * 2, abs=60)
    assert set(run.events.query("kind == 'drift'")["partition"]) == {0, 2}
    times = reporting.score_figure(run).data[0].x
    assert pd.Timestamp(times[-1]).floor("D") == X["day"].max()
    assert "Interval coverage" in render_report(run, "sales")


def test_classification_adds_up_classes_and_entities_that_span_partitions():
    X, values = make_sales()
    partitions = np.arange(len(X)) % 3
    y = np.where(values > 0, "high", "low")
    y[(values > 4) & (partitions == 1)] = "peak"
    run, predictions = run_partitions(
        GaussianNB(), X, y, partitions, ["MacroF1", "Accuracy"], probabilities=True
    )
    actual = y[predictions.index]
    predicted = predictions.to_numpy(str)
    assert run.summary()["metrics"] == pytest.approx(
        {
            "MacroF1": f1_score(actual, predicted, average="macro"),
            "Accuracy": accuracy_score(actual, predicted),
        }
    )
    np.testing.assert_array_equal(run.confusion, confusion_matrix(actual, predicted))
    error_rates = (predictions != actual).groupby(X["shop"]).mean()
    assert run.entity_errors["error"].sort_index().tolist() == pytest.approx(error_rates.tolist())
    calibration = run.calibration.query("`class` == 'high'")
    assert calibration["observed"] @ calibration["rows"] == pytest.approx((actual == "high").sum())
    assert calibration["probability"].is_monotonic_increasing
    assert "MacroF1" in render_report(run, "sales")
    with pytest.raises(ValueError, match="cannot be continued"):
        iter_prequential(SAILAutoPipeline(), (X, y), evaluation=run)


def test_run_without_scored_rows_has_a_report():
    X, y = make_sales()
    run, _ = run_partitions(SGDRegressor(), X[:8], y[:8], np.arange(8) % 2, "MAE")
    assert "No row was scored" in render_report(run, "sales")
