"""The store in one SQLite file, which any number of threads and processes may share."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from rota.adapters import files
from rota.core.errors import RotaError, Unavailable, Unreadable
from rota.ports.store import FORMAT, Add, Delete, Due, Expect, Item, Key, Put, Write

T = TypeVar("T")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_SCRUB_TRIES = 100
# Older SQLite takes 999 parameters in a statement.
_KEYS_AT_ONCE = 400
_PURGE_STEP = 1000
# "Rota" in ASCII: tells our files from other programs'.
APPLICATION_ID = 0x526F7461

_SCHEMA = (
    """CREATE TABLE items (
        pk TEXT NOT NULL, sk TEXT NOT NULL, format INTEGER NOT NULL, revision TEXT NOT NULL,
        wake_at INTEGER, expires_at INTEGER, tally INTEGER NOT NULL, attributes TEXT,
        body TEXT NOT NULL, PRIMARY KEY (pk, sk))""",
    "CREATE INDEX due ON items (wake_at, pk) WHERE wake_at IS NOT NULL",
    "CREATE INDEX expiry ON items (expires_at) WHERE expires_at IS NOT NULL",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_ADD = """INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
    ON CONFLICT (pk, sk) DO"""
_SET = """SET (format, revision, wake_at, expires_at, tally, attributes, body)
    = (?3, ?4, ?5, ?6, ?7, ?8, ?9)"""
# A format that is not a number is damage, and may be written over.
_NOT_NEWER = f"(format <= {FORMAT} OR typeof(format) != 'integer')"
# Each changes one row if its expectation holds, and none if not.
_PUTS = {
    Expect.ABSENT: f"{_ADD} NOTHING",
    Expect.ANYTHING: f"{_ADD} UPDATE {_SET} WHERE {_NOT_NEWER}",
}
_PUT_OVER = f"UPDATE items {_SET} WHERE pk = ?1 AND sk = ?2 AND revision = ?10 AND {_NOT_NEWER}"
_AT_KEY = "FROM items WHERE pk = ? AND sk = ?"
_ADVICE = {
    sqlite3.SQLITE_BUSY: "; another program is keeping a transaction open",
    sqlite3.SQLITE_IOERR: "; is the disk full?",
    sqlite3.SQLITE_CORRUPT: "; restore it from a backup, or set ROTA_DB elsewhere",
    sqlite3.SQLITE_NOTADB: "; set ROTA_DB elsewhere",
}

# Offsets in the header of a SQLite file.
_JOURNAL = slice(18, 20)
_APPLICATION = slice(68, 72)
_NO_WRITE_AHEAD_LOG = b"\x01\x01"


class SqliteStore:
    shards = 1

    def __init__(self, path: str, *, busy_seconds: float = 10) -> None:
        self._path = path
        self._file = None if path == ":memory:" else Path(path).resolve()
        self._busy_seconds = busy_seconds
        self._lock = threading.Lock()
        try:
            if self._file:
                files.create(self._file)
            self._db = sqlite3.connect(
                path, timeout=0, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"cannot use the database {path}: {error}") from error
        self._db.text_factory = methodcaller("decode", "utf-8", "replace")
        try:
            self._open()
        except RotaError:
            self.close()
            raise

    def get(self, keys: Sequence[Key]) -> dict[Key, Item]:
        parts = (keys[at : at + _KEYS_AT_ONCE] for at in range(0, len(keys), _KEYS_AT_ONCE))
        rows = (row for part in parts for row in self._execute(_get(len(part)), *chain(*part)))
        return {item.key: item for item in map(_item, rows)}

    def page(
        self, partition: str, low: str, high: str, *, limit: int, backwards: bool = False
    ) -> list[Item]:
        query = "SELECT * FROM items WHERE pk = ? AND sk BETWEEN ? AND ? ORDER BY sk {} LIMIT ?"
        order = "DESC" if backwards else "ASC"
        rows = self._execute(query.format(order), partition, low, high, limit)
        return [_item(row) for row in rows]

    def due(
        self, shard: int, after: Due | None, until: datetime, *, page_size: int = 500
    ) -> Iterator[Due]:
        query = """SELECT wake_at, pk FROM items WHERE (wake_at, pk) > (?, ?) AND wake_at <= ?
            ORDER BY wake_at, pk LIMIT ?"""
        position = (_number(after.wake_at), after.partition) if after else (0, "")
        while True:
            rows = self._execute(query, *position, _number(until), page_size)
            yield from (Due(_time(wake_at), partition) for wake_at, partition in rows)
            if len(rows) < page_size:
                return
            position = rows[-1]

    def commit(self, writes: Sequence[Write]) -> bool:
        def write_all(db: sqlite3.Connection) -> bool:
            for write in writes:
                if not _write(db, write):
                    db.rollback()
                    return False
            return True

        # One statement is a transaction by itself, and each that is spared is a hand-over of
        # the interpreter's lock.
        is_one_statement = len(writes) == 1 and isinstance(writes[0], Put)
        return self._use(write_all) if is_one_statement else self._transact(write_all)

    def purge(self, now: datetime) -> None:
        """Delete the expired items, as DynamoDB's time to live does by itself."""
        statement = """DELETE FROM items WHERE rowid IN
            (SELECT rowid FROM items WHERE expires_at <= ? AND format <= ? LIMIT ?)"""
        values = _number(now), FORMAT, _PURGE_STEP
        while True:
            began = time.monotonic()
            if self._use(lambda db: db.execute(statement, values).rowcount) < _PURGE_STEP:
                return
            # The file's other users get as long as each step took.
            time.sleep(time.monotonic() - began)

    def scrub(self) -> None:
        """The write-ahead log keeps old pages until it is emptied, which any reader holds up."""
        for _ in range(_SCRUB_TRIES):
            [(is_busy, *_)] = self._execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                return
            time.sleep(0.02)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _open(self) -> None:
        # Before anything is written, so that a file that is refused stays as it was.
        is_new = self._use(self._is_new)
        if self._file:
            files.protect_store(self._file)
        self._execute("PRAGMA journal_mode = WAL")
        # Survives any crash of a process; a power cut may undo the last commits.
        self._execute("PRAGMA synchronous = NORMAL")
        # What is deleted is overwritten, not left in a free page.
        self._execute("PRAGMA secure_delete = ON")
        if is_new:
            self._transact(self._create)

    def _create(self, db: sqlite3.Connection) -> None:
        # Another process may have got here first.
        for statement in _SCHEMA if self._is_new(db) else ():
            db.execute(statement)

    def _is_new(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
            FROM pragma_application_id, pragma_user_version"""
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise Unreadable(f"{self._path} is another program's database; set ROTA_DB elsewhere")
        if version > FORMAT:
            raise Unreadable(
                f"{self._path} has format {version}, from a newer Rota than this one, which "
                f"reads format {FORMAT}; upgrade Rota"
            )
        return not tables

    def _execute(self, statement: str, *values: object) -> list[Any]:
        return self._use(lambda db: db.execute(statement, values).fetchall())

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def atomically(db: sqlite3.Connection) -> T:
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        return self._use(atomically)

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do some work, waiting while another process has the file locked.

        SQLite's own wait would keep the connection from this process's readers, who need no lock,
        and does not cover the switch to a write-ahead log.
        """
        began = time.monotonic()
        while True:
            try:
                with self._lock:
                    return work(self._db)
            except sqlite3.Error as error:
                # The low byte is the kind of error. Python's own errors have no code.
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                waited = time.monotonic() - began
                if code != sqlite3.SQLITE_BUSY or waited >= self._busy_seconds:
                    message = f"cannot use the database {self._path}: {error}"
                    raise Unavailable(message + _ADVICE.get(code, "")) from error
            time.sleep(min(0.001 + waited / 10, 0.05))


def _get(count: int) -> str:
    """One statement takes the file's read lock once. A cross join keeps its tables' order."""
    wanted = ", ".join(["(?, ?)"] * count)
    return f"SELECT items.* FROM (VALUES {wanted}) CROSS JOIN items ON pk=column1 AND sk=column2"


def _write(db: sqlite3.Connection, write: Write) -> bool:
    """Make a write if its expectation holds."""
    if isinstance(write, Add):
        (tally,) = db.execute(f"SELECT tally {_AT_KEY}", write.key).fetchone() or (0,)
        item = Item(
            write.key, "{}", "tally", expires_at=write.expires_at, tally=tally + write.amount
        )
        return (write.ceiling is None or item.tally <= write.ceiling) and _write(db, Put(item))
    if isinstance(write, Delete):
        found = db.execute(f"SELECT revision, {_NOT_NEWER} {_AT_KEY}", write.key).fetchone()
        if found is None:
            return isinstance(write.expect, Expect)
        if not found[1] or write.expect not in (Expect.ANYTHING, found[0]):
            return False
        return db.execute(f"DELETE {_AT_KEY}", write.key).rowcount == 1
    if isinstance(write.expect, Expect):
        return db.execute(_PUTS[write.expect], _row(write.item)).rowcount == 1
    return db.execute(_PUT_OVER, (*_row(write.item), write.expect)).rowcount == 1


def _number(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def _time(number: int) -> datetime:
    return _EPOCH + number * _MILLISECOND


def _row(item: Item) -> tuple[object, ...]:
    return (
        *item.key,
        item.format,
        item.revision,
        item.wake_at and _number(item.wake_at),
        item.expires_at and _number(item.expires_at),
        item.tally,
        json.dumps(item.attributes, ensure_ascii=False) if item.attributes else None,
        item.body,
    )


def _item(row: tuple[Any, ...]) -> Item:
    partition, sort, stored_format, revision, wake_at, expires_at, tally, attributes, body = row
    key = Key(partition, sort)
    try:
        return Item(
            key,
            body,
            revision,
            wake_at=None if wake_at is None else _time(wake_at),
            expires_at=None if expires_at is None else _time(expires_at),
            attributes=dict(json.loads(attributes)) if attributes else {},
            tally=int(tally),
            format=int(stored_format),
        )
    except (TypeError, ValueError, OverflowError):
        return Item(key, "", revision, format=0)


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
