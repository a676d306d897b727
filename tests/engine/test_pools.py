"""Pools and `max_concurrent_runs`, as runs meet them."""

from collections import Counter
from datetime import timedelta
from unittest.mock import patch

import pytest

from rota.core.entities.run import Outcome, Wait, WaitingFor
from rota.core.errors import Unavailable
from rota.core.ids import Caller
from rota.engine.ready import ReadyActions
from rota.ports.runtime import WakeUp
from rota.ports.store import Delete
from rota.storage import keys
from rota.storage.pools import user_digest
from rota.timing import parse_time
from tests.simulation.store import MemoryStore
from tests.support.world import START, SUCCEEDED, TRY_AGAIN, World


def pool(world, size, **terms):
    return world.call("PUT", "/pools/llm", {"concurrency": size, **terms})


def add(world, *names, user="default", schedule=None, **body):
    """Actions in the pool that are due now, once."""
    task = {"scheduledType": "echo", "schedule": schedule or {"cron": "0 9 * * *"}}
    for name in names:
        action = {"id": name, "pool": "llm", "taskConfig": task, **body}
        world.call("POST", "/actions", action, caller=Caller(user))


def ids(claims):
    return sorted(claim.committed.plan.action.id for claim in claims)


def one_by_one(world, running):
    """End the oldest run, again and again; give the actions in the order of their starts."""
    order, running = [], list(running)
    while running:
        world.finish(running.pop(0))
        running += (started := world.claims())
        order += ids(started)
    return order


def counts(world):
    status = world.call("GET", "/pools/llm")
    return status["running"], status["waiting"]


def test_a_full_pool_makes_a_slot_wait_and_says_so(any_world):
    world = any_world
    pool(world, 1)
    add(world, "a")
    [first] = world.claims()
    add(world, "b", schedule={"cron": "0 9 * * *", "catchUp": "none", "maxDuration": "1m"})
    assert world.claims() == []

    [run] = world.runs("b")
    assert (run["status"], run["attempts"], run["retryAt"]) == ("pending", 0, None)
    assert (run["waitingFor"]["kind"], run["waitingFor"]["name"]) == ("pool", "llm")
    assert "waits for a permit in the pool llm" in world.call("GET", "/actions/b/why")["text"]
    [status] = world.items("/pools")
    assert [each["actionId"] for each in (*status["holders"], *status["waiters"])] == ["a", "b"]

    world.advance("320s")
    world.finish(first)
    world.tick()
    [run] = world.runs("b")
    assert (run["status"], run["attempts"], run["secondsInLine"]) == ("succeeded", 1, 320)
    assert "for a permit in its pool" in world.call("GET", "/actions/b/why")["text"]
    assert counts(world) == (0, 0)


def test_one_users_runs_go_by_priority_and_then_by_slot(world):
    pool(world, 1)
    add(world, "holder")
    running = world.claims()
    add(world, "low", priority="low")
    add(world, "older")
    add(world, "newer", schedule={"cron": "1 9 * * *"})
    add(world, "high", schedule={"cron": "1 9 * * *"}, priority="high")
    world.run_for("1m")
    assert one_by_one(world, running) == ["high", "older", "newer", "low"]


@pytest.mark.parametrize("size", [1, 3])
def test_a_light_user_takes_the_next_place_whatever_anothers_priority(world, size):
    pool(world, size)
    add(world, *(f"h{n}" for n in range(30)), user="heavy", priority="critical")
    running = world.claims()
    add(world, "mine", user="light", priority="low")
    assert world.claims() == []
    assert one_by_one(world, running)[0] == "mine"


def test_users_share_a_pool_by_their_weights(world):
    pool(world, 4)
    world.call("PATCH", "/users/big/limits", {"weight": 3})
    for user in ("big", "small"):
        add(world, *(f"{user}{n}" for n in range(20)), user=user)
    running = world.claims()
    for _ in range(10):
        world.finish(running.pop(0))
        running += world.claims()
    assert Counter(each.committed.plan.action.user for each in running) == {"big": 3, "small": 1}


def test_a_dispatcher_starts_a_run_that_has_its_place_before_those_yet_to_ask(world):
    pool(world, 1)
    add(world, "a")
    [first] = world.claims()
    add(world, "b")
    world.claims()
    add(world, "c", priority="critical")
    world.advance("1s")
    world.finish(first)
    ready = ReadyActions(world.store, lambda user: 1, {})
    ready.refresh(world.clock.now(), lambda ref: False)
    assert [ref.id for ref in ready.take(2, Counter())] == ["b", "c"]


def test_a_dead_workers_place_is_freed_with_its_lease(world):
    pool(world, 1)
    add(world, "a", schedule={"cron": "0 9 * * *", "maxAttempts": 1})
    world.claims()
    add(world, "b")
    world.run_for("329s")
    assert world.history("b") == ["09:00 pending"]
    world.run_for("2s")
    assert world.history("a") + world.history("b") == ["09:00 failed", "09:00 succeeded"]


def test_a_waiter_that_nobody_wakes_looks_for_itself(world):
    pool(world, 1)
    add(world, "a", "b")
    [first] = world.claims()
    with patch.object(world.store, "page", side_effect=Unavailable("throttled")):
        world.finish(first)
    assert counts(world) == (0, 1)
    world.run_for("1m")
    assert counts(world) == (0, 0)


@pytest.mark.parametrize("outcome", [TRY_AGAIN, "sleep"])
def test_a_run_that_waits_holds_no_place_and_needs_one_to_go_on(world, outcome):
    nap = Wait(shown=WaitingFor(kind="sleep", until=world.clock.now() + timedelta(seconds=20)))
    pool(world, 1)
    add(world, "a")
    [first] = world.claims()
    add(world, "b")
    world.finish(first, Outcome("suspended", waits=(nap,)) if outcome == "sleep" else outcome)
    [second] = world.claims()
    world.run_for("2m")
    assert world.runs("a")[0]["waitingFor"]["kind"] == "pool"
    assert one_by_one(world, [second]) == ["a"]
    assert world.runs("a")[0]["attempts"] == (1 if outcome == "sleep" else 2)


def test_resizing_strands_no_run(world):
    pool(world, 3)
    add(world, *"abcdefgh")
    running = world.claims()
    pool(world, 1)
    for _ in range(2):
        world.finish(running.pop())
        assert world.claims() == []
    pool(world, 3)
    assert len(world.claims()) == 2


def test_a_pool_in_use_is_not_deleted_and_its_actions_are_named(world):
    pool(world, 1)
    add(world, "off", user="ann", schedule={"cron": "0 9 * * *", "enabled": False})
    add(world, *(f"a{n:02}" for n in range(20)), user="bob")
    status, reply = world.request("DELETE", "/pools/llm")
    assert (status, reply["error"]["code"]) == (409, "pool_in_use")
    assert "by off (user ann), a00 (user bob)," in reply["error"]["message"]
    assert "a18 (user bob) and more;" in reply["error"]["message"]
    assert len(world.claims()) == 1


def test_an_action_made_while_its_pool_is_deleted_runs_only_once_the_pool_is_back(world):
    pool(world, 1)

    def none_yet(*_):
        add(world, "a")
        return []

    with patch("rota.operations.pools._actions_in", none_yet):
        world.call("DELETE", "/pools/llm")
    assert world.claims() == []
    [run] = world.runs("a")
    assert (run["status"], run["detail"]) == ("skipped", "pool llm is missing")
    assert world.action()["obstacle"] == "pool llm is missing"
    pool(world, 1)
    world.advance("1d")
    assert ids(world.claims()) == ["a"]


def test_a_waiter_whose_pool_is_gone_from_the_store_does_not_start(world):
    pool(world, 1)
    add(world, "a", "b")
    [first] = world.claims()
    world.store.commit([Delete(keys.pool("llm"))])
    world.finish(first)
    assert world.claims() == []


@pytest.mark.parametrize(
    ("method", "path", "body", "ending"),
    [
        ("POST", "/pause", {}, "paused"),
        ("PATCH", "", {"taskConfig": {"schedule": {"enabled": False}}}, "cancelled"),
        ("POST", "/runs/{run}/cancel", {}, "cancelled"),
        ("PATCH", "", {"pool": None}, "succeeded"),
    ],
)
def test_a_slot_in_line_obeys_its_owner(world, method, path, body, ending):
    pool(world, 1)
    add(world, "a")
    running = world.claims()
    add(world, "b")
    add(world, "c", priority="low")
    world.claims()
    world.call(method, "/actions/b" + path.format(run=world.runs("b")[0]["id"]), body)
    world.tick()
    assert one_by_one(world, running) == ["c"]
    assert world.history("b") == [f"09:00 {ending}"]


def test_a_deleted_actions_place_is_free_once_its_handler_has_stopped(world):
    pool(world, 1)
    add(world, "a")
    [first] = world.claims()
    add(world, "b")
    world.call("DELETE", "/actions/a")
    assert world.claims() == []
    assert one_by_one(world, [first]) == ["b"]


def test_a_place_held_by_a_damaged_action_is_taken_back(world):
    pool(world, 1)
    add(world, "a")
    world.claims()
    add(world, "b")
    action = keys.action(Caller().ref("a"))
    world.store.commit([world.app.operations.ledger.records.put(action, "nonsense")])
    world.run_for("1m")
    assert world.history("b") == ["09:00 succeeded"]


def test_a_backfill_of_old_slots_waits_its_turn(world):
    pool(world, 1)
    add(world, "a")
    running = world.claims()
    add(world, "b", schedule={"cron": "0 0 1 * *"})
    world.call("POST", "/actions/b/backfill", {"from": "2026-10-30", "to": "2026-12-02"})
    world.run_for("2m")
    assert one_by_one(world, running) == ["b", "b"]


def test_a_user_at_their_own_limit_keeps_no_other_from_the_pool():
    world = World(max_concurrent_runs=1)
    pool(world, 3)
    add(world, "a", "b", "c")
    running = world.claims()
    add(world, "loose", pool=None)
    add(world, "theirs", user="other")
    assert ids(world.claims()) == ["theirs"]
    assert world.runs("loose")[0]["waitingFor"]["kind"] == "pool"
    assert "max_concurrent_runs" in str(world.call("GET", "/actions/loose/why"))
    world.call("PATCH", "/users/default/limits", {"maxConcurrentRuns": 2})
    running += world.claims()
    assert len(running) == 2
    assert len(one_by_one(world, running)) == 2


def test_a_projects_limit_binds_only_that_project(world):
    def apply(most):
        quota = {"maxConcurrentRuns": most}
        world.call("POST", "/apply", {"project": "p", "quota": quota, "documents": []})

    apply(1)
    add(world, "a", "b", pool=None, project="p")
    add(world, "c", "d", pool=None)
    assert len(world.claims()) == 3
    apply(2)
    assert len(world.claims()) == 1


def test_a_user_who_is_taken_off_a_pools_list_is_refused(world):
    pool(world, 1, users=["default"])
    add(world, "a", "b")
    running = world.claims()
    pool(world, 1, users=["other"])
    one_by_one(world, running)
    assert sorted(world.history("a") + world.history("b")) == ["09:00 quota", "09:00 succeeded"]
    assert world.call("GET", "/actions/a")["obstacle"] == "pool llm does not serve this user"


def test_an_import_brings_the_pool_and_its_waiters(world):
    pool(world, 1)
    add(world, "a", "b", "c")
    # One has ended, one has been handed the place, and one is in line.
    world.finish(*world.claims())
    other = World()
    other.call("POST", "/import", {"items": world.items("/export")})
    running = other.claims()
    assert counts(other) == (1, 1)
    one_by_one(other, running)
    assert [other.history(name) for name in "abc"] == [["09:00 succeeded"]] * 3


def test_a_deleted_user_leaves_nothing_in_a_pool():
    world = World(MemoryStore(), max_concurrent_runs=2)
    pool(world, 1, users=["leaver", "default"])
    add(world, "a", "b", user="leaver")
    world.claims()
    add(world, "mine")
    world.call("DELETE", "/users/leaver")
    assert "leaver" not in repr(world.store.items)
    assert user_digest("leaver") not in repr(world.store.items)
    assert ids(world.claims()) == ["mine"]


def test_the_requests_for_a_run_do_not_grow_with_the_line():
    def requests(waiting):
        world, calls = World(MemoryStore()), Counter()
        pool(world, 2)
        add(world, *(f"a{n}" for n in range(waiting)))
        running = world.claims()
        for name in ("get", "page", "commit"):
            real = getattr(world.store, name)
            setattr(world.store, name, lambda *a, r=real, **k: calls.update([r]) or r(*a, **k))
        world.finish(running[0], SUCCEEDED)
        world.claims()
        return calls.total()

    assert requests(200) == requests(30) > 0


def test_a_crash_after_the_claim_lets_no_run_past_the_days_quota(any_world):
    world = any_world
    world.call("PUT", "/users/default/limits", {"maxRunsPerDay": 1})
    world.create("a", {"at": START})
    world.claims()
    world.create("b", {"at": START})
    world.run_for("10m")
    assert world.history("a") + world.history("b") == ["09:00 succeeded", "09:00 quota"]
    assert world.runs("a")[0]["attempts"] == 2


def test_of_two_rivals_for_the_days_last_run_one_is_refused():
    world = World(max_runs_per_day=1)
    add(world, "a", "b", pool=None)
    commit = world.store.commit

    def rival_first(writes):
        world.store.commit = commit
        world.app.worker.wake(WakeUp(Caller().ref("b")))
        return commit(writes)

    world.store.commit = rival_first
    world.app.worker.wake(WakeUp(Caller().ref("a")))
    assert world.history("a") + world.history("b") == ["09:00 quota", "09:00 succeeded"]


def starts(world):
    """The second of each handler's call."""
    began = parse_time(START)
    return [(job.deadline - timedelta(minutes=5) - began).seconds for job in world.runner.jobs]


def test_a_rate_holds_in_every_window_and_wastes_none(any_world):
    world = any_world
    pool(world, None, rate="2/10s")
    add(world, "a")
    world.run_for("7s")
    add(world, "b", "c", "d", "e", schedule="every 1h")
    world.run_for("1s")
    assert counts(world) == (0, 3)
    assert world.runs("e")[0]["waitingFor"]["name"] == "llm"
    world.run_for("30s")
    assert starts(world) == [0, 7, 10, 17, 20]


def test_a_rate_and_a_size_both_hold_and_priority_decides(world):
    pool(world, 1, rate="2/m")
    add(world, "a")
    [first] = world.claims()
    add(world, "b", priority="high")
    add(world, "c")
    assert world.claims() == []
    assert one_by_one(world, [first]) == ["b"]
    add(world, "urgent", priority="urgent")
    world.run_for("59s")
    assert len(world.runner.jobs) == 2
    world.advance("1s")
    assert ids(running := world.claims()) == ["urgent"]
    assert one_by_one(world, running) == ["c"]


def test_an_import_brings_the_starts_of_the_rates_window(world):
    pool(world, None, rate="2/10s")
    add(world, "a", "b", "c")
    world.run_for("3s")
    there = World()
    there.advance("3s")
    there.call("POST", "/import", {"items": world.items("/export", limit=2)})
    there.run_for("6s")
    assert there.runner.jobs == []
    there.run_for("1s")
    assert len(there.runner.jobs) == 1


def test_a_retry_counts_as_a_start(world):
    pool(world, None, rate="1 per minute")
    add(world, "a")
    world.runner.script.append(TRY_AGAIN)
    world.run_for("5m")
    assert starts(world) == [0, 60]


def test_a_run_that_waits_for_a_rate_holds_none_of_its_users_places(world):
    pool(world, None, rate="1/h")
    world.call("PATCH", "/users/default/limits", {"maxConcurrentRuns": 1})
    add(world, "a", "b")
    world.tick()
    add(world, "free", pool=None)
    world.tick()
    assert [job.action_id for job in world.runner.jobs] == ["a", "free"]


def test_the_line_moves_on_time_when_its_first_run_is_cancelled(world):
    pool(world, None, rate="1/10s")
    add(world, "a")
    add(world, "b", priority="high")
    add(world, "c", priority="low")
    world.tick()
    world.call("POST", f"/actions/b/runs/{world.runs('b')[0]['id']}/cancel")
    world.run_for("2m")
    assert starts(world) == [0, 10]


def test_a_higher_rate_starts_waiting_runs_and_a_lower_one_takes_back_their_turns(world):
    pool(world, None, rate="1/h")
    add(world, "a", "b", "c")
    world.tick()
    pool(world, None, rate="3/h")
    pool(world, None, rate="2/h")
    world.run_for("2h")
    assert starts(world) == [0, 0, 3600]


@pytest.mark.parametrize("rate", ["100", "0/m", "-1/m", "1.5/m", "5/0s", "5/2d", "5/month", 7])
def test_a_bad_rate_is_refused(world, rate):
    assert world.refused("PUT", "/pools/llm", {"rate": rate})["field"] == "rate"


def test_a_pool_needs_a_limit(world):
    pool(world, None, rate="1/s")
    assert world.refused("PATCH", "/pools/llm", {"rate": None})["field"] == "concurrency"
