"""Splits a call's rows among the partitions, and traces a partition's error back to the call."""

from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from ..errors import InvalidDataError
from .actor import encode_request
from .group import Requests, unpack_values
from .partition import Partition
from .routing import RowIndices, compute_partitions, group_rows, take_rows
from .state import PartitionedState

Payloads = dict[int, bytes]
"""For each partition, its rows of each argument of a call, pickled."""


class CallRouter:
    """Routes rows to the partitions of `state`."""

    def __init__(self, state: PartitionedState) -> None:
        self._state = state
        self._group = state.group

    def group_by_partition(self, frame: pd.DataFrame) -> RowIndices:
        """Group the rows by partition. Partition 0 gets all until there is a layout."""
        partitions = compute_partitions(frame, self._state.partition_key, len(self._group.partitions))
        return group_rows(partitions if self._state.layout else np.zeros_like(partitions))

    def group_by_fitted_partition(self, frame: pd.DataFrame) -> RowIndices:
        """Group the rows by the partition that predicts them."""
        if not len(frame):
            return {self._group.largest_partition: np.empty(0, int)}
        partitions = compute_partitions(frame, self._state.partition_key, len(self._group.partitions))
        return group_rows(np.take(self.list_predicting_partitions(), partitions))

    def list_predicting_partitions(self) -> list[int]:
        """Return the partition that predicts for each one. The largest does for those without a model."""
        largest = self._group.largest_partition
        return [index if status.is_fitted else largest for index, status in enumerate(self._group.statuses)]

    def read_row_values(
        self, requests: Requests, row_indices: RowIndices, whole_call: tuple[Any, ...] | None
    ) -> dict[int, Any]:
        """Return the values of `requests` that change nothing. An error counts rows within the whole call.

        `whole_call` is the name of a method of `InputValidator`, followed by the arguments of the call.
        """
        replies = self._group.run_queries(requests)
        for partition, reply in replies.items():
            error = reply.error
            if isinstance(error, InvalidDataError) and error.row is not None:
                if whole_call:  # The message names the row too, so get the error for the whole call.
                    validator_method, *arguments = whole_call
                    payloads = {partition: cloudpickle.dumps(arguments)}
                    self._group.read_values(encode_parts(Partition.validate_call, validator_method, payloads))
                error.row = int(row_indices[partition][error.row])
            reply.raise_error()
        return unpack_values(replies)


def split_columns(columns: tuple[Any, ...], row_indices: RowIndices) -> Payloads:
    """Return each partition's rows of each of `columns`."""
    return {
        partition: cloudpickle.dumps([take_rows(values, indices) for values in columns])
        for partition, indices in row_indices.items()
    }


def encode_parts(function: Any, method_name: str, payloads: Payloads, *arguments: Any) -> Requests:
    """Return the request `function(partition, method_name, *arguments)` for each of `payloads`."""
    request = encode_request(function, method_name, *arguments)
    return {partition: replace(request, payload=payload) for partition, payload in payloads.items()}
