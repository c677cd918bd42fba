import re
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from evaluation.support import build_model, generate_drifting_frame
from old_files import FIXTURES, load_fixture
from reporting.browser import get_texts, wait_until
from river import drift

from sail_strategies import SAILAutoPipeline, drifting_stream, reporting
from sail_strategies.display.text import format_number
from sail_strategies.evaluation import Evaluation, compare, prequential
from sail_strategies.reporting import write_report
from sail_strategies.reporting.report import render_report

pytestmark = pytest.mark.xdist_group("browser")

MARKUP_NAMES = ["<b>bold</b> &amp;", "</script><i>", "$a_1$ %{x} {{ 1 }}", "価格 '\"<br>"]


class TwoMemberModel(SAILAutoPipeline):
    @property
    def members(self):
        share = self.rows_seen / 2000
        return [
            {"name": name, "weight": weight, "params": {}}
            for name, weight in zip(MARKUP_NAMES, (share, 1 - share), strict=False)
        ]


@pytest.fixture(scope="module")
def markup_run():
    frame = generate_drifting_frame(1600, concept_rows=800)
    labels = np.array(MARKUP_NAMES)[frame.pop("y") + 2 * (frame["c"] > 1)]
    frame.columns = MARKUP_NAMES[1:]
    settings = {"pipeline_strategy": "DetectAndRestart", "scoring": ["Accuracy", "MacroF1"]}
    model = TwoMemberModel(**build_model("multiclass", **settings).get_params(deep=False))
    return model, prequential(model, (frame, labels))


def test_the_page_draws_everything_and_users_text_stays_text(markup_run, open_report, tmp_path):
    _, run = markup_run
    page = open_report(write_report(run, tmp_path / "report.html", title=MARKUP_NAMES[0]))
    assert get_texts(page, "h1") == [MARKUP_NAMES[0]]
    assert get_texts(page, "h2") == [
        "Score over time",
        "Drifts",
        "Input drift",
        "The blend",
        "Confusion matrix",
        "Cost",
        "Strategy: DetectAndRestart",
    ]
    assert len(get_texts(page, "figure .js-plotly-plot")) == 5
    assert {"Model", "Baseline: last value", "Drift", "Search", *MARKUP_NAMES[:2]} <= set(
        get_texts(page, ".legendtext")
    )
    for axis in "xy":
        assert get_texts(page, f"[aria-label='Confusion matrix'] .{axis}tick text") == sorted(MARKUP_NAMES)
    assert get_texts(page, ".drift td:first-child")[0] == MARKUP_NAMES[2]
    assert set(MARKUP_NAMES[1:]) <= set(get_texts(page, ".drift td:first-child"))
    assert get_texts(page, ".cycle code") == ["data_collection", "find_best_pipeline", "detect_drift"]
    assert get_texts(page, ".key-figure dd")[0].startswith(f"{run.score:.4f}")
    assert len(get_texts(page, "[aria-label='Cost'] .modebar-btn")) == 4  # None of them uploads the figure.

    hover = "Plotly.Fx.hover(document.querySelector(arguments[0]), {xval: 0, yval: 2})"
    page.execute_script(hover, "[aria-label='Confusion matrix'] > div")
    (shown,) = wait_until(page, lambda: get_texts(page, ".hovertext"))
    assert f"Actual {sorted(MARKUP_NAMES)[2]}Predicted {sorted(MARKUP_NAMES)[0]}" in shown


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_page_shows_insights_and_users_text_stays_text(task, open_report, tmp_path):
    frame = generate_drifting_frame(2600, task, concept_rows=1800)
    y = frame.pop("y")
    shop = np.arange(2600) % 4
    y = y.where((shop > 0) | (frame["c"] > 0), 1 - y)
    frame = frame.set_axis(MARKUP_NAMES[:3], axis=1).assign(shop=np.array(MARKUP_NAMES)[shop])
    model = build_model(
        task, pipeline=None, pipeline_strategy="DetectAndBlend", entities=["shop"], effort=0.1
    )
    run = prequential(model, (frame, y), delay=200, resumable=False)
    page = open_report(write_report(run, tmp_path / "report.html"))
    assert set(get_texts(page, "h2")) >= {
        "Input drift",
        "Calibration" if task == "classification" else "Interval coverage",
        "Estimated and actual score",
        "Entities with the worst error",
        "Importances over time",
    }
    assert get_texts(page, ".inputs td")[1] == f"{MARKUP_NAMES[1]} (level)"
    assert get_texts(page, ".entities td")[0] == MARKUP_NAMES[0]
    assert get_texts(page, "[aria-label='Importances over time'] .legendtext")[0] == MARKUP_NAMES[0]
    assert run.entity_errors["rows"].sum() == run.summary()["scored_rows"]
    first = run.estimates.iloc[0]
    assert first["estimated"] == pytest.approx(first["actual"], rel=0.15)
    counted = run.calibration["rows"].sum() / 2 if task == "classification" else run.coverage["rows"].sum()
    assert 2000 <= counted <= run.summary()["scored_rows"]


def test_a_comparison_draws_each_run_when_it_is_opened(open_report, tmp_path):
    models = {
        name: build_model("regression", search_data_size=size)
        for name, size in zip(MARKUP_NAMES, (100, 300), strict=False)
    }
    result = compare(drifting_stream(1600, drifts=1, task="regression"), models=models, n_jobs=1)
    page = open_report(write_report(result, tmp_path / "report.html"))
    assert get_texts(page, ".ranking td:first-child") == [*result.runs, "Baseline: last value"]
    assert get_texts(page, ".ranking th")[-3:] == ["Found", "Delay", "False alarms"]
    assert get_texts(page, ".legendtext")[:4] == [*result.runs, "Baseline: last value", "Known change"]
    points = "[aria-label='Residuals'] .point"
    assert len(get_texts(page, points)) == 1500
    page.find_elements("css selector", ".run > summary")[1].click()
    wait_until(page, lambda: len(get_texts(page, points)) == 3000)


@pytest.mark.parametrize("row_count", [0, 50, 650])
def test_a_short_run_has_no_blank_figure(row_count, open_report, tmp_path):
    run = prequential(build_model(), generate_drifting_frame()[:row_count], target="y", insights=True)
    page = open_report(write_report(run, tmp_path / "report.html"))
    assert get_texts(page, ".verdict")[0].startswith("No row was scored") == (row_count == 0)
    mark_counts = page.execute_script(
        """return [...document.querySelectorAll(".cartesianlayer")].map(plot =>
            [...plot.querySelectorAll(".point, .js-line, .js-fill, image")]
                .filter(mark => mark.getBBox().width > 0).length)"""
    )
    assert len(mark_counts) >= 3 or not row_count
    assert all(mark_counts)


def test_a_run_that_has_not_begun_has_tables_and_a_summary(tmp_path):
    run = Evaluation()
    assert [len(table) for table in (run.scores, run.events, run.drifts, run.weights)] == [0] * 4
    assert "No row was scored" in write_report(run, tmp_path / "report.html").read_text("utf-8")


def test_the_page_stays_under_4_mb_with_500_drifts(tmp_path):
    model = build_model(
        pipeline_strategy="DetectAndIncrement", drift_detector=drift.DummyDriftDetector(t_0=40)
    )
    frame = (
        generate_drifting_frame(21_000)
        .join(pd.DataFrame(np.ones((21_000, 3))))
        .rename(columns=lambda name: f"{name:_>40}")
    )
    run = prequential(model, frame, target="y".rjust(40, "_"), batch_size=40)
    assert len(run.drift_records) == 500
    assert len(write_report(run, tmp_path / "report.html").read_bytes()) < 4_000_000


def test_the_figures_show_the_tables(markup_run):
    _, run = markup_run
    traces = {trace.name: trace for trace in reporting.score_figure(run, "macrof1").data}
    scores = run.scores.query("metric == 'MacroF1'")
    assert traces["Model"].y == pytest.approx(tuple(scores["recent"]), abs=1e-5)
    assert traces["Baseline: last value"].y == pytest.approx(tuple(scores["baseline_recent"]), abs=1e-5)
    assert list(traces["Drift"].x[::3]) == run.drifts["row"].tolist()
    assert list(traces["Search"].x) == run.events.query("kind == 'search'")["row"].tolist()
    assert reporting.weights_figure(run).data[1].y[-1] == 0.8
    assert reporting.cost_figure(run).data[1].y[-1] == pytest.approx(
        run.cost["predict_cpu_seconds"].iloc[-1], rel=1e-4
    )
    assert reporting.shift_figure(run, 1).data[0].x[0] == run.drift_records[0].inputs[0].distance
    with pytest.raises(ValueError, match="needs a regression"):
        reporting.residuals_figure(run)


def test_rare_classes_are_pooled_and_no_row_is_lost():
    labels = np.arange(300) % 60
    run = prequential(build_model("multiclass", search_data_size=1000), (labels[:, None] * 1.0, labels))
    figure = reporting.confusion_figure(run)
    assert (len(figure.data[0].z), figure.layout.xaxis.ticktext[-1]) == (50, "Others")
    assert np.array(figure.data[0].text, int).sum() == 200


def test_a_model_shows_in_a_notebook(markup_run, chromium, tmp_path):
    model, _ = markup_run
    (tmp_path / "cell.html").write_text("<meta charset=utf-8>" + model._repr_html_(), "utf-8")
    chromium.get((tmp_path / "cell.html").as_uri())
    assert get_texts(chromium, "pre") == [str(model.strategy)]
    assert get_texts(chromium, "td:first-child")[:2] == MARKUP_NAMES[:2]
    assert get_texts(chromium, ".score")[0] == f"{model.progressive_score:.4f}"
    assert re.search("not trained yet.*DetectAndBlend", SAILAutoPipeline()._repr_html_(), re.S)


def test_a_report_that_cannot_be_written_leaves_the_old_one(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
        write_report(prequential(SAILAutoPipeline(), []), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_report_refuses_a_model(tmp_path):
    with pytest.raises(TypeError, match="what `prequential` or `compare` returns; got SAILAutoPipeline"):
        write_report(SAILAutoPipeline(), tmp_path / "report.html")


@pytest.mark.parametrize(
    "name", ["format1/evaluation", "format2/finished_evaluation", "format2/default_regression"]
)
def test_an_evaluation_from_an_older_format_has_a_report(name):
    run = load_fixture(FIXTURES / f"{name}.sail").extras["evaluation"]
    html = render_report(run, "", with_plotly=False)
    assert f"last value: {format_number(run.summary()['baseline'][run.metric])}" in html
