"""Turns every failure into one line and a non-zero exit code."""

import logging
import signal
from typing import Any

import click

from ..errors import AmbiguousTaskError, ContinuousLabelError, PendingLimitError, UnencodedColumnsError
from .signals import SIGNAL_EXIT_CODE_BASE, StopRequested, StopSignalHandler

EXPECTED_ERRORS = (ValueError, TypeError, OSError, ImportError)
"""Their messages are written for users. Any other error is shown with its type."""
OPTION_HINTS: dict[type[Exception], str] = {
    AmbiguousTaskError: "With the command, pass --task.",
    ContinuousLabelError: "With the command, pass --task regression.",
    PendingLimitError: "With the command, pass --max-pending.",
    UnencodedColumnsError: "To leave a column out, pass it to --ignore.",
}
"""The library's messages name its parameters. These hints name the corresponding options."""


class CommandError(click.ClickException):
    """A failure that is printed as one line."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        from ..display.text import escape_control_characters

        super().__init__(escape_control_characters(" ".join(message.split())))
        self.exit_code = exit_code  # type: ignore[misc]


class OneLineErrorGroup(click.Group):
    """A command group that converts every exception to `CommandError`, unless `--debug` is given."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise _convert_usage_error(error) from None

    def invoke(self, ctx: click.Context) -> Any:
        # A search tries many poor candidates, whose libraries' warnings would flood the output.
        logging.captureWarnings(not ctx.params["debug"])
        try:
            with StopSignalHandler():  # So that SIGTERM too leaves no workers or temporary files behind.
                return super().invoke(ctx)
        except StopRequested as stop:
            raise CommandError("Interrupted.", stop.exit_code) from None
        except click.UsageError as error:
            raise _convert_usage_error(error) from None
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", SIGNAL_EXIT_CODE_BASE + signal.SIGINT) from None
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.params["debug"]:
                raise
            raise CommandError(_describe_error(error)) from None
        finally:
            logging.captureWarnings(False)


def _convert_usage_error(error: click.UsageError) -> CommandError:
    hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
    return CommandError(error.format_message() + hint, error.exit_code)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    hints = [hint for error_class, hint in OPTION_HINTS.items() if isinstance(error, error_class)]
    message = " ".join([str(error), *getattr(error, "__notes__", ()), *hints])
    if isinstance(error, EXPECTED_ERRORS):
        return message
    return f"{type(error).__name__}: {message} ('sail-strategies --debug ...' shows the traceback.)"
