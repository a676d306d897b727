"""What a release left midway goes on from there, and does nothing twice."""

import json

import pytest

from rota.timing import parse_time
from tests.stored import midway
from tests.stored.test_formats import narrowed, opened
from tests.support.world import World


@pytest.fixture(params=["2 sqlite", "2 dynamodb", "3 sqlite"])
def world(request, monkeypatch):
    version, kind = request.param.split()
    said = json.loads((midway.HERE / f"format-{version}-midway.{kind}.replies.json").read_text())
    world = World(opened(kind, f"{version}-midway", request), **midway.SETTINGS)
    world.clock.time, world.said, world.version = parse_time(said["now"]), said, version
    with midway.outside(monkeypatch):
        yield world


def last(world, action):
    return world.runs(action)[-1]


def test_every_run_goes_on_and_repeats_nothing(world):
    stored = world.said["runs"]
    assert narrowed({action: world.runs(action) for action in stored}, stored) == stored

    midway.done.append("mended")
    for approval in world.items("/approvals"):
        world.call("POST", f"/approvals/{approval['id']}/approve", {})
    world.call("POST", f"/actions/failed/runs/{last(world, 'failed')['id']}/rerun")
    world.call("POST", "/actions/spend/trigger")
    world.run_for("15m")

    work = [each for each in midway.done if each.startswith("work")]
    # Since format 3, an agent's `deliver` hears of a failure, and so of its end.
    recoveries = [each for each in midway.done if "failed is running successfully again" in each]
    assert len(recoveries) == (world.version == "3")
    assert sorted(set(midway.done) - {*work, *recoveries}) == [
        *("after ann", "buy 2", "closure c", "deliver All is well.", "last", "mended", "model 2"),
        *("plain 1", "pooled first", "pooled holder", "pooled second", "reply to tool"),
    ]
    assert len(set(midway.done)) == len(midway.done)
    earlier = [each for each in world.said["done"] if each.startswith("work")]
    assert last(world, "retry")["result"] == [*earlier, *work]
    assert [each.split()[1] for each in [*earlier, *work]] == ["0", "1", "2", "3"]
    assert last(world, "steps")["result"] == [
        *("plain 1", "plain 1", "plain 2", "closure a", "closure b"),
        *("draft ann", "draft bo", "draft cy", "draft di"),
        *(["inner x 0", "inner x 1"], ["inner y 0", "inner y 1"]),
        *("note 0", "note 1", "note 2", "ship bolt", "All is well.", "closure c", "plain 1"),
    ]
    assert world.call("GET", "/actions/steps/memory")["values"] == {"seen": [0, 1, 2], "count": 3}
    assert last(world, "nested")["result"] == ["earlier", ["before ann", True, "after ann"]]
    assert last(world, "pydantic")["result"] == "Bought"
    assert last(world, "agent")["result"]["answer"] == "All is well."
    assert last(world, "webhook")["result"]["workflowStatus"] == "succeeded"
    assert last(world, "machine")["result"]["output"] == 7
    assert ["count", "last"] in [run["result"] for run in world.runs("failed")]
    assert world.call("GET", "/actions/failed/memory")["values"] == {"count": 1}
    assert last(world, "spend")["reason"] == "quota"


def test_a_stored_command_runs_and_its_file_applies_unchanged(world):
    document = {"kind": "action", "id": "applied", "type": "command", "schedule": "manual"}
    filed = {"file": "cron.yaml", "document": document | {"config": {"run": "echo applied"}}}
    applied = world.call("POST", "/apply", {"project": "cron", "documents": [filed]})
    assert [each["change"] for each in applied["changes"]] in ([], ["unchanged"])

    world.call("POST", "/actions/applied/trigger")
    world.run_for("1s")
    assert last(world, "applied")["result"] == {"exitCode": 0, "output": "applied\n"}
