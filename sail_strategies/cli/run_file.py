"""Reads a run file into the same named values that the command line gives."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from river import metrics
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from ..data.durations import parse_duration
from ..drift import DETECTORS, make_detector
from ..insight.decisions import CostRule
from ..insight.intervals import get_interval_levels
from ..io import FileOptions
from ..metrics.batch_metric import METRICS, make_metrics
from ..models.adapters.configure import configure_pipeline
from ..models.adapters.pipeline import PipelineLearner
from ..naming import look_up_name
from ..search.registry import make_search, search_class
from ..search.space import Axis
from ..strategies import PipelineStrategy
from .object_builder import ObjectBuilder, check_no_file_access, validate_estimator
from .options import parse_label, to_entities_param
from .yaml_entries import YamlEntry, is_yaml

Values = dict[str, Any]
Reader = Callable[[YamlEntry], Any]
MAX_VALIDATED_CHOICES = 20
"""Of a long grid axis, only the first values and the last are validated."""
FILE_OPTION_NAMES = tuple(option.name for option in fields(FileOptions))
FILE_ONLY_OPTIONS = set(FILE_OPTION_NAMES) - {"target", "task"}
"""The options that mean nothing for a scenario."""
LIST_OPTIONS = ("ignore", "text", "missing", "month_names")
DATA_KEYS = (*FILE_OPTION_NAMES, "path", "batch_size", "delay", "entities", "label_window", "default_label")
METRIC_CLASSES = {
    name: getattr(metrics, name) for name in metrics.__all__ if isinstance(getattr(metrics, name), type)
} | METRICS


def read_run_file(document: YamlEntry, builder: ObjectBuilder) -> Values:
    """Return the values of a run file by option name, without its sections."""
    section_readers: dict[str, Reader] = {
        "data": _read_data_section,
        "search": partial(_read_search_section, builder),
        "strategy": _read_strategy_section,
        "output": _read_output_section,
    }
    for key, entry in document.as_mapping().items():
        if key in DATA_KEYS:
            raise entry.make_error(f"The key {key!r} belongs under 'data'.")
    values = document.read_fields(
        {
            **section_readers,
            "pipeline": partial(_read_pipeline, builder),
            "grid": lambda entry: entry,  # It is read below, since it depends on the pipeline.
            "detector": partial(_read_detector, builder),
            "metrics": lambda entry: [_read_metric(builder, item) for item in entry.as_list()],
            "seed": YamlEntry.as_integer,
            "effort": _read_effort,
            "threshold": partial(_read_cost_setting, "threshold"),
            "costs": partial(_read_cost_setting, "costs"),
            "horizon": YamlEntry.as_positive_integer,
            "holidays": YamlEntry.as_text,
            "false_alarm_rate": YamlEntry.as_number,
            "regime_duration": YamlEntry.as_scalar,
        }
    )
    if "grid" in values:
        values["grid"] = [
            _read_grid(builder, item, values.get("pipeline")) for item in values["grid"].as_list()
        ]
    sections = [values.pop(name) for name in section_readers if name in values]
    for section in sections:
        values |= section
    return values


def _read_section(entry: YamlEntry, readers: dict[str, Reader], option_names: dict[str, str]) -> Values:
    """Read a mapping, or a scalar as the value of its first key. `option_names` renames keys."""
    first_key = next(iter(readers))
    values = entry.read_fields(readers) if entry.is_mapping else {first_key: readers[first_key](entry)}
    return {option_names.get(key, key): value for key, value in values.items()}


def _add_validation(read: Reader, validate: Callable[[Any], object]) -> Reader:
    """Return a reader that also validates the value, so that an error names its location."""

    def read_and_validate(entry: YamlEntry) -> Any:
        value = read(entry)
        validate(value)
        return value

    return read_and_validate


def _read_target(entry: YamlEntry) -> str | tuple[str, ...]:
    names = tuple(item.as_text() for item in entry.as_list())
    return names[0] if len(names) == 1 else names


def _read_data_section(entry: YamlEntry) -> Values:
    readers: dict[str, Reader] = {
        "path": lambda paths: tuple(map(_read_path, paths.as_list())),
        **{name: partial(_read_file_option, name) for name in FILE_OPTION_NAMES},
        "keep_order": YamlEntry.as_boolean,
        "target": _read_target,
        "entities": lambda keys: to_entities_param([key.as_texts() for key in keys.as_list()]),
        "batch_size": YamlEntry.as_positive_integer,
        "delay": _add_validation(YamlEntry.as_text, partial(parse_duration, description="A label delay")),
        "label_window": _add_validation(
            YamlEntry.as_text, partial(parse_duration, description="label_window")
        ),
        "default_label": lambda label: parse_label(label.as_text()),
        "max_pending": YamlEntry.as_positive_integer,
    }
    values = _read_section(entry, readers, {"path": "paths"})
    if any(map(is_yaml, values.get("paths", ()))):
        for name in sorted(values.keys() & FILE_ONLY_OPTIONS):
            raise entry.make_error(f"{name!r} is for files, not for scenarios.")
    return values


def _read_path(entry: YamlEntry) -> str:
    """Return a path relative to the run file. Standard input and URLs stay as they are."""
    text = entry.as_text()
    return text if text == "-" or "://" in text else str(entry.path.parent / Path(text).expanduser())


def _read_file_option(name: str, entry: YamlEntry) -> Any:
    value: Any = entry.as_texts() if name in LIST_OPTIONS else entry.as_text()
    return getattr(FileOptions(**{name: value}), name)


def _read_effort(entry: YamlEntry) -> float:
    effort = entry.as_number()
    if not 0 < effort < math.inf:
        raise ValueError("effort must be a positive number, such as 0.5 or 4.")
    return effort


def _read_cost_setting(name: str, entry: YamlEntry) -> Any:
    value: Any
    if entry.is_mapping:
        value = {key: item.as_number() for key, item in entry.as_mapping().items()}
    else:
        value = entry.as_number()
    CostRule(**{name: value})
    return value


def _read_pipeline(builder: ObjectBuilder, entry: YamlEntry) -> Any:
    """Read one estimator, a list of steps, or steps by name."""
    if entry.is_list:
        pipeline = make_pipeline(*map(builder.build_instance, entry.as_list()))
    elif entry.is_mapping and "class" not in entry.as_mapping():
        pipeline = Pipeline(
            [(name, builder.build_instance(step)) for name, step in entry.as_mapping().items()]
        )
    else:
        pipeline = builder.build_instance(entry)
    PipelineLearner(pipeline).with_params({}, 0)  # Raises if the last step is not a model.
    return pipeline


def _read_grid(builder: ObjectBuilder, entry: YamlEntry, pipeline: Any) -> Values:
    grid: Values = {}
    first_choices: Values = {}
    # A step is read before its parameters, which may belong to the step that the grid puts there.
    for name, item in sorted(entry.as_mapping().items(), key=lambda pair: pair[0].count("__")):
        check_no_file_access(name, item)
        grid[name] = _read_axis(builder, name, item)
        with item.locate_errors():
            choices = Axis.from_spec(name, grid[name]).values
            first_choices[name] = choices[0]
            if pipeline is None:
                continue
            for choice in (*choices[:MAX_VALIDATED_CHOICES], choices[-1]):
                validate_estimator(configure_pipeline(pipeline, first_choices | {name: choice}, seed=0))
    return grid


def _read_axis(builder: ObjectBuilder, name: str, entry: YamlEntry) -> Any:
    """Read a range, or a list of values."""
    if not entry.is_mapping or "class" in entry.as_mapping():
        return [builder.build_parameter(name, item) for item in entry.as_list()]
    required: dict[str, Reader] = {
        "low": YamlEntry.as_scalar,
        "high": YamlEntry.as_scalar,
        "num": YamlEntry.as_positive_integer,
    }
    return entry.read_fields({**required, "log": YamlEntry.as_boolean}, required)


def _read_search_section(builder: ObjectBuilder, entry: YamlEntry) -> Values:
    readers: dict[str, Reader] = {
        "method": _add_validation(YamlEntry.as_text, search_class),
        "data_size": lambda size: size.as_integer(minimum=2),
        "params": YamlEntry.as_mapping,
    }
    values = _read_section(entry, readers, {"method": "search", "data_size": "search_data_size"})
    for name, item in values.pop("params", {}).items():
        value = builder.build_parameter(name, item)
        values.setdefault("search_params", {})[name] = value
        with item.locate_errors():
            validate_estimator(
                make_search(values.get("search", "bayes"), DummyClassifier(), {}, **{name: value})
            )
    return values


def _read_strategy_section(entry: YamlEntry) -> Values:
    readers: dict[str, Reader] = {"name": _read_strategy_name, "incremental_training": YamlEntry.as_boolean}
    return _read_section(entry, readers, {"name": "strategy"})


def _read_strategy_name(entry: YamlEntry) -> str:
    names = {name: name for name in PipelineStrategy.defined_strategies}
    return look_up_name(entry.as_text(), names, "strategy")


def _read_detector(builder: ObjectBuilder, entry: YamlEntry) -> Any:
    if not entry.is_mapping and entry.as_text() == "default":
        return None
    detector = builder.build_instance(entry, DETECTORS, "drift detector")
    make_detector(detector)
    return detector


def _read_metric(builder: ObjectBuilder, entry: YamlEntry) -> Any:
    with entry.locate_errors():
        is_name = not entry.is_mapping and "." not in entry.as_text().partition("(")[0]
        metric = entry.as_text() if is_name else builder.build_instance(entry, METRIC_CLASSES, "metric")
        make_metrics(metric)
    return metric


def _read_output_section(entry: YamlEntry) -> Values:
    readers: dict[str, Reader] = {
        "folder": YamlEntry.as_text,
        "report": YamlEntry.as_boolean,
        "probabilities": YamlEntry.as_boolean,
        "tensorboard": YamlEntry.as_boolean,
        "checkpoint_seconds": YamlEntry.as_number,
        "interval": _add_validation(YamlEntry.as_number, get_interval_levels),
        "explain": YamlEntry.as_positive_integer,
    }
    return _read_section(entry, readers, {"folder": "out"})
