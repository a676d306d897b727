"""A copy of a SQLite store as it was at one moment, made while others write to it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from rota.adapters.sqlite import APPLICATION_ID
from rota.core.errors import Unavailable, Unreadable

# Places in the header of a SQLite file.
_JOURNAL = slice(18, 20)
_APPLICATION = slice(68, 72)
_NO_WRITE_AHEAD_LOG = b"\x01\x01"


def copy(database: Path, empty_file: Path) -> None:
    """The store is only read, so one of any format is copied as it is."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
            if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise Unreadable(f"{database} is not a Rota database")
            # One read transaction, which holds up no writer and which no writer can restart.
            db.execute("VACUUM INTO ?", [str(empty_file)])
    except sqlite3.Error as error:
        raise Unavailable(f"cannot copy {database} into {empty_file.parent}: {error}") from error


def is_backup(file: Path) -> bool:
    """Whether it is a copy that Rota has never opened, which would have given it a log."""
    with file.open("rb") as stream:
        header = stream.read(_APPLICATION.stop)
    is_rotas = header[_APPLICATION] == APPLICATION_ID.to_bytes(4)
    return is_rotas and header[_JOURNAL] == _NO_WRITE_AHEAD_LOG
