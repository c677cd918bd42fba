"""river's detectors by name, and the form of loss that each one takes."""

import copy
from typing import Any

from river import base, drift

from ..naming import look_up_name

STATISTICAL_DETECTORS = (
    drift.ADWIN,
    drift.KSWIN,
    drift.PageHinkley,
    drift.binary.DDM,
    drift.binary.EDDM,
    drift.binary.FHDDM,
    drift.binary.HDDMA,
    drift.binary.HDDMW,
)
DETECTORS: dict[str, type] = {
    detector_class.__name__: detector_class
    for detector_class in (*STATISTICAL_DETECTORS, drift.DummyDriftDetector, drift.NoDrift)
}


def make_detector(detector: Any, seed: int = 0) -> Any:
    """Create a drift detector that has not been updated.

    Parameters
    ----------
    detector : str, type, detector or None
        A river detector, or any object with `update` and `drift_detected`. None is the default.
    seed : int
        Used by a randomized detector that has no seed of its own.

    Returns
    -------
    detector
        A copy that shares no state with `detector`.
    """
    if detector is None:
        # More sensitive than river's default, which is safe because the monitor confirms each alarm.
        return drift.ADWIN(delta=0.1, clock=4)
    if isinstance(detector, str):
        detector = look_up_name(detector.rpartition(".")[2], DETECTORS, "drift detector")
    if isinstance(detector, type):
        detector = detector()
    if not (hasattr(detector, "update") and hasattr(detector, "drift_detected")):
        raise TypeError(
            "drift_detector must be a river detector, its name, or an object with `update` and "
            f"`drift_detected`; got {detector!r}."
        )
    if type(detector) not in DETECTORS.values():
        return copy.deepcopy(detector)
    lacks_seed = detector._get_params().get("seed", seed) is None
    # DummyDriftDetector's own `clone` draws from the original's random generator.
    return base.Base.clone(detector, {"seed": seed} if lacks_seed else None)


def is_statistical_detector(detector: Any) -> bool:
    """Return False for a schedule or a user's own rule, whose alarms are not confirmed by a test."""
    return type(detector) in STATISTICAL_DETECTORS


def expects_booleans(detector: Any) -> bool:
    """Return whether `detector.update` takes a boolean instead of a real loss."""
    return base.BinaryDriftDetector in type(detector).__mro__  # `isinstance` is slow for an abstract class.


def expects_successes(detector: Any) -> bool:
    """Return whether True means a correct prediction to `detector`. FHDDM alarms when its input falls."""
    return isinstance(detector, drift.binary.FHDDM)
