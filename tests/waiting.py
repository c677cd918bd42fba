"""Waits for what another thread or process does."""

import time

MIN_POLL_SECONDS = 0.01
PAUSE_FACTOR = 4
"""A pause lasts this many times the CPU time of one check, which leaves the CPU to the awaited process."""


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while True:
        cpu_start = time.thread_time()
        if condition():
            return
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_seconds} seconds."
        time.sleep(max(MIN_POLL_SECONDS, PAUSE_FACTOR * (time.thread_time() - cpu_start)))
