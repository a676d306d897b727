"""Cold starts.

This is the CPU time of imports and clients in a new process, with bytecode cached: the least of 15,
taken in turns. A worker's fork server is a second process, which loads most of the same again.
"""

import os
import subprocess
import sys

from benchmarks.report import Row, compared
from scripts.local_aws import isolated

ROUNDS = 15

_BARE = "import boto3; boto3.client('dynamodb'); boto3.client('sqs')"
EXECUTOR = """
from rota.functions import executor, invocation
_, settings = invocation.begin(None)
assert invocation.infrastructure(settings).executor
"""
WORKER = """
from rota.functions import invocation, worker
_, settings = invocation.begin(None)
app = invocation.engine(settings)
app.runner = "none, which would start a fork server"
assert app.worker
"""
# With what its fork server adds before the first handler can start.
WORKER_AND_HANDLERS = f"""{WORKER}
from rota.wiring.host import prepare_handlers
assert prepare_handlers(settings, app.clock)
"""
_PROGRAMS = {
    "The executor": (EXECUTOR, 1.4),
    "The worker": (WORKER, 1.8),
    "The worker, and what only its fork server imports": (WORKER_AND_HANDLERS, 1.8),
}
# No program sends a request.
ENV = {"ROTA_TABLE": "bench", "ROTA_QUEUE_URL": "http://127.0.0.1/bench"}


def _cpu_seconds(code: str) -> float:
    program = f"import time\nt = time.process_time()\n{code}\nprint(time.process_time() - t)"
    env = isolated(os.environ) | ENV
    return float(subprocess.check_output([sys.executable, "-c", program], env=env))


def measure(peer: bool) -> list[Row]:
    programs = [_BARE, *(code for code, _ in _PROGRAMS.values())]
    rounds = [[*map(_cpu_seconds, programs)] for _ in range(ROUNDS)]
    # Other work on the machine only ever adds to a time.
    bare, *times = map(min, zip(*rounds, strict=True))
    return [
        compared(f"{name}, against bare boto3 with two clients", time, bare, most)
        for (name, (_, most)), time in zip(_PROGRAMS.items(), times, strict=True)
    ]
