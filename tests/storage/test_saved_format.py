"""The current file format changes only on purpose. `python tests/saved_format.py` records it."""

import io
import json
import zipfile

import pytest
import saved_format
from forks import run_script
from old_files import approx, load_fixture, read_expected
from saved_format import CURRENT_FIXTURES, LOCK_FILE, MODELS

from sail_strategies.storage.persistent import component, get_tag

needs_recorded_format = pytest.mark.skipif(
    not LOCK_FILE.exists(), reason="Record the format with `python tests/saved_format.py --unreleased`."
)


def iter_object_nodes(node):
    if isinstance(node, dict):
        if node.get("$") == "object":
            yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from iter_object_nodes(child)


def test_each_component_has_a_tag_and_defaults_for_unsaved_attributes():
    for component_class in saved_format.find_component_classes():
        assert get_tag(component_class), component_class
        for name in component_class.unsaved:
            assert hasattr(component_class, name), (component_class, name)


@pytest.mark.xdist_group("forks")
def test_new_process_resolves_every_tag():
    script = "from sail_strategies.storage.persistent import component\n"
    script += f"list(map(component, {list(saved_format.describe_components())}))"
    run_script(script)


@needs_recorded_format
def test_saved_attributes_match_lock_file():
    locked = json.loads(LOCK_FILE.read_text())
    current = saved_format.describe_components()
    assert not saved_format.find_unversioned_changes(locked, current), "Add a migration and a version."
    assert current == locked, "Run tests/saved_format.py."


def test_changed_attributes_need_a_higher_version():
    locked = {"window": {"version": 3, "bases": [], "keys": ["capacity"]}}
    renamed = {"window": {"version": 3, "bases": [], "keys": ["size"]}}
    versioned = {"window": {"version": 4, "bases": [], "keys": ["size"]}}
    assert saved_format.find_unversioned_changes(locked, renamed) == ["window"]
    assert saved_format.find_unversioned_changes(locked, {}) == ["window"]
    assert saved_format.find_unversioned_changes(locked, versioned) == []


@needs_recorded_format
@pytest.mark.parametrize("name", MODELS)
def test_recorded_model_loads_and_resumes(name):
    model = load_fixture(CURRENT_FIXTURES / f"{name}.sail")
    expected = read_expected(CURRENT_FIXTURES / name)
    actual = saved_format.describe_model(name, model)
    assert actual.pop("error") == pytest.approx(expected.pop("error"), rel=0.1 if "default" in name else 1e-9)
    assert actual.pop("metrics") == approx(expected.pop("metrics"))
    assert actual == expected
    list(saved_format.iter_steps(name, model, model.extras["evaluation"]))
    assert model.rows_seen == len(saved_format.ROWS)
    assert not [kind for kind in model.event_counts if kind.endswith("_failed")]


@pytest.mark.parametrize("name", MODELS)
def test_file_has_only_declared_attributes_and_no_pickled_components(name):
    model, evaluation = saved_format.train_until_saved_row(name)
    file = io.BytesIO()
    model.save_model(file, {"evaluation": evaluation})
    with zipfile.ZipFile(file) as archive:
        nodes = list(iter_object_nodes(json.loads(archive.read("state.json"))))
        pickles = [archive.read(member) for member in archive.namelist() if member.endswith(".pkl")]
    assert len(nodes) > 20
    for node in nodes:
        assert "subclass" not in node
        component_class = component(node["tags"].split()[0])
        assert set(node["state"]) <= saved_format.find_allowed_attributes(component_class)
    public_metric = b"sail_strategies:AveragePrecision"  # It is pickled like river's metrics.
    assert not [content for content in pickles if b"sail_strategies" in content.replace(public_metric, b"")]
