"""Steps: work that is done once in a run, however often its handler is replayed from the top."""

import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

from rota.core.copying import replace
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome, Wait
from rota.core.entities.step import Step, StepKind, parent_of
from rota.core.errors import RotaError
from rota.core.ids import digest
from rota.core.limits import (
    MAX_BYTES_OF_STEPS,
    MAX_OPEN_WAITS,
    MAX_STEP_DEPTH,
    MAX_STEP_NAME_CHARACTERS,
    MAX_STEPS,
)
from rota.core.secret_places import restore, strike
from rota.core.secrets import SecretRef, hide
from rota.core.text import well_formed
from rota.ports.host import Host
from rota.sdk.arguments import fingerprint
from rota.sdk.endings import Fail, Suspend
from rota.sdk.memory import Memories
from rota.sdk.results import ResultType, is_async, result_type
from rota.sdk.scopes import Call, Scope, strand
from rota.sdk.threads import carry_into_threads, innermost

log = logging.getLogger("rota.run")


class Steps:
    """One stretch's view of a run's steps. Any thread or task may use it."""

    def __init__(self, job: Job, host: Host) -> None:
        self.job = job
        self.host = host
        self.root = Scope()
        self.lock = threading.Condition()
        self.memories = Memories(host, lambda: self.scope, self.fail)
        self._saved: dict[str, Step] | None = None
        self._used: set[str] = set()
        self._new: set[tuple[str, str]] = set()
        self._order = self._bytes = self._under_way = 0
        self._waits: list[Wait] = []
        self._goes_on = self.is_suspending = self._is_over = False
        self._fatal: str | None = None
        self._failed_step: str | None = None
        # Half of the stretch is left for the last step that starts in it.
        self._yield_at = job.deadline - (job.deadline - host.clock.now()) / 2
        carry_into_threads()

    @property
    def scope(self) -> Scope:
        scope, root = innermost.get() or (self.root, self.root)
        return scope if root is self.root else self.root

    @property
    def key(self) -> str:
        """The idempotency key of the step whose body is running."""
        if not (path := self.scope.path):
            raise Fail("ctx.step_key is only for the inside of a step; see ctx.idempotency_key")
        return digest(self.job.step_keys or self.job.idempotency_key, path)

    @property
    def saved(self) -> dict[str, Step]:
        with self.lock:
            if self._saved is None:
                self._saved = self.host.steps.load() if self.job.step_keys else {}
                self._order = max((step.order for step in self._saved.values()), default=0)
                self._bytes = sum(step.size for step in self._saved.values())
                changes = (step.memory for step in self._saved.values() if step.memory)
                self.memories.order = max((each.order for each in changes), default=0)
            return self._saved

    @property
    def has_any(self) -> bool:
        """Whether the run has saved a step or a wait, as far as this stretch has looked."""
        return bool(self._saved or (self._saved is None and self.job.step_keys))

    def run(
        self,
        name: str,
        arguments: object,
        body: Callable[[], Any],
        results: ResultType | None = None,
    ) -> Any:
        """The step's saved result, or `body`'s once it is saved; to be awaited if `body` is."""
        call = self.call("step", name, arguments)
        results = results or self.results_of(call, body)
        if saved := self.saved.get(call.path):
            value = self.result(saved, results)
            return ready(value) if saved.awaited or is_async(body) else value
        if is_async(body):
            return self._run_async(call, body, results)
        step = self.begin(call)
        with self.inside(call):
            value = body()
            if not inspect.isawaitable(value):
                return self.finish(call, step, value, results)
        return self._run_async(call, lambda: value, results, replace(step, awaited=True))

    def call(self, kind: StepKind, name: str, arguments: object = None) -> Call:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_STEP_NAME_CHARACTERS:
            self.fail(f"a {kind}'s name should be 1 to {MAX_STEP_NAME_CHARACTERS} characters")
        revealed, scope = dict(self.host.revealed), self.scope
        name = hide(well_formed(name), revealed.values())
        if scope.path.count("/") + 1 >= MAX_STEP_DEPTH:
            self.fail(f"{kind} {name!r} is inside too many steps; the limit is {MAX_STEP_DEPTH}")
        if kind != "step" and not scope.saves:
            self.fail(f"{kind} {name!r} cannot wait inside a poll's look")
        mark = fingerprint(arguments, revealed)
        with self.lock:
            call = scope.take(kind, name, mark)
            self._used.add(call.path)
        return call

    def take_saved(self, path: str) -> Call:
        """A call that is known to be a saved one, by other means than its key."""
        with self.lock:
            self._used.add(path)
            self.scope.taken.add(path)
            return Call(self.scope, self.saved[path].kind, self.saved[path].name, "", 0, path)

    def results_of(self, call: Call, function: Callable[..., Any]) -> ResultType:
        try:
            return result_type(function)
        except ValueError as error:
            self.fail(f"{call.kind} {call.name!r} cannot be saved: its result {error}")

    def begin(self, call: Call) -> Step:
        """A new step or wait, if one may start now."""
        scope, now, is_step = call.scope, self.host.clock.now(), call.kind == "step"
        with self.lock:
            if self._fatal:
                raise Fail(self._fatal)
            # Code that has swallowed the suspension lacks what it waited for. Other strands may
            # still open waits of their own, so that they all wait side by side.
            is_blocked = (is_step and not call.is_early) or strand() in {
                scope.owner,
                *scope.unwound,
            }
            if self._is_over or (scope.unwound and is_blocked):
                self.unwind(scope)
            is_late = self._new and now >= self._yield_at and not self.job.dry_run
            if is_step and scope.saves and (is_late or self.host.stop_requested()):
                self._goes_on = True
                self.unwind(scope)
            if len(self.saved) + self._under_way >= MAX_STEPS and scope.saves:
                self.fail(f"{call.kind} {call.name!r} is past a run's limit of {MAX_STEPS:,} steps")
            self._order += 1
            return Step(name=call.name, kind=call.kind, order=self._order, started_at=now)

    @contextmanager
    def inside(self, call: Call, *, saves: bool = True) -> Iterator[None]:
        """Run a body in a scope of its own. One that raises gives its count back."""
        scope = Scope(call.path, saves and call.scope.saves)
        token = innermost.set((scope, self.root))
        with self.lock:
            self._under_way += 1
        try:
            with self.memories.lent(call.scope, scope):
                yield
        except BaseException as error:
            with self.lock:
                if scope.unwound or isinstance(error, Suspend):
                    self.unwind(call.scope)
                call.scope.give_back(call)
                self._failed_step = call.name
            raise
        finally:
            innermost.reset(token)
            with self.lock:
                self._under_way -= 1
                self.lock.notify_all()

    def finish(self, call: Call, step: Step, value: object, results: ResultType) -> Any:
        """Save what a body returned, from inside it, and give it back as a replay will."""
        if self.scope.unwound:
            raise Suspend
        if self._fatal:
            raise Fail(self._fatal)
        try:
            text, places = strike(results.written(value), dict(self.host.revealed))
            step = replace(step, result=text, secrets=places, finished_at=self.host.clock.now())
            value = results.read(self._with_secrets(step))
        except ValueError as error:
            self.fail(f"{call.kind} {call.name!r} cannot be saved: its result {error}")
        step = replace(step, memory=self.memories.made_in(self.scope, call.scope))
        if (stands := self.save(call, step)) is step:
            return value
        self.memories.undo(self.scope, call.scope)
        return self.result(stands, results)

    def save(self, call: Call, step: Step) -> Step:
        """The step that stands, which is another attempt's if that saved it first."""
        if self.job.dry_run or not call.scope.saves:
            return step
        with self.lock:
            self._bytes += step.size
            if self._bytes > MAX_BYTES_OF_STEPS:
                limit = f"a run's limit of {MAX_BYTES_OF_STEPS:,} bytes of results"
                self.fail(f"{call.kind} {call.name!r} is past {limit}")
        self.memories.pin()
        return self.record(call, self.host.steps.save(call.path, step))

    def record(self, call: Call, stored: Step) -> Step:
        with self.lock:
            if call.path not in self.saved:
                self._new.add((call.scope.path, call.name))
            self.saved[call.path] = stored
        return stored

    def result(self, step: Step, results: ResultType) -> Any:
        """What a saved step gave. Its changes to memory are made again."""
        if step.memory:
            self.memories.replay(step.memory, self.scope, self._reveal)
        try:
            return results.read(self._with_secrets(step))
        except ValueError as error:
            self.fail(f"{step.kind} {step.name!r} cannot be replayed: its saved result {error}")

    def wait(self, wait: Wait) -> NoReturn:
        """Suspend the run until the wait ends, or another does."""
        with self.lock:
            if len(self._waits) >= MAX_OPEN_WAITS:
                self.fail(f"a run can have {MAX_OPEN_WAITS:,} waits open at once")
            self._waits.append(wait)
            self.unwind(self.scope)

    def unwind(self, scope: Scope) -> NoReturn:
        with self.lock:
            self.is_suspending = True
            scope.unwound.add(strand())
        raise Suspend

    def fail(self, reason: str) -> NoReturn:
        """End the run with no retry, even if the handler catches this."""
        self._fatal = self._fatal or reason
        raise Fail(reason) from None

    def conclude(self, outcome: Outcome) -> Outcome:
        """What the stretch comes to, whatever its handler made of a suspension or a limit."""
        with self.lock:
            if self.is_suspending:
                self.lock.wait_for(lambda: not self._under_way)
            self._is_over = True
        self._warn_of_unused()
        # A change in place that cannot be remembered is fatal, and may be found only now.
        with suppress(Fail):
            if outcome.kind == "succeeded" and not (self.is_suspending or self.job.dry_run):
                outcome = replace(outcome, memory=self.memories.changes())
        if self._fatal:
            outcome = Outcome("failed", error=self._fatal)
        elif self.is_suspending:
            at_once = timedelta(0) if self._goes_on else None
            return Outcome("suspended", after=at_once, waits=tuple(self._waits))
        if outcome.error and self._failed_step and not self.job.dry_run:
            with suppress(RotaError):
                self.host.steps.note_failure(self._failed_step)
        return outcome

    async def _run_async(
        self,
        call: Call,
        body: Callable[[], Awaitable[Any]],
        results: ResultType,
        begun: Step | None = None,
    ) -> Any:
        from rota.sdk.tasks import as_a_body

        async def run(step: Step) -> Any:
            with self.inside(call):
                return self.finish(call, step, await body(), results)

        return await as_a_body(self, call, lambda: run(begun or self.begin(call)))

    def _with_secrets(self, step: Step) -> str:
        return restore(step.result, step.secrets, self._reveal)

    def _reveal(self, name: str) -> str:
        return self.host.revealed.get(name) or self.host.reveal(SecretRef(secret=name))

    def _warn_of_unused(self) -> None:
        saved = (self._saved or {}).items()
        unused = {(parent_of(path), step.name) for path, step in saved if path not in self._used}
        for _, name in sorted(unused & self._new):
            log.warning(
                "%r ran again with other arguments, and its saved result was not used. What "
                "changes between replays, such as the time, belongs inside a step.",
                name,
            )


async def ready(value: object) -> object:
    return value
