"""`ctx.call` and `ctx.map`, as their users meet them."""

import asyncio
from dataclasses import make_dataclass
from datetime import date

import pytest
from pydantic import create_model

from rota import ChildFailed, TryAgain, handler
from rota.contract.stack import ExportItems
from rota.core.ids import Caller
from rota.storage import keys
from rota.storage.children import Lanes
from tests.support.durable import Calls, Runs, runs
from tests.support.operations import ask
from tests.support.world import World

__all__ = ["runs"]

PRICED = {"provider": "bedrock", "name": "m", "price": {"input": 1000, "output": 1000}}


@pytest.fixture
def kid():
    """Sets what the handler `kid` does, and gives the `n` of each of its calls."""

    def deploy(body=lambda ctx: ctx.input["n"] * 10):
        calls = Calls()

        @handler("kid", previews=True)
        def child(ctx, config):
            ctx.config = config
            calls(ctx.input.get("n") if isinstance(ctx.input, dict) else ctx.input)
            return body(ctx)

        return calls

    return deploy


def numbers(count):
    return [{"n": n} for n in range(count)]


def mapping(count, **options):
    return lambda ctx: ctx.map("kid", numbers(count), **options)


def children(runs, of=None, **query):
    return runs.world.items(f"/actions/a/runs/{of or runs.run['id']}/children", **query)


def statuses(runs):
    return [each["status"] for each in children(runs)]


def at(runs, index, rest=""):
    return f"/actions/a/runs/{children(runs)[index]['id']}{rest}"


def lanes(world):
    return world.store.page(keys.user_partition("default"), keys.LANE, f"{keys.LANE}~", limit=99)


def spend(ctx):
    with ctx.spend(input_tokens=5, output_tokens=5) as paid:
        paid.used(input_tokens=5, output_tokens=5)


def with_agent(runs, body, **budget):
    runs.world.call("POST", "/agents", {"id": "ann", "model": PRICED, "budget": budget})
    runs.deploy(body)
    runs.world.create("a", "every 1w", type="durable", body={"agentId": "ann"})
    runs.world.tick()
    return runs.run


def fails_at(*bad):
    return lambda ctx: 1 / 0 if ctx.input["n"] in bad else ctx.input["n"]


def test_a_map_gives_results_in_order_and_its_parent_replays_once(any_world, kid):
    runs, calls = Runs(any_world), kid()
    run = runs.start(mapping(5, concurrency=2))
    assert (run["result"], run["attempts"]) == ([0, 10, 20, 30, 40], 1)
    assert run["children"] == {"total": 5, "succeeded": 5, "failed": 0}
    assert sorted(calls) == [0, 1, 2, 3, 4]
    assert [job.handler for job in any_world.runner.jobs].count("durable") == 2
    assert [each["input"] for each in children(runs, limit=2)] == numbers(5)
    assert [(s["kind"], s["status"]) for s in runs.steps()] == [("children", "finished")]
    assert (len(any_world.runs()), len(any_world.items("/actions")), lanes(any_world)) == (1, 1, [])


def test_calls_in_a_row_each_run_once_with_the_parents_config_or_their_own(runs, kid):
    calls = kid(lambda ctx: ctx.config)

    def parent(ctx):
        return [ctx.call("kid"), ctx.call("kid"), ctx.call("kid", config={}), ctx.map("kid", [])]

    run = runs.start(parent, config={"url": "u"}, input={"n": "the parent's"})
    assert run["result"] == [{"url": "u"}, {"url": "u"}, {}, []]
    assert (calls, run["children"]["succeeded"]) == ([None] * 3, 3)


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_item_may_be_anything_that_json_can_carry(runs, kid, dry_run):
    plain = ["a", "a", "", 0, 1.5, False, None, [], {}]
    typed = [make_dataclass("D", ["n"])(1), create_model("M", n=int)(n=2), date(2027, 1, 1)]
    kid(lambda ctx: ctx.sleep("1s") or ctx.input)
    runs.deploy(
        lambda ctx: [ctx.map("kid", iter(plain + typed)), ctx.map("kid", {"b", 10, "a", 9})]
    )
    runs.world.create("a", {"at": "manual", "input": {"its": "own"}}, type="durable")
    runs.world.call("POST", "/actions/a/trigger", {"dryRun": dry_run})
    expected = [[*plain, {"n": 1}, {"n": 2}, "2027-01-01"], [9, 10, "a", "b"]]
    assert repr(runs.after("1m")["result"]) == repr(expected)


def test_a_parent_may_return_the_failures_that_it_allowed_and_a_rerun_keeps_their_input(runs, kid):
    calls = kid(lambda ctx: 1 // ctx.input)
    run = runs.start(lambda ctx: {"all": ctx.map("kid", [1, 0], allow_failures=1, concurrency=1)})
    done, failed = run["result"]["all"]
    assert (done, failed["input"], failed["runId"]) == (1, 0, children(runs)[1]["id"])
    assert "ZeroDivisionError" in runs.rerun()["result"]["all"][1]["error"]
    assert calls == [1, 0, 0]


@pytest.mark.parametrize("hints", [{}, {"return": list}])
def test_a_step_may_return_a_map_with_its_failures(runs, kid, hints):
    kid(lambda ctx: 1 // len(ctx.input))

    def parent(ctx):
        def both():
            return ctx.map("kid", ["a", {}], allow_failures=1)

        both.__annotations__ = hints
        done, failed = ctx.step("both", both)
        ctx.sleep("1s")
        return [done, isinstance(failed, ChildFailed), failed.input, str(failed)[:18]]

    runs.start(parent)
    assert runs.after("1s")["result"] == [1, True, {}, "child 'kid' failed"]


def test_every_item_runs_and_then_the_map_raises(runs, kid):
    calls = kid(fails_at(1, 2))
    run = runs.start(mapping(4, concurrency=1, allow_failures=1))
    assert (run["status"], calls) == ("failed", [0, 1, 2, 3])
    assert "2 of 4 children failed" in run["error"]
    assert "ZeroDivisionError" in run["error"]
    assert [each["input"]["n"] for each in children(runs, status="failed")] == [1, 2]
    assert [each["id"] for each in runs.world.items("/failures")] == [run["id"]]


def test_an_allowed_failure_stands_in_its_place_and_survives_a_step(runs, kid):
    kid(fails_at(1))

    def parent(ctx):
        _, failed, last = ctx.map("kid", numbers(3), allow_failures=1)
        try:
            ctx.step("outer", lambda: ctx.call("kid", {"n": 1}))
        except ChildFailed as error:
            ctx.sleep("1s")
            return [failed.input, failed.status, last, error.input, error.error[:17]]

    runs.start(parent)
    assert runs.after("1s")["result"] == [{"n": 1}, "failed", 2, {"n": 1}, "ZeroDivisionError"]
    assert runs.world.action()["health"] == "ok"


def test_no_more_than_the_concurrency_are_live_and_a_slow_one_holds_up_no_other(runs, kid):
    kid(lambda ctx: ctx.sleep("1h" if ctx.input["n"] == 0 else "1s"))
    run = runs.start(mapping(30, concurrency=12))
    assert run["waitingFor"]["kind"] == "children"
    assert sum(bool(each["startedAt"]) for each in children(runs)) == 12
    assert runs.after("1m")["children"] == {"total": 30, "succeeded": 29, "failed": 0}
    assert runs.after("1h")["status"] == "succeeded"


def test_progress_shows_before_any_lane_has_reported(runs, kid):
    kid(lambda ctx: ctx.sleep("1s"))
    runs.start(mapping(9, concurrency=2))
    assert runs.after("2s")["children"] == {"total": 9, "succeeded": 4, "failed": 0}


def test_a_child_has_its_own_steps_attempts_and_waits(runs, kid):
    paid, world = Calls(), runs.world

    def body(ctx):
        ctx.step("pay", paid, 1)
        if ctx.attempt == 1:
            raise TryAgain("busy")
        return [ctx.approval("Go?").approved, ctx.wait_for("go")]

    kid(body)
    runs.start(lambda ctx: ctx.call("kid"))
    runs.after("1m")
    why = world.call("GET", "/actions/a/why", run=children(runs)[0]["id"])["text"]
    assert "waits for approval" in why
    assert "busy" in why
    runs.answer("approve")
    world.tick()
    world.call("POST", at(runs, 0, "/signals/go"), {"data": 7})
    assert (runs.after("1s")["result"], paid) == ([True, 7], [1])
    assert [step["name"] for step in world.items(at(runs, 0, "/steps"))] == ["pay", "Go?", "go"]
    assert world.call("GET", at(runs, 0))["attempts"] == 2
    assert world.refused("POST", at(runs, 0, "/rerun"))["code"] == "child_run"


def test_a_child_whose_worker_is_lost_is_tried_again(runs, kid):
    calls, world = kid(), runs.world
    runs.deploy(mapping(3, concurrency=1))
    world.create("a", "every 1w", type="durable")
    world.finish(*world.claims())
    assert len(world.claims()) == 1
    assert (runs.after("10m")["result"], calls) == ([0, 10, 20], [0, 1, 2])
    assert [each["attempts"] for each in children(runs)] == [2, 1, 1]


def test_a_lane_that_could_not_report_does_so_later(runs, kid, monkeypatch):
    kid()
    with monkeypatch.context() as patched:
        patched.setattr(Lanes, "_retire", lambda *_: None)
        assert runs.start(mapping(2))["status"] == "pending"
    assert runs.after("10s")["result"] == [0, 10]


def test_a_child_can_be_cancelled_in_a_lane_or_before(runs, kid):
    calls = kid(lambda ctx: ctx.sleep("1h"))
    runs.start(mapping(3, concurrency=1))
    assert runs.world.refused("POST", at(runs, 1, "/signals/x"))["code"] == "run_not_started"
    for index in (1, 0):
        assert runs.world.call("POST", at(runs, index, "/cancel"))["error"] == "cancelled by dana"
    assert runs.after("2h")["children"] == {"total": 3, "succeeded": 1, "failed": 2}
    assert (statuses(runs), set(calls)) == (["cancelled", "cancelled", "succeeded"], {0, 2})


def test_cancelling_a_parent_ends_all_below_it_and_keeps_their_usage(runs, kid):
    def body(ctx):
        ctx.step("pay", spend, ctx)
        return ctx.call("kid", {"n": 9}) if ctx.input["n"] == 0 else ctx.approval("Go?")

    calls = kid(body)
    with_agent(runs, mapping(3, concurrency=2))
    runs.world.call("POST", runs.path("cancel"))
    assert (statuses(runs), runs.run["children"]["failed"]) == (["cancelled"] * 3, 3)
    assert [each["status"] for each in children(runs, children(runs)[0]["id"])] == ["cancelled"]
    assert (runs.world.items("/approvals"), lanes(runs.world)) == ([], [])
    assert (runs.after("1h")["usage"]["modelCalls"], sorted(calls)) == (3, [0, 1, 9])


def test_an_orphan_that_nobody_stopped_finds_out_at_its_claim_or_renewal(runs, kid, monkeypatch):
    calls, world = kid(lambda ctx: ctx.sleep("1m")), runs.world
    runs.start(mapping(4, concurrency=2))
    world.advance("1m")
    running = next(world._claims())
    with monkeypatch.context() as patched:
        patched.setattr(Lanes, "stop", lambda *_: None)
        world.call("POST", runs.path("cancel"))
    world.tick()
    world.advance("30s")
    attempt = world.app.worker.attempt(running, running.committed.plan.start, None)
    attempt._supervisor.check()
    assert attempt._supervisor.stop_by is not None
    world.run_for("1h")
    assert (statuses(runs), len(calls), lanes(world)) == (["cancelled"] * 4, 2, [])


def test_a_childs_on_cancel_is_called_when_its_action_is_deleted(runs, kid):
    stopped = Calls()
    kid(lambda ctx: ctx.poll("job", lambda: None, on_cancel=stopped))
    runs.start(mapping(1))
    runs.world.call("DELETE", "/actions/a")
    runs.world.run_for("1m")
    assert (len(stopped), lanes(runs.world)) == (1, [])


def test_a_rerun_repeats_only_what_did_not_succeed_from_its_steps(runs, kid):
    charged, keys_seen, bad = Calls(), Calls(), {1, 2}

    def body(ctx):
        n = ctx.step("charge", charged, ctx.input["n"])
        return ctx.step("mail", lambda: (keys_seen(ctx.step_key) and fails_at(*bad)(ctx)) or n)

    calls = kid(body)
    runs.start(mapping(3, concurrency=1))
    for mended, status in ((1, "failed"), (2, "succeeded")):
        bad.remove(mended)
        assert runs.rerun()["status"] == status
    assert (runs.run["result"], runs.run["children"]["succeeded"]) == ([0, 1, 2], 3)
    assert (calls, charged, len(set(keys_seen))) == ([0, 1, 2, 1, 2, 2], [0, 1, 2], 3)
    runs.rerun(**{"from": "kid"})
    assert charged == [0, 1, 2] * 2


def test_a_rerun_of_a_cancelled_run_goes_on_with_the_rest(runs, kid):
    done = Calls()
    kid(lambda ctx: ctx.sleep("1s") or done(ctx.input["n"]))
    runs.start(lambda ctx: ctx.step("all", mapping(4, concurrency=1), ctx))
    runs.after("2s")
    runs.world.call("POST", runs.path("cancel"))
    runs.rerun()
    assert (runs.after("1m")["result"], done) == ([0, 1, 2, 3], [0, 1, 2, 3])


def test_a_replay_with_other_items_stops_and_starts_no_child(runs, kid):
    calls, counts = kid(), iter([2, 3])
    run = runs.start(lambda ctx: ctx.map("kid", numbers(next(counts))))
    assert (run["status"], len(calls)) == ("failed", 2)
    assert "another value of items" in run["error"]


def test_children_share_their_parents_run_budget_and_add_to_its_usage(runs, kid):
    kid(spend)

    def parent(ctx):
        ctx.step("pay", spend, ctx)
        return ctx.map("kid", numbers(5), allow_failures=5) and None

    run = with_agent(runs, parent, usd_per_run=0.035)
    assert (run["usage"]["usd"], run["children"]["succeeded"]) == (0.03, 2)
    assert runs.world.call("GET", "/stats")["total"]["usage"]["usd"] == 0.03


def test_children_wait_while_their_agent_is_paused_and_end_with_their_grant(runs, kid):
    calls, world = kid(lambda ctx: ctx.sleep("1s")), runs.world
    with_agent(runs, mapping(3, concurrency=1))
    world.call("PATCH", "/agents/ann", {"status": "paused"})
    world.call("POST", at(runs, 0, "/cancel"))
    runs.after("1h")
    assert statuses(runs) == ["cancelled", "pending", "pending"]
    world.call("POST", f"/grants/{world.action()['grantId']}/revoke")
    assert (runs.after("1h")["status"], calls, lanes(world)) == ("failed", [0], [])


def test_children_take_their_parents_pool_though_it_has_one_place(runs, kid):
    world = runs.world
    kid(lambda ctx: [each["actionId"] for each in world.call("GET", "/pools/one")["holders"]])
    world.call("PUT", "/pools/one", {"concurrency": 1})
    runs.deploy(mapping(3))
    world.create("a", "every 1w", type="durable", body={"pool": "one"})
    assert runs.after("1s")["result"] == [["a"]] * 3


def test_children_keep_to_the_rate_of_a_pool_of_their_own(runs, kid):
    kid(lambda ctx: ctx.now().second)
    runs.world.call("PUT", "/pools/crm", {"rate": "2/10s"})
    runs.start(mapping(5, pool="crm"))
    assert sorted(runs.after("20s")["result"]) == [0, 0, 10, 10, 20]


def test_the_depth_has_a_limit(runs, kid):
    calls = kid(lambda ctx: ctx.call("kid", {"n": ctx.input["n"] + 1}))
    run = runs.start(lambda ctx: ctx.call("kid", {"n": 1}))
    assert (max(calls), run["status"]) == (5, "failed")
    assert "depth limit of 5" in run["error"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda ctx: ctx.call("nobody"), "unknown handler type 'nobody'"),
        (lambda ctx: ctx.call(print), "print is no handler"),
        (lambda ctx: ctx.call("kid", pool="none"), "unknown pool 'none'"),
        (lambda ctx: ctx.call("webhook"), "url: is required"),
        (lambda ctx: ctx.call("kid", {"text": "x" * 40_000}), "input: is 40,011 bytes"),
        (lambda ctx: ctx.map("kid", [{}, object()]), "items[1]: Unable to serialize"),
        (lambda ctx: ctx.map("kid", {"n": 1}), "should be a list"),
        (lambda ctx: ctx.map("kid", iter(dict, None)), "up to 10,000 items"),
        (mapping(1, concurrency=0), "concurrency should be a whole number from 1 to 1,000"),
        (mapping(1, allow_failures=True), "allow_failures should be"),
    ],
)
def test_a_bad_call_fails_its_run_before_any_child_starts(runs, kid, call, said):
    calls = kid()
    assert said in runs.start(call)["error"]
    assert (calls, children(runs)) == ([], [])


def test_a_preview_runs_children_in_place(runs, kid):
    kid(lambda ctx: ctx.dry_run)
    runs.deploy(mapping(2))
    runs.world.create("a", "manual", type="durable")
    runs.world.call("POST", "/actions/a/trigger", {"dryRun": True})
    assert (runs.after("1s")["result"], children(runs)) == ([True, True], [])


def test_an_export_in_mid_map_goes_on_elsewhere_and_changes_nothing_at_home(runs, kid):
    charged = Calls()
    kid(lambda ctx: [ctx.step("charge", charged, ctx.input["n"]), ctx.sleep("1m")][0])
    runs.start(mapping(5, concurrency=2))
    runs.after("1m")
    items, there = runs.world.items("/export"), Runs(World())
    there.world.clock.time = runs.world.clock.now()
    # One request for each item, with workers at work between them.
    for item in items:
        there.world.call("POST", "/import", {"items": [item]})
        if item["sort"] == keys.ACTION:
            there.world.tick()
    assert there.after("5m")["result"] == [0, 1, 2, 3, 4]
    assert (there.run["children"]["succeeded"], sorted(charged)) == (5, [0, 1, 2, 3, 4])
    runs.world.call("POST", "/import", {"items": items})
    assert runs.after("5m")["children"] == {"total": 5, "succeeded": 5, "failed": 0}
    assert sorted(charged) == [0, 1, 2, 3, 4, 4]


def test_children_expire_and_go_with_their_user(runs, kid):
    world = runs.world
    kid(lambda ctx: ctx.input["n"] and ctx.wait_for("go"))
    runs.start(mapping(4, concurrency=2))
    world.call("POST", at(runs, 1, "/signals/other"))
    exported = ask(world.app.operations, Caller(), ExportItems()).items
    rows = [item for item in exported if item.sort.startswith((keys.CHILD, keys.QUEUED))]
    assert [bool(item.expires_at) for item in rows] == [True] * 4
    assert world.call("DELETE", "/users/default", caller=Caller())["deleted"]
    assert world.store._execute("SELECT pk FROM items WHERE pk != 'executor'") == []


def test_tasks_wait_for_their_children_side_by_side(runs, kid):
    calls = kid(lambda ctx: ctx.sleep(60 - ctx.input["n"]) or ctx.input["n"])

    async def parent(ctx):
        async def one(n):
            first = ctx.call("kid", {"n": n})
            return [first, ctx.call("kid", {"n": n + 10})]

        return await asyncio.gather(*map(one, range(3)))

    assert runs.start(parent)["children"]["total"] == 3
    assert runs.after("110s")["result"] == [[0, 10], [1, 11], [2, 12]]
    assert (runs.run["children"]["total"], len(calls)) == (6, 12)
