"""The `serve` and `rollback` commands."""

import filecmp
import gc
import logging
import multiprocessing
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..auto_pipeline import SAILAutoPipeline
from ..display.text import escape_control_characters
from ..distributed.pipeline import PartitionedPipeline, close_model, load_any_model
from ..engine.replica import short_switch_interval
from ..reporting.monitor import import_optional_module
from ..storage.files import copy_atomic
from ..storage.versions import VersionStore
from .checkpoints import format_setting
from .output import print_output
from .output_directory import (
    JOURNAL_FILE,
    MODEL_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESUME_FILE,
    SUMMARY_FILE,
    TEMPORARY_PATTERNS,
    OutputDirectory,
)
from .partitions import check_partition_options, partition_model
from .run_config import RunConfig
from .signals import StopRequested

if TYPE_CHECKING:
    from ..service.service import Service, ServiceSetup

RUN_ONLY_SETTINGS = ("batch_size", "delay", "probabilities", "interval", "explain")
DECISION_SETTINGS = ("threshold", "costs")
"""These can change after the model has learned."""
PARTITION_SETTINGS = ("partitions", "partition_by")
KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer's usual minute, so that it never sends into a connection that is closing."""
BYTES_PER_MB = 2**20


def serve(
    path: str,
    run_config: RunConfig,
    *,
    host: str,
    port: int,
    token: str | None,
    max_body_mb: float,
    max_queue: int,
) -> None:
    """Serve the model in the directory `path` until a signal stops the process."""
    for module in ("fastapi_offline", "prometheus_client", "uvicorn"):
        import_optional_module(module, "serve")
    import uvicorn

    from ..service.app import make_app
    from ..service.guard import is_loopback

    gc.freeze()  # A full collection stops every thread, and need not traverse these modules.
    if not token and not is_loopback(host):
        raise click.UsageError(
            f"Other machines can reach {host!r}, so it needs a token. Set SAIL_STRATEGIES_TOKEN or --token."
        )
    # The model of an existing directory needs only the address.
    check_partition_options(replace(run_config, ray_address=None))
    if Path(path).is_file():
        raise click.UsageError(
            f"{path} is a file. To serve a saved model, copy it to DIRECTORY/{MODEL_FILE}, "
            "and serve DIRECTORY."
        )
    with (
        _log_to_stderr(),
        OutputDirectory(path) as directory,
        _open_listener(host, port) as listener,
        closing(open_service(directory, run_config)) as service,
    ):
        max_body_bytes = int(max_body_mb * BYTES_PER_MB)
        config = uvicorn.Config(
            make_app(service, token=token, max_body_bytes=max_body_bytes, max_queue=max_queue),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        url_host = f"[{host}]" if ":" in host else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        name = escape_control_characters(directory.path)
        print_output(f"Serving {name} at {url} (see /docs and /report)", stderr=True)
        # uvicorn raises the signal again once it has stopped, which is not a failure.
        with short_switch_interval(), suppress(StopRequested):
            uvicorn.Server(config).run([listener])


def rollback(path: str, version: int) -> None:
    """Put the retained `version` of the run or the stopped service in the directory `path` back into use."""
    with _log_to_stderr(), OutputDirectory(path) as directory:
        try:
            version_path = VersionStore(directory.path).get_model_path(version)
        except LookupError as error:
            raise ValueError(str(error)) from None
        close_model(load_any_model(version_path))  # A damaged version must not replace a good model.
        if (directory / JOURNAL_FILE).exists():
            new_version = _roll_back_service(directory.path, version)
            print_output(f"Version {version} is back in service, as version {new_version}.")
            return
        model_path = directory / MODEL_FILE
        if not (model_path.exists() and filecmp.cmp(version_path, model_path, shallow=False)):
            directory.remove_files((RESUME_FILE, SUMMARY_FILE, REPORT_FILE))
            copy_atomic(version_path, model_path)
        print_output(f"The run is back at version {version}. --resume continues from there.")


def _roll_back_service(directory: Path, version: int) -> int:
    """Return the new version number. The current state is loaded in a child process, which it may kill."""
    from ..service.errors import RequestError
    from ..service.service import force_rollback

    child = multiprocessing.Process(target=_roll_back_with_current_state, args=(directory, version))
    child.start()
    try:
        child.join()
    finally:
        child.kill()
    if child.exitcode == 0:
        return VersionStore(directory).list_numbers()[-1]
    try:
        return force_rollback(directory, version)
    except RequestError as error:
        raise ValueError(str(error)) from None


def _roll_back_with_current_state(directory: Path, version: int) -> None:
    from ..service.service import Service

    try:
        with closing(Service(directory, _make_setup(RunConfig()))) as service:
            service.roll_back(version, None)
    except Exception as error:
        print_output(escape_control_characters(f"{type(error).__name__}: {error}"), stderr=True)
        sys.exit(1)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("sail_strategies")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _open_listener(host: str, port: int) -> Iterator[socket.socket]:
    """Bind the port, so that one that is in use is reported before the directory is changed."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise OSError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def _make_setup(run_config: RunConfig) -> "ServiceSetup":
    from ..service.service import ServiceSetup

    return ServiceSetup(
        build_model=partial(_build_model, run_config),
        settings=run_config.get_prediction_settings(),
        checkpoint_seconds=run_config.checkpoint_seconds,
        check_saved_model=partial(_reject_changed_settings, run_config),
        ray_address=run_config.ray_address,
    )


def _build_model(run_config: RunConfig) -> SAILAutoPipeline:
    return partition_model(run_config, run_config.build_model(), None)


def open_service(directory: OutputDirectory, run_config: RunConfig) -> "Service":
    """Open the service, and apply the settings that `run_config` changes. Those that it omits are kept."""
    from ..service.errors import RequestError
    from ..service.service import Service

    directory.remove_files(TEMPORARY_PATTERNS)
    has_model = (directory / MODEL_FILE).exists() or VersionStore(directory.path).list_numbers()
    if (directory / PREDICTIONS_FILE).exists() and not has_model:
        raise ValueError(f"{directory.path} holds a run, but its {MODEL_FILE} is missing.")
    try:
        service = Service(directory.path, _make_setup(run_config))
        directory.remove_files(
            (RESUME_FILE,)
        )  # A run that resumed from there would undo what the service learns.
        _apply_changed_settings(service, run_config)
    except RequestError as error:
        raise ValueError(str(error)) from None
    return service


def _apply_changed_settings(service: "Service", run_config: RunConfig) -> None:
    served = service.state.served
    _reject_changed_settings(
        run_config, served.model, served.settings
    )  # The replay may have fitted the model.
    changed_names = _find_changed_settings(run_config, served.model, served.settings).keys()
    settings = run_config.get_prediction_settings()
    if changed_names - set(DECISION_SETTINGS):
        changes_partitions = any(
            settings.get(name) != served.settings.get(name) for name in PARTITION_SETTINGS
        )
        if changes_partitions and served.model.pending_ids:
            raise ValueError(
                f"{len(served.model.pending_ids):,} rows wait for their labels, so --partitions and "
                "--partition-by must stay as they were. Repeat them, or use a new directory."
            )
        service.replace_unfitted_model(_build_model(run_config), settings)
    elif changed_names:
        new_model = run_config.build_model()
        parameters = {name: getattr(new_model, name) for name in DECISION_SETTINGS}
        decision_settings = {name: settings.get(name) for name in DECISION_SETTINGS}
        service.set_decision_rule(parameters, served.settings | decision_settings)


def _find_changed_settings(
    run_config: RunConfig, model: SAILAutoPipeline, saved_settings: dict[str, Any]
) -> dict[str, str]:
    """Describe each setting that `run_config` gives, and that differs from `saved_settings`."""
    default_settings = RunConfig().get_prediction_settings()
    saved_settings = saved_settings | {"task": model.engine.task_name}
    if isinstance(model, PartitionedPipeline):  # It may have been saved in Python, without settings.
        partition_by = list(model.engine.state.partition_key)
        saved_settings = {"partitions": model.partition_count, "partition_by": partition_by} | saved_settings
    given_settings = run_config.get_prediction_settings() | {"task": run_config.file.task}
    return {
        name: f"the setting {name} was {format_setting(saved_settings.get(name))}, "
        f"and is now {format_setting(value)}"
        for name, value in given_settings.items()
        if value not in (default_settings.get(name), saved_settings.get(name))
        and name not in RUN_ONLY_SETTINGS
    }


def _reject_changed_settings(
    run_config: RunConfig, model: SAILAutoPipeline, saved_settings: dict[str, Any]
) -> None:
    """Raise if `model` has learned, and `run_config` changes a setting other than the decision rule."""
    if not model.is_fitted:
        return
    for name, description in _find_changed_settings(run_config, model, saved_settings).items():
        if name not in DECISION_SETTINGS:
            raise ValueError(
                f"The directory's model has already learned: {description}. "
                "Leave the setting out, or use a new directory."
            )
