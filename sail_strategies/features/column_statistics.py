"""Statistics of a sample of labelled rows, from which the roles of the columns are inferred."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.schema import Schema
from ..data.values import Kind
from .entities import ColumnNames, EntityKey, sort_names
from .targets import encode_targets, has_class_labels

CORRELATION_ROWS = 5000
"""Correlations are estimated on this many of the latest rows."""
MAX_SCREENED_COLUMNS = 200
"""The number of columns, in order of name, that are examined for each role."""
MIN_AUTOCORRELATION = 0.1
MIN_AUTOCORRELATION_Z_SCORE = 3


class ColumnStatistics:
    """Groups `rows` by the values of any columns, and caches the grouping.

    Attributes
    ----------
    targets : ndarray of shape (rows, target columns)
        Class indicators, or the percentile rank of a regression target.
    """

    def __init__(self, rows: Batch) -> None:
        self.rows = rows
        if has_class_labels(rows.schema):
            self.targets = encode_targets(rows)
        else:
            self.targets = pd.Series(rows.y).rank(pct=True).to_numpy()[:, None]
        self._codes: dict[EntityKey, np.ndarray] = {}

    def get_codes(self, key: EntityKey) -> np.ndarray:
        """Return each row's group under the columns `key`, from 0. Numeric values are coded in order."""
        if key not in self._codes:
            if len(key) == 1:
                values = self.rows.column(key[0])
            else:
                values = self.get_codes(key[:-1]) * len(self.rows) + self.get_codes(key[-1:])
            self._codes[key] = pd.factorize(values, sort=values.dtype != object, use_na_sentinel=False)[0]
        return self._codes[key]

    def count_groups(self, key: EntityKey) -> int:
        return int(self.get_codes(key).max()) + 1

    def compute_rows_per_group(self, key: EntityKey) -> float:
        return len(self.rows) / self.count_groups(key)

    def count_runs(self, key: EntityKey) -> int:
        """Return the number of runs of consecutive rows that belong to one group."""
        return 1 + int(np.count_nonzero(np.diff(self.get_codes(key))))

    def is_static(self, name: Hashable, key: EntityKey) -> bool:
        """Return whether the column `name` is constant within each group of `key`, but for 1% of them."""
        return self.count_groups((*key, name)) <= 1.01 * self.count_groups(key)

    def rank_numeric_columns(self, names: Sequence[Hashable]) -> dict[Hashable, int]:
        """Return the number of distinct values of each non-constant column of `names`.

        The columns are ordered by their rank correlation with the target, the strongest first.
        """
        columns = [self.rows.column(name)[-CORRELATION_ROWS:] for name in names[:MAX_SCREENED_COLUMNS]]
        frame = pd.DataFrame(dict(enumerate(columns)))
        value_counts = frame.nunique()
        ranks = frame.loc[:, value_counts > 1].rank(pct=True).fillna(0.5) - 0.5
        if not ranks.size:
            return {}
        targets = self.targets[-CORRELATION_ROWS:]
        strengths = np.abs(ranks.to_numpy().T @ (targets - targets.mean(0))).max(1)
        indices = ranks.columns[np.argsort(-strengths, kind="stable")]
        return {names[index]: int(value_counts[index]) for index in indices}

    def rank_categories(self, names: Sequence[Hashable]) -> list[Hashable]:
        """Return `names`, ordered by the share of the target's variance that each explains beyond chance."""
        targets = self.targets[-CORRELATION_ROWS:]
        targets = targets - targets.mean(0)

        def compute_explained_variance(name: Hashable) -> float:
            codes = pd.factorize(self.rows.column(name)[-CORRELATION_ROWS:], use_na_sentinel=False)[0]
            counts = np.bincount(codes)
            between_groups = sum(
                float((np.bincount(codes, target) ** 2 / counts).sum()) for target in targets.T
            )
            return between_groups - (len(counts) - 1) * float(targets.var(0).sum())

        return sorted(names, key=compute_explained_variance, reverse=True)


def list_columns(schema: Schema, column_type: Kind) -> ColumnNames:
    """Return the sorted names of the columns of `column_type`."""
    return sort_names(schema.names[column] for _, column in schema.slots[column_type])


def is_autocorrelated(values: np.ndarray) -> bool:
    """Return whether the ranks of consecutive `values` have a significant positive correlation."""
    ranks = pd.Series(values[-CORRELATION_ROWS:]).rank(pct=True).to_numpy()
    ranks = ranks[~np.isnan(ranks)]
    ranks = ranks - ranks.sum() / max(len(ranks), 1)
    threshold = max(MIN_AUTOCORRELATION, MIN_AUTOCORRELATION_Z_SCORE / np.sqrt(len(ranks) + 1))
    return bool(ranks[1:] @ ranks[:-1] > threshold * (ranks @ ranks))
