"""The weights that given member errors lead to."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize

from sail_strategies.data.batch import Batch
from sail_strategies.models.ensemble.config import WeightConfig
from sail_strategies.models.ensemble.weights import (
    AS_FITTED,
    CORRECTED,
    CURRENT,
    EligibleSlots,
    Weights,
    solve_simplex_weights,
)

CONFIG = WeightConfig()
ROUND_ROWS = 100
SCHEMA = SimpleNamespace(feature_indices={})


def solve_current_weights(weights, long_horizon_slots=()):
    short_horizon = np.zeros(weights.short_horizon.shape, bool)
    short_horizon[CURRENT] = True
    long_horizon = np.zeros_like(short_horizon)
    long_horizon[AS_FITTED, list(long_horizon_slots)] = True
    weights.solve_weights(EligibleSlots(short_horizon, long_horizon, [], []))
    return weights.short_horizon[CURRENT]


def add_rounds(weights, errors, row_weights=None):
    """Add `errors` of shape (rows, slots) in rounds, and return the resulting weights by slot."""
    solve_current_weights(weights)
    for start in range(0, len(errors), ROUND_ROWS):
        round_errors = errors[start : start + ROUND_ROWS]
        no_columns = np.empty((len(round_errors), 0))
        rows = Batch(SCHEMA, no_columns, no_columns, np.zeros(len(round_errors)))
        if row_weights is not None:
            rows = replace(rows, weights=row_weights[start : start + ROUND_ROWS])
        table = round_errors[:, None, None, :].repeat(2, axis=2)
        weights.add_errors(rows, table, np.arange(len(rows)), 1.0)
        solve_current_weights(weights)
    return weights.short_horizon[CURRENT]


@pytest.mark.parametrize("seed", range(5))
def test_simplex_solution_matches_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6)) + 3 * rng.normal(size=(200, 1))
    products = errors.T @ errors / 200
    solution = solve_simplex_weights(products, np.ones((1, 6), bool), ridge=0.0, min_weight=0.0)
    expected = minimize(
        lambda weights: weights @ products @ weights,
        np.full(6, 1 / 6),
        bounds=[(0, 1)] * 6,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(solution[0], expected.x, atol=1e-4)


def test_independent_errors_get_inverse_variance_weights_in_any_unit():
    errors = np.random.default_rng(0).normal(size=(4000, 2)) * [1, 2]
    config = replace(CONFIG, half_lives=(2000.0, 2000.0))
    small, large = (add_rounds(Weights(2, "squared", config), errors * unit) for unit in (1e-30, 1e30))
    np.testing.assert_allclose(small, [0.8, 0.2], atol=0.03)
    np.testing.assert_allclose(small, large)


def test_small_weights_are_pruned():
    products = np.diag([1.0, 1.0, 20.0])
    mask = np.ones((1, 3), bool)
    assert solve_simplex_weights(products, mask, 0.0, min_weight=0.01)[0, 2] == pytest.approx(1 / 41)
    np.testing.assert_allclose(solve_simplex_weights(products, mask, 0.0, min_weight=0.05), [[0.5, 0.5, 0]])


def test_weights_follow_a_change_of_the_best_member():
    errors = np.random.default_rng(0).normal(size=(2000, 2))
    weights = Weights(2, "squared", CONFIG)
    assert add_rounds(weights, errors[:1000] * [1, 4])[0] > 0.85
    assert add_rounds(weights, errors[1000:] * [4, 1])[1] > 0.7


def test_absolute_loss_prefers_rare_large_errors_and_squared_loss_does_not():
    rng = np.random.default_rng(0)
    spiky_errors = rng.normal(size=3000) * np.where(np.arange(3000) % 20 == 0, 12, 0.1)
    errors = np.c_[spiky_errors, rng.normal(size=3000)]
    assert add_rounds(Weights(2, "absolute", CONFIG), errors)[0] > 0.35
    assert add_rounds(Weights(2, "squared", CONFIG), errors)[0] < 0.25


def test_one_extreme_round_does_not_change_the_best_member():
    errors = np.random.default_rng(0).normal(size=(2100, 2)) * [1, 4]
    errors[2000:] *= [1000, 1]
    weights = Weights(2, "squared", CONFIG)
    assert add_rounds(weights, errors)[0] > 0.5
    assert weights.was_shock


def test_transient_burst_of_a_classifiers_errors_counts_in_full():
    errors = np.random.default_rng(0).normal(size=(1300, 2)) * [0.001, 0.003]
    errors[1000:1100] = [0.9, 0.6]
    errors[1100:1200] *= 50
    weights = Weights(2, "brier", CONFIG)
    assert add_rounds(weights, errors[:1100])[0] > 0.5
    assert add_rounds(weights, errors[1100:])[0] < 0.1


def test_round_in_which_one_classifier_does_well_counts_at_once():
    errors = np.random.default_rng(0).normal(size=(1100, 2)) * [0.001, 0.003]
    errors[1000:, 0] = 0.9
    assert add_rounds(Weights(2, "brier", CONFIG), errors)[0] < 0.1


def test_rows_with_zero_weight_are_ignored():
    errors = np.random.default_rng(0).normal(size=(600, 2)) * [1, 2]
    row_weights = np.where(np.arange(600) % 3 == 0, 0.0, 1.0)
    corrupted = np.where(row_weights[:, None] == 0, [1e9, 0], errors)
    expected = add_rounds(Weights(2, "absolute", CONFIG), errors, row_weights)
    np.testing.assert_array_equal(
        add_rounds(Weights(2, "absolute", CONFIG), corrupted, row_weights), expected
    )


def test_reset_slot_has_no_weight_until_it_has_lower_errors():
    errors = np.random.default_rng(0).normal(size=(1600, 2))
    weights = Weights(2, "absolute", CONFIG)
    errors[:1000, 1] = 5 * errors[:1000, 0]
    add_rounds(weights, errors[:1000])
    weights.reset_slot(1)
    assert solve_current_weights(weights)[1] < 0.1
    assert add_rounds(weights, errors[1000:] * [1, 0.2])[1] > 0.8


def test_long_horizon_weights_use_only_eligible_members():
    weights = Weights(2, "absolute", CONFIG)
    add_rounds(weights, np.random.default_rng(0).normal(size=(500, 2)) * [1, 10])
    solve_current_weights(weights, long_horizon_slots=[1])
    assert weights.find_long_horizon_slots() == [1]
    assert weights.persistence > 0.9
    assert not weights.short_horizon[CORRECTED].any()


def test_weights_of_similar_members_do_not_follow_the_noise():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(8000, 1)) + rng.normal(0, 0.15, (8000, 3))

    def compute_weight_spread(config):
        weights = Weights(3, "brier", config)
        history = [add_rounds(weights, part).copy() for part in np.split(errors, 20)]
        return np.std(history[5:], axis=0).mean()

    assert compute_weight_spread(CONFIG) < 0.6 * compute_weight_spread(replace(CONFIG, max_memory_factor=1.0))
