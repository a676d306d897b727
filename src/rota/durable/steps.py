"""Steps: work that is done once in a run, however often its handler is replayed from the top."""

import inspect
import logging
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from rota.core.entities.run import Job, Outcome, OutcomeKind, Wait
from rota.core.entities.step import Step, StepKind, ancestors_of, parent_of
from rota.core.errors import Conflict, Invalid, RotaError, Unavailable
from rota.core.ids import digest
from rota.core.limits import (
    MAX_CHARACTERS_OF_STEPS,
    MAX_OPEN_WAITS,
    MAX_STEP_DEPTH,
    MAX_STEP_NAME_CHARACTERS,
    MAX_STEPS,
    SHORT_SLEEP,
    SHORT_SLEEP_PER_STEP,
)
from rota.core.secrets import hide, restore, strike
from rota.core.text import well_formed
from rota.core.values import SecretRef, replace
from rota.durable.endings import Fail, Suspend, TryAgain
from rota.durable.failures import Failures
from rota.durable.identity import Arguments, Reader, Reading
from rota.durable.memory import Memories
from rota.durable.replay import Namesakes, Past
from rota.durable.results import ResultType, is_async, result_type, shown_arguments
from rota.durable.scopes import Scope, StepCall, carried_into_threads, innermost, thread_or_task
from rota.ports.host import Host
from rota.ports.runner import Timing

T = TypeVar("T")

_MEND = (
    "Mend the code, or work out that value inside a step, and use `rota rerun`; or do this step "
    "again with `rota rerun --from`"
)

log = logging.getLogger("rota.run")


@dataclass
class Tally:
    count: int = 0
    size: int = 0


class Steps:
    """One invocation's view of a run's steps. Any thread or task may use it."""

    def __init__(self, job: Job, host: Host) -> None:
        self.job = job
        self.host = host
        self.root = Scope()
        self.lock = threading.RLock()
        self._body_ended = threading.Condition(self.lock)
        self.memories = Memories(host, lambda: self.scope, self.fail)
        self.failures = Failures(self)
        self.reader = Reader(job, host)
        # False for a handler whose steps only take notes, or it could be retried for ever.
        self.makes_progress = True
        self._past: Past | None = None
        self._new: set[tuple[str, str]] = set()
        self._thread = threading.current_thread()
        self._order = self._under_way = 0
        # Nobody asked for model calls to be steps, so they take none of the handler's room.
        self._own, self.of_models = Tally(), Tally()
        self._waits: list[Wait] = []
        self._goes_on = self.is_suspending = self._is_over = self._progressed = False
        # What ends the attempt even if the handler catches it.
        self._fatal: Fail | TryAgain | None = None
        # Why a model call was refused, and the steps that were then under way around one.
        self.refusal: Exception | None = None
        self._refused_in: set[str] = set()
        # Half of the invocation is left for the last step that starts in it.
        self._yield_at = job.deadline - (job.deadline - host.clock.now()) / 2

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
    def past(self) -> Past:
        return self._past or self._load()

    @property
    def saved(self) -> dict[str, Step]:
        return self.past.saved

    @property
    def is_format_2(self) -> bool:
        """A run that began under format 2 keeps its paths, which its idempotency keys come from."""
        return self.past.is_format_2 or self.job.began_in_format_2

    @property
    def has_any(self) -> bool:
        """Whether the run has finished a step or made a wait, as far as is known here."""
        if self._past is None:
            return bool(self.job.step_keys)
        return any(step.finished_at or step.kind != "step" for step in self.saved.values())

    @property
    def is_last_attempt(self) -> bool:
        """Progress earns another attempt, unless the action allows only one."""
        return self.job.last_attempt and not (self._progressed and self.job.attempt > 1)

    @property
    def is_ending(self) -> bool:
        """Whether the invocation will wait or fail, whatever its handler goes on to do."""
        return self.is_suspending or self._is_over or bool(self._fatal or self.refusal)

    def is_step(self, tool: str) -> bool:
        """Whether a tool that the run has already called is a step."""
        return tool in self.past.names

    def seconds_left(self) -> float:
        return (self.job.deadline - self.host.clock.now()).total_seconds()

    def may_stay_for(self, wait: timedelta) -> bool:
        """Whether to spend a wait in this invocation, rather than be replayed after it."""
        is_short = wait <= SHORT_SLEEP + SHORT_SLEEP_PER_STEP * len(self.saved)
        has_time = self.host.clock.now() + wait < self._yield_at
        return is_short and has_time and not (self.is_ending or self.host.stop_requested())

    def named(self, name: str, function: Callable[..., T], *args: object) -> T:
        """A step that is known by its name and arguments alone, whatever its function holds."""
        return cast(T, self.run(name, Arguments(args, {}), partial(function, *args)))

    def run(
        self,
        name: str,
        arguments: object,
        body: Callable[[], Any],
        results: ResultType | None = None,
        *,
        function: object = None,
        may_differ: bool = False,
        shown: Mapping[str, object] | None = None,
    ) -> Any:
        """The step's saved result, or `body`'s once it is saved; to be awaited if `body` is."""
        call = self.call("step", name, arguments, function, may_differ=may_differ, shown=shown)
        results = results or self.results_of(call, body)
        saved = self.saved.get(call.path)
        if is_async(body) or (saved and saved.awaited and self.has_past(call)):
            if saved and saved.finished_at and not saved.failures:
                return _ready(self.result(call, saved, results))
            return self._run_async(call, body, results)
        if saved and self.has_past(call):
            return self.replay(call, results)
        step = self.begin(call)
        with self.inside(call, step) as timing:
            value = body()
            if not inspect.isawaitable(value):
                return self.finish(call, step, value, results)
            timing.discard()
        return self._run_async(call, lambda: value, results, replace(step, awaited=True))

    def run_async_handler(self, handler: Coroutine[Any, Any, Any]) -> Any:
        from rota.durable.tasks import run_handler

        return run_handler(
            handler, self.root, lambda: None if self.is_suspending else self.seconds_left() / 2
        )

    def call(
        self,
        kind: StepKind,
        name: str,
        arguments: object = None,
        function: object = None,
        *,
        may_differ: bool = True,
        shown: Mapping[str, object] | None = None,
    ) -> StepCall:
        """Find which saved step a call is, or give it a path of its own.

        Unless it `may_differ`, one that should have been a finished step stops the run.
        """
        if not isinstance(name, str) or not 0 < len(name) <= MAX_STEP_NAME_CHARACTERS:
            self.fail(f"a {kind}'s name should be 1 to {MAX_STEP_NAME_CHARACTERS} characters")
        name, scope = hide(well_formed(name), list(self.host.revealed.values())), self.scope
        if scope.path.count("/") + 1 >= MAX_STEP_DEPTH:
            self.fail(f"{kind} {name!r} is inside too many steps; the limit is {MAX_STEP_DEPTH}")
        if kind != "step" and not scope.saves:
            self.fail(f"{kind} {name!r} cannot wait inside a poll's `look`")
        reading = Reading(self.reader, arguments, function)
        is_old = self.is_format_2
        key = Reading(self.reader, arguments, by_type=True).key if is_old else reading.key
        with self.lock:
            is_early, crowded = not scope.unwound, self._crowded(scope, kind)
            call = StepCall(scope, kind, name, "", reading, None, is_early, crowded, shown)
            call = self._placed(call, reading, digest(kind, name, key), may_differ=may_differ)
            self.failures.note_survivors(call)
            return self.take(call)

    def take(self, call: StepCall) -> StepCall:
        past, scope = self.past, call.scope
        scope.taken.add(call.path)
        past.meet(call.path)
        if saved := past.saved.get(call.path):
            scope.reached = max(scope.reached, saved.order)
        elif not past.paths(scope.path, call.kind, call.name):
            scope.reached = self._order
        return call

    def has_past(self, call: StepCall) -> bool:
        """Whether a failure or a result is saved for it."""
        step = self.saved.get(call.path)
        return bool(step and (step.finished_at or self.failures.next(call)))

    def replay(self, call: StepCall, results: ResultType) -> Any:
        self.failures.raise_saved(call)
        return self.result(call, self.saved[call.path], results)

    def results_of(self, call: StepCall, function: Callable[..., Any]) -> ResultType:
        try:
            return result_type(function)
        except ValueError as error:
            self.fail(f"{call.kind} {call.name!r} cannot be saved: its result {error}")

    def begin(self, call: StepCall, *, is_own: bool = True) -> Step:
        """A new step or wait, if one may start now. Before it, the run may yield its worker.

        It does not before a step of Rota's, since the tools that are no steps would run again.
        """
        scope, now, is_step = call.scope, self.host.clock.now(), call.kind == "step"
        secrets = list(self.host.revealed.values())
        arguments = None if call.shown is None else shown_arguments(call.shown, secrets)
        with self.lock:
            if self._fatal:
                raise self._fatal
            if self.refusal:
                raise self.refuse(self.refusal, scope)
            # Code that has swallowed the suspension lacks what it waited for. Other tasks and
            # threads may still open waits of their own, and so wait side by side.
            is_blocked = scope.unwound and (
                (is_step and not call.is_early) or thread_or_task() in {scope.owner, *scope.unwound}
            )
            if self._is_over or is_blocked:
                self.unwind(scope)
            is_late = self._new and now >= self._yield_at and not self.job.dry_run
            if is_step and is_own and scope.saves and (is_late or self.host.stop_requested()):
                self._goes_on = True
                self.unwind(scope)
            if is_own and scope.saves and self._own.count + self._under_way >= MAX_STEPS:
                self.fail(f"{call.kind} {call.name!r} is past a run's limit of {MAX_STEPS:,} steps")
            earlier = self.saved.get(call.path)
            self._order += earlier is None
            if earlier is None and scope.saves and not self.job.dry_run:
                self.host.steps.begin(call.path, self._order)
            scope.last_begun = call.path
            return Step(
                name=call.name,
                kind=call.kind,
                order=earlier.order if earlier else self._order,
                started_at=now,
                identity=call.reading.identity if call.reading else None,
                crowded=call.crowded or bool(scope.bodies),
                failures=earlier.failures if earlier else (),
                arguments=arguments,
                calls=earlier.calls if earlier else (),
            )

    @contextmanager
    def inside(self, call: StepCall, step: Step, *, saves: bool = True) -> Iterator[Timing]:
        """Run a body in a scope of its own. One that raises gives its path to the next like it."""
        scope = Scope(call.path, saves and call.scope.saves, step.crowded)
        timing = self.host.timing.start(f"{call.kind} {call.name}", {"rota.step.name": call.name})
        token = innermost.set((scope, self.root))
        with self.lock:
            self._under_way += 1
        try:
            self.memories.lend(call.scope, scope)
            with timing.as_current(), carried_into_threads, self._watching(call):
                yield timing
            self.memories.keep(scope, call.scope)
        except BaseException as error:
            # It is not saved, and so changes nothing.
            self.memories.undo(scope, call.scope)
            with self.lock:
                is_waiting = bool(scope.unwound) or isinstance(error, Suspend)
                if is_waiting:
                    self.is_suspending = True
            if not is_waiting:
                if self._fatal or self._is_over or self.job.dry_run or not call.scope.saves:
                    self.failures.give_back(call)
                else:
                    self.failures.save(call, step, error, is_refused=call.path in self._refused_in)
                raise
            if call.kind == "step" and (scope.calls or self.past.has_steps_inside(call.path)):
                # So that a replay finds those, though the body has changed what it was given.
                self.save_unfinished(call, step)
            self.unwind(call.scope)
        finally:
            innermost.reset(token)
            with self.lock:
                self._under_way -= 1
                if self.is_suspending:
                    self._body_ended.notify_all()

    def finish(self, call: StepCall, step: Step, value: object, results: ResultType) -> Any:
        """Save what a body returned, from inside it, and give it back as a replay will."""
        if (scope := self.scope).unwound:
            raise Suspend
        if self._fatal:
            raise self._fatal
        if self.refusal and call.path in self._refused_in:
            raise self.refusal
        try:
            text, places = strike(results.written(value), dict(self.host.revealed))
            value = results.read(restore(text, places, self.reveal))
        except ValueError as error:
            self.fail(f"{call.kind} {call.name!r} cannot be saved: its result {error}")
        is_progress = self.makes_progress and call.scope.saves and not self.past.unmet
        step = self._after_its_body(
            call,
            step,
            result=text,
            secrets=places,
            finished_at=self.host.clock.now(),
            memory=self.memories.made_in(scope, call.scope),
            progress_of=self.job.attempt if is_progress else None,
            error=None,
        )
        stands = self.save(call, step)
        self._progressed |= stands.progress_of == self.job.attempt
        if stands is step:
            return value
        if len(stands.failures) > len(step.failures):
            self.start_over(scope)
        self.memories.undo(scope, call.scope)
        return self.result(call, stands, results)

    def save(self, call: StepCall, step: Step) -> Step:
        """The step that stands, which is another attempt's if that saved it first."""
        if self.job.dry_run or not call.scope.saves:
            return step
        with self.lock:
            earlier = self.saved.get(call.path)
            more = 0 if step.is_model_call else step.size - (earlier.size if earlier else 0)
            if self._own.size + more > MAX_CHARACTERS_OF_STEPS:
                limit = f"a run's limit of {MAX_CHARACTERS_OF_STEPS:,} characters of results"
                self.fail(f"{call.kind} {call.name!r} is past {limit}")
        with self.relying_on_store(f"{call.kind} {call.name!r} cannot be saved"):
            self.memories.pin()
            stands = self.host.steps.save(call.path, step)
        if stands is not step and stands.failures == step.failures:
            # It was read back, and failures that look alike are told apart by identity.
            stands = replace(stands, failures=step.failures)
        return self.record(call, stands)

    def save_unfinished(self, call: StepCall, step: Step) -> Step:
        step = self._after_its_body(call, step)
        earlier = self.saved.get(call.path)
        is_known = earlier and replace(step, started_at=earlier.started_at) == earlier
        return step if is_known else self.save(call, step)

    def start_over(self, scope: Scope) -> NoReturn:
        """Another attempt has saved another outcome of a step, so this one follows that."""
        self._goes_on = True
        self.unwind(scope)

    def reveal(self, name: str) -> str:
        return self.host.revealed.get(name) or self.host.reveal(SecretRef(secret=name))

    def record(self, call: StepCall, stored: Step) -> Step:
        with self.lock:
            if call.path not in self.saved:
                self._new.add((call.scope.path, call.name))
            self._count(stored, self.saved.get(call.path))
            self.past.add(call.path, stored)
        self.memories.note_saved(call.path, stored)
        return stored

    def result(self, call: StepCall, step: Step, results: ResultType) -> Any:
        """What a saved step gave. Its changes to memory are made again."""
        if step.memory:
            with self._watching(call):
                self.memories.replay(call.path, step.memory, self.scope, self.reveal)
        try:
            return results.read(restore(step.result, step.secrets, self.reveal))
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
            scope.unwound.add(thread_or_task())
        raise Suspend

    def fail(self, reason: str) -> NoReturn:
        """End the run with no retry, even if the handler catches this."""
        self._fatal = self._fatal or Fail(reason)
        raise Fail(reason) from None

    def refuse(self, error: Exception, scope: Scope) -> Exception:
        """No more steps begin, and none around the scope is saved, even if the error is caught."""
        with self.lock:
            self.refusal = self.refusal or error
            self._refused_in |= {scope.path, *ancestors_of(scope.path)}
        return error

    @contextmanager
    def relying_on_store(self, trouble: str) -> Iterator[None]:
        """An error ends the attempt, since a handler that caught it would leave a replay's path."""
        try:
            yield
        except (Unavailable, Conflict) as error:
            self._fatal = self._fatal or TryAgain(error)
            raise
        except Invalid as error:
            self.fail(f"{trouble}: {error}")

    def conclude(self, outcome: Outcome, error: BaseException | None = None) -> Outcome:
        """What the invocation comes to, whatever its handler made of a suspension or a limit."""
        if self.is_suspending and self.root.bodies:
            from rota.durable.tasks import finish_stranded

            finish_stranded(self.root)
        with self.lock:
            if self.is_suspending:
                self._body_ended.wait_for(lambda: not self._under_way)
            self._is_over = True
        self._warn_of_unused()
        # A change in place that cannot be remembered is fatal, and may be found only now.
        with suppress(Fail):
            if outcome.kind == "succeeded" and not (self.is_suspending or self.job.dry_run):
                outcome = replace(outcome, memory=self.memories.changes())
        with suppress(RotaError, Fail):
            if self._past and self.has_any:
                # For a rerun, which sees memory as this run did.
                self.memories.pin()
            if error and not self.is_suspending:
                self.failures.drop(error)
            if self._past and self.saved:
                self.host.steps.close()
        if self._fatal:
            kind: OutcomeKind = "failed" if isinstance(self._fatal, Fail) else "try_again"
            outcome = Outcome(kind, error=str(self._fatal))
        elif self.is_suspending:
            at_once = timedelta(0) if self._goes_on else None
            outcome = Outcome("suspended", after=at_once, waits=tuple(self._waits))
        return replace(outcome, progressed=self._progressed)

    async def as_task(self, begin: Callable[[], Coroutine[Any, Any, T]], scope: Scope) -> T:
        """Await a step's body, which is finished and saved though the handler unwinds."""
        from rota.durable.tasks import StepTask, steps_under_way

        try:
            return cast(T, await StepTask(begin(), scope, lambda: self.is_suspending))
        except Suspend:
            with self.lock:
                scope.unwound.add(thread_or_task())
            # Here, before the handler's `async with` blocks close what the others are using.
            await steps_under_way(scope)
            raise

    async def _run_async(
        self,
        call: StepCall,
        body: Callable[[], Awaitable[Any]],
        results: ResultType,
        begun: Step | None = None,
    ) -> Any:
        await self.failures.cancelled_again(call)
        if begun is None and self.has_past(call):
            return self.replay(call, results)

        async def run(step: Step) -> Any:
            with self.inside(call, step):
                return self.finish(call, step, await body(), results)

        return await self.as_task(
            lambda: run(begun or replace(self.begin(call), awaited=not is_async(body))), call.scope
        )

    def _load(self) -> Past:
        with self.lock:
            if self._past is None:
                past = Past(self.host.steps.load() if self.job.step_keys else {})
                self._order = max((step.order for step in past.saved.values()), default=0)
                for step in past.saved.values():
                    self._count(step, None)
                self.memories.recall_steps(past.saved)
                self._past = past
            return self._past

    def _count(self, step: Step, earlier: Step | None) -> None:
        tally = self.of_models if step.is_model_call else self._own
        tally.count += earlier is None
        tally.size += step.size - (earlier.size if earlier else 0)

    def _placed(self, call: StepCall, reading: Reading, key: str, *, may_differ: bool) -> StepCall:
        past, scope, group = self.past, call.scope, (call.kind, call.name)
        if group not in scope.namesakes:
            scope.namesakes[group] = Namesakes(past, past.paths(scope.path, *group))
        namesakes = scope.namesakes[group]
        path = namesakes.take(reading)
        if path is None and call.kind == "poll":
            path = namesakes.take_any(reading, crowded=call.crowded)
        if path:
            return call._replace(path=path)
        path, count = scope.next_place(
            key, lambda path: path not in past.saved or not past.saved[path].identity
        )
        is_new = not (may_differ or path in past.saved or past.has_steps_inside(path))
        if is_new and (difference := namesakes.objection(reading, crowded=call.crowded)):
            finished = f"step {call.name!r} has finished in this run, and is not run again"
            self.fail(f"{finished}, but {difference}. {_MEND}")
        return call._replace(path=path, place=(key, count))

    def _crowded(self, scope: Scope, kind: StepKind) -> bool:
        tasks = sys.modules.get("asyncio")
        if threading.current_thread() is not self._thread or self._under_way > scope.depth:
            return True
        if scope.crowded or scope.bodies or thread_or_task() is self._thread or not tasks:
            return scope.crowded or bool(scope.bodies)
        if kind == "step":
            return thread_or_task() is not scope.owner
        return len(tasks.all_tasks()) > 1 + scope.depth

    def _watching(self, call: StepCall) -> AbstractContextManager[None]:
        reading = call.reading
        return self.reader.watching(reading) if reading and reading.holders else nullcontext()

    def _after_its_body(self, call: StepCall, step: Step, **changes: Any) -> Step:
        crowded = step.crowded or (call.kind == "step" and call.scope.last_begun != call.path)
        identity = call.reading.after_its_body() if call.reading else None
        calls = (*step.calls, *self.scope.calls) if call.kind == "step" else ()
        return replace(step, crowded=crowded, identity=identity, calls=calls, **changes)

    def _warn_of_unused(self) -> None:
        unmet = self._past.unmet if self._past and not self._past.is_reordered else ()
        unused = {(parent_of(path), self.saved[path].name) for path in unmet}
        for _, name in sorted(unused & self._new):
            log.warning(
                "%r ran again with other arguments, and its saved result was not used. What "
                "changes between replays, such as the time, belongs inside a step.",
                name,
            )


async def _ready(value: object) -> object:
    return value
