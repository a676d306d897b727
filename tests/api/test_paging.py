"""A page costs a page, and a whole list costs about as much as its items."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from operator import length_hint

import pytest

from rota import TryAgain
from rota.contract.runs import CallView
from rota.core.entities.step import Step
from rota.core.entities.transcript import CallRecord, Returned, Said, Usage
from tests.support.durable import runs
from tests.support.world import World

__all__ = ["runs"]


@pytest.fixture
def read(runs, monkeypatch):
    """The items that the store has given."""
    items, store = [], runs.world.store

    def counting(real):
        return lambda *given, **named: items.extend(found := real(*given, **named)) or found

    for method in ("get", "page"):
        monkeypatch.setattr(store, method, counting(getattr(store, method)))
    return items


def counted(ctx, numbers):
    for number in numbers:
        ctx.step("count", int, number)


def results(runs):
    return [step["result"] for step in runs.world.items(runs.path("steps"), limit=70)]


@pytest.mark.parametrize("waits", [False, True])
def test_any_page_of_a_long_runs_steps_reads_about_a_page(runs, read, waits):
    runs.start(lambda ctx: counted(ctx, range(850)) or (waits and ctx.wait_for("go")))
    path, page, seen = runs.path("steps"), {"next": ""}, []
    while page["next"] is not None:
        # As if each page came from another server.
        runs.world.app.operations.open_lists.clear()
        read.clear()
        page = runs.world.call("GET", path, limit=70, cursor=page["next"])
        seen += [step["result"] for step in page["items"]]
        assert len(read) < 420
    assert seen == [*range(850), *[None] * waits]


def test_a_long_runs_steps_are_all_listed_at_any_moment(runs):
    def handler(ctx):
        counted(ctx, range(230))
        ctx.sleep("1h")
        counted(ctx, range(230, 240))
        midway.append(results(runs))
        if ctx.attempt == 1:
            raise TryAgain
        counted(ctx, range(240, 420))

    midway = []
    runs.start(handler)
    assert runs.after("1d")["status"] == "succeeded"
    assert midway == [[*range(230), None, *range(230, 240)]] * 2
    assert results(runs) == [*range(230), None, *range(230, 420)]
    assert runs.rerun()["rerunOf"]
    assert results(runs) == [*range(230), None, *range(230, 420)]


def test_a_step_that_began_in_two_attempts_is_listed_once_where_it_began_last(runs):
    def outer(ctx):
        counted(ctx, range(250))
        if ctx.attempt == 1:
            raise SystemExit
        return "outer"

    def handler(ctx):
        with suppress(SystemExit):
            ctx.step("outer", outer, ctx)
            with ThreadPoolExecutor(8) as pool:
                return len(list(pool.map(lambda n: ctx.step("many", int, n), range(250, 450))))
        raise TryAgain

    runs.start(handler)
    assert runs.after("1h")["result"] == 200
    listed = results(runs)
    assert (listed[:251], sorted(listed[251:])) == ([*range(250), "outer"], [*range(250, 450)])


def test_the_first_page_of_children_does_not_read_all_later_steps(runs, read):
    def handler(ctx):
        ctx.map("echo", [{}] * 100)
        counted(ctx, range(450))

    runs.start(handler)
    assert runs.after("1m")["status"] == "succeeded"
    path = runs.path("children")
    read.clear()
    assert len(runs.world.call("GET", path, limit=2)["items"]) == 2
    assert len(read) < 320


def step(name, *numbers, prompt=(), result="null"):
    made = {"model": "m", "at": datetime(2027, 1, 4, tzinfo=UTC), "usage": Usage()}
    calls = tuple(CallRecord(id=str(n), number=n, prompt=prompt, **made) for n in numbers)
    return Step(name=name, order=1, started_at=made["at"], calls=calls, result=result)


def test_a_transcript_reads_only_the_steps_that_its_next_call_needs():
    asks = step("asks", 4, prompt=(Returned.of('"rain"', "t"),))
    tool, gap = step("tool", result='"rain"'), step("after a lost call", 7)
    steps = iter(
        [step("outer", 2), step("inner", 1), step("next", 3), asks, tool, gap, step("x", 6)]
    )
    calls = [(each, length_hint(steps)) for each in CallView.all_of(steps)]
    assert calls[3][0].prompt == [Said("tool", "rain", answers="t")]
    seen = [(each.step, unread) for each, unread in calls]
    assert seen == [("inner", 5), ("outer", 5), ("next", 4), ("asks", 2), ("x", 0), (gap.name, 0)]


@pytest.mark.parametrize("path", ["/runs", "/agenda", "/export"])
def test_a_list_over_all_actions_does_not_read_them_for_each_page(runs, read, path):
    world = runs.world
    for number in range(30):
        world.create(f"a{number}", {"cron": "0 9 * * *"})
    world.tick()
    read.clear()
    whole, at_once = world.items(path, limit=1000), len(read)
    assert len(whole) >= 30
    read.clear()
    assert world.items(path, limit=2) == whole
    assert len(read) <= 3 * at_once


def test_an_open_list_serves_only_the_same_request_and_not_for_long():
    world = World()
    for name in "abcd":
        world.create(name, {"cron": "0 10 * * *"})

    def third(**query):
        page = {"next": ""}
        for _ in range(2):
            page = world.call("GET", "/agenda", limit=1, cursor=page["next"])
        return lambda: world.call("GET", "/agenda", limit=1, cursor=page["next"], **query)["items"]

    assert [each["actionId"] for each in third(action="d")()] == ["d"]
    later = third()
    world.call("DELETE", "/actions/c")
    world.advance("11s")
    assert [each["actionId"] for each in later()] == ["d"]
