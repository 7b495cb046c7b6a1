"""Opens the local history, which several processes can write and read at once."""

import os
import sqlite3
import time
from pathlib import Path

from gpumon.model.errors import Failure
from gpumon.storage.sqlite.tiers import create_tables

FILE_NAME = "history.sqlite"
FORMAT_VERSION = 1
BUSY_SECONDS = 3
WAL_BYTES = 4 * 2**20  # the write-ahead log shrinks back to this after a long read


def connect(path: Path) -> sqlite3.Connection:
    """Opens a history for writing, and brings its tables up to date."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _check_version(database, path)
        _use_wal(database)
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA cache_size = -512")
        database.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        with database:
            database.execute("BEGIN IMMEDIATE")
            create_tables(database)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except BaseException:
        database.close()
        raise
    return database


def connect_to_read(path: Path) -> sqlite3.Connection:
    """Opens a snapshot of a history for reading. A missing history reads as an empty one."""
    if path.exists():
        uri = f"{path.absolute().as_uri()}?mode=ro"
        if must_read_without_locks(path):
            uri += "&immutable=1"
        database = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            database.execute("BEGIN")
            if _check_version(database, path):
                return database
        except BaseException:
            database.close()
            raise
        database.close()  # a writer has created the file, but not yet the tables
    empty = sqlite3.connect(":memory:", isolation_level=None)
    create_tables(empty)
    return empty


def must_read_without_locks(path: Path) -> bool:
    """Returns whether the history is in another user's folder and has no writer.

    SQLite's locks need the write-ahead log. That file exists only while there is a writer, and a
    reader cannot create it in such a folder.
    """
    return not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal")


def _check_version(database: sqlite3.Connection, path: Path) -> int:
    """Returns the format version, which is 0 until the tables exist. Refuses a newer format."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise Failure(
            f"{path} has format {version}, from a newer gpumon. Upgrade, or use another"
            " --state_dir."
        )
    return int(version)


def remedy(error: Exception) -> str:
    """Returns advice for an error of SQLite or of the file system, with a leading space."""
    if "locked" in str(error):
        return " End the program that keeps it locked."
    if type(error) is sqlite3.DatabaseError:  # its subclasses do not mean a damaged file
        return " It is damaged: move it aside, and gpumon starts a new one."
    return " Check the disk's free space and the permissions, or use another --state_dir."


def _use_wal(database: sqlite3.Connection) -> None:
    # Unlike other statements, this one does not wait for a lock. Two writers may start at once.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
