"""The journal of a run: its finished entries, in a file that stays valid if the run is killed."""

import logging
import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from asrlm.batch.worker import JournalEntry
from asrlm.utils.errors import InputError
from asrlm.utils.files import append_suffix

log = logging.getLogger(__name__)

JOURNAL_SUFFIX = ".resume"
_WAL_SUFFIX = "-wal"  # Of SQLite's write-ahead log.
_ROLLBACK_SUFFIX = "-journal"  # Of its rollback journal, the longest name that it creates.

# The exclusive lock is held until the connection closes. Table names carry the format's version.
_SCHEMA = """
    pragma locking_mode = exclusive; pragma journal_mode = wal; pragma synchronous = normal;
    create table if not exists parts_1 (key, frame, data, primary key (key, frame));
    create table if not exists finished_1 (key primary key);
    create table if not exists runs_1 (pid);
"""
_ERROR_CAUSES = {
    "SQLITE_BUSY": "another run is writing this output",
    "SQLITE_FULL": "no space left",
}


class Journal:
    """An SQLite database of entries by task key and end frame.

    With `path` None it is temporary, and serves only to buffer entries that arrive out of order.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.has_failures = False  # Set by the run; the journal is then kept for a retry.
        self._connection = sqlite3.connect(path or "", timeout=0, isolation_level=None)
        self._execute = self._connection.execute
        try:
            self._connection.executescript(_SCHEMA)
            self.earlier_pids = [pid for (pid,) in self._execute("select pid from runs_1")]
            self._execute("insert into runs_1 values (?)", [os.getpid()])
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        """Close the database, releasing its lock."""
        self._connection.close()

    def delete_files(self) -> None:
        """Delete the database's files, unless another run opens them first."""
        paths = [Path(f"{self.path}{suffix}") for suffix in (_WAL_SUFFIX, "") if self.path]
        if sys.platform == "win32":
            # Windows cannot delete an open file, which also protects one that another run has
            # opened. Elsewhere the lock does that, so it is held until the files are deleted.
            self.close()
        with suppress(PermissionError):
            for path in paths:
                path.unlink(missing_ok=True)

    def add_entry(self, key: str, entry: JournalEntry) -> None:
        """Store the entry, unless a retried task has stored it already."""
        self._execute("insert or ignore into parts_1 values (?, ?, ?)", [key, *entry])

    def mark_finished(self, key: str) -> None:
        """Record that the task has all of its entries."""
        self._execute("insert or ignore into finished_1 values (?)", [key])

    def delete_entries(self, key: str) -> None:
        """Delete the task's entries."""
        self._execute("delete from parts_1 where key = ?", [key])

    def is_finished(self, key: str) -> bool:
        """Return whether the task has all of its entries."""
        return bool(self._execute("select 1 from finished_1 where key = ?", [key]).fetchall())

    def get_end_frame(self, key: str) -> int:
        """Return the end frame of the task's last entry, or 0 if it has none."""
        [(frame,)] = self._execute("select max(frame) from parts_1 where key = ?", [key])
        return frame or 0

    def get_next_entry(self, key: str, after_frame: int) -> JournalEntry | None:
        """Return the task's first entry that ends after the frame, if it has been stored."""
        query = "select frame, data from parts_1 where key = ? and frame > ? order by frame limit 1"
        rows = self._execute(query, [key, after_frame]).fetchall()
        return JournalEntry(*rows[0]) if rows else None

    def is_empty(self) -> bool:
        """Return whether no task has an entry."""
        return not self._execute("select 1 from parts_1 limit 1").fetchall()


@contextmanager
def open_journal(output_file: str | None, output_directories: Sequence[str]) -> Iterator[Journal]:
    """Open the journal beside output_file, or else in the first output directory.

    With neither, it is temporary. The file is kept if the run is interrupted or some audio was bad,
    and is otherwise removed.
    """
    path = None
    if output_file:
        output_path = Path(output_file).resolve()
        longest_name = append_suffix(output_path.name, f"{JOURNAL_SUFFIX}{_ROLLBACK_SUFFIX}")
        path = output_path.with_name(longest_name.removesuffix(_ROLLBACK_SUFFIX))
    elif output_directories:
        path = Path(output_directories[0], f"asrlm{JOURNAL_SUFFIX}")
    directories = [*map(Path, output_directories), *([path.parent] if path else [])]
    try:
        with closing(_connect_journal(path, is_shared=not output_file)) as journal:
            for directory in directories:
                _remove_partial_files(directory, journal.earlier_pids)
            should_keep = True
            try:
                yield journal
                should_keep = journal.has_failures
            finally:
                if not should_keep or journal.is_empty():
                    journal.delete_files()
    except sqlite3.Error as error:
        cause = _ERROR_CAUSES.get(error.sqlite_errorname, f"{error}; remove it to start again")
        raise InputError(f"{path or 'a temporary file'}: {cause}") from None


def _connect_journal(path: Path | None, *, is_shared: bool) -> Journal:
    """Return the journal at path, or a temporary one if it is locked and the output is shared.

    Runs can share an output directory, since each file in it is written atomically.
    """
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return Journal(path)
    except sqlite3.OperationalError as error:
        if not (path and is_shared and error.sqlite_errorname == "SQLITE_BUSY"):
            raise
        log.warning("Another run is writing to %s, so this one cannot be resumed", path.parent)
        return Journal(None)


def _remove_partial_files(directory: Path, pids: Sequence[int]) -> None:
    """Remove the temporary files that `write_atomically` had open in killed processes."""
    for pid in pids:
        for file in directory.glob(f".*.{pid}.partial"):
            file.unlink(missing_ok=True)
