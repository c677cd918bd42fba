"""Predicts the size of each row's error, separately for a label below and above the prediction."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.batch import Batch, pad_columns, stack_tables
from ..features.entities import EntityKey
from ..features.hashing import hash_entities
from ..features.means import KeyedMeans
from ..features.names import SCALE
from ..features.seasons import DAY
from ..storage.persistent import Persistent

DECAY_RATES = (0.3, 0.05, 0.005)
"""Of the moving means of the log errors, from the shortest memory to the longest."""
PRIOR_WEIGHT = 0.3
"""The weight, in rows, with which a key's mean is shrunk toward the overall mean."""
MAX_CATEGORY_KEYS = 4
MEAN_ERROR_MEMORY_ROWS = 1000
MAX_ERROR_RATIO = 100
"""An error is clipped at this multiple of the mean error before it updates that mean."""
ERROR_OFFSET_SHARE = 0.02
MIN_ERROR_OFFSET = 1e-12
"""A share of the mean error is added before a logarithm, so that an error of 0 has a bounded influence."""
MIN_ROWS_BETWEEN_FITS = 200
REFIT_GROWTH = 0.33
"""The model is refitted when this share of the rows is new."""
MAX_TRAINING_ROWS = 20_000
MAX_TRAINING_CELLS = 1_000_000
RIDGE_PENALTY = 300
"""Large because consecutive errors are correlated, so the first few hundred carry little information."""
MAX_EXTRAPOLATION = 3
"""How far a log-scale term may exceed its training range."""
MAX_RESIDUAL_RATIO = 30
"""The trees' target, an error divided by its log-linear estimate, is clipped at this."""
MAX_FLOAT32 = float(np.finfo(np.float32).max)
TREE_COUNT = 30
MIN_LEAF_ROWS = 20
MAX_LEAF_ROWS = 150
ROWS_PER_LEAF_ROW = 30
"""`min_data_in_leaf` grows by one for each so many training rows, between the two bounds."""
COLUMNS_PER_TREE = 20
BOOSTER_PARAMS = {
    "objective": "gamma",
    "learning_rate": 0.25,
    "num_leaves": 10,
    "lambda_l2": 100,
    "bin_construct_sample_cnt": 2000,
    "max_bin": 31,
    "force_col_wise": True,
    "num_threads": 1,
    "seed": 0,
    "verbose": -1,
}


@dataclass(frozen=True, eq=False)
class ScaleModel(Persistent, tag="error_scale_model"):
    """A log-linear model on the first columns of a table, refined by boosted trees on all of them.

    `trees` is the booster in LightGBM's text format. It is empty if there is none.
    """

    term_means: np.ndarray
    term_limits: tuple[np.ndarray, np.ndarray]
    coefficients: np.ndarray
    intercept: float
    trees: str = ""

    unsaved = ("_booster",)

    def predict_scales(self, table: np.ndarray) -> np.ndarray:
        """Return the expected absolute errors of shape (rows, 2): for a lower label, and for a higher one."""
        log_scales, tree_table = self.build_tree_table(table)
        if not self.trees:
            return np.exp(log_scales[:, None]).repeat(2, axis=1)
        column_count = self._booster.num_feature()
        tree_table = np.repeat(pad_columns(tree_table, column_count, np.nan)[:, :column_count], 2, axis=0)
        tree_table[1::2, 0] = 1
        corrections = self._booster.predict(tree_table, raw_score=True, num_threads=1).reshape(-1, 2)
        return np.exp(log_scales[:, None] + corrections)

    def build_tree_table(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-linear estimates, and the trees' input, whose column 0 is for the error's sign."""
        low, high = self.term_limits
        terms = np.minimum(np.maximum(table[:, : len(self.coefficients)], low), high)
        log_scales = (terms - self.term_means) @ self.coefficients + self.intercept
        return log_scales, _to_float32(np.column_stack([np.zeros(len(table)), log_scales, table]))

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.trees)


def fit_scale_model(table: np.ndarray, errors: np.ndarray, term_count: int, offset: float) -> ScaleModel:
    """Fit a model of `abs(errors) + offset`, which is log-linear in the first `term_count` columns."""
    terms = table[:, :term_count].astype(float)
    term_means = terms.mean(axis=0)
    term_limits = (terms.min(axis=0) - MAX_EXTRAPOLATION, terms.max(axis=0) + MAX_EXTRAPOLATION)
    centered = terms - term_means
    magnitudes = np.abs(errors) + offset
    log_magnitudes = np.log(magnitudes)
    gram_matrix = centered.T @ centered + RIDGE_PENALTY * np.eye(term_count)
    coefficients = np.linalg.solve(gram_matrix, centered.T @ log_magnitudes)
    intercept = log_magnitudes.mean()
    ratios = np.minimum(magnitudes / np.exp(centered @ coefficients + intercept), MAX_RESIDUAL_RATIO)
    model = ScaleModel(term_means, term_limits, coefficients, intercept + np.log(ratios.mean()))

    _, tree_table = model.build_tree_table(table)
    tree_table[:, 0] = errors > 0
    return replace(model, trees=_fit_trees(tree_table, ratios / ratios.mean()))


def _fit_trees(table: np.ndarray, targets: np.ndarray) -> str:
    """Return a booster in text format, or an empty string if LightGBM cannot be loaded."""
    try:
        import lightgbm  # The import is slow, and most models are never asked for an interval.
    except (ImportError, OSError):  # Its wheel needs the system's OpenMP library.
        return ""

    params = BOOSTER_PARAMS | {
        "min_data_in_leaf": min(MIN_LEAF_ROWS + len(table) // ROWS_PER_LEAF_ROW, MAX_LEAF_ROWS),
        "feature_fraction": min(COLUMNS_PER_TREE / table.shape[1], 1.0),
    }
    dataset = lightgbm.Dataset(table, targets, params=params)
    return lightgbm.train(params, dataset, TREE_COUNT, keep_training_booster=True).model_to_string()


def _to_float32(table: np.ndarray) -> np.ndarray:
    return np.clip(table, -MAX_FLOAT32, MAX_FLOAT32).astype(np.float32)


class ErrorScaleEstimator(Persistent, tag="error_spread"):
    """Tracks recent errors, overall and by key, and refits a `ScaleModel` on them and on the rows' inputs.

    Parameters
    ----------
    entity_keys : tuple
        Errors are averaged for each of these keys, and for the first few other text columns.
    first_rows : Batch
        Rows that have the columns to use.
    decay_rates : tuple of float
        The rates of those moving means.
    """

    def __init__(
        self, entity_keys: tuple[EntityKey, ...], first_rows: Batch, decay_rates: tuple[float, ...]
    ) -> None:
        schema = first_rows.schema
        text_keys = [(name,) for name in schema.names if name in schema.text_names]
        category_keys = [key for key in text_keys if key not in entity_keys][:MAX_CATEGORY_KEYS]
        self.decay_rates = decay_rates
        self.keys = [(), *entity_keys, *category_keys]
        self.time_slots = list(schema.time_slots)
        self.number_slots = [
            slot for slot in range(first_rows.numbers.shape[1]) if slot not in self.time_slots
        ]
        self.restart(0.0)

    def restart(self, mean_error: float) -> None:
        """Drop all that has been learned. Every scale is `mean_error` until the next update."""
        self.log_error_means = KeyedMeans()
        self.row_count = 0
        self.fitted_row_count = 0
        self.mean_error = mean_error
        self.model: ScaleModel | None = None
        self._training_tables: list[np.ndarray] = []
        self._training_errors: list[np.ndarray] = []

    def compute_error_features(self, rows: Batch) -> np.ndarray:
        """Return, for each key, the mean log error at each decay rate and the log of its effective count."""
        sums, weights = self.log_error_means.read(self._hash_keys(rows), len(self.decay_rates))
        overall_means = sums[:, :1, -1:] / np.maximum(weights[:, :1, -1:], 1)
        means = (sums + PRIOR_WEIGHT * overall_means) / (weights + PRIOR_WEIGHT)
        return np.concatenate([means, np.log1p(weights[..., -1:])], axis=2).reshape(len(rows), -1)

    def predict_scales(self, rows: Batch, values: np.ndarray, error_features: np.ndarray) -> np.ndarray:
        """Return the expected absolute error of each of `values`: for a lower label, and for a higher one."""
        if self.model is None:
            return np.full((len(rows), 2), self._error_offset / ERROR_OFFSET_SHARE)
        return self.model.predict_scales(self._build_table(rows, values, error_features))

    def update(self, rows: Batch, values: np.ndarray, error_features: np.ndarray) -> None:
        """Learn from labelled `rows`, their predicted `values`, and the `error_features` of that time."""
        errors = rows.y - values
        self.row_count += len(rows)
        magnitudes = np.minimum(np.abs(errors), MAX_ERROR_RATIO * self.mean_error or np.inf)
        rate = min(len(rows) / min(self.row_count, MEAN_ERROR_MEMORY_ROWS), 1)
        self.mean_error += (float(magnitudes.mean()) - self.mean_error) * rate

        log_errors = np.log(np.abs(errors) + self._error_offset).repeat(len(self.keys))
        log_errors_by_rate = log_errors[:, None].repeat(len(self.decay_rates), axis=1)
        self.log_error_means.add(self._hash_keys(rows).ravel(), log_errors_by_rate, self.decay_rates)

        table = self._build_table(rows, values, error_features)
        self._training_tables.append(_to_float32(table))
        self._training_errors.append(errors)
        refit_interval = max(min(REFIT_GROWTH * self.row_count, MAX_TRAINING_ROWS), MIN_ROWS_BETWEEN_FITS)
        if self.row_count - self.fitted_row_count >= refit_interval:
            self._refit_model()

    def _refit_model(self) -> None:
        table = stack_tables([(table, 0) for table in self._training_tables], np.nan)
        row_count = max(min(MAX_TRAINING_ROWS, MAX_TRAINING_CELLS // table.shape[1]), MIN_ROWS_BETWEEN_FITS)
        table = table[-row_count:].copy()
        errors = np.concatenate(self._training_errors)[-row_count:].copy()
        self._training_tables = [table]
        self._training_errors = [errors]
        self.fitted_row_count = self.row_count
        term_count = len(self.keys) * (len(self.decay_rates) + 1) + 2  # The error features and log levels.
        self.model = fit_scale_model(table, errors, term_count, self._error_offset)

    @property
    def _error_offset(self) -> float:
        return ERROR_OFFSET_SHARE * self.mean_error or MIN_ERROR_OFFSET

    def _build_table(self, rows: Batch, values: np.ndarray, error_features: np.ndarray) -> np.ndarray:
        """Return the error features, the logs of the prediction and of the series' scale, and the inputs."""
        series_scales = rows.feature(SCALE)
        levels = np.array([values, np.where(np.isnan(series_scales), self.mean_error, series_scales)]).T
        log_levels = np.log(np.abs(levels) + self._error_offset)
        times_of_day = rows.numbers[:, self.time_slots] % DAY
        columns = [
            error_features,
            log_levels,
            values[:, None],
            rows.numbers[:, self.number_slots],
            times_of_day,
        ]
        if rows.features is not None:
            columns.append(rows.features)
        return np.concatenate(columns, axis=1)

    def _hash_keys(self, rows: Batch) -> np.ndarray:
        """Return each row's hash for each key. The first key is empty, and has the hash 0 in all rows."""
        hashes = np.zeros((len(rows), len(self.keys)), np.int64)
        for index, key in enumerate(self.keys[1:], 1):
            hashes[:, index] = hash_entities(rows, key) + index
        return hashes
