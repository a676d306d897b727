"""A saved step is never run again, and no call is handed another's result."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from urllib.parse import quote

import pytest
from pydantic import BaseModel

from rota import TryAgain
from rota.core.errors import Unavailable
from rota.sdk.context import runtime_of
from tests.support.durable import Calls, Runs, runs
from tests.support.stores import any_world

__all__ = ["any_world", "runs"]


def once_more(ctx):
    if ctx.attempt == 1:
        raise TryAgain


def test_a_retry_replays_saved_steps_and_runs_the_one_that_raised(any_world):
    runs, paid, keys = Runs(any_world), Calls(), []

    def handler(ctx):
        def flaky():
            keys.append(ctx.step_key)
            once_more(ctx)

        results = [ctx.step("pay", paid, n) for n in (1, 2, 1)]
        ctx.step("flaky", flaky)
        return results

    runs.start(handler)
    assert (runs.after("1m")["result"], paid) == ([1, 2, 1], [1, 2, 1])
    assert len(keys) == 2
    assert keys[0] == keys[1]
    assert [(each["name"], each["result"]) for each in runs.steps()] == [
        *[("pay", 1), ("pay", 2), ("pay", 1)],
        ("flaky", None),
    ]


def test_order_does_not_matter_and_changed_arguments_are_warned_of(runs, caplog):
    paid = Calls()

    def handler(ctx):
        results = {n: ctx.step("pay", paid, n) for n in ("abc", "cab")[ctx.attempt - 1]}
        ctx.step("stamp", paid, ctx.attempt)
        once_more(ctx)
        return results

    runs.start(handler)
    assert runs.after("1m")["result"] == {"a": "a", "b": "b", "c": "c"}
    assert paid == ["a", "b", "c", 1, 2]
    assert "'stamp' ran again with other arguments" in caplog.text
    assert "'pay'" not in caplog.text


def test_a_step_that_raises_gives_its_count_back(runs):
    tries = []

    def shaky():
        tries.append(1)
        return 1 / (len(tries) - 1)

    def handler(ctx):
        try:
            result = ctx.step("shaky", shaky)
        except ZeroDivisionError:
            result = ctx.step("shaky", shaky)
        once_more(ctx)
        return result

    runs.start(handler)
    assert (runs.after("1m")["result"], len(tries)) == (1, 2)


class Lead(BaseModel):
    name: str
    at: datetime


@dataclass
class Point:
    x: int


def test_a_result_has_its_declared_type_on_the_first_run_and_on_replay(runs):
    seen, lead = [], Lead(name="é", at=datetime(2027, 1, 1, 0, 0, 0, 5, UTC))

    def leads() -> list[Lead]:
        return [lead]

    def point() -> "tuple[Point, set[int]]":
        return Point(1), {2}

    def handler(ctx):
        seen.append([ctx.step("a", leads), ctx.step("b", point), ctx.step("c", lambda: {1: (2,)})])
        once_more(ctx)

    runs.start(handler)
    runs.after("1m")
    assert seen == [[[lead], (Point(1), {2}), {"1": [2]}]] * 2


def wrong() -> int:
    return "many"


def opaque() -> threading.Thread:
    raise AssertionError("it is refused before it costs anything")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (object, "not JSON"),
        (lambda: {1}, "not JSON"),
        (lambda: float("nan"), "JSON cannot carry"),
        (lambda: "x" * 1000, "the limit is 999"),
        (wrong, "not of the declared type"),
        (opaque, "JSON cannot carry"),
    ],
)
def test_a_result_that_cannot_be_saved_fails_the_run_once_even_if_caught(
    runs, monkeypatch, function, cause
):
    monkeypatch.setattr("rota.durable.results.MAX_STEP_CHARACTERS", 999)

    def handler(ctx):
        try:
            ctx.step("fetch", function)
        except Exception:
            raise TryAgain from None

    run = runs.start(handler)
    assert (run["status"], run["attempts"]) == ("failed", 1)
    assert "step 'fetch'" in run["error"]
    assert cause in run["error"]


@pytest.mark.parametrize(("limit", "value"), [("MAX_STEPS", 3), ("MAX_CHARACTERS_OF_STEPS", 3)])
def test_a_run_past_a_limit_fails_naming_the_step(runs, monkeypatch, limit, value):
    monkeypatch.setattr(f"rota.durable.steps.{limit}", value)
    run = runs.start(lambda ctx: [ctx.step(f"s{n}", int, n) for n in range(9)])
    assert (run["status"], len(runs.steps())) == ("failed", 3)
    assert "step 's3' is past a run's limit of 3" in run["error"]


def test_a_result_larger_than_an_item_is_replayed_whole(any_world):
    runs, pages, page = Runs(any_world), [], "é" + Random(0).randbytes(400_000).hex()

    def handler(ctx):
        pages.append(ctx.step("fetch", lambda: f"{page}{ctx.attempt}"))
        once_more(ctx)

    runs.start(handler)
    runs.after("1m")
    assert pages == [f"{page}1"] * 2 == [runs.steps()[0]["result"]] * 2


def test_threads_and_tasks_each_get_their_own_result(runs):
    paid = Calls()

    async def slow(n):
        for _ in range(n):
            await asyncio.sleep(0)
        return paid(-n)

    async def handler(ctx):
        numbers = sorted(range(1, 21), reverse=ctx.attempt == 2)
        with ThreadPoolExecutor(8) as pool:
            threads = list(pool.map(lambda n: ctx.step("thread", paid, n), numbers))
        tasks = await asyncio.gather(*(ctx.step("task", slow, n) for n in numbers))
        wrapped = await ctx.step("wrapped", lambda: slow(99))
        once_more(ctx)
        return threads == numbers and tasks == [-n for n in numbers] and wrapped == -99

    runs.start(handler)
    assert (runs.after("1m")["result"], len(paid)) == (True, 41)


def test_the_first_write_wins_and_the_loser_takes_its_result(any_world):
    runs, world, seen = Runs(any_world), any_world, []

    def handler(ctx):
        def work():
            if ctx.attempt == 1:
                # This worker stalls until its lease has run out and another has done the step.
                world.run_for("2m")
            return ctx.attempt

        seen.append(ctx.step("work", work))

    runs.start(handler)
    assert seen == [2, 2]


def test_a_small_step_is_one_write_and_a_first_attempt_reads_none(runs, monkeypatch):
    requests, store = [], runs.world.store

    def handler(ctx):
        ctx.step("first", int)
        for name in ("get", "page", "commit"):
            real = getattr(store, name)
            counted = lambda *a, real=real, name=name, **k: (  # noqa: E731
                requests.append((name, a[0])) or real(*a, **k)
            )
            monkeypatch.setattr(store, name, counted)
        # The stand-in for the worker's line reads the store.
        monkeypatch.setattr(runtime_of(ctx).host, "stop_requested", bool)
        ctx.step("second", int)
        monkeypatch.undo()

    runs.start(handler)
    assert [(name, len(writes)) for name, writes in requests] == [("commit", 1)]


def test_a_save_outlasts_a_short_failure_of_the_store(runs, monkeypatch):
    paid, store = Calls(), runs.world.store

    def handler(ctx):
        ctx.step("first", int)
        real = store.commit

        def lose_the_reply(writes):
            monkeypatch.undo()
            real(writes)
            raise Unavailable("no reply")

        monkeypatch.setattr(store, "commit", lose_the_reply)
        return ctx.step("pay", paid, 7)

    assert (runs.start(handler)["result"], paid) == (7, [7])


def test_many_steps_outlast_the_timeout_on_one_attempt(runs):
    world, paid = runs.world, Calls()

    def work(n):
        world.advance("4s")
        return paid(n)

    runs.start(lambda ctx: [ctx.step("work", work, n) for n in range(9)], timeout="10s")
    run = runs.run
    assert (run["status"], run["attempts"], paid) == ("succeeded", 1, list(range(9)))
    assert len(world.runner.jobs) == 5


def test_a_run_keeps_its_config_and_input_from_its_first_step(runs):
    def handler(ctx):
        ctx.sleep("1h")
        return [ctx.config, ctx.input]

    runs.start(handler, config={"n": 1}, input={"i": 1})
    edit = {"taskConfig": {"n": 2, "schedule": {"input": {"i": 2}}}}
    runs.world.call("PATCH", "/actions/a", edit)
    run = runs.after("1h")
    assert (run["result"], run["input"]) == ([{"n": 1}, {"i": 1}], {"i": 1})


def test_no_secret_is_stored_yet_a_replay_has_it_even_after_rotation(runs, monkeypatch):
    monkeypatch.setenv("ROTA_SECRET_KEY", "old/s3cret")
    monkeypatch.setenv("ROTA_SECRET_OTHER", "never shown")
    paid, seen = Calls(), []

    def link(key):
        return paid({key: [f"a {key} b?k={quote(key, safe='')}", "[secret]", {"secret": "other"}]})

    def handler(ctx):
        seen.append(ctx.step("link", link, ctx.config["key"]))
        ctx.sleep("1h")

    runs.start(handler, config={"key": {"secret": "key"}})
    monkeypatch.setenv("ROTA_SECRET_KEY", "new/s3cret!")
    runs.after("1h")
    assert len(paid) == 1
    assert seen == [link("old/s3cret"), link("new/s3cret!")]
    assert "s3cret" not in str([runs.world.items("/export"), runs.steps()])


def test_a_preview_saves_nothing_and_waits_for_nothing(runs):
    def handler(ctx):
        if ctx.dry_run:
            ctx.sleep("1d")
            return [ctx.step("a", int, 1), bool(ctx.approval("Go?")), ctx.wait_for("reply")]
        return None

    runs.start(handler)
    runs.world.advance("1s")
    runs.world.call("POST", "/actions/a/trigger", {"dryRun": True})
    assert (runs.after("1s")["result"], runs.steps()) == ([1, False, None], [])


@pytest.mark.parametrize("how", ["pool", "thread"])
def test_a_thread_that_a_step_starts_is_inside_that_step(runs, how):
    paid = Calls()

    def handler(ctx):
        def work(who):
            assert ctx.step_key
            ctx.memory[who] = ctx.step("pay", lambda: paid(who))

        def body(who):
            if how == "pool":
                pool.submit(work, who).result()
            else:
                (thread := threading.Thread(target=work, args=[who])).start()
                thread.join()
            if who == "b":
                ctx.sleep("1m")

        # The pool's one thread serves both steps, and then the handler's top.
        with ThreadPoolExecutor(1) as pool:
            ctx.step("outer", body, "a")
            ctx.step("outer", body, "b")
            assert pool.submit(lambda: runtime_of(ctx).steps.scope.path).result() == ""
        return dict(ctx.memory)

    runs.start(handler)
    assert (runs.after("2m")["result"], paid) == ({"a": "a", "b": "b"}, ["a", "b"])


def test_try_again_keeps_its_meaning_in_a_task_group(runs):
    async def handler(ctx):
        async def flaky():
            once_more(ctx)

        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("flaky", flaky))

    runs.start(handler)
    assert (runs.after("1m")["status"], runs.run["attempts"]) == ("succeeded", 2)
