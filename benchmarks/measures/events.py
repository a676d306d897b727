"""A burst of events, and a kill.

Fifty connections post 1,000 events to one hook of `rota serve`. When half have been answered, the
server is killed with SIGKILL and started again. A sender that gets no answer tries again, with the
same delivery id. Each run returns the events that it was given, and the history is then counted.
"""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import urllib3

from benchmarks.report import Row, figure, seconds, verdict
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import scratch_folder

EVENTS = 1000
SENDERS = 50
_PATIENCE_SECONDS = 180


def measure(peer: bool) -> list[Row]:
    http, accepted, again = urllib3.PoolManager(maxsize=SENDERS), list[int](), set[int]()
    with scratch_folder() as folder, ExitStack() as stack, ThreadPoolExecutor(SENDERS) as senders:
        side = Rota(folder)
        side.start(stack)
        task = {"scheduledType": "events", "schedule": "manual"}
        action = side.call("POST", "/actions", {"id": "a", "taskConfig": task, "hook": {}})
        path, began = urlsplit(action["hookUrl"]).path, time.monotonic()

        def has_time() -> bool:
            return time.monotonic() - began < _PATIENCE_SECONDS

        def send(number: int) -> None:
            body, headers = json.dumps({"number": number}), {"Idempotency-Key": str(number)}
            while has_time():
                with suppress(urllib3.exceptions.HTTPError):
                    reply = http.request(
                        "POST", side.url + path, body=body, headers=headers, retries=False
                    )
                    if reply.status == 202:
                        accepted.append(number)
                        return
                again.add(number)
                time.sleep(0.1)

        sending = senders.map(send, range(EVENTS))
        while len(accepted) < EVENTS / 2 and has_time():
            time.sleep(0.001)
        side.processes[0].kill()
        side.processes[0].wait()
        before_kill, took = len(accepted), time.monotonic() - began
        side.start(stack)
        list(sending)
        # A run that was under way at the kill is tried again when its lease ends.
        while has_time():
            latest = side.call("GET", "/actions/a/hook")["events"]
            if all(each["runStatus"] == "succeeded" for each in latest):
                break
            time.sleep(0.5)
        runs = side.call("GET", "/actions/a/runs?limit=1000")["items"]
    times = Counter(number for run in runs for number in run["result"] or ())
    once = sum(times[number] == 1 for number in accepted)
    return [
        figure("Accepted before the kill", f"{before_kill:,} in {seconds(took)}"),
        figure("Sent again, for want of an answer", f"{len(again):,}"),
        figure("Runs; those tried again", f"{len(runs)}; {sum(r['attempts'] > 1 for r in runs)}"),
        figure("In exactly one run", f"{once:,} of {len(accepted):,}")
        | verdict(f"all {EVENTS:,}", once == EVENTS),
    ]
