"""Waits. Each saves what it waits for, as a step, and unwinds the handler until that has come."""

import inspect
import json
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from threading import current_thread
from typing import Any, NoReturn

from rota.core.entities.run import Wait, WaitingFor
from rota.core.entities.step import Answer, Approval, Step, TopUp, answer_of
from rota.core.ids import digest, timed_id
from rota.core.limits import (
    LONGEST_RUN,
    MAX_APPROVAL_DATA_BYTES,
    MAX_QUESTION_CHARACTERS,
    MAX_STEP_NAME_CHARACTERS,
)
from rota.core.payloads import clip, size_of, to_json
from rota.core.plan.budgets import Shortfall
from rota.core.secrets import hide
from rota.core.text import well_formed
from rota.core.values import check_id, replace
from rota.durable.results import UNTYPED, ResultType, is_async
from rota.durable.scopes import Scope, StepCall, thread_or_task
from rota.durable.steps import Steps
from rota.timing import TimingError, format_duration, format_time, parse_duration, read_time

Length = str | float | timedelta

_SHORTEST_GAP = timedelta(milliseconds=100)
_TICK = timedelta(milliseconds=1)
# The run's own item shows this much of a question. Every run pays for that item's size.
_SHOWN_BYTES = 500
_STEPS_SHOWN = 20

log = logging.getLogger("rota.run")


class Waits:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._job = steps.job
        self._now = steps.host.clock.now
        self._followed: set[str] = set()
        # For each scope, its saved sleeps by their lengths' digests, and all of them under "".
        self._sleeps: dict[Scope, dict[str, deque[str]]] = {}

    def sleep(self, length: Length) -> None:
        duration = self._length(length, "sleep")
        self._sleep(self._now() + duration, duration)

    def sleep_until(self, time: datetime | str) -> None:
        if isinstance(time, datetime) and time.tzinfo is not None:
            self._sleep(time.astimezone(UTC), time)
        elif isinstance(time, str):
            try:
                self._sleep(read_time(time, self._now(), self._job.timezone), time)
            except TimingError as error:
                self._steps.fail(f"sleep_until: {error}")
        else:
            self._steps.fail("sleep_until needs a datetime with a zone, or a time as text")

    def approval(
        self, question: str, data: object, timeout: Length | None, tries: int = 0
    ) -> Answer:
        """A step that is called again after `tries` failures asks its question anew."""
        steps = self._steps
        if not isinstance(question, str) or not 0 < len(question) <= MAX_QUESTION_CHARACTERS:
            steps.fail(f"a question should be 1 to {MAX_QUESTION_CHARACTERS:,} characters")
        shown = hide(well_formed(question), list(steps.host.revealed.values()))
        asking = (question, data, tries) if tries else (question, data)
        call = steps.call("approval", shown[:MAX_STEP_NAME_CHARACTERS], asking)
        return self._ask(call, question, data, timeout)

    def more_budget(self, short: Shortfall) -> Answer:
        """One question serves all of a run's calls, wherever they are made and in any order."""
        steps, limit, now = self._steps, short.balance.limit, self._now()
        with steps.lock:
            saved = dict(steps.saved)
        paths = (digest(self._job.run_id, limit.counter, n, length=20) for n in count())
        path = next(
            p for p in paths if not (p in saved and saved[p].finished_at and answer_of(saved[p]))
        )
        done = Counter(each.name for each in saved.values() if each.finished_at and not each.top_up)
        data = {"spentOn": short.spent_on, "stepsDone": dict(done.most_common(_STEPS_SHOWN))}
        timeout = short.period_end - now if short.period_end < self._job.ends_by else None
        call = StepCall(steps.root, "approval", "more budget", path, crowded=True)
        return self._ask(call, short.question, data, timeout, TopUp(limit.counter, limit.ceiling))

    def _ask(
        self,
        call: StepCall,
        question: str,
        data: object,
        timeout: Length | None,
        top_up: TopUp | None = None,
    ) -> Answer:
        steps, job = self._steps, self._job
        secrets = list(steps.host.revealed.values())
        if (step := steps.saved.get(call.path)) is None:
            step = self._open(call, timeout)
            approval = Approval(
                id=timed_id(step.started_at, job.idempotency_key + call.path),
                action_id=job.action_id,
                run_id=job.run_id,
                question=hide(well_formed(question), secrets),
                data=hide(self._approval_data(call, data), secrets),
                asked_at=step.started_at,
                until=step.until or job.ends_by,
            )
            step = steps.save(call, replace(step, approval=approval, top_up=top_up))
        step = self._unless_timed_out(call, step, self._now())
        if step.finished_at is None and step.approval:
            asked = clip(step.approval.question, _SHOWN_BYTES)
            self._wait(call, step, approval_id=step.approval.id, question=asked)
        return answer_of(step)

    def wait_for(self, name: str, timeout: Length | None) -> Any:
        steps = self._steps
        try:
            call = steps.call("signal", check_id(name))
        except (TypeError, ValueError) as error:
            steps.fail(f"the signal's name {name!r} {error}")
        step = steps.saved.get(call.path) or self._open(call, timeout)
        # Only a read that began after the timeout can tell that no signal came in time.
        read_at = self._now()
        if step.finished_at is None and not self._job.dry_run:
            if taken := steps.host.steps.take_signal(call.path, step):
                step = steps.record(call, taken)
            elif call.path not in steps.saved:
                step = steps.save(call, step)
        step = self._unless_timed_out(call, step, read_at)
        if step.finished_at is None:
            self._wait(call, step, name=call.name)
        return steps.result(call, step, UNTYPED)

    def poll(
        self,
        name: str,
        check: Callable[[], Any],
        every: Length | Callable[[], Length],
        timeout: Length | None,
        on_cancel: Callable[[], object] | None,
    ) -> Any:
        steps = self._steps
        call = steps.call("poll", name, function=check)
        results = steps.results_of(call, check)
        step = steps.saved.get(call.path) or self._open(call, timeout)
        if steps.has_past(call):
            replay = partial(self._polled, call, step, results)
            return _when_awaited(replay) if step.awaited or is_async(check) else replay()
        if on_cancel is not None and (steps.host.stop_requested() or not self._follow(call, True)):
            on_cancel()
            steps.unwind(call.scope)

        def finish(step: Step, seen: object) -> Any:
            self._follow(call, False)
            return steps.finish(call, step, seen, results)

        def not_yet(step: Step) -> Any:
            step = steps.saved.get(call.path) or steps.save(call, step)
            step = self._unless_timed_out(call, step, self._now())
            if step.finished_at is not None:
                self._follow(call, False)
                return self._polled(call, step, results)
            gap = max(_SHORTEST_GAP, self._length(every() if callable(every) else every, "every"))
            next_look_at = min(self._now() + gap, step.until or self._job.ends_by)
            return self._wait(
                call, step, on_cancel is not None, name=call.name, next_look_at=next_look_at
            )

        async def later(step: Step, seeing: Awaitable[object]) -> Any:
            with steps.inside(call, step, saves=False):
                if (seen := await seeing) is not None:
                    return finish(step, seen)
            return not_yet(step)

        with steps.inside(call, step, saves=False):
            if inspect.isawaitable(seen := check()):
                return later(replace(step, awaited=not is_async(check)), seen)
            if seen is not None:
                return finish(step, seen)
        return not_yet(step)

    def _follow(self, call: StepCall, is_open: bool) -> bool:
        """Keep the run flagged while a poll with an `on_cancel` is open. False if it has ended."""
        with self._steps.lock:
            had_any = bool(self._followed)
            self._followed = (
                self._followed | {call.path} if is_open else self._followed - {call.path}
            )
            is_same = had_any == bool(self._followed) or self._job.dry_run
            return is_same or self._steps.host.set_cleans_up(is_open)

    def _sleep(self, until: datetime, argument: object) -> None:
        steps = self._steps
        length = (type(argument).__name__, digest(argument, length=8))
        if found := self._saved_sleep(length):
            call, step = found
        elif self._job.dry_run:
            return
        else:
            # Even one that is already over is saved, or a replay would give it the next one's.
            call = steps.call("sleep", "sleep", length)
            new = replace(steps.begin(call), until=until, marks=length, identity=None)
            step = steps.save(call, replace(new, finished_at=max(until, new.started_at)))
            if until > self._job.ends_by:
                log.warning("This sleep outlasts the run's max_duration, so the run will time out.")
        while step.finished_at and (left := step.finished_at - self._now()) > timedelta(0):
            # An event loop's other tasks would stand still.
            if (
                step.crowded and thread_or_task() is not current_thread()
            ) or not steps.may_stay_for(left):
                self._wait(call, step)
            steps.host.clock.sleep(max(_TICK, min(left, _SHORTEST_GAP)).total_seconds())

    def _saved_sleep(self, length: tuple[str, str]) -> tuple[StepCall, Step] | None:
        """A sleep is known by its length. One that is random or from `now` is the next in turn."""
        steps, scope, saved = self._steps, self._steps.scope, self._steps.saved
        with steps.lock:
            if scope not in self._sleeps:
                self._sleeps[scope] = defaultdict(deque)
                for path in steps.past.paths(scope.path, "sleep", "sleep"):
                    for key in (saved[path].marks[1], ""):
                        self._sleeps[scope][key].append(path)
            alike, in_turn = self._sleeps[scope][length[1]], self._sleeps[scope][""]
            while alike and alike[0] in scope.taken:
                alike.popleft()
            # The handler has gone past one whose condition, such as the time of day, has changed.
            while in_turn and saved[in_turn[0]].order <= scope.reached:
                in_turn.popleft()
            is_next = in_turn and thread_or_task() is scope.owner
            is_next = is_next and (saved[in_turn[0]].marks[0] == length[0] or steps.is_format_2)
            if not (paths := alike or (in_turn if is_next else None)):
                return None
            return steps.take(StepCall(scope, "sleep", "sleep", paths[0])), saved[paths[0]]

    def _open(self, call: StepCall, timeout: Length | None) -> Step:
        step = self._steps.begin(call)
        until = None if timeout is None else step.started_at + self._length(timeout, "timeout")
        return replace(step, until=until)

    def _unless_timed_out(self, call: StepCall, step: Step, now: datetime) -> Step:
        """An answer and its timeout race for one item, and whichever is saved first stands."""
        if step.finished_at is None and (self._job.dry_run or (step.until and step.until <= now)):
            result = to_json(asdict(Answer(timed_out=True)) if step.approval else None)
            return self._steps.save(
                call, replace(step, finished_at=now, timed_out=True, result=result)
            )
        return step

    def _wait(self, call: StepCall, step: Step, cleans_up: bool = False, **shown: Any) -> NoReturn:
        until = step.until or self._job.ends_by
        waiting_for = WaitingFor.model_validate({"kind": step.kind, "until": until, **shown})
        wait = Wait(shown=waiting_for, step=call.path, order=step.order, cleans_up=cleans_up)
        self._steps.wait(wait)

    def _polled(self, call: StepCall, step: Step, results: ResultType) -> Any:
        self._steps.failures.raise_saved(call)
        if step.timed_out:
            until = step.until or step.started_at
            waited = format_duration(until - step.started_at)
            raise TimeoutError(
                f"poll {step.name!r} saw nothing in {waited}, up to {format_time(until)}"
            )
        return self._steps.result(call, step, results)

    def _approval_data(self, call: StepCall, data: object) -> object:
        try:
            shown = json.loads(_ANY_JSON.written(data))
            if size_of(shown) > MAX_APPROVAL_DATA_BYTES:
                raise ValueError(f"is larger than {MAX_APPROVAL_DATA_BYTES:,} bytes as JSON")
        except ValueError as error:
            self._steps.fail(f"approval {call.name!r} cannot be asked: its data {error}")
        return shown

    def _length(self, length: Length, what: str) -> timedelta:
        """One that is past any run's end is cut to that, and one that is negative to nothing."""
        try:
            if isinstance(length, str):
                length = parse_duration(length)
            seconds = length.total_seconds() if isinstance(length, timedelta) else length
            return timedelta(seconds=min(max(seconds, 0), 2 * LONGEST_RUN.total_seconds()))
        except (TimingError, TypeError, ValueError) as error:
            why = (
                error
                if isinstance(error, TimingError)
                else "should be text, seconds or a timedelta"
            )
            self._steps.fail(f"{what}: {why}")


async def _when_awaited(outcome: Callable[[], object]) -> object:
    return outcome()


# Takes models, dataclasses and times too, as what is only shown need not come back.
_ANY_JSON = ResultType(object)
