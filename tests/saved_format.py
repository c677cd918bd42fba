"""Records the current file format: the attributes that each component saves, and models saved with them.

    python tests/saved_format.py               records new components and raised versions
    python tests/saved_format.py --unreleased  records whatever is declared, and saves the models again

Use `--unreleased` only for a format that no release has written yet.
"""

import ast
import dataclasses
import inspect
import json
import sys
import textwrap
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from river import linear_model, preprocessing
from sklearn.linear_model import LogisticRegression

import sail_strategies
from sail_strategies import SAILAutoPipeline, evaluation
from sail_strategies.storage.persistent import (
    FORMAT_VERSION,
    Persistent,
    get_layout,
    get_tag,
    is_package_class,
)

PACKAGE_DIRECTORY = Path(sail_strategies.__file__).parent
FIXTURES = Path(__file__).parent / "fixtures"
CURRENT_FIXTURES = FIXTURES / f"format{FORMAT_VERSION}"
LOCK_FILE = CURRENT_FIXTURES / "components.json"

ROWS = pd.read_csv(FIXTURES / "format1" / "rows.csv", parse_dates=["when"])[400:1100].reset_index(drop=True)
NUMERIC_COLUMNS = ["a", "b", "c"]
ALL_COLUMNS = ["a", "b", "c", "shop", "when"]
SAVED_ROW_COUNT = 400
LABEL_DELAY_ROWS = 50
MODELS = {
    "default_classification": ({"scoring": ["F1", "ROCAUC"]}, ALL_COLUMNS, "sold"),
    "default_regression": ({}, ALL_COLUMNS, "price"),
    "own_ensemble": (
        {"pipeline": LogisticRegression(), "pipeline_params_grid": {"C": [0.1, 1]}},
        NUMERIC_COLUMNS,
        "sold",
    ),
    "own_pipeline": (
        {
            "pipeline": preprocessing.StandardScaler() | linear_model.LinearRegression(),
            "pipeline_strategy": "DetectAndRetrain",
        },
        NUMERIC_COLUMNS,
        "price",
    ),
}
"""By fixture name: the settings, the input columns and the target column."""


def find_component_classes():
    """Return every subclass of `Persistent` in the package."""
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        if "tag=" in path.read_text() or "(Persistent" in path.read_text():
            import_module(".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts))
    classes = [Persistent]
    for base in classes:
        classes += filter(is_package_class, base.__subclasses__())
    return set(classes[1:])


@cache
def parse_module(module_name):
    return ast.parse(inspect.getsource(sys.modules[module_name]))


def parse_class(component_class):
    for node in parse_module(component_class.__module__).body:
        if isinstance(node, ast.ClassDef) and node.name == component_class.__name__:
            return node
    return ast.parse(textwrap.dedent(inspect.getsource(component_class))).body[0]


def find_assigned_attributes(tree):
    """Return the names in each `self.name = ...` under `tree`."""
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if isinstance(node.value, ast.Name) and node.value.id == "self"
    }


def drop_unsaved_names(component_class, names):
    saved_names = set(names) - get_layout(component_class).unsaved
    return {name for name in saved_names if not isinstance(getattr(component_class, name, None), property)}


@cache
def find_own_attributes(component_class):
    """Return the saved attributes that the class itself assigns, annotates, caches or gives a default."""
    tree = parse_class(component_class)
    names = find_assigned_attributes(tree)
    for node in tree.body:
        if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation):
            names.add(node.target.id)
        elif isinstance(node, ast.Assign):
            names.update(target.id for target in ast.walk(node) if is_assigned_name(target))
    names.update(name for name, value in vars(component_class).items() if isinstance(value, cached_property))
    return drop_unsaved_names(component_class, names - {"unsaved"})


def is_assigned_name(node):
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def get_package_bases(component_class):
    return [base for base in component_class.__mro__ if is_package_class(base) and base is not Persistent]


@cache
def find_allowed_attributes(component_class):
    """Return the attributes that an instance may save, according to the source of the package's classes."""
    return set().union(*map(find_own_attributes, get_package_bases(component_class)))


@cache
def find_required_attributes(component_class):
    """Return the dataclass fields, and the attributes that the constructors assign unconditionally."""
    names = set()
    for base in get_package_bases(component_class):
        if "__dataclass_fields__" in vars(base):
            names.update(field.name for field in dataclasses.fields(base))
        statements = [
            statement
            for node in parse_class(base).body
            if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "__post_init__")
            for statement in node.body
        ]
        for statement in statements:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                names.update(find_assigned_attributes(statement))
        calls_base_constructor = any("__init__(" in ast.unparse(statement) for statement in statements)
        if "__init__" in vars(base) and not calls_base_constructor:
            break
    return drop_unsaved_names(component_class, names)


def describe_components():
    """Return the content of the lock file: the version, base tags and own attributes for each tag."""
    return {
        get_tag(component_class): {
            "version": component_class.__saved__[1],
            "bases": list(get_layout(component_class).versions)[1:],
            "keys": sorted(find_own_attributes(component_class)),
        }
        for component_class in find_component_classes()
        if get_tag(component_class)
    }


def find_unversioned_changes(locked, current):
    """Return the tags whose description differs from the `locked` one without a higher version."""
    return [
        tag
        for tag, description in locked.items()
        if current.get(tag) != description
        if tag not in current or current[tag]["version"] <= description["version"]
    ]


def iter_steps(name, model, run_evaluation):
    _, columns, target = MODELS[name]
    data = (ROWS[columns], ROWS[target])
    return evaluation.iter_prequential(
        model, data, batch_size=50, delay=LABEL_DELAY_ROWS, evaluation=run_evaluation
    )


def train_until_saved_row(name):
    """Return a model after a drift, with pending labels, and its evaluation."""
    model = SAILAutoPipeline(search_data_size=150, random_state=0, **MODELS[name][0])
    run_evaluation = evaluation.Evaluation()
    for step in iter_steps(name, model, run_evaluation):
        if step.start + len(step.y) == SAVED_ROW_COUNT:
            break
    return model, run_evaluation


def describe_model(name, model):
    """Return the model's metrics, events and pending ids, and its error on the rows that it has not seen."""
    _, columns, target = MODELS[name]
    predicted = model.predict(ROWS[columns][SAVED_ROW_COUNT:])
    y = ROWS[target][SAVED_ROW_COUNT:]
    return {
        "metrics": model.metrics,
        "events": [[event.kind, event.row] for event in model.events],
        "pending_ids": list(model.pending_ids),
        "error": float(np.mean(predicted != y) if target == "sold" else np.abs(predicted - y).mean()),
    }


def write_json(path, content):
    """Write one line for each key, so that diffs are readable."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(content.items())]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    is_unreleased = "--unreleased" in sys.argv
    untagged_names = sorted(found.__name__ for found in find_component_classes() if not get_tag(found))
    if untagged_names:
        sys.exit(f'Give {untagged_names} a tag, as in `class Window(Persistent, tag="window")`.')
    components = describe_components()
    if not is_unreleased:
        changed_tags = find_unversioned_changes(json.loads(LOCK_FILE.read_text()), components)
        if changed_tags:
            sys.exit(f"The saved attributes of {changed_tags} have changed. Add a migration and a version.")
    CURRENT_FIXTURES.mkdir(exist_ok=True)
    write_json(LOCK_FILE, components)
    for name in MODELS:
        path = CURRENT_FIXTURES / f"{name}.sail"
        if is_unreleased or not path.exists():
            model, run_evaluation = train_until_saved_row(name)
            model.save_model(path, {"evaluation": run_evaluation})
            write_json(path.with_suffix(".json"), describe_model(name, model))


if __name__ == "__main__":
    main()
