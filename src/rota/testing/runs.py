"""A whole run of a handler, replayed as Rota would replay it, on a clock that costs no time."""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from rota.adapters.clocks import ManualClock
from rota.contract.runs import CallView
from rota.core.entities.agent import Document
from rota.core.entities.run import Job, Outcome, Wait, WaitingFor
from rota.core.entities.step import Answer, Approval, Signal, Step
from rota.core.payloads import JsonObject, to_json
from rota.core.plan.attempts import resumes_at, shown
from rota.durable.endings import Suspend
from rota.sdk import registry
from rota.sdk.context import runtime_of
from rota.sdk.invoke import invoke
from rota.storage.steps import RunItems, StoredSteps
from rota.testing.host import KEPT, SLOT, StandInHost, context
from rota.timing import parse_duration

_MAX_ATTEMPTS = 3
_MOST_INVOCATIONS = 100_000


@dataclass(frozen=True)
class SavedStep:
    name: str
    kind: str
    result: Any
    error: str | None = None
    arguments: JsonObject | None = None


class Run:
    """Each method lets the run go on as far as it can, and returns it."""

    def __init__(
        self,
        handler: registry.Handler,
        job: Job,
        host: StandInHost,
        crash_after: str | bool,
        skips: bool,
    ) -> None:
        self.status: Literal["pending", "succeeded", "failed", "timed_out"] = "pending"
        self.result: Any = None
        self.error: str | None = None
        self.crashes = 0
        self.host = host
        self.input = job.input
        self._children: dict[str, Run] = {}
        self._handler, self._job, self._skips = handler, job, skips
        self._crash_after = crash_after
        # How many attempts in a row have ended with no progress.
        self._in_vain, self._has_progressed = job.attempt - 1, False
        self._waits: tuple[Wait, ...] = ()
        self._items = RunItems(host.records, job.ref, job.run_id)

    @property
    def now(self) -> datetime:
        """The time on the test's clock, which each skipped wait moves on."""
        return self.host.clock.now()

    @property
    def waiting_for(self) -> WaitingFor | None:
        """What a pending run waits for, with its `kind`, `name` and `until`."""
        return shown(self._waits)

    @property
    def steps(self) -> list[SavedStep]:
        """In order, each with its `name`, `kind`, `arguments`, `result` and `error`."""
        saved = sorted((step for _, step, _ in self._items.steps()), key=lambda step: step.order)
        return [
            SavedStep(step.name, step.kind, json.loads(step.result), step.error, step.arguments)
            for step in saved
        ]

    @property
    def transcript(self) -> list[CallView]:
        """Its model calls, as `rota transcript` shows them."""
        return list(CallView.all_of(step for _, step, _ in self._items.steps()))

    @property
    def children(self) -> list["Run"]:
        """The parent's `approve` answers them too. After answering one itself, call `go_on`."""
        return list(self._children.values())

    @property
    def memory(self) -> JsonObject:
        """The action's, with this run's changes if it has succeeded."""
        return self.host.memory.current("action")

    @property
    def agent_memory(self) -> JsonObject:
        """As `memory`, but the agent's."""
        return self.host.memory.current("agent")

    @property
    def delivered(self) -> list[Document]:
        """What `ctx.deliver` has sent."""
        sent = (step.result for step in self.steps if step.name == "deliver")
        return [Document.read(result) for result in sent if result]

    @property
    def approval(self) -> Approval | None:
        """The question that `approve` and `reject` would answer."""
        steps = (run._items.step(wait.step).value for run, wait in self._all_waits())
        return next((step.approval for step in steps if step and step.approval), None)

    def approve(self, note: str = "", *, by: str = "tester") -> Self:
        """Answer yes to the run's question."""
        return self._answer(Answer(True, note=note, by=by))

    def reject(self, note: str = "", *, by: str = "tester") -> Self:
        """Answer no to the run's question."""
        return self._answer(Answer(False, note=note, by=by))

    def signal(self, name: str, data: object = None) -> Self:
        """Send a signal, which is kept until the run waits for it."""
        signal = Signal(name=name, data=to_json({} if data is None else data), at=self.now)
        unread = (item for item, _ in self._items.signals())
        self.host.records.save(self._items.signal_write(signal, unread, self.now + KEPT))
        return self.go_on()

    def skip(self) -> Self:
        """Move the clock to the end of the run's wait. An approval or a signal then times out."""
        if not self._waits:
            raise AssertionError(f"the run waits for nothing: it has {self.status}")
        self.host.clock.time = min(resumes_at(wait) for _, wait in self._all_waits())
        return self.go_on()

    def go_on(self) -> Self:
        """Resume the run, as after moving the clock yourself."""
        for _ in range(_MOST_INVOCATIONS):
            if self.status != "pending" or not self._invoke():
                return self
        raise AssertionError(f"the run was resumed {_MOST_INVOCATIONS:,} times, and never ended")

    def _answer(self, answer: Answer) -> Self:
        for run, wait in self._all_waits():
            stored = run._items.step(wait.step)
            if wait.shown.kind == "approval" and stored.value:
                step = replace(stored.value, finished_at=self.now, result=to_json(asdict(answer)))
                writes = run._items.writes(wait.step, step, stored.expect, self.now + KEPT)
                self.host.records.save(*writes)
                return self.go_on()
        raise AssertionError(f"the run asks for no approval; it waits for {self.waiting_for}")

    def _all_waits(self) -> Iterator[tuple["Run", Wait]]:
        """Its own, but for children those of each child."""
        for wait in self._waits:
            if not wait.batch:
                yield self, wait
            for name, child in self._children.items():
                if child._waits and name.startswith(f"{wait.batch}."):
                    yield from child._all_waits()

    def _invoke(self) -> bool:
        """Call the handler once, and say whether to call it again."""
        host, job, crashes = self.host, self._job, self.crashes
        if self.now >= job.ends_by:
            self.status, self.error, self._waits = "timed_out", "it reached its max_duration", ()
            return False
        # As in a process of its own, what the handler changes in place reaches no replay.
        job = replace(deepcopy(job), deadline=self.now + timedelta(minutes=5))
        host.take_up(job, self._run_child)
        host.steps = _Crashing(self, job)
        outcome = invoke(job, host, self._handler)
        self._waits = outcome.waits
        self._in_vain = 0 if outcome.progressed else self._in_vain
        self._has_progressed |= outcome.progressed
        is_lost = self.crashes > crashes
        if not is_lost and outcome.kind != "try_again":
            return self._take(outcome)
        self._in_vain += not (is_lost or self._has_progressed)
        if self._in_vain < _MAX_ATTEMPTS:
            is_last, self._has_progressed = self._in_vain + 1 == _MAX_ATTEMPTS, False
            self._job = replace(self._job, attempt=job.attempt + 1, last_attempt=is_last)
            return True
        return self._take(outcome)

    def _run_child(self, job: Job) -> Outcome:
        if job.run_id not in self._children:
            host, handler = self.host.for_child(job)
            # Children share one clock, so only the topmost run skips their waits.
            self._children[job.run_id] = Run(handler, job, host, self._crash_after, skips=False)
        child = self._children[job.run_id].go_on()
        if child.status == "pending":
            return Outcome("suspended")
        return Outcome("failed" if child.error else "succeeded", child.result, child.error)

    def _take(self, outcome: Outcome) -> bool:
        if outcome.kind != "suspended":
            self.status = "succeeded" if outcome.kind == "succeeded" else "failed"
            self.result, self.error = outcome.result, outcome.error
            self.host.remember(outcome.memory)
            return False
        if outcome.after is not None or not self._waits:
            return True
        first = min((wait for _, wait in self._all_waits()), key=resumes_at)
        if not self._skips or first.shown.kind in ("approval", "signal"):
            return False
        self.host.clock.time = resumes_at(first)
        return True

    def crashes_after(self, step: Step) -> bool:
        if step.kind == "step" and step.finished_at and self._crash_after in (True, step.name):
            self.crashes += 1
            return True
        return False


class _Crashing(StoredSteps):
    def __init__(self, run: Run, job: Job) -> None:
        super().__init__(run.host.records, job, KEPT)
        self._run, self._is_dead = run, False

    def save(self, path: str, step: Step) -> Step:
        # Nothing that a dead process had under way is saved.
        if not self._is_dead:
            step = super().save(path, step)
            self._is_dead = self._run.crashes_after(step)
        if self._is_dead:
            raise Suspend
        return step


def start(
    handler: str | Callable[..., Any],
    *,
    config: JsonObject | None = None,
    secrets: Mapping[str, str] | None = None,
    crash_after: str | bool = False,
    skip_sleeps: bool = True,
    max_duration: str = "30d",
    host: StandInHost | None = None,
    **options: Any,
) -> Run:
    """Run a handler, given as its function or its name, until it ends or needs someone.

    Sleeps and the gaps of polls pass at once, unless `skip_sleeps` is false. `crash_after` kills
    the handler just after each step of that name is saved, or after every step if it is True.
    Other keywords are those of `context`.
    """
    if isinstance(handler, str):
        found = registry.find(handler)
    else:
        found = registry.described(handler, handler.__name__)
    host = host or StandInHost(clock=ManualClock(options.get("slot") or SLOT))
    host.secrets |= secrets or {}
    ends_by = host.clock.now() + parse_duration(max_duration)
    ctx = context(host=host, handler=found.name, config=config or {}, ends_by=ends_by, **options)
    return Run(found, runtime_of(ctx).job, host, crash_after, skip_sleeps).go_on()
