"""The handlers that `rota serve` loads into its child processes."""

import time

from benchmarks.sides.stamps import record
from rota import Context, handler


@handler("noop")
def noop(ctx: Context) -> None:
    record(time.time(), ctx.action_id, f"{ctx.run_id}/{ctx.attempt}")


@handler("nap")
def nap(ctx: Context) -> None:
    noop(ctx)
    time.sleep(ctx.input["seconds"])


def _echo(number: int) -> int:
    return number


@handler("steps")
def steps(ctx: Context) -> float:
    """Take as many steps as the input says, perhaps sleep, and return the steps' seconds."""
    began = time.perf_counter()
    for number in range(ctx.input["steps"]):
        ctx.step("echo", _echo, number)
    took = time.perf_counter() - began
    if "sleep" in ctx.input:
        ctx.sleep(ctx.input["sleep"])
    return took


@handler("turns")
def turns(ctx: Context) -> None:
    for number in range(ctx.input["turns"]):
        ctx.step("echo", _echo, number)
        ctx.sleep(ctx.input["sleep"])


@handler("child")
def child(ctx: Context) -> int:
    return int(ctx.input["number"])


@handler("map")
def map_children(ctx: Context) -> int:
    items = [{"number": number} for number in range(ctx.input["children"])]
    return sum(ctx.map(child, items, concurrency=20))


@handler("events")
def events(ctx: Context) -> list[int]:
    return [event.body["number"] for event in ctx.events]
