"""Clients that retry until they get a response, and compute what the service must then hold."""

import http.client
import itertools
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

CHEAP_RUN_FILE = """
data: {task: regression}
strategy: PrequentialTraining
pipeline: river.linear_model.LinearRegression
grid: {l2: [0.0, 0.1]}
search: {method: grid, data_size: 50}
"""
INITIAL_ROW_COUNT = 60
RETRY_TIMEOUT_SECONDS = 120


def generate_labelled_rows(count, rng):
    rows = [{"a": rng.random(), "b": rng.random()} for _ in range(count)]
    return rows, [3 * row["a"] - row["b"] + rng.gauss(0, 1) for row in rows]


class Traffic:
    """Runs clients inside its `with` block. They predict with ids and label.

    With `uses_train`, the first client predicts without ids and trains instead.
    """

    def __init__(self, server, client_count, uses_train=True):
        self.server = server
        self.client_count = client_count
        self.uses_train = uses_train
        self.status_counts = Counter()
        self.absolute_errors = []
        self.pending_errors = []
        self._deadline = math.inf
        self._is_stopping = threading.Event()
        self._count_lock = threading.Lock()

    def __enter__(self):
        rows, labels = generate_labelled_rows(INITIAL_ROW_COUNT, random.Random(-1))
        self.server.post("/train", rows=rows, labels=labels)
        self._pool = ThreadPoolExecutor(self.client_count)
        self._clients = [self._pool.submit(self._run_client, index) for index in range(self.client_count)]
        return self

    def __exit__(self, *exception):
        self._is_stopping.set()
        self._deadline = time.monotonic() + (0 if exception[0] else RETRY_TIMEOUT_SECONDS)
        for client in self._clients:
            client.result()
        self._pool.shutdown()

    @property
    def row_count(self):
        return INITIAL_ROW_COUNT + len(self.absolute_errors)

    @property
    def retry_count(self):
        return self.status_counts.total() - self.status_counts[200]

    def wait_for_progress(self):
        row_count = self.row_count
        while self.row_count == row_count:
            for client in self._clients:
                if client.done():
                    client.result()
            time.sleep(0.002)

    def assert_service_agrees(self):
        """Assert that each acknowledged row was learned once, and scored against what was served."""
        status = self.server.get("/status")
        assert (status["rows"], status["pending"]) == (self.row_count, len(self.pending_errors)), status
        expected_mae = math.fsum(self.absolute_errors) / len(self.absolute_errors)
        assert math.isclose(status["metrics"]["MAE"], expected_mae, rel_tol=1e-9), (status, expected_mae)

    def _run_client(self, client_index):
        rng = random.Random(client_index)
        label_body = None
        unlabelled_errors = []
        for turn in itertools.takewhile(lambda _: not self._is_stopping.is_set(), itertools.count()):
            rows, labels = generate_labelled_rows(rng.randint(1, 20), rng)
            ids = [f"{client_index}-{turn}-{row}" for row in range(len(rows))]
            if self.uses_train and client_index == 0:
                ids = None
            predictions = self._send_with_retries("/predict", {"rows": rows, "ids": ids})["predictions"]
            errors = [abs(y - predicted) for y, predicted in zip(labels, predictions, strict=True)]
            if not ids:
                body = {"rows": rows, "labels": labels}
                self._send_with_retries("/train", body, {"Idempotency-Key": str(turn)})
                self.absolute_errors += errors
                continue
            if label_body:
                outcomes = self._send_with_retries("/label", label_body)["outcomes"]
                assert set(outcomes) in ({"accepted"}, {"repeated"}), outcomes
                self.absolute_errors += unlabelled_errors
            label_body = {"ids": ids, "labels": labels}
            unlabelled_errors = errors
        self.pending_errors += unlabelled_errors

    def _send_with_retries(self, path, body, headers=()):
        while True:
            try:
                status, response = self.server.send(path, body, headers)
            except (OSError, http.client.HTTPException) as error:
                status = None
                response = error
            with self._count_lock:
                self.status_counts[status] += 1
            if status == 200:
                return response
            assert status in (None, 429, 507), response
            assert time.monotonic() < self._deadline, response
            time.sleep(0.02)
