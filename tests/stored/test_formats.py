"""What any release stored opens whole in this one; what a later one stored is left alone."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.adapters.sqlite import SqliteStore
from rota.core.errors import Unreadable
from rota.core.ids import ActionRef
from rota.core.plan.attempts import settle
from rota.core.plan.notices import TIMED_OUT
from rota.core.plan.planner import DAY
from rota.ports.runtime import WakeUp
from rota.ports.store import FORMAT, Put
from rota.storage import keys
from rota.timing import parse_time
from tests.stored.sample import HERE, replies
from tests.support.stores import any_world
from tests.support.world import World

__all__ = ["any_world"]

VERSIONS = sorted(int(path.stem.removeprefix("format-")) for path in HERE.glob("format-?.sqlite"))


def raw_items(version):
    lines = (HERE / f"format-{version}.dynamodb.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def opened(kind, version, request):
    if kind == "sqlite":
        copy = shutil.copy(HERE / f"format-{version}.sqlite", request.getfixturevalue("tmp_path"))
        return SqliteStore(str(copy))
    aws = request.getfixturevalue("aws")
    client = aws.client("dynamodb")
    puts = [{"PutRequest": {"Item": item}} for item in raw_items(version)]
    for start in range(0, len(puts), 25):
        client.batch_write_item(RequestItems={aws.table: puts[start : start + 25]})
    return DynamoDbStore(client, aws.table)


def narrowed(found, expected):
    """`found` without the keys that later releases have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: narrowed(found[key], expected[key]) for key in expected if key in found}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return [narrowed(*pair) for pair in zip(found, expected, strict=True)]
    return found


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", ["sqlite", "dynamodb"])
def test_a_released_format_reads_the_same_and_its_work_goes_on(kind, version, request, caplog):
    text = (HERE / f"format-{version}.{kind}.replies.json").read_text()
    # Those releases showed the default limit of a run beside the budgets that these agents set.
    said = json.loads(text.replace('"perRun": 50000', '"perRun": null'))
    world = World(opened(kind, version, request))
    world.clock.time = parse_time(said["now"])
    assert narrowed(replies(world), said["replies"]) == said["replies"]

    earlier = world.runs("busy")[-1]["id"]
    again = {"idempotencyKey": "k", "input": {"n": 1}}
    assert world.call("POST", "/actions/busy/trigger", again)["id"] == earlier
    world.call("POST", "/actions/digest/trigger")
    world.run_for("7m")
    for name in ("busy", "behind", "polling"):
        assert {"pending", "running"}.isdisjoint(run["status"] for run in world.runs(name))
    assert world.action("busy")["backfill"]["succeeded"] == 3
    assert world.action("digest")["lastRunResult"]["found"] == 0
    assert "unreadable" not in caplog.text
    if version >= 3:
        assert [run["result"] for run in world.runs("parent")] == [[[2, 4, 6]], [[8]]]


@pytest.mark.parametrize(("kind", "version"), [("sqlite", 2), ("dynamodb", 2), ("sqlite", 3)])
def test_stored_waiting_runs_go_on(kind, version, request):
    world = World(opened(kind, version, request))
    stored_at = json.loads((HERE / f"format-{version}.{kind}.replies.json").read_text())["now"]
    world.clock.time = parse_time(stored_at)
    world.advance("1s")
    (approval,) = world.items("/approvals")
    world.call("POST", f"/approvals/{approval['id']}/reject", {})
    world.run_for("3m")
    (result,) = (run["result"] for run in world.runs("patient") if run["input"])
    assert parse_time(result.pop("paid")) == parse_time(stored_at)
    assert result == {"answers": [True, False], "signal": "early"}
    assert [world.runs(name)[0]["status"] for name in ("holding", "in-line")] == ["succeeded"] * 2


def test_a_question_from_format_2_is_followed_up(request):
    world = World(opened("sqlite", 2, request))
    world.clock.time = parse_time(
        json.loads((HERE / "format-2.sqlite.replies.json").read_text())["now"]
    )
    (approval,) = world.items("/approvals")
    world.call("PATCH", "/actions/patient", {"notify": {"email": "owner@example.com"}})
    action = world.app.ledger.load(ActionRef("default", "patient")).action
    notices = settle(action, parse_time(approval["until"])).action.notices
    assert TIMED_OUT in [each.headline for each in notices]
    assert action.wake_at <= world.clock.now() + DAY


def test_format_1s_fixture_has_every_kind_of_item_that_it_had():
    items = raw_items(1)
    assert {item["sk"]["S"].partition("#")[0] for item in items} >= {
        *("action", "cursor", "census", "quota", "silence", "entry", "agent", "former", "grant"),
        *("project", "tally", "run", "change", "trigger", "draft", "mark", "feedback", "document"),
        "note",
    }
    partitions = {item["pk"]["S"].partition("#")[0] for item in items}
    assert partitions == {"users", "user", "action", "agent", "executor", "failures"}
    assert {item["format"]["N"] for item in items} == {"1"}


def test_an_item_from_a_newer_rota_is_refused_and_not_rewritten(any_world):
    world, ref = any_world, ActionRef("default", "a")
    world.create()
    newer = replace(world.store.get([keys.action(ref)])[keys.action(ref)], format=FORMAT + 1)
    world.store.commit([Put(newer)])
    for method, path in [("GET", ""), ("POST", "/pause"), ("DELETE", "")]:
        assert "upgrade Rota" in world.refused(method, f"/actions/a{path}")["message"]
    with pytest.raises(Unreadable, match="newer Rota"):
        world.app.worker.wake(WakeUp(ref))
    assert world.store.get([newer.key]) == {newer.key: newer}


def test_a_file_from_a_newer_rota_is_refused_untouched(tmp_path):
    path = tmp_path / "rota.db"
    SqliteStore(str(path)).close()
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = path.read_bytes()
    with pytest.raises(Unreadable, match="upgrade Rota"):
        SqliteStore(str(path))
    assert path.read_bytes() == before
