"""Runs two nodes of one CPU each on 127.0.0.1, until stdin ends.

A line with "1" kills the second node, and one with "2" replaces it. Each line is echoed when that is done.
"""

import sys

from ray.cluster_utils import Cluster

NODE_OPTIONS = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "include_log_monitor": False}

cluster = Cluster()
try:
    cluster.add_node(**NODE_OPTIONS, num_gpus=1, include_dashboard=False, no_monitor=True)
    print(cluster.address, flush=True)
    for line in sys.stdin:
        node_count = int(line)
        if node_count == 2 and not cluster.worker_nodes:
            cluster.add_node(**NODE_OPTIONS)
        elif node_count == 1 and cluster.worker_nodes:
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        print(node_count, flush=True)
finally:
    cluster.shutdown()
