"""Renames and conversions behave the same in `state.json` and inside a user's pickle.

The classes with `version=2` stand for format-2 components, so loading one always migrates it.
"""

import io
import pkgutil
from types import SimpleNamespace

import pytest

from sail_strategies import ModelFileError, SAILAutoPipeline
from sail_strategies.storage import pickles
from sail_strategies.storage.migrations import format3
from sail_strategies.storage.migrations.moved import MOVED
from sail_strategies.storage.migrations.plain import Plain, create_component
from sail_strategies.storage.persistent import Persistent


class Node(Persistent, tag="test_node", version=2):
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Branch(Node, tag="test_branch", version=2):
    pass


class UserBranch(Branch):
    pass


class Part(Persistent, tag="test_part"):
    pass


@pytest.fixture(params=["in state.json", "in a pickle"])
def migrate(request, monkeypatch):
    """Return a function that saves and loads a value under the given renames and conversions."""

    def save_and_load(value, renames=None, conversions=None):
        monkeypatch.setattr(format3, "RENAMED_ATTRIBUTES", renames or {})
        monkeypatch.setattr(format3, "CONVERSIONS", conversions or {})
        if request.param == "in a pickle":
            return pickles.loads(
                pickles.dumps(SimpleNamespace(value=value)), pickles.Origin(format_version=2)
            ).value
        file = io.BytesIO()
        SAILAutoPipeline().save_model(file, {"value": value})
        return SAILAutoPipeline.load_model(file).extras["value"]

    return save_and_load


def test_renames_are_simultaneous_and_keep_user_attributes(migrate):
    renames = {"test_node": {"a": "b", "b": "a", "c": "base_name"}, "test_branch": {"c": "own_name"}}
    loaded = migrate(UserBranch(a=1, b=2, c=3, user_attribute=4), renames)
    assert type(loaded) is UserBranch
    assert vars(loaded) == {"b": 1, "a": 2, "own_name": 3, "user_attribute": 4}


def test_rename_onto_an_existing_attribute_raises(migrate):
    with pytest.raises(ModelFileError, match="'a' and 'b' of component 'test_branch'"):
        migrate(UserBranch(a=1, b=2), {"test_node": {"a": "b"}})


def test_conversions_run_on_parts_first_then_from_base_to_subclass(migrate):
    calls = []

    def convert_node(node):
        calls.append(("node", node.state["label"]))
        node.state["converted"] = True

    def convert_branch(branch):
        calls.append(("branch", branch.state["label"]))
        (child,) = branch.state["children"]["first"]
        assert isinstance(child, Plain)
        branch.state["child_state"] = dict(child.state)

    root = Branch(name="root", children={"first": (Node(name="leaf"),)})
    conversions = {"test_node": convert_node, "test_branch": convert_branch}
    loaded = migrate(root, {"test_node": {"name": "label"}}, conversions)
    assert calls == [("node", "leaf"), ("node", "root"), ("branch", "root")]
    assert loaded.child_state == {"label": "leaf", "converted": True}
    assert type(loaded.children["first"][0]) is Node


def test_shared_and_cyclic_references_are_migrated_once_and_kept(migrate):
    def increment_count(node):
        node.state["count"] += 1

    shared = Node(count=0)
    root = Node(count=0, parts=[Node(count=0, shared=shared), shared])
    shared.root = root
    loaded = migrate(root, conversions={"test_node": increment_count})
    assert loaded.parts[0].shared is loaded.parts[1]
    assert loaded.parts[1].root is loaded
    assert [node.count for node in (loaded, *loaded.parts)] == [1, 1, 1]


def test_conversion_splits_state_into_new_components(migrate):
    def split_branch(branch):
        branch.state["part"] = branch.extract_component("test_part", "leaf", "absent", size="n")
        branch.state["others"] = [create_component("test_part", owner=branch)]

    loaded = migrate(Branch(n=3, leaf=Node(), kept=1), conversions={"test_branch": split_branch})
    assert vars(loaded).keys() == {"kept", "part", "others"}
    assert type(loaded.part) is Part
    assert vars(loaded.part).keys() == {"leaf", "size"}
    assert type(loaded.part.leaf) is Node
    assert loaded.others[0].owner is loaded


def test_conversion_changes_the_class(migrate):
    loaded = migrate(
        [Branch(size=1)], conversions={"test_branch": lambda plain: plain.change_tag("test_part")}
    )
    assert type(loaded[0]) is Part
    assert loaded[0].size == 1


def test_moved_paths_resolve():
    for path in MOVED.values():
        assert pkgutil.resolve_name(path)


def test_old_pickle_follows_a_moved_name_and_a_moved_module(monkeypatch):
    monkeypatch.setitem(MOVED, "old_package:Pipeline", "sail_strategies:SAILAutoPipeline")
    monkeypatch.setitem(MOVED, "old_module", "sail_strategies")
    assert pickles.loads(b"cold_package\nPipeline\n.", pickles.Origin(format_version=2)) is SAILAutoPipeline
    assert (
        pickles.loads(b"cold_module\nModelFileError\n.", pickles.Origin(format_version=2)) is ModelFileError
    )


def test_tag_is_refused_for_a_class_of_the_same_name_in_another_module():
    with pytest.raises(TypeError, match=r"tag='test_part' .* is already used"):
        type("Part", (Persistent,), {"__module__": "another_module"}, tag="test_part")
