"""Opens a saved state, and refits from its window the models that could not be loaded."""

from typing import Any, NamedTuple

from ..events import Event, EventLog
from ..metrics.scorer import CumulativeScorer
from ..models.learner import Learner
from ..models.model import Model
from ..storage.archive import Archive, File, find_changed_libraries, get_library_versions, read_archive
from ..storage.codec import Owners
from ..storage.persistent import ModelFileError
from ..strategies.recovery import (
    find_error_in_use,
    refit_lost_models,
    refit_replaced_models,
    replace_models,
)
from ..strategies.training import describe_error
from ..strategies.tuning import Tuner
from .feature_updates import rebuild_features
from .multi_target import TargetStates
from .settings import Settings
from .state import StreamState


class LoadedState(NamedTuple):
    state: StreamState | TargetStates
    extras: dict[str, Any]
    recovery_event: Event | None
    """To be emitted once the callbacks are connected, if a library's or a user's object was lost."""


def load_state(path: File) -> LoadedState:
    """Open a saved model. Raises `ModelFileError` if no working model can be made from it."""
    archive = _read_archive(path)
    version_notes = list(find_changed_libraries(archive.manifest).values())
    for lost in archive.failures:
        if not lost.has_recipe and any(isinstance(owner, Settings) for owner in lost.owners):
            message = f"{path} holds a setting that cannot be loaded here ({describe_error(lost.error)})."
            raise ModelFileError(" ".join([message, *version_notes])) from lost.error
    model_error = next((lost.error for lost in archive.failures if _is_in_model(lost.owners)), None)
    if model_error is None:
        errors = (find_error_in_use(state.strategy, bool(version_notes)) for state in _list_states(archive))
        model_error = next(filter(None, errors), None)
    if model_error:  # The estimators that did load may not work either.
        archive = _read_archive(path, discard_estimators=True)
    states = _list_states(archive)
    for state in states:
        if state.features and state.row_log.labelled_count:  # Older formats have no entity registry.
            state.features.register_entities(state.get_strategy().window.get_retained_rows())
    if not (model_error or archive.failures):
        return LoadedState(archive.content["stream"], archive.content["extras"], None)

    error_text = describe_error(model_error or archive.failures[0].error)
    scores_restarted = _restart_lost_scorers(archive)
    lost_strategies = [state.strategy for state in states if model_error and state.strategy]
    refit_failure = next(filter(None, map(refit_lost_models, lost_strategies)), None)
    if refit_failure:
        message = f"{path} cannot be loaded ({error_text}), nor refitted ({refit_failure})."
        raise ModelFileError(" ".join([message, *version_notes]))
    details = {
        "error": error_text,
        "refitted": bool(lost_strategies),
        "scores_restarted": scores_restarted,
        "saved_with": archive.manifest["versions"],
        "loaded_with": get_library_versions(),
    }
    event = Event("recovered", max(state.event_log.row_count for state in states), details)
    return LoadedState(archive.content["stream"], archive.content["extras"], event)


def _list_states(archive: Archive) -> list[StreamState]:
    """Return the state of each target."""
    saved = archive.content["stream"]
    return list(saved.by_target.values()) if isinstance(saved, TargetStates) else [saved]


def _read_archive(path: File, discard_estimators: bool = False) -> Archive:
    archive = read_archive(path, _is_in_model if discard_estimators else None)
    rebuild_request = archive.content.get("rebuild")
    if rebuild_request:
        try:
            _rebuild_built_in_models(archive.content["stream"], **rebuild_request)
        except Exception as error:
            message = f"{path} cannot be opened: its built-in models could not be fitted anew."
            raise ModelFileError(f"{message} {describe_error(error)}") from error
    return archive


def _is_in_model(owners: Owners) -> bool:
    """Whether an object inside the components `owners` is part of a model, and not of a metric."""
    if any(isinstance(owner, CumulativeScorer) for owner in owners):
        return False
    return any(isinstance(owner, Learner | Model | Tuner | Settings) for owner in owners)


def _restart_lost_scorers(archive: Archive) -> bool:
    """Restart each scorer that has lost a metric, and return whether there was any."""
    owners = [owner for lost in archive.failures for owner in lost.owners]
    scorers = {id(owner): owner for owner in owners if isinstance(owner, CumulativeScorer)}
    for scorer in scorers.values():
        scorer.restart_from_recent_rows()
    return bool(scorers)


def _rebuild_built_in_models(state: StreamState, first_row: int, attributes: list[str]) -> None:
    """Fit the built-in models on the rows from `first_row`, for a file whose migration has left them out."""
    strategy = state.get_strategy()
    replace_models(strategy, state.settings.start_strategy(strategy.window.last(1), EventLog()))
    rebuild_features(state)
    refit_replaced_models(strategy, first_row, attributes)
