"""Streams with known anomalies, generated or derived from the tables that scikit-learn and river bundle."""

import numpy as np
import pandas as pd
from river.datasets import ImageSegments
from sklearn.datasets import load_breast_cancer, load_digits

ROW_COUNT = 6000
ANOMALY_SHARE = 0.03
TABLE_SCENARIOS = ("local", "global", "dependency", "clustered", "irrelevant", "discrete", "skewed")
SENSOR_SCENARIOS = ("sensor_spikes", "sensor_faults")
BUNDLED_SCENARIOS = ("digits", "breast_cancer", "segments")
SCENARIOS = (*TABLE_SCENARIOS, *SENSOR_SCENARIOS, *BUNDLED_SCENARIOS)


def generate_stream(scenario, seed):
    """Return the inputs of `scenario` as a frame, and whether each row is an anomaly."""
    generator = np.random.default_rng([seed, SCENARIOS.index(scenario)])
    if scenario in SENSOR_SCENARIOS:
        return generate_sensors(scenario, generator)
    generate_rows = generate_table if scenario in TABLE_SCENARIOS else downsample_bundled_table
    values, is_anomaly = generate_rows(scenario, generator)
    return pd.DataFrame(values).add_prefix("x"), is_anomaly


def generate_table(scenario, generator):
    """Return rows from a mixture of up to five correlated Gaussians, with the anomalies of `scenario`."""
    column_count = generator.integers(4, 13)
    mode_count = generator.integers(1, 6)
    modes = generator.choice(mode_count, ROW_COUNT, p=generator.dirichlet(np.full(mode_count, 6)))
    centers = generator.normal(0, 2, (mode_count, column_count))[modes]
    mixing = generator.normal(size=(mode_count, column_count, column_count)) / np.sqrt(column_count)
    mixing *= generator.uniform(0.4, 1.4, (mode_count, 1, 1))
    noise = np.einsum("ij,ijk->ik", generator.normal(size=(ROW_COUNT, column_count)), mixing[modes])
    values = centers + noise
    is_anomaly = generator.random(ROW_COUNT) < ANOMALY_SHARE
    shape = (np.count_nonzero(is_anomaly), column_count)
    if scenario == "local":
        values[is_anomaly] += 1.2 * noise[is_anomaly]
    elif scenario == "global":
        values[is_anomaly] = generator.uniform(*np.quantile(values, [0.01, 0.99], axis=0), shape)
    elif scenario == "dependency":
        values[is_anomaly] = generator.permuted(values[is_anomaly], axis=0)
    elif scenario == "clustered":
        shift = 2 * values.std(axis=0) * generator.normal(size=column_count)
        values[is_anomaly] = values.mean(axis=0) + shift + generator.normal(0, 0.3, shape)
    else:
        values[is_anomaly, :2] += values[:, :2].std(axis=0) * generator.uniform(2, 4, (shape[0], 2))
    if scenario == "irrelevant":
        values = np.hstack([values, generator.normal(size=(ROW_COUNT, 20))])
    elif scenario == "discrete":
        flags = generator.random((ROW_COUNT, 5)) < [0.5, 0.3, 0.1, 0.03, 0.01]
        values = np.hstack([values.round(), flags])
    elif scenario == "skewed":
        values = np.exp(0.7 * values / values.std(axis=0))
    return values, is_anomaly


def generate_sensors(scenario, generator):
    """Return sensors with a daily cycle, and with either single spikes or faults that last for hours."""
    sensor_count = generator.integers(1, 5)
    times = pd.date_range("2025-01-01", periods=ROW_COUNT, freq="10min")
    angles = 2 * np.pi * np.arange(ROW_COUNT)[:, None] / 144 + generator.uniform(0, 2, sensor_count)
    slow_noise = pd.DataFrame(generator.normal(size=angles.shape)).ewm(alpha=0.03).mean().to_numpy()
    values = np.sin(angles) + 2 * slow_noise + generator.normal(0, 0.1, angles.shape)
    is_anomaly = np.zeros(ROW_COUNT, bool)
    has_spikes = scenario == "sensor_spikes"
    for start in generator.integers(300, ROW_COUNT, 50 if has_spikes else 8):
        rows = slice(start, start + (1 if has_spikes else generator.integers(20, 100)))
        size = generator.uniform(0.6, 1.5) if has_spikes else generator.uniform(1.5, 3)
        values[rows, generator.integers(sensor_count)] += generator.choice([-1, 1]) * size
        is_anomaly[rows] = True
    return pd.DataFrame(values).add_prefix("x").assign(timestamp=times), is_anomaly


def downsample_bundled_table(scenario, generator):
    """Return the shuffled rows of a classification table, with one class downsampled as the anomalies."""
    if scenario == "segments":
        records, classes = zip(*ImageSegments(), strict=True)
        return downsample_class(pd.DataFrame(records).to_numpy(float), np.array(classes), generator)
    if scenario == "digits":
        return downsample_class(*load_digits(return_X_y=True), generator)
    # The table is shorter than the warm-up, so it is repeated with noise. Class 0 is malignant.
    values, classes = load_breast_cancer(return_X_y=True)
    values = np.tile(values, (6, 1))
    values *= generator.normal(1, 0.05, values.shape)
    return downsample_class(values, np.tile(classes, 6), generator, rare_class=0)


def downsample_class(values, classes, generator, rare_class=None):
    """Keep so few rows of `rare_class`, by default a random one, that they are `ANOMALY_SHARE` of all."""
    if rare_class is None:
        rare_class = generator.choice(np.unique(classes))
    normal_indices = np.flatnonzero(classes != rare_class)
    rare_indices = generator.permutation(np.flatnonzero(classes == rare_class))
    kept_indices = np.r_[normal_indices, rare_indices[: int(ANOMALY_SHARE * len(normal_indices))]]
    order = generator.permutation(kept_indices)
    return values[order], classes[order] == rare_class
