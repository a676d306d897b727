"""What one scheduled run, and one idle tick, use on DynamoDB."""

import io
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from benchmarks.aws.meter import Meter, Used
from benchmarks.aws.tables import metered_table
from benchmarks.stack import CALLER, MINUTE, Stack
from rota.adapters.sqlite import SqliteStore
from rota.contract.actions import Apply, ApplyRequest
from rota.engine.executor import earliest_wake
from rota.functions.invocation import CloudWatchMetrics, structured_logger
from rota.operations.apply import apply
from rota.ports.runtime import WakeUp
from rota.storage import keys

SCHEDULES = {"hourly": "0 * * * *", "every minute": "* * * * *"}
HISTORIES = (2, 200)
ACTIONS = {
    "bare": "Bare",
    "morning-scout": "YAML, with an agent",
    "evening-scout": "YAML, with an agent and a 500-byte result",
}
_RESULTS = {"evening-scout": {"text": "x" * 489}}
# Ticks from before the executor can see a slot. One further off sends nothing for it.
_TICKS_AHEAD = 4


@dataclass(frozen=True)
class RunUse:
    action: str
    schedule: str
    history: int
    table: Used
    messages: int
    log_bytes: int


@dataclass(frozen=True)
class TickUse:
    table: Used
    metrics: int
    log_bytes: int


@cache
def scheduled_runs() -> list[RunUse]:
    uses: list[RunUse] = []
    for schedule in SCHEDULES:
        for history in HISTORIES:
            past = _with_history(SCHEDULES[schedule], history)
            with metered_table() as (store, meter), _lambda_logs() as log:
                stack = Stack(store, CloudWatchMetrics())
                _take_over(stack, past)
                # The first run leaves the queue and the cursor as they would be in steady state.
                _next_runs(stack, meter, log)
                counted = _next_runs(stack, meter, log)
            uses += (RunUse(ACTIONS[name], schedule, history, *counted[name]) for name in ACTIONS)
    return uses


def idle_tick() -> TickUse:
    with metered_table() as (store, meter), redirect_stdout(io.StringIO()) as log:
        stack = Stack(store, CloudWatchMetrics())
        stack.executor.tick()
        stack.clock.time += MINUTE
        with meter.counting() as used:
            stack.executor.tick()
            # The function does this too, to say when the next run is.
            earliest_wake(store)
    line = log.getvalue().splitlines()[-1]
    (directive,) = json.loads(line)["_aws"]["CloudWatchMetrics"]
    return TickUse(used, len(directive["Metrics"]), len(line))


def _with_history(cron: str, runs: int) -> Stack:
    """On SQLite, where real runs are quick."""
    stack = Stack(SqliteStore(":memory:"))
    stack.results = _RESULTS
    stack.create("bare", cron)
    apply(stack.app.operations.call(CALLER), Apply(_manifest(cron)))
    for _ in range(runs):
        slot = _next_slot(stack)
        for name in ACTIONS:
            stack.wake(WakeUp(CALLER.ref(name), slot))
    return stack


def _manifest(cron: str) -> ApplyRequest:
    agent = {
        "kind": "agent",
        "id": "scout",
        "goal": "Find companies that build home batteries",
        "instructions": "Prefer Europe. No consultancies.",
    }
    action = {
        "kind": "action",
        "agent": "scout",
        "type": "discovery",
        "config": {"sources": ["https://example.com/feed"], "max_drafts": 10},
        "schedule": {"cron": cron, "timezone": "America/New_York", "input": {"topic": "storage"}},
    }
    documents = [agent, *(action | {"id": name} for name in ACTIONS if name != "bare")]
    filed = [{"file": "scout.yaml", "document": each} for each in documents]
    return ApplyRequest.model_validate({"project": "analytics", "documents": filed})


def _take_over(stack: Stack, past: Stack) -> None:
    stack.clock.time, stack.results = past.clock.time, past.results
    for partition in past.app.operations.reader.partitions(CALLER.user):
        stack.insert(past.app.store.page(partition, "", keys.END, limit=2 * max(HISTORIES)))


def _next_slot(stack: Stack) -> datetime:
    wake_at = earliest_wake(stack.app.store)
    assert wake_at
    return wake_at


def _next_runs(stack: Stack, meter: Meter, log: io.StringIO) -> dict[str, tuple[Used, int, int]]:
    """Tick up to the next slot and run it. For each action: table use, messages and log bytes."""
    slot, runs, sent = _next_slot(stack), stack.runs, len(stack.sent)
    for minutes in range(_TICKS_AHEAD, 0, -1):
        if (tick_at := slot - (minutes - 0.5) * MINUTE) > stack.clock.time:
            stack.clock.time = tick_at
            stack.executor.tick()
    arrivals, counted = stack.arrivals(slot), {}
    for name in ACTIONS:
        logged = log.tell()
        with meter.counting() as used:
            for wake_up in _of(name, arrivals):
                stack.wake(wake_up)
        counted[name] = used, len(_of(name, stack.sent[sent:])), log.tell() - logged
    if stack.runs - runs != len(ACTIONS):
        raise RuntimeError(f"{len(ACTIONS)} actions were due, and {stack.runs - runs} ran")
    return counted


def _of(action_id: str, wake_ups: Sequence[WakeUp]) -> list[WakeUp]:
    return [each for each in wake_ups if each.action.id == action_id]


@contextmanager
def _lambda_logs() -> Iterator[io.StringIO]:
    """Catch what a deployed worker would print."""
    handler, plain = structured_logger().registered_handler, logging.getLogger("rota")
    assert isinstance(handler, logging.StreamHandler)
    with redirect_stdout(io.StringIO()) as log:
        handler.setStream(log)
        yield log
    plain.handlers.clear()
    plain.setLevel(logging.NOTSET)
