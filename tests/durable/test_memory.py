"""What an action and its agent remember."""

from functools import reduce
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota import TryAgain
from rota.core.entities.memory import difference
from rota.core.limits import MAX_MEMORY_BYTES
from rota.storage.memory import memory_key
from rota.testing import StandInHost, start
from tests.support.durable import Runs, runs
from tests.support.stores import any_world

__all__ = ["any_world", "runs"]


def remembered(runs, path="/actions/a"):
    return runs.world.call("GET", f"{path}/memory")["values"]


def again(runs, action="a"):
    runs.world.advance("1s")
    runs.world.call("POST", f"/actions/{action}/trigger")
    runs.world.tick()
    return max(runs.world.runs(action), key=lambda run: run["id"])


def count(ctx):
    ctx.memory["n"] = ctx.memory.get("n", 0) + 1
    return ctx.memory["n"]


def test_a_success_keeps_its_changes_and_a_failure_does_not(runs):
    assert runs.start(count)["result"] == 1
    runs.deploy(lambda ctx: count(ctx) / 0)
    assert again(runs)["status"] == "failed"
    runs.deploy(count)
    assert (again(runs)["result"], remembered(runs)) == (2, {"n": 2})


def test_a_retry_starts_from_what_the_first_attempt_saw(runs):
    def body(ctx):
        count(ctx)
        if ctx.attempt == 1:
            raise TryAgain

    runs.start(body)
    assert (runs.after("10m")["attempts"], remembered(runs)) == (2, {"n": 1})


def test_a_run_sees_memory_as_it_first_read_it_across_a_sleep(runs):
    runs.start(count)
    runs.deploy(lambda ctx: [dict(ctx.memory), ctx.sleep("1h")][0])
    again(runs)
    runs.world.call("DELETE", "/actions/a/memory")
    assert (runs.after("2h")["result"], remembered(runs)) == ({"n": 1}, {})


@pytest.mark.parametrize("crash", [False, True])
def test_a_replay_makes_a_steps_changes_once_and_a_failed_step_makes_none(crash):
    def body(ctx):
        seen = ctx.memory.setdefault("seen", [])
        for name in "ab":
            ctx.step("note", lambda name: seen.append(name), name)
        with pytest.raises(ZeroDivisionError):
            ctx.step("bad", lambda: [seen.append("never"), 1 / 0])
        seen.append("c")

    run = start(body, crash_after=crash)
    assert (run.status, run.memory) == ("succeeded", {"seen": ["a", "b", "c"]})


def test_actions_of_one_agent_share_its_memory_key_by_key(runs):
    def body(ctx):
        ctx.agent_memory[ctx.action_id] = True
        ctx.sleep("1m")

    world = runs.world
    world.call("POST", "/agents", {"id": "scout", "goal": "Look"})
    runs.deploy(body)
    for name in "ab":
        world.create(name, "daily", type="durable", body={"agentId": "scout"})
    world.run_for("5m")
    assert remembered(runs, "/agents/scout") == {"a": True, "b": True}
    left = world.call("DELETE", "/agents/scout/memory", key="a")
    assert left["values"] == {"b": True}


def test_an_action_with_no_agent_has_no_agent_memory():
    assert "needs an action that has an agent" in start(lambda ctx: ctx.agent_memory).error


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (1, 1, "a key of memory should be text"),
        ("k", {1, 2}, "'k' cannot be remembered"),
        ("k", float("nan"), "'k' cannot be remembered"),
        ("k", "x" * MAX_MEMORY_BYTES, f"{MAX_MEMORY_BYTES:,}"),
    ],
    ids=["key", "set", "nan", "size"],
)
def test_what_cannot_be_remembered_is_refused_where_it_is_set(key, value, message):
    assert message in start(lambda ctx: ctx.memory.__setitem__(key, value)).error


def test_a_list_that_grows_past_the_limit_in_place_fails_the_run():
    run = start(lambda ctx: ctx.memory.setdefault("k", []).append("x" * MAX_MEMORY_BYTES))
    assert (run.status, run.memory) == ("failed", {})


def test_a_secret_is_not_remembered():
    def body(ctx, config):
        ctx.step("keep", lambda: ctx.memory.update(key=config["key"]))

    secrets = {"key": "hunter2-hunter2"}
    run = start(body, config={"key": {"secret": "key"}}, secrets=secrets, crash_after=True)
    assert run.status == "succeeded"
    assert "hunter2" not in run.memory["key"]


def test_a_test_gives_memory_and_carries_it_from_run_to_run():
    host = StandInHost()
    assert start(count, host=host, memory={"n": 5}).result == 6
    host.clock.sleep(60)
    assert start(count, host=host).memory == {"n": 7}


def test_memory_goes_into_an_export_and_ends_with_its_action(runs):
    runs.start(count)
    world = runs.world
    records = world.items("/export")
    world.call("DELETE", "/actions/a")
    world.create("a", "0 0 1 7 *", type="durable")
    assert remembered(runs) == {}
    world.call("DELETE", "/actions/a")
    world.call("POST", "/import", {"items": records})
    assert remembered(runs) == {"n": 1}


def test_both_memories_can_be_full_in_either_store_and_go_with_their_user(any_world):
    value, runs = '"é' * (MAX_MEMORY_BYTES // 4 - 10), Runs(any_world)

    def body(ctx):
        ctx.step("fill", lambda: [m.update(k=value) for m in (ctx.memory, ctx.agent_memory)])
        ctx.run_again("2d")
        ctx.sleep("1m")

    runs.deploy(body)
    any_world.call("POST", "/agents", {"id": "scout", "goal": "Look"})
    any_world.create("a", "daily", type="durable", body={"agentId": "scout"})
    any_world.run_for("2m")
    assert remembered(runs) == remembered(runs, "/agents/scout") == {"k": value}
    while not any_world.call("DELETE", "/users/default")["deleted"]:
        pass
    keys = [memory_key("action", "default", "a"), memory_key("agent", "default", "scout")]
    assert any_world.store.get(keys) == {}


def count_in_a_step(ctx):
    ctx.memory["n"] = ctx.step("add", lambda n: n + 1, ctx.memory.get("n", 0))
    ctx.step("note", lambda: ctx.memory.setdefault("runs", []).append("ran"))
    ctx.step("count", lambda: ctx.memory.update(m=ctx.memory.get("m", 0) + 1))


@pytest.mark.parametrize("body", [{}, {"from": "add"}])
def test_a_rerun_changes_memory_no_more_than_its_run_did(runs, body):
    first = runs.start(count_in_a_step)
    runs.rerun(**body)
    assert remembered(runs) == {"n": 1, "m": 1, "runs": ["ran"]}
    again(runs)
    runs.world.call("POST", f"/actions/a/runs/{first['id']}/rerun", body)
    runs.after("1s")
    assert remembered(runs) == {"n": 2, "m": 2, "runs": ["ran", "ran"]}


def test_runs_side_by_side_keep_each_others_additions(runs):
    def body(ctx):
        ctx.agent_memory.setdefault("seen", []).extend(["both", ctx.action_id])
        ctx.agent_memory.setdefault("by", {})[ctx.action_id] = True
        ctx.sleep("1m")

    runs.world.call("POST", "/agents", {"id": "scout", "goal": "Look"})
    runs.deploy(body)
    for name in "ab":
        runs.world.create(name, "daily", type="durable", body={"agentId": "scout"})
    runs.world.run_for("5m")
    kept = remembered(runs, "/agents/scout")
    assert (sorted(kept["seen"]), kept["by"]) == (["a", "b", "both"], {"a": True, "b": True})


@pytest.mark.parametrize(
    "change",
    [
        lambda seen, item: [*seen, item],
        lambda seen, item: [item, *seen][:100],
        lambda seen, item: sorted([*seen, item[::-1]]),
    ],
    ids=["append", "window", "insert"],
)
def test_what_steps_store_of_memory_follows_their_changes(runs, change):
    items = [sha256(bytes(n)).hexdigest()[:37] for n in range(300)]

    def body(ctx):
        def note(item):
            ctx.memory["seen"] = change(ctx.memory.get("seen", []), item)
            ctx.memory["last"] = item

        for item in items:
            ctx.step("note", note, item)
            if item == items[150]:
                ctx.sleep("1m")
        ctx.sleep("1h")

    runs.start(body)
    runs.after("2h")
    assert remembered(runs) == {"seen": reduce(change, items, []), "last": items[-1]}
    stored = [each["body"] for each in runs.world.items("/export") if "step#" in each["sort"]]
    assert sum(map(len, stored)) < 900 * len(items)


@given(st.lists(st.sampled_from(["a" * 60, "b", "c" * 31, "abc" * 20]), max_size=24), st.data())
@settings(derandomize=True, max_examples=100)
def test_a_difference_gives_back_the_new_text(parts, data):
    old, new = "".join(parts), "".join(data.draw(st.permutations(parts))[1:])
    pieces = difference(old, new)
    assert "".join(p if isinstance(p, str) else old[slice(*p)] for p in pieces) == new
