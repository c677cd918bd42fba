"""Helpers for the tests that open the fixtures of older formats."""

import json
import platform
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sail_strategies import SAILAutoPipeline

FIXTURES = Path(__file__).parent / "fixtures"
FORMAT_1 = FIXTURES / "format1"
FORMAT_2 = FIXTURES / "format2"


@cache
def read_rows(directory):
    time_column = "when" if directory == FORMAT_1 else "day"
    return pd.read_csv(directory / "rows.csv", parse_dates=[time_column])


def read_expected(path):
    """Return what the release that wrote the fixture at `path` reported for it."""
    return json.loads(path.with_suffix(".json").read_text())


def skip_unless_libraries_match(path):
    """Skip if the pickles in `path` may not load. test_saving.py covers the recovery from that."""
    with zipfile.ZipFile(path) as archive:
        saved_versions = json.loads(archive.read("manifest.json"))["versions"]
    installed_versions = {name: metadata.version(name) for name in ("river", "scikit-learn")}
    if "script" in path.name:
        installed_versions["python"] = platform.python_version()
    for name, version in installed_versions.items():
        if version.split(".")[:2] != saved_versions[name].split(".")[:2]:
            pytest.skip(f"{path.name} was saved under {name} {saved_versions[name]}.")


def load_fixture(path):
    skip_unless_libraries_match(path)
    model = SAILAutoPipeline.load_model(path)
    assert "recovered" not in model.event_counts
    return model


def compute_error(model, X, y):
    """Return the error rate of a classifier, or the mean absolute error of a regressor."""
    predicted = model.predict(X)
    return np.mean(predicted != y) if hasattr(model, "classes_") else np.abs(predicted - y).mean()


def train_in_batches(model, X, y, batch_size):
    for start in range(0, len(X), batch_size):
        model.train(X[start : start + batch_size], y[start : start + batch_size])


def approx(expected):
    """Return `expected` with a tolerance for rounding errors. A list of class labels is compared exactly."""
    if isinstance(expected, list) and any(isinstance(item, str) for item in expected):
        return expected
    return pytest.approx(expected, rel=1e-6, nan_ok=True)
