"""Row numbers and class codes of the partitions, as the whole stream sees them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sail_strategies import SAILAutoPipeline
from sail_strategies.data.batch import Prediction
from sail_strategies.distributed import PartitionedPipeline
from sail_strategies.distributed.numbering import RowNumbering
from sail_strategies.distributed.schemas import convert_prediction, convert_rows, merge_schemas
from sail_strategies.storage.persistent import ModelFileError


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_numbered_by_call_and_then_by_partition(seed):
    row_counts = np.random.default_rng(seed).integers(0, 4, size=(200, 3))
    row_partitions = np.repeat(np.tile(np.arange(3), len(row_counts)), row_counts.ravel())
    stream_ends = row_counts.cumsum().reshape(row_counts.shape)
    for partition in range(3):
        numbering = RowNumbering()
        partition_ends = row_counts[:, partition].cumsum()
        calls = np.flatnonzero(row_counts[:, partition])
        for call in calls:
            numbering.add_span(partition_ends[call], stream_ends[call, partition], stream_ends[call, -1])
        numbering = RowNumbering(numbering.get_spans())
        own_rows = np.append(np.arange(partition_ends[-1] + 1), np.nan)
        expected = [*np.flatnonzero(row_partitions == partition), np.nan, np.nan]
        np.testing.assert_array_equal(numbering.convert_row_numbers(own_rows), expected)
        np.testing.assert_array_equal(
            numbering.convert_row_counts(partition_ends[calls]), stream_ends[calls, -1]
        )


def test_partitions_with_other_columns_and_class_orders_agree_on_labels():
    validator = SAILAutoPipeline().engine.validator
    first = validator.validate_training(pd.DataFrame({"price": [1.5, 2.5]}), ["a", "c"])
    second = validator.validate_training(pd.DataFrame({"price": [3.5, 4.5], "note": ["x", "y"]}), ["b", "c"])
    schema = merge_schemas(first.schema, second.schema)
    assert (schema.names, schema.classes) == (("price", "note"), ("a", "c", "b"))
    assert merge_schemas(schema, replace(first.schema, classes=("c",))) is schema
    for rows in (first, second):
        converted = convert_rows(rows, schema)
        assert converted.labels.tolist() == rows.labels.tolist()
        assert converted.column("price").tolist() == rows.column("price").tolist()
    prediction = Prediction(np.array([0, np.nan]), np.array([[0.7, 0.3], [0.0, 0.0]]))
    converted = convert_prediction(prediction, second.schema.classes, schema)
    np.testing.assert_array_equal(converted.values, [2, np.nan])
    np.testing.assert_array_equal(converted.probabilities[0], [0, 0.3, 0.7])


def test_unfitted_pipeline_is_cloned_and_configured_without_ray():
    model = SAILAutoPipeline(effort=2)
    pipeline = PartitionedPipeline(model, "shop", 3).clone().set_params(task="regression")
    assert (pipeline.partition_count, pipeline.effort, pipeline.engine.task_name) == (3, 2, "regression")
    assert (pipeline.is_fitted, pipeline.rows_seen, pipeline.metrics, pipeline.members) == (False, 0, {}, [])
    with pytest.raises(ValueError, match="background=False"):
        pipeline.set_params(background=True)
    assert (model.task, pipeline.background) == ("auto", False)


def test_damaged_snapshot_file_is_refused(tmp_path):
    (tmp_path / "model.sail").write_bytes(b"PK")
    with pytest.raises(ModelFileError, match="damaged"):
        PartitionedPipeline.load_model(tmp_path / "model.sail")
