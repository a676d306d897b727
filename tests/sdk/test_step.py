"""A decorated function is a step, also as the tool of a framework that catches what it raises."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated, get_type_hints
from uuid import uuid4

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

import rota
from rota.core.limits import KB, MAX_SHOWN_ARGUMENTS_BYTES, MAX_STEP_CHARACTERS
from rota.core.payloads import size_of
from rota.durable.endings import Suspend
from rota.sdk.context import runtime_of
from rota.sdk.fetch import LARGEST_MAX_BYTES
from rota.testing import start
from tests.support.durable import runs

__all__ = ["runs"]

done = []


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


@rota.step
def send(to: str, text: str = "Hello") -> str:
    """Send a mail."""
    done.append(to)
    return f"sent to {to}"


@rota.step(approve=True)
def refund(amount: int, currency: str = "EUR") -> int:
    done.append(amount)
    return amount


@rota.step(approve="May I order?", timeout="1h")
async def order(part: str) -> str:
    done.append(part)
    return f"ordered {part}"


def test_outside_a_handler_it_is_the_plain_function():
    assert (send("ada"), asyncio.run(order("cell")), rota.current()) == (
        "sent to ada",
        "ordered cell",
        None,
    )
    assert (send.__name__, send.__doc__) == ("send", "Send a mail.")
    assert str(inspect.signature(send)) == "(to: str, text: str = 'Hello') -> str"
    assert get_type_hints(order) == {"part": str, "return": str}
    assert inspect.iscoroutinefunction(order)


@pytest.mark.parametrize("misuse", [lambda: rota.step("name"), lambda: rota.step(approve=1)])
def test_a_misuse_is_refused_at_import(misuse):
    with pytest.raises(TypeError, match=r"directly on a function|True or a question"):
        misuse()


def test_a_call_is_done_once_however_its_arguments_are_spelt():
    def handler(ctx):
        assert (rota.current(), ctx.user_id) == (ctx, "ann")
        return [send("ada") if ctx.attempt == 1 else send(to="ada"), send("bob"), send("bob")]

    run = start(handler, user_id="ann", crash_after=True)
    assert (run.result, done) == (["sent to ada", *["sent to bob"] * 2], ["ada", "bob", "bob"])
    assert run.steps[0].arguments == {"to": "ada", "text": "Hello"}


def test_a_method_is_told_apart_by_its_object_and_a_tools_class_lends_its_name():
    @dataclass
    class Mailer:
        to: str
        current_usage_count: int
        name = "mail"

        @rota.step
        def forward(self, text: str) -> str:
            return f"{text} {self.to}"

    def handler(ctx):
        names = sorted("ab", reverse=ctx.attempt > 1)
        return {name: Mailer(name, ctx.attempt).forward("Hi") for name in names}

    run = start(handler, crash_after=True)
    assert run.result == {"a": "Hi a", "b": "Hi b"}
    assert [(each.name, each.arguments) for each in run.steps] == [("mail", {"text": "Hi"})] * 2


def test_an_approval_shows_the_arguments_and_comes_first():
    run = start(lambda ctx: refund(5))
    assert (run.approval.question, done) == ("May the run call refund?", [])
    assert run.approval.data == {"amount": 5, "currency": "EUR"}
    assert (run.approve().result, done) == (5, [5])


def test_a_rejection_is_replayed_with_its_note_and_a_second_try_asks_again():
    def handler(ctx):
        try:
            return refund(5)
        except rota.Rejected as no:
            return [no.note, str(no), refund(5)]

    run = start(handler).reject("Ask later")
    assert (run.status, done) == ("pending", [])
    assert run.approve().result == ["Ask later", "the call of refund was rejected: Ask later", 5]


def test_an_approval_that_times_out_fails_a_run_that_does_not_catch_it():
    async def handler(ctx):
        return await order("cell")

    run = start(handler)
    assert run.approval.question == "May I order?"
    assert (run.skip().error, done) == ("the call of order was not approved in time", [])


def swallowing(tool):
    try:
        return tool()
    except BaseException as error:
        return repr(error)


def in_a_thread(tool):
    with ThreadPoolExecutor(1) as pool:
        return swallowing(pool.submit(tool).result)


def in_a_group(tool):
    async def run():
        async with asyncio.TaskGroup() as group:
            task = group.create_task(asyncio.to_thread(tool))
        return task.result()

    return swallowing(lambda: asyncio.run(run()))


@pytest.mark.parametrize("use", [swallowing, in_a_thread, in_a_group])
def test_a_run_waits_though_its_framework_catches_that_and_goes_on(use):
    ending = []

    def handler(ctx):
        results = [use(lambda: refund(5)), use(lambda: send("ada"))]
        ending.append(runtime_of(ctx).steps.is_ending)
        return results

    run = start(handler)
    assert (run.status, done) == ("pending", [])
    assert (run.approve().result, ending) == ([5, "sent to ada"], [True, False])


def test_a_step_on_a_loop_that_a_wait_has_stopped_is_finished():
    @rota.step
    async def slow():
        done.append("slow")
        while not runtime_of(rota.current()).steps.is_ending or (loop.is_running() and not left):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(slow(), asyncio.to_thread(lambda: begun.wait() and refund(5)))

    def handler(ctx):
        try:
            loop.call_soon(loop.call_soon, loop.call_soon, begun.set)
            loop.run_until_complete(both())
        finally:
            left.append(True)

    loop, begun, left = asyncio.new_event_loop(), threading.Event(), []
    assert start(handler).approve().status == "succeeded"
    loop.close()
    assert done == ["slow", 5]


def test_work_that_a_handler_leaves_behind_skips_no_approval():
    ended, left = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        start(lambda ctx: left.append(pool.submit(lambda: ended.wait() and refund(5))))
        ended.set()
        assert isinstance(left[0].exception(), Suspend)
        assert pool.submit(refund, 6).result() == 6


def test_a_frameworks_context_counts_only_for_the_programs_own_values_in_it():
    agent = Agent(TestModel(), deps_type=str)

    @agent.tool
    @rota.step(approve=True)
    def close(context: RunContext[str], reason: str) -> str:
        done.append(context.deps)
        return context.deps

    def handler(ctx):
        return [agent.run_sync("Go", deps=name).output for name in customers]

    customers = ["ada", "bob"]
    run = start(handler)
    assert run.approval.data == {"reason": "a"}
    run.approve().approve()
    assert (run.result, done) == (['{"close":"ada"}', '{"close":"bob"}'], customers)


def test_a_graphs_state_and_config_count_without_what_is_fresh_in_each_run():
    class InjectedState: ...

    class RunnableConfig: ...

    @rota.step
    def look(state: Annotated[dict, InjectedState], config: RunnableConfig) -> str:
        done.append(seen := state["shop"] + config["configurable"]["user"])
        return seen

    def handler(ctx):
        return {
            shop + user: look(
                {"messages": [uuid4()], "shop": shop},
                {"configurable": {"user": user, "thread_id": uuid4(), "__pregel": uuid4()}},
            )
            for shop, user in sorted(["ax", "ay", "bx"], reverse=ctx.attempt > 1)
        }

    run = start(handler, crash_after=True)
    assert (run.result, len(done)) == ({each: each for each in done}, 3)
    assert run.steps[0].arguments == {}


def test_a_class_of_the_programs_own_is_an_argument_whatever_its_name():
    @dataclass
    class Context:
        order: int
        card: str = field(default="4242", repr=False)

    run = start(lambda ctx: refund(Context(7)))
    assert run.approval.data["amount"] == {"order": 7}


def test_steps_show_their_arguments_without_secrets_and_within_a_limit(runs):
    def post(url, body, *more, headers):
        raise ValueError(f"no such page: {url}")

    def handler(ctx):
        runtime_of(ctx).host.revealed["key"] = "hunter22"
        lines = iter("abc")
        headers = {"X-Api-Key": "from-the-environment"}
        swallowing(
            lambda: ctx.step("post", post, "/?k=hunter22", "é" * 9999, lines, headers=headers)
        )
        return next(lines)

    assert runs.start(handler)["result"] == "a"
    (step,) = runs.steps()
    assert size_of(step["arguments"]) <= MAX_SHOWN_ARGUMENTS_BYTES
    assert step["arguments"].pop("body").endswith("éé…")
    assert step["arguments"] == {
        "url": "/?k=[secret]",
        "more": ["<str_ascii_iterator>"],
        "headers": {"X-Api-Key": "[secret]"},
    }
    assert step["error"] == "ValueError: no such page: /?k=[secret]"


class File(BaseModel):
    name: str
    content: bytes


EVERY_BYTE = bytes(range(256))


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (None, EVERY_BYTE),
        (bytes, EVERY_BYTE),
        (bytes | str, b"text"),
        (dict, {"files": [b"", b"\xff"], "text": "\xff"}),
        (list[File], [File(name="a", content=EVERY_BYTE)]),
        (None, {"$bytes": "what a stranger wrote"}),
    ],
)
def test_bytes_come_back_as_bytes(hint, value):
    def make():
        return value

    make.__annotations__ = {"return": hint} if hint else {}
    assert start(lambda ctx: ctx.step("make", make) == value, crash_after=True).result is True


def test_a_page_fits_in_a_step_by_its_length_however_json_spells_it(runs, monkeypatch):
    monkeypatch.setattr("rota.durable.results.MAX_STEP_CHARACTERS", 400_002)
    monkeypatch.setattr("rota.durable.steps.MAX_CHARACTERS_OF_STEPS", 400_002)
    page = '\0"\\я' * 100_000
    assert runs.start(lambda ctx: ctx.step("read", lambda: page) == page)["result"] is True


def test_the_largest_page_is_within_a_steps_limit():
    assert LARGEST_MAX_BYTES + 1024 * KB <= MAX_STEP_CHARACTERS
