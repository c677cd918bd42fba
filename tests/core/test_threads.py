"""Independent jobs in threads."""

import subprocess
import sys
import threading

import pytest

from sail_strategies import threads
from sail_strategies.threads import allow_all_cores, map_in_threads

LATE_THREAD_SCRIPT = """
import threading
from sail_strategies.threads import allow_all_cores, map_in_threads

def run_after_main_thread():
    threading.main_thread().join()
    with allow_all_cores():
        print(map_in_threads(abs, [-1, -2]))

threading.Thread(target=run_after_main_thread).start()
"""


@pytest.fixture(autouse=True)
def use_two_cores(monkeypatch):
    monkeypatch.setattr(threads, "cpu_count", lambda: 2)


def test_jobs_overlap_and_results_keep_their_order():
    barrier = threading.Barrier(2, timeout=60)

    def square_after_barrier(number):
        barrier.wait()
        return number**2

    with allow_all_cores():
        assert map_in_threads(square_after_barrier, range(6)) == [0, 1, 4, 9, 16, 25]


def test_jobs_stay_in_the_calling_thread_by_default():
    assert set(map_in_threads(lambda _: threading.get_ident(), range(100))) == {threading.get_ident()}


def test_first_error_is_raised_after_all_threads_have_ended():
    thread_count = threading.active_count()
    with allow_all_cores(), pytest.raises(ValueError, match="'first'"):
        map_in_threads(int, ["1", "first", "second"])
    assert threading.active_count() <= thread_count


def test_jobs_run_after_the_main_thread_has_ended():
    assert subprocess.check_output([sys.executable, "-c", LATE_THREAD_SCRIPT], text=True) == "[1, 2]\n"


def test_interrupt_cancels_the_jobs_that_have_not_started(monkeypatch):
    is_joining = threading.Event()
    join_thread = threading.Thread.join
    monkeypatch.setattr(threading.Thread, "join", lambda thread: (is_joining.set(), join_thread(thread)))
    calling_thread = threading.current_thread()
    started_jobs = []

    def run_job(number):
        started_jobs.append(number)
        if threading.current_thread() is calling_thread:
            raise KeyboardInterrupt
        is_joining.wait(60)

    with allow_all_cores(), pytest.raises(KeyboardInterrupt):
        map_in_threads(run_job, range(10))
    assert len(started_jobs) <= 2
