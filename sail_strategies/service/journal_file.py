"""Opens the journal's SQLite database, and rebuilds it if it is damaged."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from ..storage.files import sync_directory
from .quarantine import QUARANTINE_DIRECTORY, Quarantine

JOURNAL_FILE = "journal.sqlite"
PAGE_BYTES = 4096
MAX_JOURNAL_BYTES = 2**30
"""Reached only while checkpoints fail, or while one fit takes minutes under a flood of predictions."""
DAMAGE_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
PRIMARY_ERROR_CODE_MASK = 0xFF
RESPONSES_PER_ENTRY = 2**16
"""A response's number is its entry's position times this, plus its index within the entry."""
LEGACY_REPLAY_ATTEMPTS = 2
"""An older journal does not say whether its last learning request was acknowledged. That request is
quarantined once this many processes have died while replaying it."""

SETTINGS_SCRIPT = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = FAST;
PRAGMA wal_autocheckpoint = 256;
PRAGMA journal_size_limit = {512 * PAGE_BYTES};
PRAGMA max_page_count = {MAX_JOURNAL_BYTES // PAGE_BYTES};
"""
TABLES_SCRIPT = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS requests (position INTEGER PRIMARY KEY, kind TEXT, body BLOB, served BLOB);
CREATE TABLE IF NOT EXISTS answers (number INTEGER PRIMARY KEY, key BLOB, answer BLOB);
CREATE TABLE uncommitted (position INTEGER PRIMARY KEY, replay_attempts INTEGER);
CREATE TABLE trimmed (id INTEGER PRIMARY KEY, position INTEGER);
INSERT INTO uncommitted
    SELECT position, {LEGACY_REPLAY_ATTEMPTS} FROM requests WHERE kind != 'predict'
    ORDER BY position DESC LIMIT 1;
INSERT INTO trimmed SELECT 0, coalesce(
    (SELECT min(position) - 1 FROM requests), (SELECT max(number) / {RESPONSES_PER_ENTRY} FROM answers), 0
);
COMMIT;
"""
"""Creates a new journal, or adds the last two tables to one of format 2."""
TABLE_NAMES = ("requests", "answers", "uncommitted", "trimmed")


class DamagedJournalError(sqlite3.DatabaseError):
    """The integrity check has failed."""


def open_database(path: Path, quarantine: Quarantine) -> sqlite3.Connection:
    """Open or create the database at `path`. A damaged one is replaced by the rows that can be read.

    SQLite itself discards a transaction that a crash has left half written.
    """
    try:
        return _connect(path)
    except sqlite3.DatabaseError as error:
        if not _indicates_damage(error):
            raise
        cause = error
    log_path = path.with_name(f"{path.name}-wal")
    quarantine.store_copy(path)
    quarantine.store_copy(log_path)
    rebuilt_path = path.with_name(f".{path.name}.part")
    rebuilt_path.unlink(missing_ok=True)
    with closing(_connect(rebuilt_path)) as rebuilt:
        _copy_readable_rows(path, rebuilt)
    log_path.unlink(missing_ok=True)
    rebuilt_path.replace(path)
    sync_directory(path.parent)
    quarantine.add_note(
        f"{path.name} was damaged ({cause}), and was rebuilt from its readable entries. Requests since the "
        f"latest checkpoint may be lost. The damaged file is in {QUARANTINE_DIRECTORY}/."
    )
    return _connect(path)


def _connect(path: Path) -> sqlite3.Connection:
    path.touch(0o600)  # SQLite gives its write-ahead log the same mode.
    database = sqlite3.connect(path, check_same_thread=False)
    try:
        database.executescript(SETTINGS_SCRIPT)
        (result,) = database.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise DamagedJournalError(" ".join(result.split()))
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'trimmed'").fetchone():
            database.executescript(TABLES_SCRIPT)
    except sqlite3.Error:
        database.close()
        raise
    return database


def _indicates_damage(error: sqlite3.DatabaseError) -> bool:
    """Return False for the errors of a full disk, a lock or a permission, which a rebuild cannot repair."""
    if isinstance(error, DamagedJournalError):
        return True
    return getattr(error, "sqlite_errorcode", 0) & PRIMARY_ERROR_CODE_MASK in DAMAGE_ERROR_CODES


def _copy_readable_rows(damaged_path: Path, target: sqlite3.Connection) -> None:
    """Read each table from its start and from its end, up to the first damaged page."""
    with closing(sqlite3.connect(damaged_path)) as source, target:
        # Without this, SQLite refuses a file that is shorter than its header says.
        with suppress(sqlite3.DatabaseError):
            source.execute("PRAGMA writable_schema = ON")
        for table in TABLE_NAMES:
            for direction in ("ASC", "DESC"):
                with suppress(sqlite3.DatabaseError):
                    for row in source.execute(f"SELECT * FROM {table} ORDER BY rowid {direction}"):
                        placeholders = ", ".join("?" * len(row))
                        target.execute(f"INSERT OR REPLACE INTO {table} VALUES ({placeholders})", row)
