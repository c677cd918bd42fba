"""Aggregates each entity's earlier rows over time windows, exactly and in logarithmic time.

The rows of all entities go to one ring buffer of nodes. A node points to its entity's previous node, and
also summarises a block of that entity's latest nodes, whose length is the largest power of two that divides
the node's ordinal, as in a Fenwick tree. A window is the sum of a few such blocks. Nodes never change once
written, so a query can chain its own rows to the stored ones without modifying them.
"""

from typing import NamedTuple

import numpy as np

from ..compiled import jit_compile
from ..storage.persistent import Persistent
from .hash_table import HashTable

CAPACITY = 200_000
"""The number of stored rows. A window that reaches further back can miss rows."""
MAX_DISTINCT_ROWS = 50
"""Distinct values are counted among at most this many of an entity's latest rows."""
MISTYPED_GAP_RATIO = 300
"""Several of an entity's rows count as mistyped if they are this multiple of `max_disorder` ahead."""

# The columns of a node. Its measures, its block's measures and its counterparts follow.
TIME = 0
ORDINAL = 1
PREVIOUS_NODE = 2
NODE_BEFORE_BLOCK = 3
BLOCK_START_TIME = 4
FIRST_MEASURE = 5

# The columns of an entity.
LAST_NODE = 0
LAST_TIME = 1
ROW_COUNT = 2


class EntityEvents(NamedTuple):
    """Rows in arrival order, in the form that `EntityEventLog` takes."""

    keys: np.ndarray
    times: np.ndarray
    measures: np.ndarray
    """Of shape (rows, measures): the finite numbers to sum."""
    counterparts: np.ndarray
    """Of shape (rows, counterparts): float codes whose distinct values are counted."""


class WindowAggregates(NamedTuple):
    """For each row, aggregates of its entity's rows that arrived earlier and are not later in time.

    All are NaN for a row without a time.
    """

    ages: np.ndarray
    """The time since the latest of those rows, or NaN if there is none."""
    row_counts: np.ndarray
    sums: np.ndarray
    """Of shape (rows, windows, measures)."""
    distinct_counts: np.ndarray
    """Of shape (rows, windows, counterparts). These include the row itself."""


class LinkedEvents(NamedTuple):
    """Events that have been chained to the stored nodes, but not stored."""

    nodes: np.ndarray
    earlier_nodes: np.ndarray
    """For each event, the number of the latest node that it may use, or -1."""
    ages: np.ndarray
    row_counts: np.ndarray
    keys: np.ndarray
    entities: np.ndarray
    """The state of each of the distinct `keys` after the events."""


class EntityEventLog(Persistent, tag="entity_event_log"):
    """The latest rows of each entity.

    Parameters
    ----------
    windows : sequence of float
        The increasing lengths of the windows. A window of a row at time `t` is `(t - length, t]`.
    measure_count, counterpart_count : int
        The numbers of columns of `EntityEvents.measures` and `EntityEvents.counterparts`.
    max_disorder : float
        A row is stored at its entity's latest time if it arrives late. If it is late by more than this and
        only one row is ahead of it, that row's time is taken to be mistyped, and that row is dropped.
    capacity : int
        The number of stored rows.
    """

    def __init__(
        self,
        windows: list[float],
        measure_count: int,
        counterpart_count: int,
        max_disorder: float,
        capacity: int = CAPACITY,
    ) -> None:
        self.windows = np.array(windows, float)
        self.max_disorder = max_disorder
        self.capacity = capacity
        self.node_count = 0
        self.nodes = np.empty((0, FIRST_MEASURE + 2 * measure_count + counterpart_count))
        """The node with number `n` is at the index `n % capacity`."""
        self.entities = HashTable((3,))

    def compute_aggregates(self, events: EntityEvents, call_indices: np.ndarray) -> WindowAggregates:
        """Aggregate without storing. `call_indices` is each row's index within its call.

        A row sees the stored rows and the earlier rows of its own call.
        """
        oldest_nodes = self._find_oldest_nodes(call_indices)
        linked = self._link_events(events, call_indices, oldest_nodes)
        query = (linked.nodes, linked.earlier_nodes, oldest_nodes, events.times, self.windows)
        row_count, measure_count = events.measures.shape
        counterpart_count = events.counterparts.shape[1]
        sums = np.zeros((row_count, len(self.windows), measure_count))
        _sum_windows(self.nodes, self.node_count, self.capacity, *query, sums)
        distinct_counts = np.zeros((row_count, len(self.windows), counterpart_count))
        if counterpart_count:
            _count_distinct_values(self.nodes, self.node_count, self.capacity, *query, distinct_counts)
        has_no_time = np.isnan(linked.row_counts)
        sums[has_no_time] = np.nan
        distinct_counts[has_no_time] = np.nan
        return WindowAggregates(linked.ages, linked.row_counts, sums, distinct_counts)

    def append_events(self, events: EntityEvents) -> None:
        """Store `events`."""
        row_count = len(events.keys)
        call_indices = np.arange(row_count)
        linked = self._link_events(events, call_indices, self._find_oldest_nodes(call_indices))
        slots = self.entities.insert_keys(linked.keys)
        self.entities.values[slots] = linked.entities

        end = self.node_count + row_count
        if len(self.nodes) < min(end, self.capacity):
            added_count = min(end * 5 // 4, self.capacity) - len(self.nodes)
            self.nodes = np.pad(self.nodes, ((0, added_count), (0, 0)))
        numbers = np.arange(self.node_count, end)[-self.capacity :]
        self.nodes[numbers % self.capacity] = linked.nodes[-self.capacity :]
        self.node_count = end

    def _find_oldest_nodes(self, call_indices: np.ndarray) -> np.ndarray:
        """Return, for each row, the oldest node that would still be stored if its call came row by row."""
        return np.maximum(call_indices + (self.node_count - self.capacity), 0)

    def _link_events(
        self, events: EntityEvents, call_indices: np.ndarray, oldest_nodes: np.ndarray
    ) -> LinkedEvents:
        row_count = len(events.keys)
        if row_count == 1:
            keys, entity_indices = events.keys, np.zeros(1, np.intp)
        else:
            keys, entity_indices = np.unique(events.keys, return_inverse=True)
        stored_entities = self.entities.get_values(keys)
        node_header = np.zeros((row_count, FIRST_MEASURE))
        linked = LinkedEvents(
            nodes=np.hstack([node_header, events.measures, events.measures, events.counterparts]),
            earlier_nodes=np.full(row_count, -1),
            ages=np.full(row_count, np.nan),
            row_counts=np.full(row_count, np.nan),
            keys=keys,
            entities=stored_entities.copy(),
        )
        _chain_nodes(
            self.nodes,
            self.node_count,
            self.capacity,
            linked.nodes,
            oldest_nodes,
            events.times,
            entity_indices,
            call_indices,
            stored_entities,
            float(self.max_disorder),
            linked.entities,
            linked.earlier_nodes,
            linked.ages,
            linked.row_counts,
        )
        _summarise_blocks(
            self.nodes, self.node_count, self.capacity, linked.nodes, oldest_nodes, events.measures.shape[1]
        )
        return linked


# In these loops, a node is one of the stored `nodes` if its number is below `node_count`, and otherwise one
# of the `new_nodes`. They are separate functions because numba compiles a single large one much more slowly.


@jit_compile
def _chain_nodes(
    nodes: np.ndarray,
    node_count: int,
    capacity: int,
    new_nodes: np.ndarray,
    oldest_nodes: np.ndarray,
    times: np.ndarray,
    entity_indices: np.ndarray,
    call_indices: np.ndarray,
    stored_entities: np.ndarray,
    max_disorder: float,
    entities: np.ndarray,
    earlier_nodes: np.ndarray,
    ages: np.ndarray,
    row_counts: np.ndarray,
) -> None:
    """Set the time, the ordinal and the predecessor of each new node, and fill the last four arrays."""
    for row in range(len(times)):
        time = times[row]
        if not np.isfinite(time):
            continue
        entity = entities[entity_indices[row]]
        is_from_other_call = node_count <= entity[LAST_NODE] < node_count + row - call_indices[row]
        visible_entity = stored_entities[entity_indices[row]] if is_from_other_call else entity
        row_count = visible_entity[ROW_COUNT]
        last_node = int(visible_entity[LAST_NODE]) if row_count else -1
        last_time = visible_entity[LAST_TIME] if row_count else np.nan

        node = last_node
        row_counts[row] = row_count
        ages[row] = time - last_time
        if last_time > time:
            row_counts[row] = 0
            ages[row] = np.nan
            while node >= oldest_nodes[row]:
                fields = nodes[node % capacity] if node < node_count else new_nodes[node - node_count]
                if fields[TIME] <= time:
                    row_counts[row] = fields[ORDINAL]
                    ages[row] = time - fields[TIME]
                    break
                node = int(fields[NODE_BEFORE_BLOCK if fields[BLOCK_START_TIME] > time else PREVIOUS_NODE])
            gap_ratio = (last_time - time) / max_disorder
            is_one_mistyped = gap_ratio > 1 and row_count - row_counts[row] == 1
            if is_one_mistyped or (row_counts[row] > 0 and gap_ratio > MISTYPED_GAP_RATIO):
                last_node = node
                row_count = row_counts[row]
            else:
                time = last_time

        earlier_nodes[row] = node
        new_nodes[row, TIME] = time
        new_nodes[row, ORDINAL] = row_count + 1
        new_nodes[row, PREVIOUS_NODE] = last_node
        # Until `_summarise_blocks` runs, the node is a block of its own.
        new_nodes[row, NODE_BEFORE_BLOCK] = last_node
        new_nodes[row, BLOCK_START_TIME] = time
        entity[LAST_NODE] = node_count + row
        entity[LAST_TIME] = time
        entity[ROW_COUNT] = row_count + 1


@jit_compile
def _summarise_blocks(
    nodes: np.ndarray,
    node_count: int,
    capacity: int,
    new_nodes: np.ndarray,
    oldest_nodes: np.ndarray,
    measure_count: int,
) -> None:
    """Extend the block of each new node by merging the blocks before it."""
    for row in range(len(new_nodes)):
        ordinal = int(new_nodes[row, ORDINAL])
        if not ordinal:
            continue
        ordinal_before_block = ordinal - (ordinal & -ordinal)
        node = int(new_nodes[row, PREVIOUS_NODE])
        while node >= oldest_nodes[row]:
            fields = nodes[node % capacity] if node < node_count else new_nodes[node - node_count]
            if fields[ORDINAL] <= ordinal_before_block:
                break
            for column in range(FIRST_MEASURE + measure_count, FIRST_MEASURE + 2 * measure_count):
                new_nodes[row, column] += fields[column]
            new_nodes[row, BLOCK_START_TIME] = fields[BLOCK_START_TIME]
            node = int(fields[NODE_BEFORE_BLOCK])
        new_nodes[row, NODE_BEFORE_BLOCK] = node


@jit_compile
def _sum_windows(
    nodes: np.ndarray,
    node_count: int,
    capacity: int,
    new_nodes: np.ndarray,
    earlier_nodes: np.ndarray,
    oldest_nodes: np.ndarray,
    times: np.ndarray,
    windows: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill the zeros `sums`. Each window continues from where the next shorter one ended."""
    measure_count = sums.shape[2]
    for row in range(len(times)):
        node = earlier_nodes[row]
        for window in range(len(windows)):
            start_time = times[row] - windows[window]
            if window:
                for index in range(measure_count):
                    sums[row, window, index] = sums[row, window - 1, index]
            while node >= oldest_nodes[row]:
                fields = nodes[node % capacity] if node < node_count else new_nodes[node - node_count]
                if fields[TIME] <= start_time:
                    break
                is_block_inside = fields[BLOCK_START_TIME] > start_time
                first_column = FIRST_MEASURE + measure_count if is_block_inside else FIRST_MEASURE
                for index in range(measure_count):
                    sums[row, window, index] += fields[first_column + index]
                node = int(fields[NODE_BEFORE_BLOCK if is_block_inside else PREVIOUS_NODE])


@jit_compile
def _count_distinct_values(
    nodes: np.ndarray,
    node_count: int,
    capacity: int,
    new_nodes: np.ndarray,
    earlier_nodes: np.ndarray,
    oldest_nodes: np.ndarray,
    times: np.ndarray,
    windows: np.ndarray,
    distinct_counts: np.ndarray,
) -> None:
    """Fill `distinct_counts`, by visiting each entity's latest nodes one by one."""
    counterpart_count = distinct_counts.shape[2]
    distinct_values = np.empty(MAX_DISTINCT_ROWS)
    for row in range(len(times)):
        for counterpart in range(counterpart_count):
            column = new_nodes.shape[1] - counterpart_count + counterpart
            distinct_values[0] = new_nodes[row, column]
            distinct_count = 1
            visited_count = 1
            node = earlier_nodes[row]
            for window in range(len(windows)):
                while visited_count < MAX_DISTINCT_ROWS and node >= oldest_nodes[row]:
                    fields = nodes[node % capacity] if node < node_count else new_nodes[node - node_count]
                    if fields[TIME] <= times[row] - windows[window]:
                        break
                    distinct_values[distinct_count] = fields[column]
                    index = 0
                    while distinct_values[index] != fields[column]:
                        index += 1
                    if index == distinct_count:
                        distinct_count += 1
                    visited_count += 1
                    node = int(fields[PREVIOUS_NODE])
                distinct_counts[row, window, counterpart] = distinct_count
