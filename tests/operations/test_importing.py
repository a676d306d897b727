"""Importing into the store that an export came from, after things have changed there."""

import pytest

from rota.core.ids import Caller
from rota.ports.store import Put
from rota.storage import keys
from rota.storage.workspace import StoredWorkspace
from tests.stored.sample import fill, replies
from tests.support.durable import Calls, runs
from tests.support.world import World

__all__ = ["runs"]


def restore(world, items, **options):
    return world.call("POST", "/import", {"items": items, **options})


def test_a_deleted_action_is_back_whole(any_world):
    world = any_world
    world.create("x", "hourly")
    world.tick()
    paths = ("/actions", "/grants", "/actions/x/runs")
    before, items = [world.items(path) for path in paths], world.items("/export")
    world.call("DELETE", "/actions/x")
    world.advance("1s")
    # The action, its entry and its grant.
    assert restore(world, items, dryRun=True)["added"] == restore(world, items)["added"] == 3
    assert [world.items(path) for path in paths] == before
    assert world.items("/actions/x/changes")[0]["detail"] == "by an import"
    assert restore(world, items)["added"] == 0
    world.advance("100d")
    assert [each["id"] for each in world.items("/actions")] == ["x"]


def test_whatever_else_was_deleted_is_back_whole(any_world, monkeypatch):
    fill(any_world, monkeypatch)
    items = any_world.items("/export")
    copy = World()
    copy.clock.time = any_world.clock.now()
    restore(copy, items)
    for path in ("/users/default", "/agents/scout", "/grants/wide"):
        any_world.call("DELETE", path)
        assert restore(any_world, items)["added"], path
        copy.clock.time = any_world.clock.now()
        assert replies(any_world) == replies(copy), path


@pytest.mark.parametrize("exported_while", ["idle", "running", "behind"])
def test_no_slot_runs_again_that_ran_between_the_export_and_the_delete(world, exported_while):
    world.create("x", catch_up="all")
    world.tick()
    world.advance({"idle": "1s", "running": "1m", "behind": "10m"}[exported_while])
    claims = world.claims()
    world.call("POST", "/actions/x/trigger")
    items = world.items("/export")
    for claim in claims:
        world.finish(claim)
    world.run_for("5m")
    world.call("DELETE", "/actions/x")
    world.advance("2m")
    restore(world, items)
    world.run_for("20m")
    ran = [job.run_id for job in world.runner.jobs]
    minutes = world.clock.now().minute + 1
    assert len(ran) == len(set(ran)) == minutes + 1
    assert [run["status"] for run in world.runs("x")] == ["succeeded"] * len(ran)


def test_a_run_that_the_delete_cancelled_before_it_began_still_runs(world):
    world.create("x", "every 1h")
    items = world.items("/export")
    world.call("DELETE", "/actions/x")
    restore(world, items)
    world.tick()
    assert world.history("x") == ["09:00 succeeded"]


@pytest.mark.parametrize("meanwhile", ["nothing", "answered", "cancelled"])
def test_a_waiting_run_that_only_the_delete_ended_goes_on_from_its_steps(runs, meanwhile):
    world, work = runs.world, Calls()

    def body(ctx):
        ctx.step("draft", work, "draft")
        ctx.approval("Send it?")
        ctx.step("send", work, "send")
        ctx.sleep("1h")

    runs.start(body)
    items = world.items("/export")
    if meanwhile == "answered":
        runs.answer("approve")
    elif meanwhile == "cancelled":
        world.call("POST", runs.path("cancel"))
    runs.after("1m")
    world.call("DELETE", "/actions/a")
    assert world.items("/approvals") == []
    restore(world, items)
    if meanwhile == "nothing":
        assert [run["status"] for run in world.runs()] == ["pending"]
        runs.after("1m")
        runs.answer("approve")
    runs.after("2h")
    ending = (
        ("cancelled", ["draft"]) if meanwhile == "cancelled" else ("succeeded", ["draft", "send"])
    )
    assert [(run["status"], work) for run in world.runs()] == [ending]
    assert world.items("/approvals") == []


def test_what_was_made_anew_under_the_same_id_stays(any_world):
    world = any_world
    world.call("POST", "/agents", {"id": "s", "goal": "old"})
    world.create("x", "daily", body={"agentId": "s"})
    items = world.items("/export")
    for path in ("/actions/x", "/agents/s"):
        world.call("DELETE", path)
    world.call("POST", "/agents", {"id": "s", "goal": "new"})
    anew = world.create("x", "hourly")
    restore(world, items)
    assert (world.items("/actions"), world.items("/actions", agent="s")) == ([anew], [])
    assert world.call("GET", "/agents/s")["goal"] == "new"


def test_a_review_that_was_replaced_does_not_return(world, monkeypatch):
    fill(world, monkeypatch)
    items = world.items("/export")
    draft = world.items("/agents/scout/drafts")[0]
    world.call("POST", f"/agents/scout/drafts/{draft['id']}/review", {"score": 1})
    restore(world, items)
    workspace = StoredWorkspace(world.app.records, "default", "scout")
    assert [review.score for review in workspace.feedback()] == [1]


def test_an_expired_item_that_the_store_still_holds_is_replaced(any_world):
    source = World()
    for world, days in ((any_world, 0), (source, 100)):
        world.advance(f"{days}d")
        world.create("x", "0 0 1 7 *")
        world.call("POST", "/actions/x/trigger", {"idempotencyKey": "k"})
    any_world.call("DELETE", "/actions/x")
    any_world.advance("100d")
    restore(any_world, source.items("/export"))
    assert any_world.items("/actions") == source.items("/actions")
    again = ("POST", "/actions/x/trigger", {"idempotencyKey": "k"})
    assert any_world.call(*again) == source.call(*again)


def test_an_import_cut_short_anywhere_lists_only_whole_actions_and_can_be_repeated():
    source = World()
    document = {"kind": "action", "id": "x", "type": "echo", "schedule": "hourly"}
    manifest = {"documents": [{"file": "x.yaml", "document": document}]}
    source.call("POST", "/apply", manifest)
    source.tick()
    items = source.items("/export")
    for cut in range(len(items)):
        repeated, applied = World(), World()
        for world in (repeated, applied):
            restore(world, items[:cut])
        restore(repeated, items)
        assert repeated.items("/export") == items
        applied.call("POST", "/apply", manifest)
        assert [each["id"] for each in applied.items("/actions")] == ["x"]


def test_an_action_that_an_earlier_import_left_unlisted_is_listed(world):
    world.create("x", "daily")
    items = world.items("/export")
    key = keys.action(Caller().ref("x"))
    action = world.store.get([key])[key]
    world.call("DELETE", "/actions/x")
    world.store.commit([Put(action)])
    restore(world, items)
    assert [each["id"] for each in world.items("/actions")] == ["x"]
