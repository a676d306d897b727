"""The queue of wake-ups, on SQS."""

import json
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from rota.adapters.aws.clients import failures_of
from rota.core.errors import Unavailable
from rota.ports.queue import WakeUp

_LONGEST_DELAY = 900
_TRIES = 3


class SqsQueue:
    def __init__(self, client: Any, url: str) -> None:
        self._client = client
        self._url = url

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        entries = [_entry(index, wake_up, now) for index, wake_up in enumerate(wake_ups)]
        for _ in range(_TRIES):
            with failures_of("SQS"):
                reply = self._client.send_message_batch(QueueUrl=self._url, Entries=entries)
            # A reply of 200 can still carry failures.
            failed = {each["Id"]: each["Code"] for each in reply.get("Failed", [])}
            entries = [entry for entry in entries if entry["Id"] in failed]
            if not entries:
                return
        raise Unavailable(f"SQS refused {len(entries)} wake-ups: {min(failed.values())}")


def _entry(index: int, wake_up: WakeUp, now: datetime) -> dict[str, Any]:
    body = {"userId": wake_up.action.user, "actionId": wake_up.action.id}
    delay = 0
    if wake_up.at is not None:
        body["wakeAt"] = wake_up.at.isoformat(timespec="milliseconds")
        delay = min(max(math.ceil((wake_up.at - now).total_seconds()), 0), _LONGEST_DELAY)
    return {"Id": str(index), "MessageBody": json.dumps(body), "DelaySeconds": delay}
