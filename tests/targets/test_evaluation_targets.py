import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import Recorder, backtest, compare, iter_prequential, prequential
from sail_strategies.io import read_batches
from sail_strategies.reporting import score_figure, write_report
from sail_strategies.reporting.monitor import Monitor

PIPELINES = {"amount": Ridge(), "late": LogisticRegression()}


def make_model(**params):
    targets = {name: {"pipeline": pipeline} for name, pipeline in PIPELINES.items()}
    return SAILAutoPipeline(targets=targets, random_state=0, **params)


@pytest.fixture(scope="module")
def table(stream):
    X, Y = stream
    return pd.concat([X[["x", "z"]], Y.assign(late=Y["late"].mask(Y.index % 5 == 0))], axis=1)


@pytest.mark.parametrize("delay", [0, 150])
def test_each_target_is_evaluated_as_with_its_own_model(table, delay):
    model = make_model()
    run = prequential(model, table, delay=delay)
    assert run.rows == 600
    assert not model.pending_ids
    for name, pipeline in PIPELINES.items():
        own_model = SAILAutoPipeline(pipeline, random_state=0)
        own_summary = prequential(own_model, table[["x", "z", name]], target=name, delay=delay).summary()
        summary = json.loads(json.dumps(run.summary()))["targets"][name]
        assert (summary["metrics"], summary["baseline"]) == (own_summary["metrics"], own_summary["baseline"])
    assert run.score == run.summary()["metrics"]["amount/MAE"]
    assert set(run.scores["target"]) == set(PIPELINES)


def test_sources_give_the_same_scores(table, tmp_path):
    table = table.assign(late=(table["z"] * 3).round().abs() + 0.5)
    path = tmp_path / "rows.csv"
    table.to_csv(path, index=False)
    X, Y = table[["x", "z"]], table[["amount", "late"]]
    samples = list(zip(X.to_dict("records"), Y.to_dict("records"), strict=True))
    sources = [table, path, (X, Y), (X, Y.to_numpy()), samples, read_batches(path, list(Y))]
    scores = [prequential(SAILAutoPipeline(Ridge()), data, target=list(Y)).score for data in sources]
    assert scores == pytest.approx([scores[0]] * len(sources))


def test_task_follows_from_all_labels_of_a_target(table):
    counts = np.r_[np.arange(100) % 2, np.arange(100) * 7]
    model = SAILAutoPipeline(random_state=0)
    run = prequential(model, (table[["x"]][:200], {"count": counts, "flag": np.arange(200) % 2}))
    assert [own_run.task for own_run in run.targets.values()] == ["regression", "classification"]


def test_steps_of_a_panel_carry_probabilities_and_intervals(table):
    panel = table.assign(day=np.arange(600) // 30, shop=np.arange(600) % 30)
    model = make_model(time_column="day", entities=["shop"])
    step = list(iter_prequential(model, panel, probabilities=True, interval=0.8))[-1]
    assert step.y_pred.shape == step.y_proba["late"].shape == step.y_interval["amount"].shape == (100, 2)


def test_report_has_a_part_for_each_target(table, tmp_path):
    run = prequential(make_model(), table, insights=True)
    html = write_report(run, tmp_path / "report.html").read_text()
    for text in ("2 targets", "<summary>amount</summary>", "Residuals", "Confusion matrix", "Calibration"):
        assert text in html
    with pytest.raises(ValueError, match=r"evaluation\.targets\['amount'\]"):
        score_figure(run)


def test_comparison_ranks_by_the_overall_score(table):
    models = {"weak": SAILAutoPipeline(Ridge(1e6)), "strong": SAILAutoPipeline(Ridge())}
    assert compare((table[["x"]], table[["amount", "z"]]), models=models, n_jobs=1).best == "strong"


def test_backtest_scores_each_target_without_the_others():
    sales = pd.DataFrame({"day": pd.date_range("2025-01-06", periods=28), "sold": np.arange(28) % 7 + 10})
    sales["visits"] = 3 * sales["sold"]
    results = backtest(SAILAutoPipeline(), sales, target=["sold", "visits"], horizon=2, windows=1)
    assert results["sold"].forecasts["prediction"].tolist() == pytest.approx([15, 16], rel=0.02)
    assert results["visits"].forecasts["prediction"].tolist() == pytest.approx([45, 48], rel=0.02)
    with pytest.raises(ValueError, match="model's targets"):
        backtest(SAILAutoPipeline(targets=["sold", "visits"]), sales, target="sold", horizon=2)


def test_callbacks_keep_the_targets_apart(table):
    class ScoreLog(Monitor):
        def on_scores(self, row, cumulative, recent):
            scores.update(cumulative)

    scores = {}
    recorder = Recorder()
    model = make_model(callbacks=[recorder, ScoreLog(every=1)])
    for rows in (table[:100], table[100:200]):
        model.train(rows[["x", "z"]], rows[["amount", "late"]])
    assert recorder.evaluation.summary()["metrics"] == pytest.approx(model.metrics)
    assert scores == {name: model.metrics[name] for name in ("amount/MAE", "late/Accuracy")}
