import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rota.cli.commands import archive
from rota.core.errors import Unavailable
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


ROWS = [action("a", agentId="s", title="Café"), {"id": "s", "goal": "g"}]


def test_an_export_comes_back_whole_in_batches(monkeypatch):
    monkeypatch.setattr(archive, "BATCH_ITEMS", 2)
    create(*ROWS, action("b", userId="u"))
    count = rota("export", "e.jsonl", "--json").json["items"]
    assert rota("import", "e.jsonl", "--db", "b.db", "--json").json == {"added": count, "kept": 0}
    assert rota("import", "e.jsonl", "--db", "b.db", "--json").json == {"added": 0, "kept": count}
    for user in ("default", "u"):
        assert items("list", "--user", user, "--db", "b.db") == items("list", "--user", user)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: lines[:-1],
        lambda lines: [*lines[:-2], lines[-2][:30]],
        lambda lines: [lines[0], *lines[2:]],
        lambda lines: lines[1:],
        lambda lines: lines * 2,
        lambda lines: [*lines[:-2], lines[-2].replace('"format": ', '"format": 9'), lines[-1]],
    ],
    ids=["no count", "cut in a line", "line lost", "no header", "doubled", "newer item"],
)
def test_a_spoilt_export_writes_nothing(spoil, monkeypatch):
    monkeypatch.setattr(archive, "BATCH_ITEMS", 2)
    create(*ROWS)
    rota("export", file := Path("e.jsonl"))
    file.write_text("\n".join(spoil(file.read_text().splitlines())))
    assert "e.jsonl:" in rota("import", file, "--db", "b.db", status=1).err
    assert not Path("b.db").exists()


def test_a_failed_export_leaves_the_earlier_one():
    def failing():
        yield {"body": "x"}
        raise Unavailable("the store failed")

    (file := Path("e.jsonl")).write_text("earlier")
    with pytest.raises(Unavailable):
        archive.write(file, failing(), lambda done: None)
    assert {each.name: each.read_text() for each in Path().iterdir()} == {"e.jsonl": "earlier"}


def test_an_export_does_not_replace_the_database():
    create(action("a"))
    rota("export", ".rota/rota.db", status=1)
    assert len(items("list")) == 1
