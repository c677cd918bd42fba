"""Opens a service directory, and replaces its model on a rollback or a change of settings."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ..auto_pipeline import SAILAutoPipeline
from ..distributed.pipeline import close_model, load_any_model
from ..distributed.pool import ClusterUnavailableError
from ..evaluation import Evaluation
from ..storage.persistent import ModelFileError
from ..storage.versions import VersionStore
from .checkpoints import CheckpointWriter
from .errors import RequestError, describe_error, reject_invalid_input
from .journal import Journal, JournalError
from .journal_file import JOURNAL_FILE
from .journaled_model import JournaledModel
from .learning import LearningHandler
from .messages import Label
from .predictions import PredictionHandler
from .quarantine import QUARANTINE_DIRECTORY, Quarantine
from .recovery import CHECKPOINT_FILE, PREVIOUS_CHECKPOINT_FILE, load_checkpoint, repair_descriptions
from .replay import replay_journal
from .served_model import Lineage, ServedModel, get_extras, get_service_record
from .status import StatusReader
from .targets import build_model_for_labels

RUN_SETTINGS_FILE = "settings.json"


@dataclass(frozen=True)
class ServiceSetup:
    """What the command decides about a service.

    Attributes
    ----------
    build_model : callable
        Returns the model for a new directory.
    settings : dict
        The settings of that model, as plain data.
    checkpoint_seconds : float
        The time between checkpoints.
    check_saved_model : callable
        Takes a loaded model and its settings before anything is saved, and raises to refuse them.
    ray_address : str, optional
        The cluster for a saved model that is partitioned.
    """

    build_model: Callable[[], SAILAutoPipeline]
    settings: dict[str, Any]
    checkpoint_seconds: float
    check_saved_model: Callable[[SAILAutoPipeline, dict[str, Any]], None]
    ray_address: str | None = None


class Service:
    """A model that survives a kill: its latest checkpoint, plus the journal of the requests since.

    Any thread may use `predictions` and `get_status`. Everything else belongs to one thread, which learns.

    Parameters
    ----------
    directory : Path
        A new directory, or that of a service, of a run or of a `model.sail` that was saved in Python.
    setup : ServiceSetup
        The command's settings.
    """

    def __init__(self, directory: Path, setup: ServiceSetup) -> None:
        self.directory = directory
        self._ray_address = setup.ray_address
        self._quarantine = Quarantine(directory)
        journal_path = directory / JOURNAL_FILE
        # A directory whose model is refused must not gain a journal.
        journal = Journal(journal_path, self._quarantine) if journal_path.exists() else None
        try:
            checkpoint = load_checkpoint(
                directory, journal.trimmed_position if journal else 0, self._quarantine, self._ray_address
            )
            model = checkpoint.model if checkpoint else setup.build_model()
            settings = _read_settings(directory, model) if checkpoint else setup.settings
            setup.check_saved_model(model, settings)
            journal = journal or Journal(journal_path, self._quarantine)
            served, position = _restore_model(model, settings, journal)
        except BaseException:
            if journal:
                journal.close()
            raise
        saved_version = served.version
        replay_journal(served, journal, position, journal.resume_from(position))
        served.warm_up(with_intervals=False)
        repair_descriptions(VersionStore(directory), self._ray_address)

        self.state = JournaledModel(served, journal)
        self.checkpoints = CheckpointWriter(
            directory, self.state, position, saved_version, setup.checkpoint_seconds
        )
        if not (get_service_record(model) and checkpoint and checkpoint.is_complete):
            _number_above_retained_versions(served, directory, keeps_newest_number=not journal.position)
            self.checkpoints.save_baseline(served, journal.position)
        elif checkpoint.is_fallback:
            self.checkpoints.save_baseline(served, journal.position)
        self.predictions = PredictionHandler(self.state)
        self.learning = LearningHandler(self.state, self._reload_model, self._match_targets)
        self._status_reader = StatusReader(self.state)

    def get_status(self) -> dict[str, Any]:
        """Return the body of `/status`, with the scores as of the last `refresh_status`."""
        return self._status_reader.get_status() | {
            "checkpoint": self.checkpoints.saved_version,
            "checkpoint_error": self.checkpoints.error,
            "recovery": self._quarantine.notes,
        }

    def refresh_status(self) -> None:
        """Read the scores again. While the cluster of a partitioned model is down, the last ones stay."""
        with suppress(ClusterUnavailableError):
            self.try_close_label_windows()
            self._status_reader.refresh_scores()

    def try_close_label_windows(self) -> None:
        """Resolve the overdue rows. If the disk is full, they stay pending until the next call."""
        with suppress(JournalError, RequestError):
            self.learning.close_label_windows()

    def save_checkpoint(self) -> int:
        """Save the model if it has changed, and return its version."""
        self.try_close_label_windows()
        self.checkpoints.save_changes()
        return self.state.served.version

    def copy_evaluation(self) -> Evaluation:
        """Return the record for the report, as a copy that any thread may use."""
        self.try_close_label_windows()
        served = self.state.served
        with self.state.lock_for_writing():
            return served.recorder.copy_evaluation(served.model)

    def prepare_intervals(self) -> None:
        self.state.served.warm_up(with_intervals=True)

    def roll_back(self, version: int, idempotency_key: str | None) -> int:
        """Put the retained `version` into service under a new number, and return that number.

        The pending rows and the decision rule carry over, and the current model is retained first. If the
        current model fails at any of that, the rollback proceeds without it.
        """
        current = self.state.served
        last_rollback = current.lineage.last_rollback
        if last_rollback.get("to") == version:
            has_same_key = idempotency_key and idempotency_key == last_rollback["key"]
            if has_same_key or last_rollback["version"] == current.version:
                return last_rollback["version"]
        if version == current.version:
            self.checkpoints.save_changes()
        model = load_version(self.directory, version, self._ray_address)
        self.checkpoints.try_save_changes()
        with suppress(ValueError):  # The version may lack the class that the rule names.
            model.set_params(threshold=current.model.threshold, costs=current.model.costs)
        restored = ServedModel(model, current.settings, current.lineage)
        restored.warm_up(current.engine.keeps_intervals_ready)
        with self.state.lock_for_writing() as position:
            new_version = current.version + 1
            try:
                restored.engine.adopt_pending_rows(current.engine, new_version)
            except Exception as error:
                self._quarantine.add_note(
                    f"The rollback has dropped the pending rows: {describe_error(error)}"
                )
                restored.engine.state.set_version(new_version)
            rollback = {"to": version, "version": new_version, "key": idempotency_key}
            lineage = replace(_undo_requests_since(model, position), last_rollback=rollback)
            restored.lineage = replace(lineage, key_scope=current.lineage.key_scope)
            self.checkpoints.save_baseline(restored, position)
        self.state.replace_model(restored, position)
        return new_version

    def set_decision_rule(self, parameters: dict[str, Any], settings: dict[str, Any] | None = None) -> int:
        """Set the model's `threshold` and `costs` to `parameters`, save it, and return its version.

        `settings` replaces the command's saved settings.
        """
        served = self.state.served
        previous_parameters = {name: getattr(served.model, name) for name in parameters}
        with self.state.lock_for_writing() as position:
            with reject_invalid_input():
                served.model.set_params(**parameters)
            served.settings = settings or served.settings
            try:
                self.checkpoints.save_baseline(served, position)
            except RequestError:
                served.model.set_params(**previous_parameters)
                raise
        return served.version

    def replace_unfitted_model(self, model: SAILAutoPipeline, settings: dict[str, Any]) -> None:
        """Replace a model that has learned nothing by a new `model`. The pending rows stay pending."""
        current = self.state.served
        served = ServedModel(model, settings, current.lineage)
        with self.state.lock_for_writing() as position:
            if current.engine.count_pending_rows():
                served.engine.adopt_pending_rows(current.engine, current.version)
            served.engine.state.set_version(current.version)
            self.checkpoints.save_baseline(served, position)
        self.state.replace_model(served, position)

    def close(self) -> None:
        self.state.journal.close()
        close_model(self.state.served.model)

    @contextmanager
    def _match_targets(self, labels: list[Label]) -> Iterator[None]:
        """Give a new model the targets that its first `labels` name. If the block refuses them, undo that."""
        served = self.state.served
        model = build_model_for_labels(served.model, served.settings, labels)
        if model is None:
            yield
            return
        self.replace_unfitted_model(model, served.settings)
        try:
            yield
        except RequestError:
            if not self.state.served.model.is_fitted:
                self.replace_unfitted_model(served.model.clone(), served.settings)
            raise

    def _reload_model(self) -> None:
        """Replace the model by the checkpoint plus the journal, which lacks the request that failed."""
        current = self.state.served
        journal = self.state.journal
        checkpoint = load_checkpoint(
            self.directory, journal.trimmed_position, self._quarantine, self._ray_address
        )
        if checkpoint is None:
            raise FileNotFoundError(f"{self.directory} has lost its checkpoints.")
        served, position = _restore_model(checkpoint.model, current.settings, journal)
        self.state.replace_model(served, position)
        served.warm_up(current.engine.keeps_intervals_ready)


def load_version(directory: Path, version: int, ray_address: str | None = None) -> SAILAutoPipeline:
    """Load the retained `version` of `directory`, or raise `RequestError`."""
    try:
        return load_any_model(VersionStore(directory).get_model_path(version), ray_address)
    except LookupError as error:
        raise RequestError(HTTPStatus.NOT_FOUND, str(error)) from None
    except ModelFileError as error:
        raise RequestError(HTTPStatus.CONFLICT, str(error)) from None


def force_rollback(directory: Path, version: int) -> int:
    """Roll a stopped service back to `version` without loading its current state. Return the new number.

    The checkpoint and the journal that are abandoned are copied to the quarantine.
    """
    model = load_version(directory, version)
    quarantine = Quarantine(directory)
    for name in (CHECKPOINT_FILE, PREVIOUS_CHECKPOINT_FILE, JOURNAL_FILE, f"{JOURNAL_FILE}-wal"):
        quarantine.store_copy(directory / name)
    with closing(Journal(directory / JOURNAL_FILE, quarantine)) as journal:
        saved_position = get_service_record(model).get("position", 0)
        journal.resume_from(saved_position)
        lineage = _undo_requests_since(model, journal.position)
        served = ServedModel(model, _read_settings(directory, model), lineage)
        _number_above_retained_versions(served, directory, keeps_newest_number=False)
        writer = CheckpointWriter(directory, JournaledModel(served, journal), saved_position, version, 0)
        writer.save_baseline(served, journal.position)
    quarantine.add_note(
        f"The service's latest state could not be loaded, so only the rows that were pending in version "
        f"{version} are pending now. Its checkpoints and its journal are in {QUARANTINE_DIRECTORY}/."
    )
    return served.version


def _restore_model(
    model: SAILAutoPipeline, settings: dict[str, Any], journal: Journal
) -> tuple[ServedModel, int]:
    """Return `model` as it is served, and the position after which `journal` is to be replayed on it."""
    record = get_service_record(model)
    if record:
        return ServedModel(model, settings, Lineage.from_record(record)), record["position"]
    # The model comes from a run or from Python, so any entries belong to a model that it replaces.
    return ServedModel(model, settings, _undo_requests_since(model, journal.position)), journal.position


def _undo_requests_since(model: SAILAutoPipeline, position: int) -> Lineage:
    """Return the lineage of the loaded `model`, with the entries since its save, up to `position`, undone."""
    record = get_service_record(model)
    lineage = Lineage.from_record(record)
    undone_range = [record.get("position", 0) + 1, position]
    return replace(lineage, undone_ranges=[*lineage.undone_ranges, undone_range])


def _number_above_retained_versions(served: ServedModel, directory: Path, keeps_newest_number: bool) -> None:
    """Make the version of `served` the highest. With `keeps_newest_number`, it may be the newest retained."""
    newest_number = max(VersionStore(directory).list_numbers(), default=-1)
    if served.version < newest_number or (served.version == newest_number and not keeps_newest_number):
        served.engine.state.set_version(newest_number + 1)


def _read_settings(directory: Path, model: SAILAutoPipeline) -> dict[str, Any]:
    """Return the settings that were saved with `model` by a service, or else by the run in `directory`."""
    settings = get_service_record(model).get("settings", {})
    if settings:
        return settings
    extras = get_extras(model)
    inferred_date_order = extras.get("spelling", {}).get("dates")
    if not (directory / RUN_SETTINGS_FILE).exists():  # The `forecast` command writes none.
        input_settings = {"dates": inferred_date_order, "missing": extras.get("missing")}
        return {name: value for name, value in input_settings.items() if value}
    settings = json.loads((directory / RUN_SETTINGS_FILE).read_bytes())
    return settings | {"dates": settings.get("dates") or inferred_date_order}
