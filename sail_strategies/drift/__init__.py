"""Detects drift in a model's errors, with river's detectors, and in its inputs."""

from .detectors import DETECTORS, make_detector
from .monitor import Drift, DriftMonitor

__all__ = ["DETECTORS", "Drift", "DriftMonitor", "make_detector"]
