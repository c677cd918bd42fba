"""Every format-1 and format-2 fixture opens with its state complete, predicts as recorded, and trains.

Run this file after any change to the attributes of a `Persistent` class. Slower checks, which start worker
processes or train for longer, are in test_old_files_resume.py.
"""

import io
import json
import shutil

import cloudpickle
import numpy as np
import pytest
import saved_format
from click.testing import CliRunner
from old_files import (
    FIXTURES,
    FORMAT_1,
    FORMAT_2,
    approx,
    compute_error,
    load_fixture,
    read_expected,
    read_rows,
    skip_unless_libraries_match,
)

from sail_strategies import SAILAutoPipeline, drifting_stream, prequential
from sail_strategies.cli import main
from sail_strategies.storage.persistent import Persistent, get_layout, get_tag
from sail_strategies.strategies import DetectAndBlend

FORMAT_2_COMPONENTS = json.loads((FORMAT_2 / "components.json").read_text())
FORMAT_1_MODELS = sorted({path.stem for path in FORMAT_1.glob("*.sail")} - {"evaluation"})
REFITTED_FORMAT_1_MODELS = {"default_classification", "default_regression", "built_in_model"}
FORMAT_2_MODELS = sorted(
    path.stem for path in FORMAT_2.glob("*.sail") if "metrics_once_labelled" in read_expected(path)
)


class ComponentCollector(cloudpickle.Pickler):
    """Collects the components that pickling reaches, including those in a script's classes."""

    def __init__(self):
        super().__init__(io.BytesIO())
        self.components = []

    def reducer_override(self, value):
        if isinstance(value, Persistent):
            self.components.append(value)
        return super().reducer_override(value)


def find_attribute_errors(component):
    component_class = type(component)
    tags = list(get_layout(component_class).versions)
    names = set(vars(component)) - get_layout(component_class).unsaved
    unexpected_names = names - saved_format.find_allowed_attributes(component_class)
    if not get_tag(component_class):  # A user's subclass may have any attribute that was not the package's.
        unexpected_names &= {
            name for tag in tags for name in FORMAT_2_COMPONENTS.get(tag, {}).get("keys", [])
        }
    missing_names = saved_format.find_required_attributes(component_class) - names
    errors = [f"{tags[0]!r} has {name!r}, which its class does not store" for name in unexpected_names]
    return errors + [f"{tags[0]!r} lacks {name!r}, which its constructor sets" for name in missing_names]


def assert_attributes_match_source(model):
    collector = ComponentCollector()
    collector.dump(model)
    assert collector.components
    errors = {error for component in collector.components for error in find_attribute_errors(component)}
    assert not errors, "Extend storage/migrations/format3:\n" + "\n".join(sorted(errors))


def load_and_check_attributes(path):
    model = load_fixture(path)
    assert_attributes_match_source(model)
    return model


def assert_state_is_as_recorded(model, expected):
    assert model.rows_seen == expected["rows_seen"]
    assert list(model.pending_ids) == expected["pending_ids"]
    assert model.searching == expected["searching"]
    assert model.metrics == approx(expected["metrics"])
    assert model.recent_metrics == approx(expected["recent_metrics"])
    assert [[event.kind, event.row] for event in model.events] == [event[:2] for event in expected["events"]]
    assert model.strategy.pipeline_actions.current.name == expected["action"]
    for name, value in expected.get("attributes", {}).items():
        assert getattr(model.strategy, name) == value


def assert_predictions_are_as_recorded(model, X, expected, interval_tolerance=1e-6):
    assert model.predict(X).tolist() == approx(expected["predictions"])
    if "probabilities" in expected:
        assert model.predict_proba(X)[:, -1].tolist() == approx(expected["probabilities"])
    else:
        assert model.predict_interval(X) == pytest.approx(
            np.array(expected["intervals"]), rel=interval_tolerance
        )
    assert_members_are_as_recorded(model, expected)


def assert_members_are_as_recorded(model, expected):
    weights = [member["weight"] for member in model.members]
    assert weights == approx([member["weight"] for member in expected["members"]])


def label_pending_rows(model, y):
    ids = list(model.pending_ids)
    model.label(ids, y[get_row_numbers(ids)])


def get_row_numbers(ids):
    return [int(row_id.removeprefix("order-")) for row_id in ids]


def assert_training_continues(model, X, y):
    """A background search is left to test_old_files_resume.py, because it starts a worker process."""
    if model.searching:
        return
    row_count = model.rows_seen
    model.train(X, y)
    assert model.rows_seen == row_count + len(X)
    assert not [event for event in model.events if event.kind.endswith("_failed") and event.row > row_count]
    file = io.BytesIO()
    model.save_model(file)
    assert np.array_equal(SAILAutoPipeline.load_model(file).predict(X), model.predict(X))


@pytest.mark.parametrize("name", FORMAT_1_MODELS)
def test_format1_model_is_migrated(name):
    model = load_and_check_attributes(FORMAT_1 / f"{name}.sail")
    expected = read_expected(FORMAT_1 / name)
    rows = read_rows(FORMAT_1)
    X = rows[expected["columns"]]
    y = rows[expected["target"]]
    assert_state_is_as_recorded(model, expected)
    assert [event.details for event in model.events] == [event[2] for event in expected["events"]]
    assert model.extras == expected["extras"]

    start = expected["rows_seen"] + len(expected["pending_ids"])
    if name in REFITTED_FORMAT_1_MODELS:
        assert compute_error(model, X[start : start + 300], y[start : start + 300]) <= 1.1 * expected["error"]
    elif model.is_fitted:
        assert model.predict(X[start : start + 60]).tolist() == approx(expected["predictions"])
        assert_members_are_as_recorded(model, expected)
        assert [member["name"] for member in model.members] == [item["name"] for item in expected["members"]]
        if "probabilities" in expected:
            # The ensemble of release 0.1.0 clipped probabilities at 0.001.
            min_probability = 0.001 if isinstance(model.strategy, DetectAndBlend) else 0
            probabilities = np.maximum(model.predict_proba(X[start : start + 60]), min_probability)
            assert probabilities[:, -1] / probabilities.sum(axis=1) == approx(expected["probabilities"])

    if not model.searching:
        label_pending_rows(model, y)
        assert model.metrics == approx(expected["metrics_once_labelled"])
    assert_training_continues(model, X[start : start + 50], y[start : start + 50])


@pytest.mark.parametrize("name", FORMAT_2_MODELS)
def test_format2_model_is_migrated(name):
    model = load_and_check_attributes(FORMAT_2 / f"{name}.sail")
    expected = read_expected(FORMAT_2 / name)
    rows = read_rows(FORMAT_2)
    X = rows[expected["columns"]]
    y = rows[expected["target"]]
    assert_state_is_as_recorded(model, expected)
    assert model.best_params == expected["best_params"]

    start = expected["next_row"]
    if model.is_fitted:
        unseen_start = start + expected["served_row_count"]
        # In the panel, a refit of the error model is due. The first query runs it with the current code.
        interval_tolerance = 0.06 if name == "panel" else 1e-6
        unseen_rows = X[unseen_start : unseen_start + 24]
        assert_predictions_are_as_recorded(model, unseen_rows, expected, interval_tolerance)
    if "outcomes" in expected:
        ids = list(expected["outcomes"])
        assert model.label_each(ids, y[get_row_numbers(ids)]) == list(expected["outcomes"].values())
    if not model.searching:
        label_pending_rows(model, y)
        assert model.metrics == approx(expected["metrics_once_labelled"])
    assert_training_continues(model, X[start : start + 60], y[start : start + 60])


@pytest.mark.parametrize("name", saved_format.MODELS)
def test_early_format2_model_is_migrated(name):
    model = load_and_check_attributes(FORMAT_2 / f"{name}.sail")
    expected = read_expected(FORMAT_2 / name)
    actual = saved_format.describe_model(name, model)
    assert actual["error"] == pytest.approx(expected["error"], rel=0.1 if "default" in name else 1e-9)
    assert actual["metrics"] == approx(expected["metrics"])
    assert actual["events"] == expected["events"]
    assert actual["pending_ids"] == expected["pending_ids"]
    row_count = model.rows_seen
    next(saved_format.iter_steps(name, model, model.extras["evaluation"]))
    assert model.rows_seen >= row_count


def test_components_inside_a_pickle_are_migrated():
    holder = load_and_check_attributes(FORMAT_2 / "pickled_model.sail").extras["holder"]
    expected = read_expected(FORMAT_2 / "pickled_model")
    rows = read_rows(FORMAT_2)[expected["next_row"] :][:24]
    assert holder.model.get_params().keys() == SAILAutoPipeline().get_params().keys()
    assert holder.evaluation.summary()["metrics"] == approx(expected["evaluation_metrics"])
    assert_state_is_as_recorded(holder.model, expected)
    assert_predictions_are_as_recorded(holder.model, rows[expected["columns"]], expected)
    assert_training_continues(holder.model, rows[expected["columns"]], rows[expected["target"]])


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2], ids=lambda path: path.name)
def test_evaluation_in_extras_is_migrated(directory):
    model = load_and_check_attributes(directory / "evaluation.sail")
    expected = read_expected(directory / "evaluation")
    evaluation = model.extras["evaluation"]
    summary = json.loads(json.dumps(evaluation.summary()))
    assert {key: summary[key] for key in expected["summary"]} == expected["summary"]
    assert evaluation.drifts["row"].tolist() == expected["drifts"]
    prequential(model, drifting_stream(1500, drifts=1), delay=100, evaluation=evaluation)
    assert evaluation.summary()["scored_rows"] == expected["last_summary"]["scored_rows"]
    assert evaluation.summary()["metrics"] == pytest.approx(expected["last_summary"]["metrics"], rel=0.02)


def test_finished_evaluation_is_migrated():
    evaluation = load_and_check_attributes(FORMAT_2 / "finished_evaluation.sail").extras["evaluation"]
    expected = read_expected(FORMAT_2 / "finished_evaluation")["summary"]
    summary = json.loads(json.dumps(evaluation.summary()))
    assert {key: summary[key] for key in expected} == expected


@pytest.mark.parametrize(
    "path",
    [FIXTURES / "format1_warm_start_classification.sail", *sorted(FORMAT_2.glob("*_run/model.sail"))],
    ids=lambda path: str(path.relative_to(FIXTURES)),
)
def test_checkpoint_attributes_match_source(path):
    load_and_check_attributes(path)


def test_service_journal_is_replayed(tmp_path):
    """`rollback` replays the journal and keeps the result as a version, without starting a server."""
    directory = shutil.copytree(FORMAT_2 / "service", tmp_path / "service")
    skip_unless_libraries_match(directory / "model.sail")
    expected = read_expected(FORMAT_2 / "service")
    arguments = ["--debug", "rollback", str(directory), str(expected["kept_version"])]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output

    replayed = load_and_check_attributes(directory / "versions" / f"{expected['last_version']}.sail")
    rows = read_rows(FORMAT_2)[expected["next_row"] :][:24]
    assert_state_is_as_recorded(replayed, expected)
    assert_predictions_are_as_recorded(replayed, rows[expected["columns"]], expected)
    assert load_fixture(directory / "model.sail").rows_seen == 200
