"""Temporal's dev server and one Python worker, called over one gRPC connection."""

import asyncio
import socket
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    ScheduleSpec,
)

from benchmarks.sides.side import HOUR, Server
from benchmarks.sides.temporal_worker import TASK_QUEUE, Noop

_SETTINGS = (
    # The same as Rota's.
    "--sqlite-pragma=journal_mode=wal",
    "--sqlite-pragma=synchronous=normal",
    # As it comes, the server holds schedules' starts to a low rate.
    "--dynamic-config-value=worker.schedulerNamespaceStartWorkflowRPS=100000",
)


class Temporal(Server):
    name = "Temporal"

    def start(self, stack: ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1"]
        database = self.folder / "temporal.db"
        self.launch(stack, [*server, f"--port={port}", f"--db-filename={database}", *_SETTINGS])
        address = f"127.0.0.1:{port}"
        self.launch(stack, [sys.executable, "-m", "benchmarks.sides.temporal_worker", address])
        self._run = stack.enter_context(asyncio.Runner()).get_loop().run_until_complete
        self._client = self._run(Client.connect(address))

    def create(self, schedule: str, slot: int) -> None:
        action = ScheduleActionStartWorkflow(Noop.run, schedule, id=schedule, task_queue=TASK_QUEUE)
        hourly = ScheduleIntervalSpec(timedelta(hours=1), offset=timedelta(seconds=slot % HOUR))
        spec = ScheduleSpec(intervals=[hourly], start_at=datetime.fromtimestamp(slot, UTC))
        self._run(self._client.create_schedule(schedule, Schedule(action, spec)))

    def get(self, schedule: str) -> None:
        self._run(self._client.get_schedule_handle(schedule).describe())

    def pause(self, schedule: str) -> None:
        self._run(self._client.get_schedule_handle(schedule).pause())
