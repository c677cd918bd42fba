import pandas as pd
import pytest
from evaluation.support import build_model, generate_drifting_frame
from river import drift, linear_model
from sklearn.tree import DecisionTreeClassifier

from sail_strategies import drifting_stream
from sail_strategies.evaluation import compare, prequential
from sail_strategies.reporting import write_report

FRAME = generate_drifting_frame()
STRATEGIES = ["DetectAndIncrement", "DetectAndRetrain", "PeriodicRestart"]


@pytest.mark.xdist_group("joblib")  # The tests of this group share the worker processes.
def test_parallel_runs_equal_sequential_runs_on_an_iterator():
    finished = []
    events = []
    template = build_model(callbacks=[events.append])
    batches = (FRAME[i : i + 100] for i in range(0, 1200, 100))
    result = compare(
        batches,
        target="y",
        strategies=STRATEGIES,
        model=template,
        n_jobs=2,
        on_finish=lambda name, _: finished.append(name),
    )
    for name in STRATEGIES:
        alone = prequential(build_model(pipeline_strategy=name), FRAME, target="y")
        pd.testing.assert_frame_equal(result.runs[name].scores, alone.scores)
    assert sorted(finished) == STRATEGIES
    assert result.summary["Accuracy"].is_monotonic_decreasing
    assert result.best == result.summary["run"][0]
    assert (
        set(result.scores["run"]) == set(result.events["run"]) == set(result.cost["run"]) == set(STRATEGIES)
    )
    assert not template.is_fitted


def test_the_lowest_error_comes_first():
    result = compare(
        generate_drifting_frame(task="regression"),
        target="y",
        strategies=STRATEGIES,
        model=build_model("regression"),
        n_jobs=1,
    )
    assert result.summary["MAE"].is_monotonic_increasing
    assert result.summary["MAE"].nunique() == 3


def test_detectors_are_scored_on_a_scenario():
    detectors = ["DDM", drift.PageHinkley(), drift.PageHinkley(threshold=1e9), None]
    summary = compare(
        drifting_stream(2000, drifts=1), detectors=detectors, model=build_model(), n_jobs=1
    ).summary
    assert summary.set_index("run")["missed"].to_dict() == {
        "DDM": 0,
        "PageHinkley": 0,
        "PageHinkley (2)": 1,
        "default": 0,
    }
    assert summary["detection_delay"].dropna().between(1, 500).tolist() == [True] * 3


def test_every_built_in_strategy_runs_by_default():
    assert len(compare(FRAME[:300], target="y", model=build_model(), n_jobs=1).runs) == 7


def test_by_default_a_strategy_that_cannot_use_the_pipeline_is_left_out():
    runs = compare(
        FRAME[:300], target="y", model=build_model(pipeline=DecisionTreeClassifier()), n_jobs=1
    ).runs
    assert "DetectAndRetrain" in runs
    assert not {"DetectAndIncrement", "PrequentialTraining"} & set(runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategies": ["DetectAndRetrain", "DetectAndRetrian"]}, "Did you mean 'DetectAndRetrain'"),
        ({"detectors": ["DDM", "ADWINN"]}, "Did you mean 'ADWIN'"),
        ({"strategies": []}, "nothing to compare"),
        ({"strategies": "PeriodicRestart", "models": {"a": build_model()}}, "not both"),
        ({"models": {"a": build_model(), "b": build_model(scoring="F1")}}, "same first metric"),
    ],
)
def test_invalid_arguments_are_refused_before_any_run(options, message):
    with pytest.raises(ValueError, match=message):
        compare(lambda: pytest.fail("A run began."), n_jobs=1, **options)


class DivergingRegressor(linear_model.LinearRegression):
    def predict_one(self, x):
        return float("nan") if x["b"] > 3 else super().predict_one(x)


def test_a_model_that_predicts_nan_is_not_scored_on_its_other_rows_alone(tmp_path):
    models = {"broken": build_model(pipeline=DivergingRegressor()), "working": build_model("regression")}
    result = compare(generate_drifting_frame(task="regression"), target="y", models=models, n_jobs=1)
    assert result.best == "working"
    assert result.runs["broken"].summary()["metrics"] == {"MAE": None}
    assert "working scores best" in write_report(result, tmp_path / "report.html").read_text("utf-8")
