"""At the terminal.

Validating and applying are requests to `rota serve`, timed at the client, so they leave out reading
YAML. Applying and `--help` are medians of 11.
"""

import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.report import Row, at_most, compared, seconds
from benchmarks.sides.rota_side import Rota
from benchmarks.timing import in_turns, timed

PROJECT_SIZE = 1000
ROUNDS = 11

_SCHEDULES = (
    "daily",
    "every 90m",
    "weekdays at 9:00",
    "* * * * *",
    "0 0 29 2 *",
    {"cron": "30 2 * * 0", "timezone": "America/New_York", "jitter": "5m"},
    {"cron": "*/7 9-17 1,15 * 1-5", "timezone": "Australia/Lord_Howe", "end_at": "2099-12-31"},
)


def slowest_validation(rota: Rota) -> float:
    """Each schedule is sent once, so no cache helps."""
    bodies = ({"taskConfig": {"scheduledType": "noop", "schedule": each}} for each in _SCHEDULES)
    return max(timed(partial(rota.call, "POST", "/actions?dryRun=true", body)) for body in bodies)


def one_change_applied(rota: Rota) -> float:
    documents = [
        {
            "kind": "action",
            "id": f"action-{index}",
            "type": "noop",
            # No two alike, and none due before the next leap day.
            "schedule": {"cron": f"{index % 60} {index // 60} 29 2 *", "timezone": "Europe/Paris"},
        }
        for index in range(PROJECT_SIZE)
    ]
    filed = [{"file": f"{each['id']}.yaml", "document": each} for each in documents]
    manifest = {"project": "bench", "wholeProject": True, "documents": filed}
    while rota.call("POST", "/apply", manifest)["remaining"]:
        pass
    editions = count()

    def change() -> None:
        documents[0]["title"] = f"Edition {next(editions)}"
        if len(changes := rota.call("POST", "/apply", manifest)["changes"]) != 1:
            raise RuntimeError(f"one edit made {len(changes)} changes")

    return in_turns(ROUNDS, partial(timed, change))[0]


def seconds_to_run(*command: str | Path) -> float:
    return timed(partial(subprocess.check_output, command))


def measure(peer: bool) -> list[Row]:
    with Rota.running() as rota:
        validation, change = slowest_validation(rota), one_change_applied(rota)
    helping, importing = in_turns(
        ROUNDS,
        partial(seconds_to_run, Path(sys.executable).with_name("rota"), "--help"),
        partial(seconds_to_run, sys.executable, "-c", "import typer"),
    )
    return [
        at_most(f"Validate a schedule, slowest of {len(_SCHEDULES)}", validation, 0.1, seconds),
        at_most(f"Apply one change in a project of {PROJECT_SIZE:,}", change, 0.5, seconds),
        compared("`rota --help`, against a bare `import typer`", helping, importing, 3),
    ]
