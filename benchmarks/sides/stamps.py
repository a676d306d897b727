"""The log of handlers' first lines, which both sides write in the same way."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

VARIABLE = "BENCH_STAMPS"


@dataclass(frozen=True)
class Starts:
    # Seconds from slot to first line, for each schedule that ran.
    delays: list[float]
    lost: int
    doubled: int


@cache
def _log() -> int:
    return os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)


def record(at: float, schedule: str, execution: str) -> None:
    # One write in append mode, so lines from several processes do not mix.
    os.write(_log(), f"{at} {schedule} {execution}\n".encode())


def starts(lines: Iterable[str], slots: Mapping[str, float]) -> Starts:
    """What became of the schedules in `slots`. An execution that is replayed counts once."""
    seen: dict[str, dict[str, float]] = {}
    for at, schedule, execution in map(str.split, lines):
        if schedule in slots:
            seen.setdefault(schedule, {}).setdefault(execution, float(at))
    return Starts(
        delays=[min(times.values()) - slots[schedule] for schedule, times in seen.items()],
        lost=len(slots) - len(seen),
        doubled=sum(len(times) - 1 for times in seen.values()),
    )
