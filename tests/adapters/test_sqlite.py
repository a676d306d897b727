"""A full disk, a locked file and a wrong file are clear errors, and lose nothing."""

import os
import resource
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest

from rota.adapters.clocks import SystemClock
from rota.adapters.sqlite import SqliteStore
from rota.core.entities.run import Outcome
from rota.core.errors import RotaError, Unavailable
from rota.ports.store import Item, Key, Put
from tests.support.journal import PATIENCE, until
from tests.support.rig import HANDLERS
from tests.support.serve import ROTA, serve
from tests.support.world import World

KEY = Key("p", "s")

FILL = """
import resource, sys
from rota.adapters.sqlite import SqliteStore
from rota.core.errors import Unavailable
from rota.ports.store import Item, Key, Put
store = SqliteStore(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
for n in range(100):
    try:
        store.commit([Put(Item(Key("p", f"{n}{half}"), "x" * 5000, "r")) for half in "ab"])
    except Unavailable as error:
        sys.exit(f"{n} {error}")
"""

OPEN_TOGETHER = """
import sys
from datetime import UTC, datetime
from rota.adapters.sqlite import SqliteStore
from rota.ports.store import Add, Key
while path := sys.stdin.readline().strip():
    store = SqliteStore(path)
    store.commit([Add(Key("p", "s"), 1, None, datetime.now(UTC))])
    store.close()
    print("done", flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rota.db"


def connect(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def test_a_full_disk_keeps_every_commit_that_was_confirmed_and_no_part_of_another(path):
    done = subprocess.run([sys.executable, "-c", FILL, path], capture_output=True, text=True)
    confirmed, _, error = done.stderr.strip().partition(" ")
    assert error == f"cannot use the database {path}: disk I/O error; is the disk full?"
    with closing(SqliteStore(str(path))) as store:
        assert len(store.page("p", "", "~", limit=1000)) == 2 * int(confirmed) > 0


@pytest.mark.parametrize(("free_pages", "attempts"), [(0, 1), (20, 2)], ids=["claim", "outcome"])
def test_a_write_that_finds_the_disk_full_costs_no_run(path, free_pages, attempts):
    world = World(database=str(path))
    world.create("a", {"every": "1d", "input": {"text": "x" * 30_000}})
    world.runner.script = [Outcome("succeeded", result="x" * 200_000)]
    # The limit is the connection's own.
    db = world.store._db
    [pages] = db.execute("PRAGMA page_count").fetchone()
    db.execute(f"PRAGMA max_page_count = {pages + free_pages}")
    with pytest.raises(Unavailable, match="database or disk is full"):
        world.app.dispatcher.drain(lambda _: None)
    db.execute("PRAGMA max_page_count = 100000")
    world.run_for("10m")
    [run] = world.runs()
    assert (run["status"], run["attempts"]) == ("succeeded", attempts)
    assert len(world.runner.jobs) == len(run["attemptErrors"]) + 1 == attempts


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_serve_says_that_the_disk_is_full_and_carries_on_once_it_is_not(rig):
    rig.clock.time, limit = SystemClock().now(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with serve(rig.app.settings.database, env={"ROTA_HANDLERS": HANDLERS}) as served:
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (1, limit[1]))
        rig.add("a", "pid", schedule="daily")
        served.wait_for("rota.db: disk I/O error; is the disk full")
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, limit)
        assert rig.wait_for("a", "succeeded")["attempts"] == 1


def test_a_locked_file_fails_a_tick_and_the_next_one_runs_the_slot(path):
    world = World(SqliteStore(str(path), busy_seconds=0.05))
    world.create("a")
    with connect(path) as rival:
        rival.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="database is locked; another program"):
            world.app.dispatcher.drain(lambda _: None)
    world.app.dispatcher.drain(lambda _: None)
    assert world.history() == ["09:00 succeeded"]


def test_reads_go_on_while_a_write_waits_for_the_lock(path):
    store, is_waiting = SqliteStore(str(path), busy_seconds=PATIENCE), threading.Event()
    store._db.set_trace_callback(lambda _: is_waiting.set())
    writer = threading.Thread(target=store.commit, args=([Put(Item(KEY, "{}", "r"))],))
    with connect(path) as rival:
        rival.execute("BEGIN IMMEDIATE")
        writer.start()
        assert is_waiting.wait(PATIENCE)
        assert store.get([KEY]) == {}
    writer.join()
    assert store.get([KEY])[KEY].revision == "r"


def test_processes_that_open_a_new_file_at_once_all_succeed(tmp_path):
    command, pipe = [sys.executable, "-c", OPEN_TOGETHER], subprocess.PIPE
    with ExitStack() as stack:
        openers = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0))
            for _ in range(4)
        ]
        for number in range(15):
            path = tmp_path / str(number) / "rota.db"
            for opener in openers:
                opener.stdin.write(bytes(path) + b"\n")
            assert [opener.stdout.readline() for opener in openers] == [b"done\n"] * 4
            with closing(SqliteStore(str(path))) as store:
                assert store.get([KEY])[KEY].tally == 4


def sql(statement, ours=False):
    def make(path):
        if ours:
            SqliteStore(str(path)).close()
        with connect(path) as db:
            db.execute(statement)

    return make


def cut_short(path):
    SqliteStore(str(path)).close()
    os.truncate(path, 6000)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (sql("CREATE TABLE items (name)"), "another program's database"),
        (sql("PRAGMA application_id = 7"), "another program's database"),
        (sql("PRAGMA user_version = 99", ours=True), "from a newer Rota"),
        (lambda path: path.write_text("my notes\n" * 500), "not a database; set ROTA_DB"),
        (lambda path: path.write_text("short"), "not a database; set ROTA_DB"),
        (cut_short, "malformed; restore it from a backup"),
    ],
)
def test_a_wrong_file_is_refused_untouched(path, make, error):
    make(path)
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    with pytest.raises(RotaError, match=error) as refusal:
        SqliteStore(str(path))
    assert str(path) in str(refusal.value)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


@pytest.mark.parametrize("command", ["tick", "serve"])
def test_all_that_has_expired_is_deleted_however_much_it_is(path, command):
    now = SystemClock().now()
    ends = [now - timedelta(days=1)] * 12_000 + [now + timedelta(days=1)]
    with closing(SqliteStore(str(path))) as store, ExitStack() as running:
        items = (Item(Key("p", f"{n:05}"), "{}", "r", expires_at=at) for n, at in enumerate(ends))
        store.commit([*map(Put, items)])
        if command == "serve":
            running.enter_context(serve(path))
            until(lambda: len(store.page("p", "", "~", limit=2)) == 1, "the deleting")
        else:
            subprocess.run([*ROTA, "tick", "--db", path], check=True, capture_output=True)
        assert [item.key.sort for item in store.page("p", "", "~", limit=2)] == ["12000"]
