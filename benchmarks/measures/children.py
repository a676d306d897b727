"""Child runs.

A handler under `rota serve` maps children that return a number, 20 at a time, each in a handler's
process. A DBOS workflow queues as many child workflows, which run in its threads with no limit. It
polls each second, its default, since polling more often made it slower. Both have Rota's settings
for SQLite. Each time is a median of three, from the parent's start to its end. CPU time is of
all a side's processes.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from statistics import median

import psutil

from benchmarks.aws.tables import metered_table
from benchmarks.report import Row, among, compared, figure, number, seconds, verdict
from benchmarks.sides.embedded_sides import Dbos
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import Side, scratch_folder
from benchmarks.stack import CALLER, Stack
from rota.ports.runtime import WakeUp

MANY, FEW = 2000, 200
ROUNDS = 3
# moto goes through its whole table for each query, so these are smaller.
METERED = (30, 90)


def _in_rota(side: Rota, count: int) -> tuple[float, int]:
    """Timed by the run's own row, so that it need not be polled often."""
    run = side.call("POST", "/actions/map/trigger", {"input": {"children": count}})
    while not run["finishedAt"]:
        time.sleep(0.25)
        run = side.call("GET", f"/actions/map/runs/{run['id']}")
    return run["durationSeconds"], run["result"]


def _in_dbos(side: Dbos, count: int) -> tuple[float, int]:
    (process,), began = side.processes, time.perf_counter()
    print(count, file=process.stdin, flush=True)
    total = int(process.stdout.readline() if process.stdout else "")
    return time.perf_counter() - began, total


def _cpu_seconds(side: Side) -> float:
    """With that of the processes that have ended."""
    roots, total = [psutil.Process(each.pid) for each in side.processes], 0.0
    for process in (each for root in roots for each in (root, *root.children(recursive=True))):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _trial(side: Side, run: Callable[[int], tuple[float, int]], count: int) -> tuple[float, float]:
    before = _cpu_seconds(side)
    took, total = run(count)
    if total != sum(range(count)):
        raise RuntimeError(f"{side.name} did not give each child's result once")
    return took, _cpu_seconds(side) - before


def _on_sqlite(peer: bool) -> list[Row]:
    with scratch_folder() as folder, ExitStack() as stack:
        (rota := Rota(folder)).start(stack)
        config = {"scheduledType": "map", "schedule": "manual"}
        rota.call("POST", "/actions", {"id": "map", "taskConfig": config})
        sides = {"Rota": partial(_trial, rota, partial(_in_rota, rota))}
        if peer:
            module, database = "benchmarks.sides.dbos_children", str(folder / "peer.db")
            (dbos := Dbos(folder)).launch(stack, [sys.executable, "-m", module, database])
            sides["DBOS"] = partial(_trial, dbos, partial(_in_dbos, dbos))
        for warm_up in sides.values():
            warm_up(FEW)
        few, many = [], []
        for _ in range(ROUNDS):
            few.append(sides["Rota"](FEW)[0])
            many.append({name: trial(MANY) for name, trial in sides.items()})
    took, cpu = ({name: median(each[name][n] for each in many) for name in sides} for n in (0, 1))
    return [
        among(f"A map of {MANY:,} on SQLite", took, seconds, "DBOS", least=2),
        among("Its CPU time", cpu, seconds, "DBOS"),
        compared(f"A map of {MANY:,}, against {FEW}", took["Rota"], median(few), 11),
    ]


def _requests_each(count: int) -> float:
    with metered_table() as (store, meter):
        stack = Stack(store).with_handlers()
        stack.create_now("a", "map", {"children": count})
        with meter.counting() as used:
            stack.wake(WakeUp(CALLER.ref("a")))
            while arrivals := stack.arrivals(stack.clock.time):
                for wake_up in arrivals:
                    stack.wake(wake_up)
        stack.expect("a", "succeeded")
    return used.requests / count


def measure(peer: bool) -> list[Row]:
    few, many = map(_requests_each, METERED)
    name = f"Requests for each child on DynamoDB, in a map of {METERED[1]} against {METERED[0]}"
    requests = figure(name, f"{number(many)} against {number(few)}")
    return [*_on_sqlite(peer), requests | verdict("no more", many <= few)]
