"""What a command is to do: the values of the run file, overridden by the command line."""

import math
import re
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import click
from river.base import Base as RiverObject
from sklearn.base import BaseEstimator

from ..auto_pipeline import SAILAutoPipeline
from ..data.scenarios import Scenario
from ..drift import make_detector
from ..engine.multi_target import list_engines
from ..evaluation.datasets import PARTITION_BATCH_ROWS
from ..events import to_plain_data
from ..io import FileOptions
from ..search.registry import search_class
from ..tasks import TASKS
from .object_builder import ObjectBuilder, import_modules
from .run_file import FILE_ONLY_OPTIONS, read_run_file
from .scenario_file import is_scenario, read_scenario
from .yaml_entries import is_yaml, load_yaml

MODEL_PARAMETERS = {
    "pipeline": "pipeline",
    "grid": "pipeline_params_grid",
    "strategy": "pipeline_strategy",
    "incremental_training": "incremental_training",
    "search": "search_method",
    "search_params": "search_method_params",
    "search_data_size": "search_data_size",
    "detector": "drift_detector",
    "metrics": "scoring",
    "seed": "random_state",
    "max_pending": "max_pending",
    "entities": "entities",
    "effort": "effort",
    "threshold": "threshold",
    "costs": "costs",
    "label_window": "label_window",
    "default_label": "default_label",
    "horizon": "horizon",
    "holidays": "holidays",
    "pretrained": "pretrained",
    "false_alarm_rate": "false_alarm_rate",
    "regime_duration": "regime_duration",
}
"""For each option or run-file key, the parameter of `SAILAutoPipeline` that it sets."""
EXPLICIT_DEFAULTS = (("detector", "default"), ("entities", "auto"), ("effort", 1))
"""These values override a run file, and are otherwise the same as leaving the option out."""
DEFAULT_SEED = 0


@dataclass(frozen=True)
class RunConfig:
    """The settings of one command.

    Attributes
    ----------
    paths : tuple of str
        DATA: files, directories, glob patterns or a URL, or "-" for standard input.
    display_name : str, optional
        What to call the data, if `paths` names a temporary copy.
    scenario : Scenario, optional
        The generated stream, if DATA is a scenario file.
    file : FileOptions
        How to read DATA.
    model_params : dict
        Keyword arguments for `SAILAutoPipeline`.

    The other fields are the options of the same names.
    """

    paths: tuple[str, ...] = ()
    display_name: str | None = None
    scenario: Scenario | None = None
    file: FileOptions = field(default_factory=FileOptions)
    model_params: dict[str, Any] = field(default_factory=dict)
    batch_size: int = 100
    delay: str = "0"
    out: str | None = None
    report: bool = True
    probabilities: bool = False
    interval: float | None = None
    explain: int | None = None
    tensorboard: bool = False
    checkpoint_seconds: float = 10.0
    bad_lines: str | None = None
    label_topic: str | None = None
    output_topic: str | None = None
    kafka_config: str | None = None
    stop_at_end: bool = False
    partitions: int | None = None
    partition_by: tuple[str, ...] = ()
    ray_address: str | None = None

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "RunConfig":
        """Combine a command's `options` with the run file that they name. An empty option is not given."""
        options = {name: value for name, value in options.items() if value not in (None, (), "")}
        builder = ObjectBuilder(import_modules(options.pop("imports", ())))
        run_file = _pop_run_file(options)
        values = (read_run_file(load_yaml(run_file), builder) if run_file else {}) | options
        if "paths" not in values:
            raise click.UsageError("Missing DATA: a file, a scenario, or a run file that names one.")
        if is_yaml(values["paths"][0]):
            values["scenario"] = read_scenario(load_yaml(values["paths"][0]))
            for name in options.keys() & FILE_ONLY_OPTIONS:
                raise click.UsageError(f"--{name.replace('_', '-')} is for files, not for scenarios.")
        values = {name: value for name, value in values.items() if (name, value) not in EXPLICIT_DEFAULTS}
        if "partitions" in values:
            values.setdefault("batch_size", PARTITION_BATCH_ROWS * values["partitions"])
        file_options = {
            option.name: values.pop(option.name) for option in fields(FileOptions) if option.name in values
        }
        model_params = {
            parameter: values.pop(name) for name, parameter in MODEL_PARAMETERS.items() if name in values
        }
        return cls(file=FileOptions(**file_options), model_params=model_params, **values)

    @property
    def reads_stdin(self) -> bool:
        return self.paths == ("-",)

    @property
    def title(self) -> str:
        """The name of the data in reports and messages."""
        if self.reads_stdin:
            return "standard input"
        name = Path(self.display_name or self.paths[0]).name
        return name if len(self.paths) == 1 else f"{name} and {len(self.paths) - 1:,} more"

    def build_model(self) -> SAILAutoPipeline:
        """Return an unfitted model. The detector's and the search's names are validated now."""
        params = {"random_state": DEFAULT_SEED, "time_column": self.file.time_column, **self.model_params}
        model = SAILAutoPipeline(**params, task=self.file.task or "auto")
        make_detector(model.drift_detector)
        search_class(model.search_method)
        return model

    def check_output_options(self, model: SAILAutoPipeline) -> None:
        """Raise if `probabilities` or `interval` suits no target of `model`."""
        task_names = [engine.task_name for engine in list_engines(model.engine)]
        if len(task_names) > 1 and None in task_names:  # A target without labels may turn out to suit them.
            return
        tasks = [TASKS[name] for name in task_names if name]
        if self.probabilities and not any(task.supports_probabilities for task in tasks):
            raise click.UsageError("--probabilities is for classification.")
        if self.interval and not any(task.supports_intervals for task in tasks):
            raise click.UsageError("--interval is for regression.")

    def describe_input(self, inferred_options: dict[str, Any]) -> dict[str, Any]:
        """Return the `extras` by which `predict` and `serve` read new rows as the data was read.

        `inferred_options` are those of the data's `Table`.
        """
        return {
            "data": self.title,
            "missing": list(self.file.missing),
            "month_names": self.file.month_names,
            "spelling": inferred_options,
        }

    def get_prediction_settings(self) -> dict[str, Any]:
        """Return, as plain data, every setting that the predictions depend on."""
        option_names = {parameter: name for name, parameter in MODEL_PARAMETERS.items()}
        model_params = {"random_state": DEFAULT_SEED} | self.model_params
        model_settings = {option_names[name]: _describe_value(value) for name, value in model_params.items()}
        run_settings: dict[str, Any] = {
            "batch_size": self.batch_size,
            "delay": self.delay,
            "probabilities": self.probabilities,
            "interval": self.interval,
            "explain": self.explain,
        }
        if self.partitions:
            run_settings |= {"partitions": self.partitions, "partition_by": self.partition_by}
        # The task may have been inferred, so a resumed run compares it with the model's. The order likewise.
        file_settings = asdict(replace(self.file, task=None, keep_order=None))
        return to_plain_data(file_settings | model_settings | run_settings)


def _pop_run_file(options: dict[str, Any]) -> str | None:
    """Remove and return the run file, which is either `--config` or DATA itself."""
    paths = options.get("paths", ())
    yaml_paths = [path for path in paths if is_yaml(path)]
    if yaml_paths and len(paths) > 1:
        raise click.UsageError(f"{yaml_paths[0]} is a run file or a scenario, so it must be the only DATA.")
    if not yaml_paths or is_scenario(load_yaml(paths[0])):
        return options.pop("config", None)
    if "config" in options:
        raise click.UsageError("DATA is a run file, and so is --config. Give one.")
    return options.pop("paths")[0]


def _describe_value(value: Any) -> Any:
    """Return `value` as comparable plain data. An estimator's `repr` may be truncated or hold an address."""
    if isinstance(value, BaseEstimator | RiverObject):
        params = value.get_params(deep=False) if hasattr(value, "get_params") else value._get_params()
        return {"class": type(value).__name__, **_describe_value(params)}
    if isinstance(value, dict):
        return {name: _describe_value(item) for name, item in value.items()}
    if isinstance(value, set):
        return _describe_value(sorted(value, key=str))
    if isinstance(value, list | tuple):
        return [_describe_value(item) for item in value]
    if isinstance(value, bool | int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return re.sub(r" at 0x\w+", "", repr(value))
