"""The log of the requests since the previous checkpoint, and of the responses that retries get."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from .journal_file import RESPONSES_PER_ENTRY, open_database
from .quarantine import QUARANTINE_DIRECTORY, Quarantine

Operation = Literal["predict", "train", "label", "close_label_windows"]
Statement = tuple[str, tuple[int, ...]]
DELETE_REQUEST = "DELETE FROM requests WHERE position = ?"


@dataclass(frozen=True)
class JournalConfig:
    """The limits on the responses that are retained for retries: their number, and their total size."""

    max_responses: int = 100_000
    max_response_bytes: int = 2**24


DEFAULT_CONFIG = JournalConfig()


class JournalError(OSError):
    """The journal could not be opened or written."""


class Entry(NamedTuple):
    """One request. For "predict", `body` is a list of requests, and `served` is their prediction."""

    operation: Operation
    body: bytes
    served: bytes = b""


class StoredResponse(NamedTuple):
    """What is retained to recognise the retry of a request."""

    number: int
    content: bytes

    @property
    def position(self) -> int:
        """The position of the request's entry."""
        return self.number // RESPONSES_PER_ENTRY


class Journal:
    """An append-only log that any thread may use. Entries are numbered by their position.

    An entry that may kill the process is appended uncommitted, then applied to the model, and committed
    before it is acknowledged. So an entry that a crash leaves uncommitted need not be replayed.

    Parameters
    ----------
    path : Path
        The database. It is created for its owner alone.
    quarantine : Quarantine
        Receives a damaged database, and the entries that are not replayed.
    config : JournalConfig, optional
        The limits on retained responses.

    Attributes
    ----------
    position : int
        The position of the last entry.
    trimmed_position : int
        The entries up to this position have been deleted.
    appended_bytes : int
        The total size of the bodies that this process has appended.
    """

    def __init__(self, path: Path, quarantine: Quarantine, config: JournalConfig = DEFAULT_CONFIG) -> None:
        self._quarantine = quarantine
        self._config = config
        self._lock = threading.Lock()
        self._deferred_statements: list[Statement] = []
        """Changes that a full disk has prevented. They are part of the next transaction."""
        self._is_synchronous: bool | None = None
        try:
            self._database = open_database(path, quarantine)
        except sqlite3.Error as error:
            raise JournalError(f"{path} cannot be opened: {error}.") from error
        self._response_numbers: dict[bytes, int] = dict(
            self._database.execute("SELECT key, number FROM answers ORDER BY number")
        )
        self.trimmed_position = self._query_integer("SELECT position FROM trimmed")
        self.position = max(
            self.trimmed_position,
            self._query_integer("SELECT max(position) FROM requests"),
            max(self._response_numbers.values(), default=0) // RESPONSES_PER_ENTRY,
        )
        self.appended_bytes = 0

    def resume_from(self, checkpoint_position: int) -> list[int]:
        """Prepare to replay the entries after `checkpoint_position`, and quarantine the uncommitted ones.

        Returns the positions of the uncommitted entries of a format-2 journal, which are replayed. Commit
        each once it has been.
        """
        self.position = max(self.position, checkpoint_position)
        query = "SELECT position, replay_attempts FROM uncommitted WHERE position > ?"
        retried_positions = []
        for position, replay_attempts in self._database.execute(query, (checkpoint_position,)).fetchall():
            if replay_attempts:
                update = "UPDATE uncommitted SET replay_attempts = ? WHERE position = ?"
                self._execute_or_defer([(update, (replay_attempts - 1, position))])
                retried_positions.append(position)
            else:
                self.quarantine_entry(position, "was interrupted before it was acknowledged")
        return retried_positions

    def append_entry(
        self,
        entry: Entry,
        responses: Sequence[tuple[bytes, bytes]] = (),
        *,
        committed: bool = False,
        sync: bool = False,
    ) -> int:
        """Write `entry`, and return its position. It then survives a kill.

        Parameters
        ----------
        entry : Entry
            The request.
        responses : sequence of (key, content)
            What `find_response` is to return.
        committed : bool
            Whether it needs no `commit_entry`.
        sync : bool
            Whether to wait until it would also survive a power loss.
        """
        with self._lock:
            position = self.position + 1
            first_number = position * RESPONSES_PER_ENTRY
            rows = [(number, *response) for number, response in enumerate(responses, first_number)]
            with self._open_transaction(sync) as database:
                database.execute("INSERT INTO requests VALUES (?, ?, ?, ?)", (position, *entry))
                database.executemany("INSERT INTO answers VALUES (?, ?, ?)", rows)
                if not committed:
                    database.execute("INSERT OR REPLACE INTO uncommitted VALUES (?, 0)", (position,))
            self._response_numbers.update((key, number) for number, key, _ in rows)
            self.position = position
            self.appended_bytes += len(entry.body)
            return position

    def commit_entry(self, position: int) -> None:
        """Make the entry at `position` survive a power loss. After a `JournalError`, the next write does."""
        with self._lock:
            self._deferred_statements.append(("DELETE FROM uncommitted WHERE position = ?", (position,)))
        self.flush_changes()

    def flush_changes(self) -> None:
        """Write and sync any change that a full disk has deferred, or raise `JournalError`."""
        with self._lock:
            if self._deferred_statements:
                with self._open_transaction(sync=True):
                    pass

    def discard_entry(self, position: int) -> None:
        """Delete the entry at `position` and its responses."""
        numbers = (position * RESPONSES_PER_ENTRY, (position + 1) * RESPONSES_PER_ENTRY - 1)
        with self._lock:
            self._forget_responses(*numbers)
        self._execute_or_defer(
            [
                (DELETE_REQUEST, (position,)),
                ("DELETE FROM uncommitted WHERE position = ?", (position,)),
                ("DELETE FROM answers WHERE number BETWEEN ? AND ?", numbers),
            ]
        )

    def quarantine_entry(self, position: int, cause: str) -> None:
        """Move the entry at `position` to the quarantine. `cause` completes "A request ..."."""
        with self._lock:
            query = "SELECT kind, body FROM requests WHERE position = ?"
            row = self._database.execute(query, (position,)).fetchone()
        if row and row[1]:
            operation, body = row
            self._quarantine.store_request(operation, body)
            self._quarantine.add_note(
                f"A /{operation} request of {len(body):,} bytes {cause}. It has no effect on the model, and "
                f"its body is in {QUARANTINE_DIRECTORY}/."
            )
        self.discard_entry(position)

    def find_response(self, key: bytes) -> StoredResponse | None:
        """Return the latest response that was appended under `key`, if it is retained."""
        number = self._response_numbers.get(key)
        if number is None:
            return None
        with self._lock:
            row = self._database.execute("SELECT answer FROM answers WHERE number = ?", (number,)).fetchone()
        return StoredResponse(number, row[0]) if row else None

    def hide_response(self, key: bytes) -> int | None:
        """Hide the response of `key` from this process only, and return its number for `delete_response`."""
        return self._response_numbers.pop(key, None)

    def delete_response(self, number: int) -> None:
        self._execute_or_defer([("DELETE FROM answers WHERE number = ?", (number,))])

    def iter_entries(self, after_position: int) -> Iterator[tuple[int, Entry]]:
        """Yield the position and the entry of each request after `after_position`, in order."""
        query = "SELECT * FROM requests WHERE position > ? ORDER BY position LIMIT 1"
        position = after_position
        while True:
            with self._lock:
                row = self._database.execute(query, (position,)).fetchone()
                is_discarded = row and (DELETE_REQUEST, (row[0],)) in self._deferred_statements
            if row is None:
                return
            position = row[0]
            if not is_discarded:
                yield position, Entry(*row[1:])

    def trim_entries(self, position: int) -> None:
        """Delete the entries up to `position`, and the oldest responses beyond the limits."""
        with self._lock:
            position = max(position, self.trimmed_position)
            with self._open_transaction(sync=False) as database:
                database.execute("DELETE FROM requests WHERE position <= ?", (position,))
                database.execute("DELETE FROM uncommitted WHERE position <= ?", (position,))
                database.execute("UPDATE trimmed SET position = ?", (position,))
                last_expired_number = self._find_last_expired_response()
                self._forget_responses(0, last_expired_number)
                database.execute("DELETE FROM answers WHERE number <= ?", (last_expired_number,))
            self.trimmed_position = position

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _query_integer(self, query: str, *parameters: int) -> int:
        """Return the one value that `query` selects, or 0 if there is none."""
        row = self._database.execute(query, parameters).fetchone()
        return int(row[0] or 0) if row else 0

    def _find_last_expired_response(self) -> int:
        """Return the number of the newest response that exceeds the limits, or 0."""
        count, size = self._database.execute("SELECT count(), total(length(answer)) FROM answers").fetchone()
        count_within_bytes = int(count * self._config.max_response_bytes / max(size, 1))
        expired_count = count - min(self._config.max_responses, count_within_bytes)
        if expired_count <= 0:
            return 0
        query = "SELECT number FROM answers ORDER BY number LIMIT 1 OFFSET ?"
        return self._query_integer(query, expired_count - 1)

    def _forget_responses(self, first_number: int, last_number: int) -> None:
        query = "SELECT key, number FROM answers WHERE number BETWEEN ? AND ?"
        for key, number in self._database.execute(query, (first_number, last_number)).fetchall():
            if self._response_numbers.get(key) == number:
                self._response_numbers.pop(key, None)

    def _execute_or_defer(self, statements: list[Statement]) -> None:
        with self._lock, suppress(JournalError):
            self._deferred_statements += statements
            with self._open_transaction(sync=False):
                pass

    @contextmanager
    def _open_transaction(self, sync: bool) -> Iterator[sqlite3.Connection]:
        """Yield the database in a transaction that begins with the deferred statements. Hold the lock."""
        try:
            if sync != self._is_synchronous:
                self._database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._is_synchronous = sync
            with self._database as database:
                for statement, parameters in self._deferred_statements:
                    database.execute(statement, parameters)
                yield database
        except sqlite3.DatabaseError as error:
            raise JournalError(f"The journal cannot be written ({error}). Send the request again.") from error
        self._deferred_statements.clear()
