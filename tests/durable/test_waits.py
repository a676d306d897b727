"""A waiting run holds no worker, says what it waits for, and misses nothing that comes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from rota import TryAgain
from rota.sdk.context import runtime_of
from rota.storage.steps import StoredSteps
from rota.timing import parse_time
from tests.support.durable import Calls, Runs, runs
from tests.support.stores import any_world

__all__ = ["any_world", "runs"]


def test_a_sleep_is_pending_uses_no_attempt_and_wakes_on_time(any_world):
    runs, paid = Runs(any_world), Calls()

    def handler(ctx):
        ctx.step("before", paid, 1)
        ctx.sleep("3d")
        ctx.sleep_until(ctx.slot + timedelta(days=4))
        ctx.sleep_until("2020-01-01")

    run = runs.start(handler, max_attempts=1)
    assert (run["status"], run["waitingFor"]["kind"]) == ("pending", "sleep")
    assert run["waitingFor"]["until"] == "2027-01-07T09:00:00Z"
    run = runs.after("5d")
    assert (run["status"], run["attempts"], run["waitingFor"]) == ("succeeded", 1, None)
    assert (run["finishedAt"], paid, len(any_world.runner.jobs)) == ("2027-01-08T09:00:00Z", [1], 3)


def turns(count, gap):
    def handler(ctx):
        for number in range(count):
            ctx.step("turn", str, number)
            ctx.sleep(gap)

    return handler


@pytest.mark.parametrize(
    ("count", "gap", "invocations"),
    [
        (100, 0.0105, 1),
        (3, 1, 4),
        # From 50 saved steps on, a replay would cost more than this sleep.
        (40, 0.6, 25),
    ],
)
def test_a_sleep_that_is_cheaper_than_a_replay_keeps_its_worker(runs, count, gap, invocations):
    began = runs.world.clock.now()
    runs.start(turns(count, gap))
    run = runs.after("10m")
    assert (run["status"], len(runs.world.runner.jobs)) == ("succeeded", invocations)
    assert parse_time(run["finishedAt"]) >= began + timedelta(seconds=int(count * gap))


def test_short_sleeps_never_run_into_the_timeout(runs):
    runs.start(lambda ctx: len([ctx.sleep(0.4) for _ in range(50)]), timeout="10s")
    assert (runs.after("1m")["result"], len(runs.world.runner.jobs)) == (50, 4)


def test_a_cancel_ends_a_run_among_its_short_sleeps(runs):
    def handler(ctx):
        runs.world.call("POST", runs.path("cancel"))
        ctx.sleep(0.4)
        went_on.append(True)

    went_on = []
    assert (runs.start(handler)["status"], went_on) == ("cancelled", [])


def test_tasks_sleep_side_by_side_however_short_their_sleeps(runs):
    async def nap(ctx, number):
        ctx.sleep(0.4 + number / 1000)

    async def handler(ctx):
        await asyncio.gather(*(nap(ctx, number) for number in range(20)))

    runs.start(handler)
    assert runs.after("1m")["finishedAt"] == "2027-01-04T09:00:00Z"


def test_a_sleep_whose_length_changes_at_each_replay_still_ends(runs):
    def handler(ctx):
        for _ in range(3):
            ctx.sleep_until(ctx.now() + timedelta(hours=1))

    runs.start(handler)
    assert runs.after("1d")["finishedAt"] == "2027-01-04T12:00:00Z"


def test_a_sleep_of_nothing_does_not_take_the_place_of_the_next(runs):
    def handler(ctx):
        for hours in range(3):
            ctx.sleep(hours * 3600)

    runs.start(handler)
    assert runs.after("1d")["finishedAt"] == "2027-01-04T12:00:00Z"


def test_a_sleep_until_a_time_in_words_is_fixed_once_in_the_schedules_zone(runs):
    def handler(ctx):
        ctx.sleep_until("today at 8am")
        ctx.sleep_until("tomorrow at 7am")

    runs.start(handler, timezone="Europe/Berlin")
    assert runs.after("5d")["finishedAt"] == "2027-01-05T06:00:00Z"


def test_the_open_wait_of_an_ended_run_is_unfinished(runs):
    runs.start(lambda ctx: [ctx.sleep(90.5), ctx.sleep("1h")])
    runs.after("2m")
    runs.world.call("POST", runs.path("cancel"))
    runs.after("2h")
    shown = [(step["status"], step["durationSeconds"]) for step in runs.steps()]
    assert shown == [("finished", 90.5), ("unfinished", None)]


def test_a_deploy_that_moves_a_sleep_does_not_restart_it(runs):
    runs.start(lambda ctx: ctx.sleep("2h"))
    runs.after("1h")
    runs.deploy(lambda ctx: [ctx.step("new", int), ctx.sleep("2h")])
    assert runs.after("1d")["finishedAt"] == "2027-01-04T11:00:00Z"


def test_a_handler_that_swallows_the_suspension_still_suspends_and_does_no_more(runs):
    sent = Calls()

    def ask(ctx):
        with suppress(BaseException):
            return bool(ctx.approval("Send?"))
        return "swallowed"

    def handler(ctx):
        answer = None
        with suppress(BaseException):
            answer = ctx.step("ask", ask, ctx)
        with suppress(BaseException):
            ctx.step("send", sent, answer)
        return "done"

    assert (runs.start(handler)["status"], sent) == ("pending", [])
    runs.answer("approve")
    assert (runs.after("1s")["result"], sent) == ("done", [True])


@pytest.mark.parametrize("how", ["gather", "group", "own loop"])
def test_tasks_under_way_finish_and_are_saved_before_the_run_sleeps(runs, how):
    paid = Calls()

    async def slow():
        for _ in range(20):
            await asyncio.sleep(0)
        return paid("slow")

    async def both(ctx):
        async def nap():
            await asyncio.sleep(0)
            ctx.sleep("1h")

        if how == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(each) for each in (ctx.step("slow", slow), nap())]
            return tasks[0].result()
        return (await asyncio.gather(ctx.step("slow", slow), nap()))[0]

    runs.start((lambda ctx: asyncio.run(both(ctx))) if how == "own loop" else both)
    assert [each["name"] for each in runs.steps()] == ["slow", "sleep"]
    assert (runs.after("1h")["result"], paid) == ("slow", ["slow"])


def test_a_thread_under_way_finishes_and_is_saved_before_the_run_sleeps(runs):
    paid, began, unwound = Calls(), threading.Event(), threading.Event()

    def slow():
        began.set()
        unwound.wait()
        return paid("slow")

    def handler(ctx):
        future = ThreadPoolExecutor().submit(ctx.step, "slow", slow)
        began.wait()
        try:
            ctx.sleep("1h")
        finally:
            unwound.set()
        return future.result()

    runs.start(handler)
    assert (runs.after("1h")["result"], paid) == ("slow", ["slow"])


def test_an_approval_is_listed_answered_once_and_records_who(any_world):
    runs, world = Runs(any_world), any_world

    def handler(ctx):
        first, second = ctx.approval("Send?", data=[1], timeout="2d"), ctx.approval("Sure?")
        return [first.approved, first.note, first.by, first.timed_out, bool(second)]

    run = runs.start(handler)
    (approval,) = world.items("/approvals")
    assert (
        approval | {"runId": run["id"], "actionId": "a", "question": "Send?", "data": [1]}
        == approval
    )
    assert approval["until"] == run["waitingFor"]["until"] == "2027-01-06T09:00:00Z"
    path = f"/approvals/{approval['id']}"
    answered = world.call("POST", f"{path}/approve", {"note": "Go"})
    assert runs.after("1s")["waitingFor"]["question"] == "Sure?"
    # A double click approves nothing more.
    assert world.call("POST", f"{path}/approve") == answered
    assert "approved by dana" in world.refused("POST", f"{path}/reject")["message"]
    assert runs.after("1s")["status"] == "pending"
    runs.answer("reject")
    assert runs.after("1s")["result"] == [True, "Go", "dana", False, False]
    assert world.items("/approvals") == []


def test_an_approval_times_out_as_no_and_then_takes_no_answer(runs):
    def handler(ctx):
        answer = ctx.approval("Send?", timeout="1h")
        ctx.sleep("1h")
        return [bool(answer), answer.timed_out]

    path = f"/approvals/{runs.start(handler)['waitingFor']['approvalId']}/approve"
    runs.world.advance("1h")
    assert runs.world.items("/approvals") == []
    assert runs.world.refused("POST", path)["code"] == "approval_closed"
    runs.world.tick()
    assert "timed out" in runs.world.refused("POST", path)["message"]
    assert runs.after("1h")["result"] == [False, True]


def test_an_answer_that_beats_its_timeout_to_the_item_stands(runs):
    def handler(ctx):
        if len(runs.world.runner.jobs) == 2:
            # The handler has read its steps. The answer comes from a clock a moment behind.
            assert runtime_of(ctx).steps.saved
            runs.world.clock.time -= timedelta(seconds=1)
            runs.answer("approve")
            runs.world.advance("1s")
        return bool(ctx.approval("Send?", timeout="1h"))

    runs.start(handler)
    assert runs.after("1h")["result"] is True


def test_each_approval_is_told_once_with_how_to_answer(runs, monkeypatch):
    told = []
    monkeypatch.setattr("rota.delivery.send", lambda message, *_: told.append(message))

    async def handler(ctx):
        async def ask(question):
            return bool(ctx.approval(question))

        return await asyncio.gather(*(ctx.step("ask", ask, each) for each in ("*One*?", "Two?")))

    run = runs.start(handler, notify=[{"email": "ops@example.com"}])
    first, second = sorted(runs.world.items("/approvals"), key=lambda each: each["question"])
    assert run["waitingFor"]["others"] == 1
    for approval, verdict in ((second, "reject"), (first, "approve")):
        runs.world.call("POST", f"/approvals/{approval['id']}/{verdict}")
        runs.after("1s")
    (notice,) = told
    assert (runs.run["result"], notice.title) == ([True, False], "a needs approval")
    assert r"\*One\*" in notice.markdown
    assert all(f"rota approve {each['id']}" in notice.markdown for each in (first, second))


@pytest.mark.parametrize("event", ["signal", "answer"])
def test_what_comes_as_the_run_goes_to_sleep_is_not_missed(any_world, event):
    runs = Runs(any_world)

    def handler(ctx):
        try:
            return ctx.wait_for("go") if event == "signal" else bool(ctx.approval("Go?"))
        except BaseException:
            runs.signal("go", True) if event == "signal" else runs.answer("approve")
            raise

    assert runs.start(handler)["result"] is True


def test_a_signal_that_comes_just_before_its_timeout_is_taken(runs, monkeypatch):
    real = StoredSteps.save

    def slow_save(self, path, step):
        if step.finished_at is None:
            runs.signal("go", "in time")
            runs.world.advance("11s")
        return real(self, path, step)

    monkeypatch.setattr(StoredSteps, "save", slow_save)
    assert runs.start(lambda ctx: ctx.wait_for("go", timeout="10s"))["result"] == "in time"


def test_a_signal_that_a_stale_attempt_takes_still_ends_the_wait(runs):
    world = runs.world

    def handler(ctx):
        try:
            return ctx.wait_for("go")
        except BaseException:
            runs.signal("go", True)
            stale = StoredSteps(
                world.app.operations.ledger.records, runtime_of(ctx).job, timedelta(days=1)
            )
            assert stale.take_signal(*stale.load().popitem())
            raise

    assert runs.start(handler)["result"] is True


def test_signals_are_kept_in_order_and_each_goes_to_one_wait(any_world):
    runs = Runs(any_world)

    def handler(ctx):
        ctx.sleep("1h")
        return [ctx.wait_for("reply", timeout="1d") for _ in range(4)]

    runs.start(handler)
    for name, data, key in [
        ("reply", 1, "k"),
        ("reply", 1, "k"),
        ("other", 0, None),
        ("reply", 2, None),
    ]:
        runs.signal(name, data, idempotencyKey=key)
    assert len(any_world.runner.jobs) == 1
    assert (
        runs.after("2h")["waitingFor"] | {"kind": "signal", "name": "reply"}
        == runs.run["waitingFor"]
    )
    runs.signal("reply", {"n": 3})
    assert runs.after("2d")["result"] == [1, 2, {"n": 3}, None]
    assert any_world.refused("POST", runs.path("signals/reply"))["code"] == "run_ended"


def test_unread_signals_have_a_limit(runs, monkeypatch):
    monkeypatch.setattr("rota.operations.durable.MAX_UNREAD_SIGNALS", 1)
    runs.start(lambda ctx: ctx.sleep("1h"))
    runs.signal("a", 1)
    assert runs.world.refused("POST", runs.path("signals/b"))["code"] == "too_many_signals"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_poll_is_one_step_however_many_looks_it_takes(runs, is_async):
    looks = []

    def look():
        looks.append(1)
        return 0 if len(looks) == 50 else None

    async def look_later():
        return look()

    async def handler(ctx):
        seen = ctx.poll("export", look_later if is_async else look, every="30s", timeout="1h")
        seen = await seen if is_async else seen
        ctx.sleep(1)
        return seen

    assert runs.start(handler)["waitingFor"]["nextLookAt"] == "2027-01-04T09:00:30Z"
    assert (runs.after("1h")["result"], len(looks)) == (0, 50)
    assert [each["name"] for each in runs.steps()] == ["export", "sleep"]


def test_a_poll_times_out_the_same_on_replay_and_steps_in_its_look_are_fresh(runs):
    looks = Calls()

    def handler(ctx):
        for _ in range(2):
            with suppress(TimeoutError):
                ctx.poll("export", lambda: ctx.step("ask", looks), every="40s", timeout="1m")
        ctx.poll("last", lambda: None, timeout=0)

    runs.start(handler)
    run = runs.after("1h")
    assert (run["finishedAt"], len(looks)) == ("2027-01-04T09:02:00Z", 6)
    assert run["error"].startswith("TimeoutError: poll 'last' saw nothing")


def test_max_duration_bounds_the_whole_run_and_an_edit_cannot_lengthen_it(runs):
    runs.start(lambda ctx: ctx.approval("Send?"), max_duration="2d")
    runs.world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": {"max_duration": "9d"}}})
    run = runs.after("9d")
    assert (run["status"], run["finishedAt"]) == ("timed_out", "2027-01-06T09:00:00Z")
    assert "max_duration of 2d, waiting for its approval" in run["error"]
    assert runs.world.items("/approvals") == []


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/actions/a/runs/{run}/cancel", "cancelled"),
        ("DELETE", "/actions/a", "cancelled"),
        ("POST", "/grants/{grant}/revoke", "failed"),
        ("DELETE", "/grants/{grant}", "failed"),
    ],
)
def test_a_waiting_run_can_be_cancelled_deleted_or_revoked(runs, method, path, status):
    world, run = runs.world, runs.start(lambda ctx: ctx.approval("Send?"))
    world.call(method, path.format(run=run["id"], grant=world.action()["grantId"]))
    assert world.items("/actions/a/runs", deleted=True)[0]["status"] == status
    assert world.items("/approvals") == []
    world.refused("POST", f"/approvals/{run['waitingFor']['approvalId']}/approve")
    world.run_for("40d")
    assert len(world.runner.jobs) == 1


def test_a_grant_is_checked_at_each_resumption(runs):
    world = runs.world
    world.call("POST", "/grants", {"id": "g", "scopes": ["run:*"], "expiresAt": "2027-01-05"})
    runs.start(lambda ctx: ctx.sleep("3d"))
    world.call("PATCH", "/actions/a", {"grantId": "g"})
    run = runs.after("3d")
    assert (run["status"], len(world.runner.jobs)) == ("failed", 1)
    assert "grant g expired" in run["error"]


@pytest.fixture
def held_by_its_agent(runs):
    """A run whose sleep has ended while its agent is paused."""
    runs.world.call("POST", "/agents", {"id": "scout"})
    runs.start(lambda ctx: ctx.sleep("1h"), max_duration="3h")
    runs.world.call("PATCH", "/actions/a", {"agentId": "scout"})
    runs.world.call("PATCH", "/agents/scout", {"status": "paused"})
    run = runs.after("2h")
    assert (run["status"], len(runs.world.runner.jobs)) == ("pending", 1)
    return run


def test_a_run_goes_on_within_five_minutes_of_its_agent(runs, held_by_its_agent):
    runs.world.call("PATCH", "/agents/scout", {"status": "active"})
    run = runs.after("5m")
    assert (run["status"], run["attempts"]) == ("succeeded", 1)


def test_a_run_waits_for_its_agent_no_longer_than_max_duration(runs, held_by_its_agent):
    run = runs.after("1d")
    assert (run["status"], run["finishedAt"]) == ("timed_out", "2027-01-04T12:00:00Z")


def test_a_run_that_waits_for_its_agent_can_be_cancelled(runs, held_by_its_agent):
    runs.world.call("POST", f"/actions/a/runs/{held_by_its_agent['id']}/cancel")
    assert runs.world.runs()[0]["status"] == "cancelled"


def test_a_waiting_run_is_active_for_the_overlap_policy_and_counted_once(runs):
    world = runs.world
    world.call("PUT", "/users/default/limits", {"maxRunsPerDay": 2})
    runs.deploy(lambda ctx: [ctx.sleep("50s") for _ in range(3)])
    world.create(type="durable")
    world.run_for("5m40s")
    assert world.history() == [
        "09:00 succeeded",
        "09:01 overlap x2",
        "09:03 succeeded",
        "09:04 overlap x2",
    ]


def test_a_cancel_lets_a_poll_stop_what_it_follows(runs):
    stopped, world = Calls(), runs.world
    runs.start(lambda ctx: ctx.poll("job", lambda: None, "1h", on_cancel=stopped))
    world.call("POST", runs.path("cancel"))
    world.tick("5m")
    assert (runs.run["status"], len(stopped)) == ("cancelled", 1)


def test_a_run_in_mid_sleep_survives_export_and_import_and_goes_with_its_user(runs, any_world):
    paid = Calls()

    def handler(ctx):
        ctx.step("before", paid, 1)
        ctx.sleep("1d")
        return [ctx.wait_for("reply"), bool(ctx.approval("Send?"))]

    runs.start(handler)
    runs.signal("reply", "hi")
    moved = Runs(any_world)
    any_world.call("POST", "/import", {"items": runs.world.items("/export")})
    moved.after("1d")
    moved.answer("approve")
    assert (moved.after("1s")["result"], paid) == (["hi", True], [1])
    runs.after("1d")
    runs.world.call("DELETE", "/users/default")
    assert runs.world.store._execute("SELECT pk FROM items WHERE pk != 'executor'") == []


def test_an_action_whose_retry_waits_no_longer_shows_the_attempt_that_failed(runs):
    def handler(ctx):
        if ctx.attempt == 1:
            raise TryAgain
        ctx.sleep("1h")

    runs.start(handler)
    shown = [runs.world.call("GET", "/actions/a")["lastRunStatus"]]
    for wait in ("1m", "1h"):
        runs.after(wait)
        shown.append(runs.world.call("GET", "/actions/a")["lastRunStatus"])
    assert shown == ["failed", "pending", "succeeded"]


def test_a_step_gathered_with_a_wait_goes_its_own_way(runs):
    sent = Calls()

    async def handler(ctx):
        async def ask():
            return bool(ctx.approval("Go?"))

        async def remind():
            for hour in (1, 2):
                ctx.sleep("1h")
                ctx.step("send", sent, hour)

        return await asyncio.gather(ask(), ctx.step("remind", remind))

    runs.start(handler)
    assert (runs.after("3h")["waitingFor"]["kind"], sent) == ("approval", [1, 2])
    runs.answer("approve")
    assert (runs.after("1s")["result"], sent) == ([True, None], [1, 2])
