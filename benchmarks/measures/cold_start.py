"""The executor's cold start.

Imports and clients are timed in a new process, with bytecode cached: medians of 15, taken in turns.
"""

import os
import subprocess
import sys
from functools import partial

from benchmarks.report import Row, compared
from benchmarks.timing import in_turns
from scripts.local_aws import isolated

ROUNDS = 15

_BARE = "import boto3; boto3.client('dynamodb'); boto3.client('sqs')"
EXECUTOR = """
from rota.functions import executor, invocation
_, settings = invocation.begin(None)
assert invocation.infrastructure(settings).executor
"""
# Neither program sends a request.
ENV = {"ROTA_TABLE": "bench", "ROTA_QUEUE_URL": "http://127.0.0.1/bench"}


def seconds_in_new_process(code: str) -> float:
    program = f"import time\nt = time.perf_counter()\n{code}\nprint(time.perf_counter() - t)"
    env = isolated(os.environ) | ENV
    return float(subprocess.check_output([sys.executable, "-c", program], env=env))


def measure(peer: bool) -> list[Row]:
    timings = (partial(seconds_in_new_process, code) for code in (EXECUTOR, _BARE))
    executor, bare = in_turns(ROUNDS, *timings)
    return [compared("The executor, against bare boto3 with two clients", executor, bare, 1.4)]
