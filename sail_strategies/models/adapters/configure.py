"""Copies the user's estimators with other parameters. Both libraries use the `step__parameter` syntax."""

import copy
import difflib
import inspect
from collections.abc import Iterable
from typing import Any

from river import compose
from river.base import Base as RiverObject
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline as SklearnPipeline

from ...naming import format_suggestion
from ..learner import Params, UnknownParameterError
from .categories import tolerate_new_categories

Pipeline = SklearnPipeline | compose.Pipeline

PIPELINE_METHODS = ("fit", "partial_fit", "fit_transform", "transform", "predict", "predict_proba")
"""A `Pipeline` subclass that overrides one of these cannot be run step by step."""
TYPO_SIMILARITY = 0.9
"""An unlisted keyword that is this similar to a listed parameter is treated as a typo."""


def configure_pipeline(original: Any, params: Params, seed: int | None) -> Any:
    """Return an unfitted copy of `original` with `params`, in which every seed left at None is `seed`."""
    if isinstance(original, SklearnPipeline) and not _can_run_stepwise(original):
        return _configure_sklearn(original, params, seed)
    if isinstance(original, Pipeline | compose.TransformerUnion):
        steps = _configure_parts(original, dict(get_named_steps(original)), params, seed)
        for name, step in steps.items():
            if isinstance(step, str) and step not in ("passthrough", "drop"):
                raise UnknownParameterError(
                    f"The step {name!r} is the string {step!r}. Give an estimator, or 'passthrough' for none."
                )
        return _replace_steps(original, steps.items())
    if isinstance(original, RiverObject):
        return _configure_river(original, params, seed)
    if hasattr(original, "get_params") and not isinstance(original, type):
        return _configure_sklearn(original, params, seed)
    _validate_names(original, params, ())
    if _contains_river_objects(original):
        return [configure_pipeline(member, {}, seed) for member in original]
    return copy.deepcopy(original)


def as_estimator(pipeline: Any) -> Any:
    """Return `pipeline`, or a scikit-learn `Pipeline` if it is a list of named steps."""
    return SklearnPipeline(pipeline) if isinstance(pipeline, list) else pipeline


def get_named_steps(pipeline: Any) -> list[tuple[str, Any]]:
    """Return the steps of a pipeline of either library, or the parts of a river union."""
    if isinstance(pipeline, SklearnPipeline):
        return list(pipeline.steps)
    if isinstance(pipeline, compose.Pipeline):
        return list(pipeline.steps.items())
    return list(pipeline.transformers.items())


def flatten_steps(estimator: Any) -> list[Any]:
    """Return the steps in order, with nested pipelines expanded, and without None and "passthrough"."""
    if _can_run_stepwise(estimator):
        return [step for _, part in get_named_steps(estimator) for step in flatten_steps(part)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]


def get_final_step(estimator: Any) -> Any:
    """Return the last of `flatten_steps`, or `estimator` itself if it has no steps."""
    steps = flatten_steps(estimator)
    return steps[-1] if steps else estimator


def replace_final_step(estimator: Any, final_step: Any) -> Any:
    """Return a pipeline that shares the transformers of `estimator`, and ends in `final_step`."""
    if not _can_run_stepwise(estimator):
        return final_step
    *transformers, (name, last_step) = get_named_steps(estimator)
    return _replace_steps(estimator, [*transformers, (name, replace_final_step(last_step, final_step))])


def _can_run_stepwise(estimator: Any) -> bool:
    """Return whether `estimator` is a pipeline without custom methods. imbalanced-learn's counts as one."""
    if not isinstance(estimator, SklearnPipeline):
        return isinstance(estimator, compose.Pipeline)
    bases = type(estimator).__mro__
    for subclass in bases[: bases.index(SklearnPipeline)]:
        methods = vars(subclass)
        if "fit_resample" not in methods and any(name in methods for name in PIPELINE_METHODS):
            return False
    return True


def _replace_steps(pipeline: Any, steps: Iterable[tuple[str, Any]]) -> Any:
    if isinstance(pipeline, SklearnPipeline):
        new_pipeline = copy.copy(pipeline)  # This keeps its class and its other parameters.
        new_pipeline.steps = list(steps)
        return new_pipeline
    # river has no "passthrough", so a step that the grid has set to None is left out.
    return type(pipeline)(*((name, step) for name, step in steps if flatten_steps(step)))


def _configure_parts(owner: Any, parts: Params, params: Params, seed: int | None) -> Params:
    """Return a configured copy of each of the named `parts` of `owner`, or of its replacement in `params`."""
    _validate_names(owner, params, parts)
    nested_params: dict[str, Params] = {name: {} for name in parts}
    for path, value in params.items():
        name, _, nested_path = path.partition("__")
        if nested_path:
            nested_params[name][nested_path] = value
    return {
        name: configure_pipeline(params.get(name, part), nested_params[name], seed)
        for name, part in parts.items()
    }


def _configure_river(original: Any, params: Params, seed: int | None) -> Any:
    current_params = original._get_params()
    if not params and _is_safe_to_clone(current_params):
        return original.clone()
    constructor_names = inspect.signature(type(original).__init__).parameters
    parts = {name: getattr(original, name) for name in constructor_names if name in current_params}
    _validate_names(original, params, parts)
    changed_names = {path.partition("__")[0] for path in params}
    parts_to_copy = {
        name: part for name, part in parts.items() if name in changed_names or _contains_river_objects(part)
    }
    changes = _configure_parts(original, parts_to_copy, params, seed)
    if "seed" in parts and (parts | changes)["seed"] is None:
        changes["seed"] = seed
    # `clone` shares positional arguments, such as the running means of a StatImputer, so `deepcopy` follows.
    # The result is cloned again, because the methods of an object that `deepcopy` made are 10% slower.
    return copy.deepcopy(original.clone(changes)).clone()


def _is_safe_to_clone(params: Params) -> bool:
    """Return whether a river object's `params` contain no seed and no mutable value, at any depth."""
    for value in params.values():
        match value:
            case (type(), dict(nested_params)) if _is_safe_to_clone(nested_params):
                continue
            case str() | int() | float() | None:
                continue
        return False
    return "seed" not in params


def _contains_river_objects(part: Any) -> bool:
    members = part if isinstance(part, list) else [part]
    return any(isinstance(member, RiverObject) for member in members)


def _configure_sklearn(original: Any, params: Params, seed: int | None) -> Any:
    if isinstance(original, FrozenEstimator):  # Its clone is itself, so a change would reach the user's.
        _validate_names(original, params, ())
        return original
    estimator = clone(original)
    # A nested parameter may belong to an estimator that a shallower parameter sets.
    for path in sorted(params, key=lambda path: path.count("__")):
        current_params = estimator.get_params()
        if path not in current_params and not _accepts_unlisted_keyword(estimator, path, current_params):
            raise _create_unknown_error(original, path, current_params)
        estimator.set_params(**{path: clone(params[path], safe=False)})
    unfrozen_params = _get_unfrozen_params(estimator)
    for part in (estimator, *unfrozen_params.values()):
        tolerate_new_categories(part)
        _apply_thread_limit(part)
    unseeded_paths = [
        path
        for path, value in unfrozen_params.items()
        if value is None and path.rpartition("__")[2] == "random_state"
    ]
    if unseeded_paths and seed is not None:
        estimator.set_params(**dict.fromkeys(unseeded_paths, seed))
    return estimator


def _get_unfrozen_params(estimator: Any) -> Params:
    """Return the nested parameters of `estimator`, except those inside a `FrozenEstimator`."""
    params = estimator.get_params()
    frozen_prefixes = tuple(
        f"{path}__" for path, value in params.items() if isinstance(value, FrozenEstimator)
    )
    return {path: value for path, value in params.items() if not path.startswith(frozen_prefixes)}


def _apply_thread_limit(part: Any) -> None:
    """Make LightGBM follow OpenMP's thread limit. By default it uses every core, which slows small fits."""
    if any(base.__name__ == "LGBMModel" for base in type(part).__mro__) and part.n_jobs is None:
        part.set_params(n_jobs=0)


def _accepts_unlisted_keyword(estimator: Any, path: str, current_params: Params) -> bool:
    """Return whether `path` may be a keyword like LightGBM's `min_data_in_leaf` or skorch's `module__*`.

    `get_params` lists these only after they have been set.
    """
    owner_path, _, _ = path.rpartition("__")
    if owner_path and owner_path not in current_params:
        return False
    owner = current_params[owner_path] if owner_path else estimator
    parameters = inspect.signature(type(owner).__init__).parameters.values()
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    accepts_any = isinstance(owner, type) or (has_var_keyword and hasattr(owner, "get_params"))
    return accepts_any and not difflib.get_close_matches(path, current_params, cutoff=TYPO_SIMILARITY)


def _validate_names(owner: Any, params: Params, known_names: Iterable[str]) -> None:
    """Raise unless the first component of each path in `params` is one of `known_names`."""
    for path in params:
        name = path.partition("__")[0]
        if name not in known_names:
            raise _create_unknown_error(owner, name, known_names)


def _create_unknown_error(owner: Any, name: str, known_names: Iterable[str]) -> UnknownParameterError:
    owner_name = repr(owner) if owner is None or isinstance(owner, str) else type(owner).__name__
    return UnknownParameterError(
        f"The grid names {name!r}, which {owner_name} does not have.{format_suggestion(name, known_names)}"
    )
