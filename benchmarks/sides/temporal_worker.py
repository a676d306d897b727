"""The peer's worker. Its workflow is the no-op: it starts no activity, and has no sandbox."""

import asyncio
import sys
import time

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.sides.stamps import record

TASK_QUEUE = "bench"


@workflow.defn
class Noop:
    @workflow.run
    async def run(self, schedule: str) -> None:
        record(time.time(), schedule, workflow.info().run_id)


async def work(address: str) -> None:
    worker = Worker(
        await Client.connect(address),
        task_queue=TASK_QUEUE,
        workflows=[Noop],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    print("ready", flush=True)
    await worker.run()


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]))
