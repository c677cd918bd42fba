"""The reports on a finished study: `cv_results_`, the warnings about failed fits, and the logged summary."""

import warnings
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from ._sklearn import masked_param_columns
from .rung_results import Trial
from .study import MAX_REPORTED_ERRORS, Study


def build_cv_results(study: Study, metric_names: list[str], split_count: int) -> dict[str, Any]:
    """Return scikit-learn's `cv_results_`, with one row per trial in the order of evaluation."""
    trials = study.trials
    params = [study.space.get_candidate_params(trial.point) for trial in trials]
    is_failed = np.array([study.rung_results[trial.rung].has_failed(trial) for trial in trials])
    is_complete = np.array([study.rung_results[trial.rung].is_complete(trial) for trial in trials])
    table: dict[str, Any] = {"params": params, **dict(masked_param_columns(params))}
    table["n_resources"] = np.array([study.rungs[trial.rung].row_count for trial in trials])
    table["dropped"] = ~is_failed & ~is_complete
    table["error"] = [trial.first_error for trial in trials]

    fold_values, has_error = _collect_fold_values(trials, split_count)
    for name, values in fold_values.items():
        is_score = name.startswith(("test_", "train_"))
        if is_score:
            values[has_error & np.isnan(values)] = study.error_score
        table[f"mean_{name}"], table[f"std_{name}"] = _compute_finite_moments(values)
        if is_score:
            table[f"mean_{name}"][is_failed] = study.error_score
            for fold in range(split_count):
                table[f"split{fold}_{name}"] = values[:, fold]

    # The mean test scores are those that ranked the trials, which include the estimates for pruned trials.
    for metric in metric_names:
        means = np.array([study.rung_results[trial.rung].get_mean_score(trial, metric) for trial in trials])
        table[f"mean_test_{metric}"] = np.where(is_failed, study.error_score, means)
        table[f"rank_test_{metric}"] = _compute_ranks(study, means)
    return table


def _collect_fold_values(trials: list[Trial], split_count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the times and scores by name, and a mask of the errors. Each array is trials by splits."""
    shape = (len(trials), split_count)
    fold_values: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan))
    has_error = np.zeros(shape, dtype=bool)
    for row, trial in enumerate(trials):
        for fold, result in trial.results.items():
            has_error[row, fold] = bool(result.error or result.secondary_error)
            fold_values["fit_time"][row, fold] = result.fit_time
            fold_values["score_time"][row, fold] = result.score_time
            for metric, score in result.test_scores.items():
                fold_values[f"test_{metric}"][row, fold] = score
            for metric, score in result.train_scores.items():
                fold_values[f"train_{metric}"][row, fold] = score
    return fold_values, has_error


def _compute_finite_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of the finite values in each row, or NaN if it has none."""
    is_finite = np.isfinite(values)
    counts = is_finite.sum(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        means = values.sum(axis=1, where=is_finite) / counts
        variances = np.square(values - means[:, None]).sum(axis=1, where=is_finite) / counts
    return means, np.sqrt(variances)


def _compute_ranks(study: Study, mean_scores: np.ndarray) -> np.ndarray:
    """Rank by rung and then by score, with failures last, so that rank 1 was measured on all rows."""
    losses = np.where(np.isnan(mean_scores), np.inf, -mean_scores).tolist()
    keys = []
    for trial, loss in zip(study.trials, losses, strict=True):
        results = study.rung_results[trial.rung]
        keys.append((results.has_failed(trial), -trial.rung, not results.is_complete(trial), loss))
    sorted_keys = sorted(keys)
    return np.array([bisect_left(sorted_keys, key) + 1 for key in keys], dtype=np.int32)


def warn_about_failures(study: Study) -> None:
    """Warn as `GridSearchCV` does: `FitFailedWarning` for fitting, and `UserWarning` for scoring."""
    results = [result for trial in study.trials for result in trial.results.values()]
    fit_errors: Counter[str] = Counter()
    score_errors: Counter[str] = Counter()
    for result in results:
        error = result.error or result.secondary_error
        if error and result.is_fitted:
            score_errors[error] += 1
        elif error:
            fit_errors[error] += 1
    phases = [("Fitting", fit_errors, FitFailedWarning), ("Scoring", score_errors, UserWarning)]
    for phase, errors, category in phases:
        if errors:
            causes = "".join(
                f"\n{count} with {text}" for text, count in errors.most_common(MAX_REPORTED_ERRORS)
            )
            warnings.warn(
                f"{phase} failed for {errors.total()} of {len(results)} fits, whose score is set to "
                f"{study.error_score}. Pass error_score='raise' for a traceback.{causes}",
                category,
                stacklevel=3,
            )


def log_summary(study: Study, best_trial: Trial) -> None:
    """Log the scores and times of `best_trial` on each fold."""
    study.log_message(f"Best of {len(study.trials)} evaluations:", best_trial)
    results = [best_trial.results[fold] for fold in sorted(best_trial.results)]
    study.log_message(f"Cross-validation summary, {len(results)} folds:")
    values_by_name = {
        metric: [result.test_scores.get(metric, study.error_score) for result in results]
        for metric in best_trial.metric_names
    }
    values_by_name["fit time (s)"] = [result.fit_time for result in results]
    values_by_name["score time (s)"] = [result.score_time for result in results]
    for name, values in values_by_name.items():
        per_fold = ", ".join(f"{value:.6g}" for value in values)
        study.log_message(
            f"  {name}: mean {np.mean(values):.6g}, std {np.std(values):.3g}; per fold {per_fold}"
        )
