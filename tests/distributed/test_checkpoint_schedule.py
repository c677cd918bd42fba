"""When the driver takes checkpoints. The actors run in this process, so these tests need no Ray."""

import pickle
from dataclasses import replace

from sail_strategies.distributed.actor import PartitionActor, encode_request
from sail_strategies.distributed.group import PartitionGroup, RecoveryConfig
from sail_strategies.distributed.partition import Partition


class InProcessPool:
    """Replaces `PoolConnection` and `ActorPool`. A query counts as 100 CPU seconds, and a change as none."""

    def __init__(self, partition_count):
        self.actors = [PartitionActor() for _ in range(partition_count)]
        self.checkpoint_count = 0

    def call_pool(self, method, *arguments):
        return getattr(self, method.__name__)(*arguments)

    def restore_partitions(self, restore_points):
        for partition, point in restore_points.items():
            self.actors[partition].restore_state(None, list(point.journal), point.version, [])

    def run_calls(self, calls, checkpoint_paths, reads_shards):
        replies = {}
        for partition, call in calls.items():
            reply, checkpoint = self.actors[partition].run_call(call, None)
            if checkpoint:
                checkpoint_paths[partition].write_bytes(checkpoint)
                self.checkpoint_count += 1
            is_query = not (call.is_change or checkpoint)
            replies[partition] = pickle.dumps(replace(pickle.loads(reply), cpu_seconds=100.0 * is_query))
        return replies


def test_queries_to_an_unchanged_partition_do_not_keep_checkpoints_due():
    group = PartitionGroup(2, None, RecoveryConfig())
    group.connection = InProcessPool(2)
    request = encode_request(Partition.get_status)
    group.apply_changes({0: request})
    group.read_values({1: request})
    for _ in range(5):
        group.apply_changes({0: request})
    assert group.connection.checkpoint_count == 1
