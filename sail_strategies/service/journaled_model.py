"""Keeps the model in service in step with the journal."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..distributed.pipeline import close_model
from .journal import Entry, Journal
from .replay import replay_journal
from .served_model import ServedModel


class JournaledModel:
    """The model in service, and the journal of the requests that it has applied.

    Any thread may predict, while it holds `prediction_lock`. One thread learns, saves and replaces the model.

    Parameters
    ----------
    served : ServedModel
        It holds every entry of `journal`.
    journal : Journal
        The open journal.
    """

    def __init__(self, served: ServedModel, journal: Journal) -> None:
        self.served = served
        self.journal = journal
        self.prediction_lock = threading.RLock()

    @contextmanager
    def lock_for_writing(
        self, entry: Entry | None = None, responses: Sequence[tuple[bytes, bytes]] = ()
    ) -> Iterator[int]:
        """Lock the model, append `entry` uncommitted with its `responses`, and yield the journal's position.

        Inside the block, the model holds all earlier entries and no later ones. The read replica predicts.
        """
        engine = self.served.engine
        with engine.lock_for_writing():
            with engine.lock_and_pause_serving():
                position = self.journal.append_entry(entry, responses) if entry else self.journal.position
            yield position

    def replace_model(self, served: ServedModel, position: int) -> None:
        """Put `served` into service. It holds the entries up to `position`, and gets the later ones now."""
        with self.prediction_lock:
            replay_journal(served, self.journal, position)
            previous = self.served
            self.served = served
        close_model(previous.model)
