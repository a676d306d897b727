import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cli import action, create, items, rota

STORE = ".rota/rota.db"


def ids(database):
    return [each["id"] for each in items("list", "--db", database)]


def test_a_backup_has_what_is_committed_and_waits_for_no_writer():
    create(action("a"))
    with closing(sqlite3.connect(STORE, isolation_level=None)) as writer:
        writer.execute("SELECT count(*) FROM items")
        # While a connection is open, this stays in the write-ahead log.
        create(action("b"))
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("DELETE FROM items")
        reply = rota("backup", "it's #1?.db", "--json").json
    copy = Path(reply["file"])
    assert (copy.stat().st_size, copy.stat().st_mode & 0o777) == (reply["bytes"], 0o600)
    assert {each.name for each in Path().iterdir()} == {".rota", copy.name}
    assert ids(copy) == ["a", "b"]


def test_only_an_earlier_backup_is_replaced_without_force():
    create(action("a"))
    rota("backup", "copy.db")
    create(action("b"))
    rota("backup", "copy.db")
    assert ids("copy.db") == ["a", "b"]
    Path("notes.txt").write_text("mine")
    # The copy has been opened as a store, and may hold work of its own.
    for other in ("copy.db", "notes.txt"):
        assert "--force" in rota("backup", other, status=1).err
        rota("backup", other, "--force")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([STORE, "--force"], "in use"),
        ([f"{STORE}-wal", "--force"], "in use"),
        (["none/copy.db"], "folder that exists"),
        ([".rota"], "plain file"),
        (["copy.db", "--db", "none.db"], "no database"),
        (["copy.db", "--db", __file__], "not a database"),
        (["copy.db", "--url", "http://127.0.0.1:1"], "rota export"),
    ],
)
def test_a_refused_backup_leaves_nothing(arguments, cause):
    create(action("a"))
    assert cause in rota("backup", *arguments, status=1).err
    assert ([each.name for each in Path().iterdir()], ids(STORE)) == ([".rota"], ["a"])
