"""Measure Rota, beside APScheduler, DBOS and, where it is installed, Temporal's dev server."""

import argparse
import os
import platform
import sqlite3
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks import plot
from benchmarks.report import Row, number, table, with_block, without_verdicts
from benchmarks.sides import choice, trial

MEASURES = (
    "burst",
    "alone",
    "api",
    "client",
    "memory",
    "growth",
    "long_runs",
    "batch",
    "run",
    "agent",
    "gateway",
    "released",
    "steps",
    "children",
    "sleeping",
    "sharing",
    "events",
    "cost",
    "cold_start",
    "start_up",
    "punctuality",
    "tools",
    "send_rate",
)
# These compare Rota with its earlier releases, which is for developers and not for the manual.
UNPUBLISHED = ("released", "start_up")
PAGE = Path(__file__).parent.parent / "docs/reference/figures.md"


def machine(peer: bool) -> str:
    parts = [
        f"{os.cpu_count()} cores ({platform.machine()})",
        f"{number(psutil.virtual_memory().total / 2**30)} GiB",
        platform.system(),
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
        *(choice.versions() if peer else []),
    ]
    return f"Machine: {', '.join(parts)}. Load average at the start: {os.getloadavg()[0]:.1f}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MEASURES)}")
    parser.add_argument("--no-peer", action="store_true", help="leave the peers out")
    parser.add_argument("--write", action="store_true", help=f"put the figures in {PAGE.name}")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MEASURES]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(MEASURES)}")
    peer = not options.no_peer
    if peer and not choice.has_temporal():
        print(choice.HOW_TO_GET_TEMPORAL)

    def publish(name: str, text: str, rows: Sequence[Row] = ()) -> None:
        print(text + table(rows), end="\n\n", flush=True)
        if options.write and name not in UNPUBLISHED:
            text += table(without_verdicts(rows))
            page = with_block(PAGE.read_text(encoding="utf-8"), name, text)
            PAGE.write_text(page, encoding="utf-8")

    publish("machine", machine(peer))
    for name in options.names or MEASURES:
        module = import_module(f"benchmarks.measures.{name}")
        title, _, method = str(module.__doc__).strip().partition(".\n\n")
        publish(name, f"## {title}: `{name}`\n\n{method}\n\n", module.measure(peer))
        if name == "burst" and options.write:
            trials = trial.typical(tuple(choice.sides(peer)))
            delays = {side: each.starts.delays for side, each in trials.items()}
            PAGE.with_name("burst.svg").write_text(plot.burst(delays), encoding="utf-8")


if __name__ == "__main__":
    main()
