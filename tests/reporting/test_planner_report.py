"""The report of a panel, on a phone, in the dark theme, and as a live page."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from evaluation.support import build_mean_model, build_model, generate_drifting_frame, generate_panel
from reporting.browser import get_plotted_values, get_texts, wait_until
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select

from sail_strategies import reporting
from sail_strategies.evaluation import Recorder, compare, prequential
from sail_strategies.reporting import write_report
from sail_strategies.reporting.report import render_report
from sail_strategies.reporting.summaries import build_ranking, describe_responses, recommend_run

pytestmark = pytest.mark.xdist_group("browser")

LONG_PREFIX = "Northern_distribution_region/Grocery_and_household/</script>"
PANEL = generate_panel(6, 100).assign(shop=lambda frame: LONG_PREFIX + frame["shop"])


@pytest.fixture(scope="module")
def panel_run():
    return prequential(build_mean_model(), PANEL, target="y", batch_size=6, interval=0.9)


def test_the_selector_shows_each_entity_over_dates(panel_run, open_report, tmp_path):
    page = open_report(write_report(panel_run, tmp_path / "report.html"))
    ranked_shops = panel_run.entity_errors.index.get_level_values("shop").tolist()
    assert get_texts(page, ".entities td:first-child") == ranked_shops
    assert [label[-6:] for label in get_texts(page, "option")] == [shop[-6:] for shop in ranked_shops]
    Select(page.find_element("id", "selected-series")).select_by_index(2)
    for shop in ranked_shops[2], ranked_shops[4]:
        expected = PANEL[PANEL["shop"] == shop][1:]
        days, values = get_plotted_values(page, "series", "Actual")
        assert days == expected["day"].astype(str).tolist()
        assert values == pytest.approx(expected["y"].tolist())
        page.find_elements("css selector", ".entities button")[4].click()
    assert any("Feb" in label for label in get_texts(page, "#run-score-1 .xtick text"))


def test_figures_have_dates_despite_a_mistyped_timestamp():
    frame = generate_drifting_frame(1000, "regression")
    frame["time"] = pd.date_range("2024-01-01", periods=1000, freq="h")
    frame.loc[300, "time"] = pd.Timestamp("2062-01-01")
    figure = reporting.score_figure(prequential(build_mean_model(), frame, target="y"))
    assert list(pd.to_datetime(figure.data[0].x[:4])) == frame["time"][[200, 400, 600, 800]].tolist()


def test_predictions_figure_plots_the_chosen_entity(panel_run):
    shop = LONG_PREFIX + "shop 1"
    traces = {trace.name: trace for trace in reporting.predictions_figure(panel_run, shop).data}
    expected = panel_run.predictions.xs(shop, level="shop")
    assert traces["Predicted"].y == pytest.approx(tuple(expected["predicted"]), rel=1e-5)
    assert traces["Interval"].y[-1] == pytest.approx(expected["upper"].iloc[-1], rel=1e-5)
    with pytest.raises(ValueError, match="entity='shop 9' has no recorded predictions"):
        reporting.predictions_figure(panel_run, "shop 9")


def test_a_phone_shows_long_names_without_overflow_in_the_dark_theme(open_report, tmp_path):
    frame = generate_drifting_frame(1200)
    labels = LONG_PREFIX + frame.pop("y").astype(str) + LONG_PREFIX
    run = prequential(build_model("multiclass"), (frame.add_prefix(LONG_PREFIX), labels), insights=True)
    page = open_report(write_report(run, tmp_path / "report.html"), is_phone=True, color_scheme="dark")
    overflowing = page.execute_script(
        """return [...document.querySelectorAll("section, .drift td, .columns > *, .key-figure dd")]
            .filter(element => element.getBoundingClientRect().right > 375)
            .map(element => element.textContent)"""
    )
    assert get_texts(page, ".drift") and overflowing == []
    for axis in "xy":
        labels = page.find_elements("css selector", f"#run-confusion .{axis}tick text")
        assert len({label.text for label in labels if label.is_displayed()}) == 2
    assert len(set(get_texts(page, "#run-importance .legendtext"))) == 3
    layout = page.execute_script("return document.getElementById('run-score-1').layout")
    assert layout["dragmode"] is False
    card_color = page.execute_script("return getComputedStyle(document.body).getPropertyValue('--card')")
    assert layout["paper_bgcolor"] == card_color != "#ffffff"


def test_input_drift_is_marked_where_the_inputs_changed_despite_late_labels():
    frame = generate_drifting_frame(2600, concept_rows=2000)
    run = prequential(build_model(), frame, target="y", delay=1000, resumable=False)
    (marker,) = (trace for trace in reporting.score_figure(run).data if trace.name == "Input drift")
    assert 2000 <= marker.x[0] <= 2300


def test_a_restored_model_is_named_as_the_response():
    model = build_model(pipeline_strategy="DetectAndRestart", pipeline_params_grid={"l2": [0.0, 0.001]})
    run = prequential(model, generate_drifting_frame(2400, concept_rows=800), target="y", batch_size=20)
    (restore_row,) = (event.row for event in model.events if event.kind == "restored")
    description = describe_responses(run.drift_records[-1])
    assert f"At row {restore_row:,} it restored an earlier model" in description
    assert "kept the settings" not in description


def test_a_tie_has_no_winner():
    models = {"first": build_model(), "second": build_model()}
    frame = generate_drifting_frame(300)
    assert recommend_run(compare(frame, target="y", models=models, n_jobs=1)).startswith("All 2 runs tie")
    models["third"] = build_model("multiclass", pipeline_strategy="PrequentialTraining", threshold=0.99)
    result = compare(frame, target="y", models=models, n_jobs=1)
    assert recommend_run(result).startswith("first and second tie for the best score")
    assert build_ranking(result).best_count == 2


def test_the_report_shows_the_share_of_served_rows_that_was_scored():
    frame = generate_drifting_frame(500)
    model = build_model().train(frame[["a", "b"]][:100], frame["y"][:100])
    recorder = Recorder.attach_to(model)
    model.observe(frame[["a", "b"]][100:], np.arange(100, 500))
    model.label(np.arange(100, 200), frame["y"][100:200])
    assert "100 scored, 25% of those served" in render_report(
        recorder.copy_evaluation(model), "", with_plotly=False
    )


class ReportServer(HTTPServer):
    """Serves `page`, and `update` to the page's own requests. It drops the connection if `update` is None."""

    page = update = None


class ReportHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        html = self.server.update if self.path.endswith("?update=true") else self.server.page
        if html is not None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(html.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def report_server():
    with ReportServer(("127.0.0.1", 0), ReportHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_live_report_updates_in_place_and_survives_an_outage(panel_run, report_server, open_report):
    early_run = prequential(build_mean_model(), PANEL[:420], target="y", batch_size=6, interval=0.9)
    report_server.page = render_report(early_run, "Live", refresh_seconds=0.5)
    report_server.update = render_report(early_run, "Live", with_plotly=False)
    page = open_report(f"http://127.0.0.1:{report_server.server_port}/report")
    shop = LONG_PREFIX + "shop 2"
    page.execute_script(
        """const select = document.getElementById("selected-series");
        select.value = arguments[0];
        select.dispatchEvent(new Event("change", {bubbles: true}));
        scrollTo(0, 300);""",
        shop,
    )
    report_server.update = None
    wait_until(page, lambda: "not responding" in get_texts(page, "#live-status")[0])
    drag_area = page.find_element("css selector", "#series .nsewdrag")
    ActionChains(page).click_and_hold(drag_area).move_by_offset(100, 5).move_by_offset(
        100, 0
    ).release().perform()
    read_view = "return [document.getElementById('series').layout.xaxis.range, scrollY]"
    zoomed_view = page.execute_script(read_view)
    assert zoomed_view[0][0] > "2024-01-20" and zoomed_view[1] > 0

    report_server.update = render_report(panel_run, "Live", with_plotly=False)
    wait_until(page, lambda: get_texts(page, "#live-status")[0].startswith("Updated"))
    expected = PANEL.loc[PANEL["shop"] == shop, "y"][1:].tolist()
    assert get_plotted_values(page, "series", "Actual")[1] == pytest.approx(expected)
    assert page.execute_script(read_view) == zoomed_view
