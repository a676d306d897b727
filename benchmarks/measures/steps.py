"""Steps.

A handler under `rota serve` and a DBOS workflow take turns to time 1,000 steps that return a
number, both with Rota's settings for SQLite. The DynamoDB figures compare a run of 101 steps with a
run of one. Resuming is timed on SQLite, from the wake-up to the recorded outcome. Each time is a
median of nine.
"""

import sys
import time
from contextlib import ExitStack, closing
from functools import partial

from benchmarks.aws import prices
from benchmarks.aws.meter import Used
from benchmarks.aws.tables import metered_table
from benchmarks.report import Row, among, at_most, compared, dollars, number, seconds
from benchmarks.sides.embedded_sides import Dbos
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import scratch_folder
from benchmarks.stack import CALLER, Stack
from benchmarks.timing import in_turns, timed
from rota.adapters.sqlite import SqliteStore
from rota.ports.runtime import WakeUp

MANY, FEW = 1000, 100
ROUNDS = 9


def _in_rota(side: Rota) -> float:
    run = side.call("POST", "/actions/steps/trigger", {"input": {"steps": MANY}})
    while not run["finishedAt"]:
        time.sleep(0.25)
        run = side.call("GET", f"/actions/steps/runs/{run['id']}")
    return float(run["result"]) / MANY


def _in_dbos(side: Dbos) -> float:
    (process,) = side.processes
    print(MANY, file=process.stdin, flush=True)
    return float(process.stdout.readline() if process.stdout else "") / MANY


def _on_sqlite(peer: bool) -> Row:
    with scratch_folder() as folder, ExitStack() as stack:
        (rota := Rota(folder)).start(stack)
        config = {"scheduledType": "steps", "schedule": "0 0 1 1 *"}
        rota.call("POST", "/actions", {"id": "steps", "taskConfig": config})
        timings = {"Rota": partial(_in_rota, rota)}
        if peer:
            command = [sys.executable, "-m", "benchmarks.sides.dbos_steps", str(folder / "peer.db")]
            (dbos := Dbos(folder)).launch(stack, command)
            timings["DBOS"] = partial(_in_dbos, dbos)
        values = dict(zip(timings, in_turns(ROUNDS, *timings.values()), strict=True))
    return among("One step on SQLite", values, seconds, "DBOS", least=10)


def _used_by(steps: int) -> Used:
    with metered_table() as (store, meter):
        stack = Stack(store).with_handlers()
        stack.create_now("a", "steps", {"steps": steps})
        with meter.counting() as used:
            stack.wake(WakeUp(CALLER.ref("a")))
        stack.expect("a", "succeeded")
    return used


def _on_dynamodb() -> list[Row]:
    many, one = _used_by(FEW + 1), _used_by(1)
    price = (prices.table(many) - prices.table(one)) / FEW
    requests = (many.requests - one.requests) / FEW
    return [
        at_most("One small step on DynamoDB, in requests", requests, 1, number),
        at_most("A million of them", price * 1e6, 1.5, dollars),
    ]


def _resuming(steps: int) -> float:
    """From the wake-up of a run that sleeps after its steps, to its recorded outcome."""
    with scratch_folder() as folder, closing(SqliteStore(str(folder / "rota.db"))) as store:
        stack = Stack(store).with_handlers()
        stack.create_now("a", "steps", {"steps": steps, "sleep": "1h"})
        stack.wake(wake_up := WakeUp(CALLER.ref("a")))
        stack.expect("a", "pending")
        stack.clock.sleep(3600)
        took = timed(partial(stack.wake, wake_up))
        stack.expect("a", "succeeded")
    return took


def measure(peer: bool) -> list[Row]:
    many, few = in_turns(ROUNDS, partial(_resuming, MANY), partial(_resuming, FEW))
    resuming = compared(f"Resuming after {MANY:,} steps, against {FEW}", many, few, 11)
    return [_on_sqlite(peer), *_on_dynamodb(), resuming]
