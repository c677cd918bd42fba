"""The parts of partitioning that need no cluster. tests/ray_backend has those that do."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from forks import run_script

from sail_strategies import ModelFileError, SAILAutoPipeline
from sail_strategies.cli import main
from sail_strategies.cli.partitions import find_cluster_input
from sail_strategies.cli.run_config import RunConfig
from sail_strategies.distributed import PartitionedPipeline
from sail_strategies.distributed.datasets import SORT_COLUMNS, iterate_shard
from sail_strategies.distributed.layout import infer_stream_layout
from sail_strategies.distributed.routing import compute_partitions, group_rows, join_rows


def get_partitions(values, partition_count=1000):
    return compute_partitions(pd.DataFrame({"shop": values}), ("shop",), partition_count).tolist()


def infer_layout(model, X, y, partition_key):
    return infer_stream_layout(model, model.engine.validator.validate_training(X, y), partition_key)


def make_panel(shops, day_count=40):
    levels = [pd.date_range("2025-01-06", periods=day_count), shops, ["food", "toys", "tools"]]
    X = pd.MultiIndex.from_product(levels, names=["day", "shop", "department"]).to_frame(index=False)
    return X, np.random.default_rng(0).normal(size=len(X))


def test_hash_is_that_of_saved_models():
    assert get_partitions(["Berlin", "7", None]) == [663, 890, 876]


@pytest.mark.parametrize(
    "values", [[7.0, 12.0, np.nan], ["7", "12", None], ["007", "012", None], pd.Categorical([7, 12, None])]
)
def test_partition_does_not_depend_on_the_key_dtype(values):
    assert get_partitions(values) == get_partitions(pd.array([7, 12, None], "Int64"))


@pytest.mark.parametrize("partition_count", [2, 7, 16])
def test_keys_of_two_columns_are_spread_evenly(partition_count):
    keys = pd.MultiIndex.from_product([range(100), range(100)], names=["shop", "item"])
    partitions = compute_partitions(pd.DataFrame(index=keys), ("shop", "item"), partition_count)
    np.testing.assert_allclose(np.bincount(partitions), len(keys) / partition_count, rtol=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_joined_results_are_in_input_order(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(50, 2))
    row_indices = group_rows(random.choice([0, 3, 4, 9], len(values)))
    parts = {partition: values[indices] for partition, indices in row_indices.items()}
    np.testing.assert_array_equal(join_rows(parts, row_indices), values)


@pytest.mark.parametrize("shops", [[1], [1, 2, 3]])
def test_series_key_has_the_partition_key_also_if_the_first_batch_has_one_shop(shops):
    layout = infer_layout(SAILAutoPipeline(horizon=2), *make_panel(shops), ("shop",))
    assert set(layout.entity_columns) == {"shop", "department"}
    assert layout.time_column == "day"


def test_partition_key_that_splits_a_series_is_refused():
    X, y = make_panel([1, 2, 3])
    with pytest.raises(ValueError, match="constant within a series"):
        infer_layout(SAILAutoPipeline(horizon=2), X.assign(odd=X["day"].dt.day % 2), y, ("odd",))


def test_entities_stay_open_if_the_first_batch_is_too_short_to_show_them():
    layout = infer_layout(SAILAutoPipeline(), *make_panel([1, 2, 3], day_count=1), ("shop",))
    assert layout.entities == "auto"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": "auto"}, TypeError, "model must be a SAILAutoPipeline"),
        ({"model": SAILAutoPipeline(background=True)}, ValueError, "background=False"),
        ({"model": SAILAutoPipeline(task="anomaly")}, ValueError, "task with labels"),
        ({"partition_by": []}, ValueError, "partition_by"),
        ({"partition_count": 0}, ValueError, "partition_count"),
    ],
)
def test_invalid_parameter_is_named_in_error(arguments, error, message):
    with pytest.raises(error, match=message):
        PartitionedPipeline(**{"model": SAILAutoPipeline(), "partition_by": "shop", **arguments})


def test_fitted_model_is_refused():
    with pytest.raises(ValueError, match="unfitted"):
        PartitionedPipeline(SAILAutoPipeline().train([[0.0], [1.0]], ["no", "yes"]), 0)


def test_directory_without_an_index_is_refused(tmp_path):
    with pytest.raises(ModelFileError, match="not a saved PartitionedPipeline"):
        PartitionedPipeline.load_model(tmp_path)


@pytest.mark.xdist_group("forks")
def test_importing_the_package_does_not_import_ray():
    run_script("import sys, sail_strategies.distributed; assert 'ray' not in sys.modules")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--partitions 2", "needs --partition-by"),
        ("--partition-by shop", "need --partitions"),
        ("--partitions 2 --partition-by shops", "'shop'"),
    ],
)
def test_invalid_partition_option_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    X, y = make_panel([1, 2])
    X.assign(units=y).to_csv("sales.csv", index=False)
    result = CliRunner().invoke(main, f"forecast sales.csv --target units --horizon 2 --out out {options}")
    assert result.exit_code != 0
    assert message in result.output


@pytest.mark.parametrize("batch_rows", [4, 7, 10, 30, 100])
def test_shard_is_read_whole_and_without_splitting_a_time_that_fits(batch_rows):
    class Shard:
        def iter_batches(self, batch_size, **options):
            return (table.slice(start, batch_size) for start in range(0, len(table), batch_size))

    times = np.repeat(np.arange(10.0), 3)
    table = pa.table({"time": times, "value": np.arange(30), **dict.fromkeys(SORT_COLUMNS, times)})
    frames = list(iterate_shard(Shard(), batch_rows))
    assert pd.concat(frames)["value"].tolist() == list(range(30))
    assert sum(frame["time"].nunique() for frame in frames) == 10


@pytest.mark.parametrize(
    ("options", "is_read_by_cluster"),
    [
        ({}, True),
        ({"partition_by": ("region",)}, True),  # A Hive subdirectory.
        ({"target": "UNITS"}, False),
        ({"target": "units,price"}, False),
        ({"time_column": "DAY"}, False),
        ({"ignore": ("price",)}, False),
    ],
)
def test_cluster_reads_a_directory_only_if_no_name_or_value_needs_the_reader(
    tmp_path, options, is_read_by_cluster
):
    frame = pd.DataFrame({"day": [1], "shop": ["a"], "region": ["north"], "price": [1.0], "units": [2]})
    frame.to_parquet(tmp_path, partition_cols=["region"])
    defaults = {"paths": (str(tmp_path),), "target": "units", "partitions": 2, "partition_by": ("shop",)}
    config = RunConfig.from_options(defaults | options)
    assert find_cluster_input(config) == (tmp_path if is_read_by_cluster else None)
