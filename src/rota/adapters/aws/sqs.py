"""The queue of wake-ups on SQS, and the workers that it feeds on Lambda."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any

from rota.adapters.aws.clients import client, failures_of
from rota.core.errors import Unavailable
from rota.core.ids import digest
from rota.ports.runtime import Clock, WakeUp, delay_seconds

_LONGEST_DELAY = 900
_TRIES = 3
_GROUP_ID = re.compile("[!-~]{1,128}")
_CALLS_AT_ONCE = 8


@dataclass(frozen=True)
class SqsQueue:
    client: Any
    url: str

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        entries = [_entry(n, each, delay_seconds(each, now)) for n, each in enumerate(wake_ups)]
        for _ in range(_TRIES):
            with failures_of("SQS"):
                reply = self.client.send_message_batch(QueueUrl=self.url, Entries=entries)
            # A reply of 200 can still carry failures.
            failed = {each["Id"]: each["Code"] for each in reply.get("Failed", [])}
            entries = [entry for entry in entries if entry["Id"] in failed]
            if not entries:
                return
        raise Unavailable(f"SQS refused {len(entries)} wake-ups: {min(failed.values())}")


def warming_time(count: int) -> timedelta:
    """How long the first of so many workers must stay busy, for the last call to find another."""
    return timedelta(milliseconds=100 + 4 * count)


@dataclass(frozen=True)
class LambdaWorkers:
    """They are called directly, since the queue would hand one worker ten messages."""

    function: str
    most: int
    clock: Clock

    @cached_property
    def _client(self) -> Any:
        return client("lambda")

    def warm(self, count: int) -> None:
        call = partial(self._client.invoke, FunctionName=self.function, InvocationType="Event")
        event = json.dumps({"warmUntil": (self.clock.now() + warming_time(count)).timestamp()})
        with failures_of("Lambda"), ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            list(pool.map(lambda _: call(Payload=event), range(count)))


def _entry(index: int, wake_up: WakeUp, delay: int) -> dict[str, Any]:
    user = wake_up.action.user
    body = {"userId": user, "actionId": wake_up.action.id}
    if wake_up.at is not None:
        body["wakeAt"] = wake_up.at.isoformat(timespec="milliseconds")
    return {
        "Id": str(index),
        "MessageBody": json.dumps(body),
        "DelaySeconds": min(delay, _LONGEST_DELAY),
        # SQS then serves other users ahead of one who has a backlog.
        "MessageGroupId": user if _GROUP_ID.fullmatch(user) else digest(user),
    }
