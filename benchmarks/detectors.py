"""False alarms, delay and cost of each drift detector on simulated errors. Takes about a minute.

python benchmarks/detectors.py [NAME ...]
"""

import sys
import time

import numpy as np

from sail_strategies.drift import DriftMonitor, make_detector
from sail_strategies.drift.detectors import STATISTICAL_DETECTORS, expects_successes

STATIONARY_ROWS = 300_000
ROWS_BEFORE_CHANGE = 2000
CHANGE_COUNT = 60


def find_drift_rows(name: str | None, errors: np.ndarray) -> list[int]:
    monitor = DriftMonitor(name, regression=errors.dtype != bool)
    batches = np.array_split(errors * 1.0, len(errors) // 100)
    return [drift.row for batch in batches for drift in monitor.update(batch, np.zeros(len(batch)))]


def count_unconfirmed_alarms(name: str | None, errors: np.ndarray) -> int:
    """Count the alarms of river's detector, without the monitor's confirmation."""
    detector = make_detector(name)
    alarms = 0
    for loss in (errors != expects_successes(detector)).tolist():
        detector.update(loss)
        alarms += detector.drift_detected
    return alarms


def measure_median_delay(name: str | None, streams: list[np.ndarray]) -> float:
    """A change that is never found counts as an infinite delay."""
    found = ([row for row in find_drift_rows(name, errors) if row > ROWS_BEFORE_CHANGE] for errors in streams)
    return float(np.median([min(rows, default=np.inf) - ROWS_BEFORE_CHANGE for rows in found]))


def measure_detector(name: str | None) -> str:
    rng = np.random.default_rng(0)
    reduction = 20 if name == "KSWIN" else 1  # It takes a thousand times as long for each row.
    rows = STATIONARY_ROWS // reduction
    changes = CHANGE_COUNT // reduction
    stationary = rng.random(rows) < 0.2
    changed = np.arange(ROWS_BEFORE_CHANGE + 1000) >= ROWS_BEFORE_CHANGE
    started = time.process_time()
    false_alarms = len(find_drift_rows(name, stationary))
    microseconds_per_row = (time.process_time() - started) / rows * 1e6
    rising = [rng.random(len(changed)) < np.where(changed, 0.3, 0.1) for _ in range(changes)]
    doubling = [np.abs(rng.normal(0, np.where(changed, 2, 1))) for _ in range(changes)]
    per_100k = np.array(
        [
            count_unconfirmed_alarms(name, stationary),
            false_alarms,
            len(find_drift_rows(name, rng.normal(size=rows))),
        ]
    )
    unconfirmed, confirmed, regression = per_100k * 1e5 / rows
    return (
        f"| {name or 'default'} | {unconfirmed:.1f} | {confirmed:.1f} "
        f"| {measure_median_delay(name, rising):.0f} "
        f"| {regression:.1f} | {measure_median_delay(name, doubling):.0f} | {microseconds_per_row:.2f} |"
    )


def main() -> None:
    print(
        "| detector | false alarms, river alone | false alarms | delay, 10% to 30% "
        "| false alarms, regression | delay, error doubles | µs per row |\n" + "| --- " * 7 + "|"
    )
    for name in sys.argv[1:] or [
        "default",
        *(detector_class.__name__ for detector_class in STATISTICAL_DETECTORS),
    ]:
        print(measure_detector(None if name == "default" else name), flush=True)


if __name__ == "__main__":
    main()
