"""The options `--partitions`, `--partition-by` and `--ray-address`."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..auto_pipeline import SAILAutoPipeline
from ..distributed import PartitionedPipeline
from ..distributed.datasets import PARQUET_EXTENSIONS
from ..distributed.pipeline import close_model
from ..io import FileOptions, list_files
from ..naming import look_up_name
from .run_config import RunConfig


def check_partition_options(config: RunConfig) -> None:
    """Raise unless `--partitions` and `--partition-by` are given together, or none of the options is."""
    if config.partitions and not config.partition_by:
        raise click.UsageError(
            "--partitions needs --partition-by, the columns that decide a row's partition."
        )
    if not config.partitions and (config.partition_by or config.ray_address):
        raise click.UsageError("--partition-by and --ray-address need --partitions, such as the core count.")


def find_cluster_input(config: RunConfig) -> Path | None:
    """Return DATA if the cluster can read it: a Parquet directory, with no option that changes its values."""
    file = config.file
    has_reader_options = replace(file, target=None, time_column=None, task=None) != FileOptions()
    if not (config.partitions and file.target) or has_reader_options or config.bad_lines:
        return None
    if len(config.paths) > 1 or not is_parquet_directory(config.paths[0]):
        return None
    # The command's own reader resolves other spellings, and reports a name that it cannot find.
    names = [name for name, _ in file.list_targets(lambda name: True)]
    has_one_target = len(names) == 1
    names += [*config.partition_by, *filter(None, [file.time_column])]
    columns = list_parquet_columns(config.paths[0])
    return Path(config.paths[0]) if has_one_target and set(names) <= set(columns) else None


def list_parquet_columns(path: str) -> list[str]:
    """Return the columns of a Parquet directory's first file, and those of its Hive subdirectories."""
    import pyarrow.dataset  # A default run does not need it.

    try:
        dataset = pyarrow.dataset.dataset(list_files(path), partitioning="hive", partition_base_dir=path)
    except (pyarrow.ArrowException, OSError):  # The command's own reader names the damaged file.
        return []
    return list(dataset.schema.names)


def is_parquet_directory(path: str) -> bool:
    """Return whether `path` is a directory whose data files are all Parquet."""
    if not Path(path).is_dir():
        return False
    extensions = {Path(file).suffix.removeprefix(".") for file in list_files(path)}
    return bool(extensions) and extensions <= set(PARQUET_EXTENSIONS)


def partition_model(
    config: RunConfig, model: SAILAutoPipeline, columns: Iterable[Hashable] | None
) -> SAILAutoPipeline:
    """Return `model`, partitioned if `config` asks for that. `columns` are those of DATA, if it was read."""
    if not config.partitions:
        return model
    key: list[Hashable] = list(config.partition_by)
    if columns is not None:
        names = {str(name): name for name in columns}
        key = [look_up_name(name, names, "--partition-by column") for name in config.partition_by]
    pipeline = PartitionedPipeline(model, key, config.partitions, config.ray_address)
    close_with_command(pipeline)
    return pipeline


def close_with_command(model: SAILAutoPipeline) -> None:
    """Free the actors of `model`, if it has any, when the running command ends."""
    context = click.get_current_context(silent=True)
    if context:
        context.call_on_close(partial(close_model, model))


def get_actor_cpu_seconds(model: SAILAutoPipeline) -> float:
    """Return the CPU time that `model` has used outside this process."""
    return model.engine.state.group.cpu_seconds if isinstance(model, PartitionedPipeline) else 0.0


def describe_partitions(model: SAILAutoPipeline) -> dict[str, Any]:
    """Return the entries of a summary that only a partitioned model has."""
    if not isinstance(model, PartitionedPipeline):
        return {}
    return {"partition_by": list(model.engine.state.partition_key), "partition_rows": model.partition_rows}
