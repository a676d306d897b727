"""A program that embeds APScheduler or DBOS on SQLite, and schedules each line that it reads.

Both get Rota's settings for SQLite, which are faster than their own, and run the no-op in a thread.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime

import sqlalchemy

from benchmarks.sides.stamps import record

Create = Callable[[str, datetime], object]


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def _as_rota_has_it(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")


def noop(schedule: str) -> None:
    record(time.time(), schedule, os.urandom(4).hex())


def apscheduler(url: str) -> Create:
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(url=url)},
        # As it comes, it drops a run that is a second late.
        job_defaults={"misfire_grace_time": None},
        timezone="UTC",
    )
    scheduler.start()
    return lambda schedule, slot: scheduler.add_job(
        noop, "cron", [schedule], id=schedule, minute=slot.minute, second=slot.second
    )


def dbos(url: str) -> Create:
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})

    @DBOS.workflow()
    def workflow(_slot: datetime, schedule: str) -> None:
        noop(schedule)

    DBOS.launch()
    return lambda schedule, slot: DBOS.create_schedule(
        schedule_name=schedule,
        workflow_fn=workflow,
        schedule=f"{slot.second} {slot.minute} * * * *",
        context=schedule,
    )


if __name__ == "__main__":
    peer, database = sys.argv[1:]
    create = {"APScheduler": apscheduler, "DBOS": dbos}[peer](f"sqlite:///{database}")
    print("ready", flush=True)
    for schedule, slot in map(str.split, sys.stdin):
        create(schedule, datetime.fromtimestamp(int(slot), UTC))
        print("created", flush=True)
