"""The real executor and worker in one process, with a list for a queue and a clock set by hand."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import benchmarks.sides.rota_handler  # noqa: F401  Actions may name only a known handler.
from rota.adapters.clocks import ManualClock
from rota.contract.runs import ListRuns
from rota.core.entities.run import Job, Outcome, Run, Usage
from rota.core.ids import Caller
from rota.core.submission import Submission
from rota.engine.executor import Executor
from rota.operations.history import list_runs
from rota.ports.runner import Supervisor
from rota.ports.runtime import Metrics, WakeUp
from rota.ports.store import Item, Put, Store
from rota.sdk.invoke import invoke
from rota.settings import Settings
from rota.storage.actions import action_item
from rota.wiring.engine import Engine
from rota.wiring.host import RunHost

START = datetime(2027, 1, 4, 9, 0, 30, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
CALLER = Caller(name="bench")


class _InPlace:
    """A runner, and a handler's line to it. As on a real line, asking for a stop is no request."""

    def __init__(self, app: Engine) -> None:
        self._app = app

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        return invoke(job, RunHost(self._app, job, self))

    def stop_requested(self) -> bool:
        return False

    def report_secret(self, secret: str) -> None:
        pass

    def report_usage(self, usage: Usage) -> None:
        pass


class Stack:
    """It is its own queue, and its own runner, whose runs take 100 ms and succeed."""

    def __init__(self, store: Store, metrics: Metrics | None = None) -> None:
        self.clock = ManualClock(START)
        self.results: dict[str, Any] = {}
        self.runs = 0
        self.sent: list[WakeUp] = []
        self._waiting: list[WakeUp] = []
        self.app = app = Engine(Settings(), self.clock, metrics)
        app.store, app.queue, app.runner = store, self, self
        self.executor = Executor(store, self, app.heartbeat, self.clock, app.metrics)

    def with_handlers(self) -> Self:
        """Run the real handlers, in this process."""
        self.app.runner = _InPlace(self.app)
        return self

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        self.sent += wake_ups
        self._waiting += wake_ups

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        self.runs += 1
        self.clock.sleep(0.1)
        return Outcome("succeeded", result=self.results.get(job.action_id))

    def arrivals(self, until: datetime) -> list[WakeUp]:
        """Take the wake-ups whose time comes by `until`."""
        waiting, self._waiting = self._waiting, []
        self._waiting += [each for each in waiting if each.at and each.at > until]
        return [each for each in waiting if not each.at or each.at <= until]

    def wake(self, wake_up: WakeUp) -> None:
        self.clock.time = max(self.clock.time, wake_up.at or self.clock.time)
        self.app.worker.wake(wake_up)

    def create(self, action_id: str, schedule: object, handler: str = "noop") -> None:
        body = {"id": action_id, "taskConfig": {"scheduledType": handler, "schedule": schedule}}
        self.app.operations.actions.submit(CALLER, Submission.model_validate(body))

    def create_now(self, action_id: str, handler: str, given: dict[str, Any]) -> None:
        self.create(action_id, {"at": self.clock.time.isoformat(), "input": given}, handler)

    def only_run(self, action_id: str) -> Run:
        (run,) = list_runs(self.app.operations.call(CALLER), ListRuns(action_id)).items
        return run

    def expect(self, action_id: str, status: str) -> None:
        run = self.only_run(action_id)
        if run.status != status:
            raise RuntimeError(f"the run of {action_id} is {run.status}, not {status}: {run.error}")

    def multiply(self, action_id: str, copies: int) -> None:
        """Add copies of an action's item: far quicker than creating each, but with no grants."""
        loaded = self.app.operations.ledger.load(CALLER.ref(action_id))
        actions = (replace(loaded.action, id=f"{action_id}-{index}") for index in range(copies))
        self.insert(action_item(action, loaded.revision) for action in actions)

    def insert(self, items: Iterable[Item]) -> None:
        for item in items:
            self.app.store.commit([Put(item)])
