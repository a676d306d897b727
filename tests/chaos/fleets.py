"""The two ways to run several workers on one store, as commands that can be killed."""

import os
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from rota.adapters.clocks import SystemClock
from rota.core.errors import Unavailable
from rota.wiring.infrastructure import Infrastructure
from scripts.local_aws import isolated
from tests.chaos import crowd, errand
from tests.support.rig import HANDLERS
from tests.support.serve import ROTA
from tests.support.world import World

LAMBDA_WORKER = [sys.executable, "-m", "tests.chaos.lambda_worker"]


@dataclass
class Serves:
    """`rota serve` on a SQLite file."""

    world: World
    command = (*ROTA, "serve", "--port", "0")

    def tick(self):
        """Each worker watches the due index itself."""

    def survivor(self, shift):
        return [*ROTA, "tick", "--now", SystemClock(shift).now().isoformat(timespec="seconds")]


@dataclass
class Lambdas:
    """The worker function behind a queue, on a DynamoDB table."""

    world: World
    command = LAMBDA_WORKER

    def tick(self):
        # moto answers one request at a time, so shards asked together would time out in its line.
        executor = Infrastructure(self.world.app.settings).executor
        executor = replace(executor, each=lambda function, shards: [*map(function, shards)])
        # A busy moto times out anyway. As on AWS, the next tick makes up for this one.
        with suppress(Unavailable):
            executor.tick()

    def survivor(self, shift):
        return [*LAMBDA_WORKER, "--shift", str(shift.total_seconds())]


@contextmanager
def serves(folder):
    database = str(folder / "rota.db")
    with _environment(ROTA_DB=database), closing((world := World(database=database)).store):
        yield Serves(world)


@contextmanager
def lambdas(aws):
    with _environment(**aws.env):
        yield Lambdas(World(table=aws.table, queue_url=aws.queue_url))


def _environment(**variables):
    root = str(Path(__file__).parents[2])
    ours = {
        "ROTA_HANDLERS": f"{HANDLERS},{errand.__name__},{crowd.__name__}",
        "PYTHONPATH": os.pathsep.join([root, f"{root}/src"]),
    }
    return patch.dict(os.environ, isolated(os.environ) | ours | variables, clear=True)
