"""The logger of the searches."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("sail_strategies.search")
# Each search's `verbose` decides what is logged, so the root logger's level must not hide it.
logger.setLevel(logger.level or logging.DEBUG)


@contextmanager
def log_to_console(verbose: int) -> Iterator[None]:
    """If `verbose`, log to standard error within the context, unless the program has configured logging."""
    handler = logging.StreamHandler()
    if verbose and not logger.hasHandlers():
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
