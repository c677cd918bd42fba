import io

import numpy as np
import pandas as pd
import pytest
from evaluation.support import generate_panel
from reporting.browser import get_plotted_values, get_texts
from rich.console import Console

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import backtest
from sail_strategies.reporting import write_forecast_report
from sail_strategies.reporting.terminal import build_summary_table

pytestmark = pytest.mark.xdist_group("browser")


def test_the_page_shows_a_chosen_series_and_the_error_by_step(open_report, tmp_path):
    history = generate_panel(3, 40).assign(shop=lambda frame: "</script>" + frame["shop"])
    model = SAILAutoPipeline(horizon=7, effort=0.05).train(history[["day", "shop"]], history["y"])
    forecast = model.forecast(quantiles=[0.9, 0.5, 0.1])
    scores = backtest(model, history, target="y", windows=1)
    page = open_report(
        write_forecast_report(tmp_path / "page.html", history, forecast, target="y", backtest=scores)
    )

    page.find_elements("css selector", ".entities button")[1].click()
    (shop,) = scores.by_series.index[1]
    expected = forecast[forecast["shop"] == shop]
    days, actual = get_plotted_values(page, "series", "Actual")
    assert days == pd.date_range("2024-01-01", periods=47).astype(str).tolist()
    assert actual[:40] == pytest.approx(history.loc[history["shop"] == shop, "y"].tolist())
    for trace_name, column in ("Forecast", "prediction"), ("Lower bound", "0.1"), ("Interval", "0.9"):
        _, values = get_plotted_values(page, "series", trace_name)
        assert values[:40] == [None] * 40
        assert values[40:] == pytest.approx(expected[column].tolist(), rel=1e-5)
    _, baseline_errors = get_plotted_values(page, "step-errors", "Baseline: seasonal naive (7 steps)")
    assert baseline_errors == pytest.approx(scores.by_step["baseline_MASE"].tolist(), rel=1e-5)

    console = Console(file=io.StringIO())
    console.print(build_summary_table(scores))
    score = f"{scores.summary()['metrics']['MASE']:#.4g}"
    assert score in get_texts(page, ".verdict")[0] and score in console.file.getvalue()


def test_one_series_of_period_numbers_needs_no_backtest_or_quantiles(tmp_path):
    history = pd.DataFrame({"step": np.arange(1, 11), "y": np.arange(10.0)})
    forecast = SAILAutoPipeline(horizon=2, effort=0.05).train(history[["step"]], history["y"]).forecast()
    html = write_forecast_report(tmp_path / "page.html", history, forecast, target="y").read_text("utf-8")
    assert "1 series · 2 steps ahead" in html and "<h2>Error by step" not in html
    with pytest.raises(ValueError, match=r"must be a result of model\.forecast"):
        write_forecast_report(tmp_path / "page.html", history, history, target="y")
