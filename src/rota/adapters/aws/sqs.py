"""The queue of wake-ups, on SQS."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rota.adapters.aws.clients import failures_of
from rota.core.errors import Unavailable
from rota.core.ids import digest
from rota.ports.runtime import WakeUp, delay_seconds

_LONGEST_DELAY = 900
_TRIES = 3
_GROUP_ID = re.compile("[!-~]{1,128}")


@dataclass(frozen=True)
class SqsQueue:
    client: Any
    url: str
    early_seconds: int = 0

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        entries = [
            _entry(index, wake_up, delay_seconds(wake_up, now, self.early_seconds))
            for index, wake_up in enumerate(wake_ups)
        ]
        for _ in range(_TRIES):
            with failures_of("SQS"):
                reply = self.client.send_message_batch(QueueUrl=self.url, Entries=entries)
            # A reply of 200 can still carry failures.
            failed = {each["Id"]: each["Code"] for each in reply.get("Failed", [])}
            entries = [entry for entry in entries if entry["Id"] in failed]
            if not entries:
                return
        raise Unavailable(f"SQS refused {len(entries)} wake-ups: {min(failed.values())}")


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
