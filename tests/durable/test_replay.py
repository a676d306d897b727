"""A replay takes the path that the run took, and never guesses which saved step a call is."""

import asyncio
import json
import re
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email import message_from_string
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace

import httpx2
import pytest
from pydantic import BaseModel, ValidationError

import rota
from rota import TryAgain
from rota.durable.results import pack_error, unpack_error
from rota.testing import start
from tests.support.durable import Calls, runs

__all__ = ["runs"]


class Declined(Exception):
    def __init__(self, name, *, code):
        super().__init__(f"{name} was declined")
        self.code = code


def test_a_survived_failure_is_raised_again_and_the_next_call_keeps_its_own_result():
    tried = Calls()

    def pay(name):
        if tried(name) == "ann":
            raise Declined(name, code=51)
        return f"receipt of {name}"

    def handler(ctx):
        results = []
        for name in ("ann", "bo"):
            try:
                results.append(ctx.step("pay", lambda: pay(name)))  # noqa: B023
            except Declined as error:
                results.append([str(error), error.code])
        ctx.sleep("1h")
        return results

    run = start(handler, crash_after=True)
    assert (run.result, tried) == ([["ann was declined", 51], "receipt of bo"], ["ann", "bo"])
    assert run.steps[0].error == "Declined: ann was declined"


def test_a_fallback_is_replayed_as_it_went_even_by_a_rerun(runs):
    done = Calls()

    def card():
        if len(done) == 0:
            raise ConnectionError(done("card failed"))
        done("charged")

    def handler(ctx):
        try:
            ctx.step("card", card)
        except ConnectionError:
            ctx.step("invoice", done, "invoiced")
        ctx.sleep("1h")

    runs.start(handler)
    assert runs.after("2h")["status"] == runs.rerun()["status"] == "succeeded"
    assert done == ["card failed", "invoiced"]
    shown = [(step["status"], step["error"]) for step in runs.steps()[:2]]
    assert shown == [("failed", "ConnectionError: card failed"), ("finished", None)]
    runs.rerun(**{"from": "card"})
    assert done[-1] == "charged"


def wrapped(ctx, step):
    try:
        step()
    except ValueError as error:
        raise TryAgain from error


def cleaned_up(ctx, step):
    try:
        step()
    except ValueError:
        ctx.step("clean up", int)
        raise TryAgain from None


def nested(ctx, step):
    wrapped(ctx, lambda: ctx.step("outer", step))


def collected(ctx, step):
    errors = []
    try:
        step()
    except ValueError as error:
        errors.append(error)
    if errors:
        raise TryAgain from ExceptionGroup("some failed", errors)


@pytest.mark.parametrize("way", [wrapped, cleaned_up, nested, collected])
def test_a_failure_that_leads_to_the_attempts_end_is_run_again_with_its_key(way):
    keys = []

    def handler(ctx):
        def work():
            keys.append(ctx.step_key)
            if ctx.attempt == 1:
                raise ValueError

        way(ctx, lambda: ctx.step("work", work))

    assert (start(handler).status, len(keys), len(set(keys))) == ("succeeded", 2, 1)


def test_a_loop_of_tries_keeps_one_key_and_the_steps_inside_that_finished():
    keys, done = [], Calls()

    def handler(ctx):
        def flaky():
            keys.append(ctx.step_key)
            return 1 // (len(keys) // 3)

        def outer():
            return [ctx.step("first", done, "first"), ctx.step("flaky", flaky)]

        for tries in range(1, 9):
            try:
                result = ctx.step("outer", outer)
            except ZeroDivisionError:
                continue
            ctx.sleep("1h")
            return tries, result
        return None

    assert start(handler).result == [3, ["first", 1]]
    assert (len(keys), len(set(keys)), done) == (3, 1, ["first"])


@pytest.mark.parametrize("how", ["gather", "pool"])
def test_failures_beside_the_one_that_ends_the_attempt_are_run_again_too(runs, how):
    async def handler(ctx):
        def work(n):
            if ctx.attempt == 1:
                raise TryAgain
            return n

        async def soon(n):
            return work(n)

        if how == "gather":
            return await asyncio.gather(*(ctx.step("work", soon, n) for n in range(8)))
        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(ctx.step, "work", work, n) for n in range(8)]
        return [each.result() for each in futures]

    runs.start(handler)
    assert (runs.after("1h")["result"], runs.run["attempts"]) == (list(range(8)), 2)


def test_a_step_that_a_timeout_cancelled_is_cancelled_again():
    done = Calls()

    async def card():
        if not done("card") or len(done) == 1:
            await asyncio.Event().wait()

    async def handler(ctx):
        try:
            await asyncio.wait_for(ctx.step("card", card), 0.01)
        except TimeoutError:
            ctx.step("invoice", done, "invoice")
        ctx.sleep("1h")

    assert (start(handler).status, done) == ("succeeded", ["card", "invoice"])


def test_a_look_that_failed_and_was_survived_is_not_made_again():
    looks = Calls()

    def handler(ctx):
        try:
            seen = ctx.poll("job", lambda: 1 // (len(looks) + bool(looks("look")) - 1))
        except ZeroDivisionError:
            seen = "gave up"
        ctx.sleep("1h")
        return seen

    assert (start(handler).result, looks) == ("gave up", ["look"])


def http_error():
    response = httpx2.Response(
        429,
        json={"slow": 1},
        headers={"Retry-After": "7"},
        request=httpx2.Request("GET", "http://a/"),
    )
    response.raise_for_status()


def refused():
    code = HTTPStatus.GONE, date(2027, 1, 4), Decimal("1.10")
    raise Declined("ann", code=code) from TimeoutError()


class Price(BaseModel):
    cents: int


@pytest.mark.parametrize(
    ("raises", "kind", "reads"),
    [
        (lambda: {}["k"], KeyError, lambda e: e.args),
        (lambda: open("/nowhere/x"), FileNotFoundError, lambda e: (e.errno, e.filename)),  # noqa
        (lambda: json.loads("{"), json.JSONDecodeError, lambda e: e.pos),
        (lambda: b"\xff".decode(), ValueError, lambda e: None),
        (lambda: Price(cents="x"), ValidationError, lambda e: e.errors()[0]["loc"]),
        (http_error, httpx2.HTTPStatusError, lambda e: (e.response.status_code, e.response.json())),
        (http_error, httpx2.HTTPStatusError, lambda e: e.response.headers["Retry-After"]),
        (refused, Declined, lambda e: (e.code, type(e.__cause__))),
        (partial(exec, "raise ExceptionGroup('g', [KeyError(1)])"), ExceptionGroup, repr),
    ],
)
def test_a_failure_keeps_its_class_message_and_fields(raises, kind, reads):
    with pytest.raises(kind) as raised:
        raises()
    again = unpack_error(pack_error(raised.value))
    assert isinstance(again, kind)
    assert (str(again), reads(again)) == (str(raised.value), reads(raised.value))


def test_a_class_that_is_gone_is_a_step_failed_and_still_what_it_derived_from():
    text = pack_error(Declined("ann", code=1)).replace("Declined", "Gone")
    text = text.replace('"builtins:Exception"', '"builtins:LookupError"')
    again = unpack_error(text)
    assert isinstance(again, rota.StepFailed)
    assert isinstance(again, LookupError)
    assert str(again) == "ann was declined"


def test_no_secret_is_stored_in_a_failure(runs, monkeypatch):
    monkeypatch.setenv("ROTA_SECRET_KEY", "s3cret-key")

    def handler(ctx):
        try:
            ctx.step("call", lambda: int(ctx.config["key"]))
        except ValueError as error:
            ctx.sleep("1h")
            return "s3cret-key" in str(error)

    runs.start(handler, config={"key": {"secret": "key"}})
    assert runs.after("2h")["result"] is True
    assert "s3cret" not in str(runs.world.items("/export"))


class Customer:
    def __init__(self, name):
        self._name, self.lock, self.drafts = name, threading.Lock(), []

    def draft(self):
        self.drafts.append("one")
        return drafted(self._name)


class Slotted:
    __slots__ = ("name",)

    def __init__(self, name):
        self.name = name

    def __call__(self):
        return drafted(self.name)


@dataclass
class Account:
    holder: Customer


def row_of(name):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    return db.execute("select ?", [name]).fetchone()


drafted = Calls()
WAYS = {
    "bound": lambda ctx, name: ctx.step("draft", Customer(name).draft),
    "argument": lambda ctx, name: ctx.step("draft", Customer.draft, Customer(name)),
    "closure": lambda ctx, name: ctx.step("draft", lambda: drafted(name)),
    "default": lambda ctx, name: ctx.step("draft", lambda name=name: drafted(name)),
    "callable": lambda ctx, name: ctx.step("draft", Slotted(name)),
    "partial": lambda ctx, name: ctx.step("draft", partial(drafted, name)),
    "deep": lambda ctx, name: ctx.step(
        "draft", lambda each: each[0].holder.draft(), [Account(Customer(name))]
    ),
    "namespace": lambda ctx, name: ctx.step(
        "draft", lambda each: drafted(each.name), SimpleNamespace(name=name)
    ),
    "row": lambda ctx, name: ctx.step("draft", lambda row: drafted(row[0]), row_of(name)),
    "match": lambda ctx, name: ctx.step("draft", lambda m: drafted(m[0]), re.match(".", name)),
    "mail": lambda ctx, name: ctx.step(
        "draft", lambda mail: drafted(mail["To"]), message_from_string(f"To: {name}")
    ),
    "emptied": lambda ctx, name: ctx.step("draft", lambda batch: drafted(batch.pop()), [name]),
    "poll": lambda ctx, name: ctx.poll("draft", lambda: drafted(name)),
}


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_calls_in_another_order_each_get_their_own_result(way, crash):
    drafted.clear()
    orders = iter(["abc", "cab", "bca", "cba", "acb", "bac"])

    def handler(ctx):
        results = {name: WAYS[way](ctx, name) for name in next(orders)}
        ctx.sleep("1h")
        return results

    assert start(handler, crash_after=crash).result == {name: name for name in "abc"}
    assert sorted(drafted) == ["a", "b", "c"]


def test_the_step_in_flight_keeps_its_key_in_any_order_and_shares_it_with_none():
    keys = {}

    def handler(ctx):
        def pay(name):
            assert keys.setdefault(name, ctx.step_key) == ctx.step_key
            if name == "b" and ctx.attempt == 1:
                raise TryAgain

        for name in ("abc", "cab")[ctx.attempt - 1]:
            ctx.step("pay", lambda: pay(name))  # noqa: B023

    assert (start(handler).status, len(set(keys.values()))) == ("succeeded", 3)


def test_functions_of_one_name_side_by_side_keep_their_own_results():
    def first():
        return 1

    def second():
        return 2

    def handler(ctx):
        functions = [first, second][:: -1 if ctx.attempt > 1 else 1]
        results = {each.__name__: ctx.step("get", each) for each in functions}
        if ctx.attempt == 1:
            raise TryAgain
        return results

    assert start(handler).result == {"first": 1, "second": 2}


class Shuffled(set):
    turns = 0

    def __iter__(self):
        Shuffled.turns += 1
        return iter(sorted(set.__iter__(self), reverse=Shuffled.turns % 2))


def test_a_loop_over_a_set_may_wait_midway():
    done, names = Calls(), Shuffled({"ann", "bo", "cy"})

    def handler(ctx):
        for name in names:
            ctx.step("send", done, ctx.step("draft", lambda: f"Dear {name}"))  # noqa: B023
            ctx.sleep("1h")

    assert start(handler).status == "succeeded"
    assert sorted(done) == ["Dear ann", "Dear bo", "Dear cy"]


class Client:
    def __init__(self):
        self.calls, self.log, self.made_at = 0, [], time.time()
        self.db, self.http = sqlite3.connect(":memory:", check_same_thread=False), httpx2.Timeout(1)

    def get(self, n):
        self.calls += 1
        self.log.append(n)
        return drafted(n)


SHARED = Client()
CUSTOMERS = [Customer("a"), Customer("b")]


def local_client(ctx):
    client = Client()
    return [ctx.step("get", client.get, n) for n in (1, 1, 2)]


def shared_client(ctx):
    SHARED.calls += 1
    return [ctx.step("get", Client.get, SHARED, n) for n in (1, 1, 2)]


def lasting_objects(ctx):
    results = [ctx.step("draft", each.draft) for each in CUSTOMERS]
    return [*results, ctx.step("mark", lambda c: drafted(setattr(c, "lock", None)), CUSTOMERS[0])]


def appended_to(ctx):
    log = ["begun"]
    for n in (1, 1, 2):
        ctx.step("get", lambda n, log: log.append(drafted(n)), n, log)
        log.append("and by the handler")


def counted(ctx):
    count, by_name, state = 0, {"total": 0}, SimpleNamespace(n=0)

    def work(n):
        nonlocal count
        count += 1
        by_name[n] = by_name["total"] = state.n = count
        return drafted(n)

    return [ctx.step("get", work, n) for n in (1, 1, 2)]


def in_threads(ctx):
    client = Client()
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda n: ctx.step("get", client.get, n), (1, 2, 3)))


def remembered(ctx):
    seen = ctx.memory.setdefault("seen", [0])
    return [ctx.step("get", lambda: seen.append(drafted(n))) for n in (1, 2, 3)]  # noqa: B023


def clock_readings(ctx):
    now, real = ctx.now(), datetime.now(UTC)
    times = [now, now.date(), f"It is {now:%Y-%m-%d %H:%M}.", real, time.time(), time.monotonic()]
    times += [f"{now:%Y%m%d-%H%M%S}.csv", time.monotonic_ns()]
    return [ctx.step("get", lambda: times and drafted(n)) for n in (1, 1, 2)]  # noqa: B023


def saved_times(ctx):
    then = ctx.step("now", ctx.now)
    return [ctx.step("get", lambda *_: drafted(1), each) for each in (then, ctx.slot, then.date())]


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize(
    "work",
    [
        *(local_client, shared_client, lasting_objects, appended_to, counted, in_threads),
        *(remembered, clock_readings, saved_times),
    ],
)
def test_the_clock_and_what_bodies_change_are_no_part_of_a_call(work, crash):
    drafted.clear()

    def handler(ctx):
        work(ctx)
        ctx.sleep("2d")

    run = start(handler, crash_after=crash and work is not in_threads)
    assert (run.status, run.error, len(drafted)) == ("succeeded", None, 3)


def test_a_large_list_that_the_handler_fills_anew_tells_calls_apart():
    def handler(ctx):
        batch, firsts = [], {}
        for name in ("ab", "ba")[ctx.attempt - 1]:
            batch[:] = [f"{name}{n}" for n in range(300)]
            firsts[name] = ctx.step("send", lambda: [batch[0], ctx.attempt])
        if ctx.attempt == 1:
            raise TryAgain
        return firsts

    assert start(handler).result == {"a": ["a0", 1], "b": ["b0", 1]}


def test_dates_that_are_data_tell_calls_apart():
    async def handler(ctx):
        async def report(day):
            if day == ctx.slot.date() and ctx.attempt == 1:
                raise TryAgain
            return str(day)

        days = [ctx.slot.date() - timedelta(days=n) for n in range(3)]
        return await asyncio.gather(*(ctx.step("report", report, day) for day in days))

    assert start(handler).result == [str(date(2027, 1, n)) for n in (4, 3, 2)]


def sending(sent, *arguments, **keywords):
    def handler(ctx):
        ctx.step("send", lambda *_, **__: sent("mail"), *arguments, **keywords)
        return bool(ctx.approval("Go on?", timeout="1d"))

    return handler


@pytest.mark.parametrize(
    ("arguments", "keywords", "differs"),
    [
        (["ann"], {"cc": "bo"}, "it now also has cc"),
        ([], {}, "it no longer has argument 1"),
        (["bo"], {}, "it has another value of argument 1"),
    ],
)
def test_a_finished_step_that_a_deploy_changes_stops_the_run(runs, arguments, keywords, differs):
    sent = Calls()
    runs.start(sending(sent, "ann"))
    runs.deploy(sending(sent, *arguments, **keywords))
    error = runs.after("2d")["error"]
    assert all(part in error for part in ("'send'", differs, "rota rerun --from"))
    assert (runs.rerun()["error"], sent) == (error, ["mail"])

    runs.deploy(sending(sent, "ann"))
    assert (runs.rerun()["status"], sent) == ("pending", ["mail"])
    runs.after("2d")
    runs.deploy(sending(sent, *arguments, **keywords))
    assert (runs.rerun(**{"from": "send"})["status"], sent) == ("pending", ["mail", "mail"])


def test_another_shape_stops_a_retry_too_but_other_data_is_a_new_call():
    def handler(ctx, config):
        ctx.step("send", max, *config[str(ctx.attempt)])
        if ctx.attempt == 1:
            raise TryAgain

    assert "also has argument 3" in start(handler, config={"1": [1, 2], "2": [1, 2, 3]}).error
    assert start(handler, config={"1": [1, 2], "2": [1, 3]}).status == "succeeded"


def test_a_deploy_may_edit_a_finished_steps_function_and_add_steps(runs):
    sent = Calls()

    def renamed(to):
        return sent("again")

    runs.start(lambda ctx: [ctx.step("send", lambda to: sent(to), "ann"), ctx.sleep("1h")])
    runs.deploy(
        lambda ctx: [
            *(ctx.step("new", sent, "new"), ctx.step("send", renamed, "ann"), ctx.sleep("1h")),
            ctx.step("send", sent, "bo"),
        ]
    )
    assert (runs.after("1h")["result"], sent) == (["new", "ann", None, "bo"], ["ann", "new", "bo"])


def test_a_poll_may_hold_a_token_that_is_new_each_time():
    tokens = iter(range(100))

    def handler(ctx):
        token = next(tokens)
        return ctx.poll("job", lambda: token if token > 2 else None, every="1m")

    run = start(handler)
    assert (run.result, len(run.steps)) == (3, 1)


def test_a_sleep_that_a_replay_passes_over_is_not_taken_for_the_next():
    def handler(ctx):
        if ctx.now() < ctx.slot + timedelta(hours=1):
            ctx.sleep("1h")
        ctx.step("work", int)
        ctx.sleep("2h")

    assert start(handler).now.hour == 12


@pytest.mark.parametrize(("attempts", "status"), [(3, "succeeded"), (1, "failed")])
def test_attempts_that_make_progress_do_not_run_out(runs, attempts, status):
    calls = Calls()

    def work(n):
        if len(calls) % 11 == 10:
            raise TryAgain(calls("busy"))
        return calls(n)

    runs.start(lambda ctx: [ctx.step("work", work, n) for n in range(200)], max_attempts=attempts)
    run = runs.after("1d")
    assert (run["status"], run["attempts"]) == (status, 20 if attempts > 1 else 1)


def test_attempts_whose_steps_differ_each_time_do_run_out(runs):
    def handler(ctx):
        ctx.step("work", int, ctx.attempt)
        raise TryAgain

    runs.start(handler)
    assert (runs.after("1d")["status"], runs.run["attempts"]) == ("failed", 4)
