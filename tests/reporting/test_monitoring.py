import io
import json
import logging
import sys

import pytest
from evaluation.support import build_model, generate_drifting_frame
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rich.console import Console
from sklearn.base import clone
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sail_strategies.display.text import abbreviate_names, escape_control_characters, format_number
from sail_strategies.evaluation import compare, prequential
from sail_strategies.events import Event
from sail_strategies.reporting import (
    EventFile,
    OpenTelemetry,
    Progress,
    TensorBoard,
)
from sail_strategies.reporting.terminal import build_summary_table

FRAME = generate_drifting_frame(1230, concept_rows=700)


def train_with_callback(callback):
    model = build_model(pipeline_strategy="DetectAndRestart", callbacks=[callback])
    prequential(model, FRAME, target="y")
    assert model.event_counts == {"search": 2, "drift": 1, "input_drift": 1}
    return model


def get_event_rows(model, kind):
    return [event.row for event in model.events if event.kind == kind]


def test_tensorboard_reads_scores_drifts_and_searches(tmp_path):
    with TensorBoard(tmp_path, every=200) as board:
        model = train_with_callback(board)
        assert clone(model).callbacks == [board]
    log = EventAccumulator(str(tmp_path)).Reload()
    assert [point.step for point in log.Scalars("recent/Accuracy")] == [300, 500, 700, 900, 1100, 1230]
    assert log.Scalars("cumulative/Accuracy")[-1].value == pytest.approx(model.progressive_score)
    assert [point.step for point in log.Scalars("drift/alarm") if point.value] == get_event_rows(
        model, "drift"
    )
    assert [point.step for point in log.Scalars("search/best_score")] == get_event_rows(model, "search")
    assert (
        b"the change began near row" in log.Tensors("events/drift/text_summary")[0].tensor_proto.string_val[0]
    )


def test_opentelemetry_gets_a_span_for_each_action_and_metrics():
    spans = InMemorySpanExporter()
    reader = InMemoryMetricReader()
    tracers = TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    monitor = OpenTelemetry(tracers, MeterProvider([reader]), attributes={"model": "shop"})
    with monitor, tracers.get_tracer("service").start_as_current_span("request") as request:
        model = train_with_callback(monitor)

    *all_actions, _ = spans.get_finished_spans()
    actions = [span for span in all_actions if span.name != "refit_when_due"]
    search = ["data_collection", "find_best_pipeline"]
    assert [span.name for span in actions] == [*search, "detect_drift", *search]
    assert {span.parent.span_id for span in actions} == {request.get_span_context().span_id}
    assert actions[1].attributes == {"model": "shop", "sail.action": search[1], "sail.row": 200}
    assert (actions[1].end_time - actions[1].start_time) / 1e9 >= model.events[0].seconds * 0.99

    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert points["sail.rows"][0].value == 1230
    assert {
        point.attributes["sail.event"]: point.value for point in points["sail.events"]
    } == model.event_counts
    assert {point.attributes["sail.window"]: point.value for point in points["sail.score"]} == {
        "cumulative": model.progressive_score,
        "recent": model.recent_metrics["Accuracy"],
    }
    assert sum(point.count for point in points["sail.action.duration"]) == len(all_actions)


def test_tensorboard_writers_of_the_same_second_keep_their_points(tmp_path):
    for row in range(3):
        with TensorBoard(tmp_path) as board:
            board.on_scores(row, {"MAE": 1.0}, {})
    assert [point.step for point in EventAccumulator(str(tmp_path)).Reload().Scalars("cumulative/MAE")] == [
        0,
        1,
        2,
    ]


def test_a_missing_extra_names_its_packages(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match=r"(?i)Run: pip install 'tensorboardx>=[\d.]+'$"):
        TensorBoard(tmp_path)


def test_events_reach_the_file_and_logging(tmp_path, caplog):
    path = tmp_path / "new" / "events.jsonl"
    with caplog.at_level(logging.INFO, "sail_strategies"):
        model = train_with_callback(EventFile(path))
    assert [Event(**json.loads(line)) for line in path.read_text().splitlines()] == model.events
    assert [record.message.split()[0] for record in caplog.records] == [
        "search",
        "drift",
        "input_drift",
        "search",
    ]


def test_the_event_file_appends_resumes_and_stays_json(tmp_path):
    path = tmp_path / "events.jsonl"
    EventFile(path).on_event(None, Event("kept", 1, {"scores": [float("nan")]}))
    file = EventFile(path)
    size = file.size
    file.on_event(None, Event("after the checkpoint", 2))
    EventFile(path, keep_bytes=size).on_event(None, Event("resumed", 2))
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(record["kind"], record["details"]) for record in records] == [
        ("kept", {"scores": [None]}),
        ("resumed", {}),
    ]


def build_console(is_terminal):
    return Console(file=io.StringIO(), force_terminal=is_terminal, width=100, _environ={"TERM": "xterm"})


def test_progress_shows_on_a_terminal_and_leaves_standard_output_alone():
    screen = build_console(is_terminal=True)
    stdout = sys.stdout
    with Progress(len(FRAME), "[red]a\x1b]0;b", screen, refresh_seconds=0) as progress:
        assert sys.stdout is stdout
        model = train_with_callback(progress)
    shown = screen.file.getvalue()
    assert "[red]a\\x1b]0;b" in shown
    assert f"began near row {model.events[1].details['change_row']}" in shown
    assert f"1,230 rows  Accuracy {model.progressive_score:.4f}" in shown


def test_progress_writes_nothing_to_a_pipe():
    pipe = build_console(is_terminal=False)
    with Progress(console=pipe) as progress:
        train_with_callback(progress)
    assert pipe.file.getvalue() == ""


def test_summaries_show_names_as_text():
    result = compare(FRAME, target="y", models={"[b]x\x1b[2J": build_model()}, change_points=[600], n_jobs=1)
    run = result.runs[result.best]
    screen = build_console(is_terminal=False)
    screen.print(build_summary_table(result), build_summary_table(run))
    shown = screen.file.getvalue()
    assert "[b]x\\x1b[2J" in shown
    assert shown.count(f"{run.score:.4f}") == shown.count("1 of 1") == 2


def test_escaping_keeps_accents_and_escapes_control_characters():
    assert escape_control_characters("é 価\t\x9b\u202e\udc80") == "é 価\\t\\x9b\\u202e\\udc80"
    assert escape_control_characters("abcdef", 4) == "abc…"


@pytest.mark.parametrize(
    "names",
    [
        [f"{'department / ' * 5}{suffix}" for suffix in ("food", "toys")],
        [f"{'x' * 40}{index}{'y' * 40}" for index in range(30)],
        [f"{'x' * 40}{first}{'y' * 40}{second}{'z' * 40}" for first in "ab" for second in "cd"],
    ],
)
def test_abbreviated_names_stay_distinct(names):
    abbreviations = abbreviate_names(names, 20)
    assert len(set(abbreviations)) == len(names)
    assert max(map(len, abbreviations)) <= 25


def test_a_failing_callback_shows_in_the_summary():
    run = prequential(build_model(callbacks=[lambda event: 1 / 0]), FRAME[:300], target="y")
    screen = build_console(is_terminal=False)
    screen.print(build_summary_table(run))
    assert "callback_failed" in screen.file.getvalue()


def test_a_wide_ranking_keeps_every_number_whole_in_80_columns():
    model = build_model(scoring=["BalancedAccuracy", "F1", "LogLoss", "ROCAUC", "CohenKappa", "MCC"])
    result = compare(
        FRAME, target="y", model=model, strategies="DetectAndWarmStart", change_points=[700], n_jobs=1
    )
    screen = Console(file=io.StringIO(), width=80)
    screen.print(build_summary_table(result))
    scores = result.runs[result.best].summary()["metrics"].values()
    assert {"DetectAndWarmStart", "alarms", *map(format_number, scores)} <= set(
        screen.file.getvalue().split()
    )
