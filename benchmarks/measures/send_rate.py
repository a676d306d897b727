"""The executor's top speed.

One tick has 10,000 due on SQLite. boto3 builds and signs each batch, and a stub answers at once, so
this is the limit that the processor sets. A Lambda function of 1 GB has a little over half a core.
"""

import json
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.compat import HTTPHeaders

from benchmarks.report import Row, figure, number
from benchmarks.stack import Stack
from benchmarks.timing import timed
from rota.adapters.aws.sqs import SqsQueue
from rota.adapters.sqlite import SqliteStore
from rota.engine.executor import TICK_BUDGET
from rota.ports.runtime import Queue
from scripts.emulator import moto_server
from scripts.local_aws import LocalAws

DUE = 10_000

_ACCEPTED = json.dumps({"Successful": [], "Failed": []}).encode()


def _accept(request: Any, **_: object) -> AWSResponse:
    return AWSResponse(request.url, 200, HTTPHeaders(), SimpleNamespace(stream=lambda: [_ACCEPTED]))


def _wake_ups_a_second(queue: Queue) -> float:
    stack = Stack(SqliteStore(":memory:"))
    stack.create("due", "* * * * *")
    stack.multiply("due", DUE - 1)
    sent: list[int] = []
    took = timed(lambda: sent.append(replace(stack.executor, queue=queue).tick()))
    return sent[0] / took


def measure(peer: bool) -> list[Row]:
    with moto_server() as endpoint:
        client = LocalAws(endpoint).client("sqs")
        # boto3 builds, signs and parses as ever; only the network is left out.
        client.meta.events.register("before-send.sqs", _accept)
        rate = _wake_ups_a_second(SqsQueue(client, f"{endpoint}/bench"))
    budget = TICK_BUDGET.total_seconds()
    return [
        figure("Wake-ups sent a second", number(rate)),
        figure(f"At that rate, in a tick's {budget:.0f} s", number(round(rate * budget, -3))),
    ]
