"""Steps' failures: one that the handler survives is saved, and a replay raises it again.

One that ends the attempt is dropped, so that the retry runs its step again.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn, Protocol

from rota.core.entities.step import SavedFailure, Step
from rota.core.errors import OverBudget
from rota.core.limits import MAX_ERROR_BYTES
from rota.core.payloads import clip
from rota.core.secrets import hide, restore, strike
from rota.core.values import replace
from rota.durable.results import causes_of, pack_error, summary_of, unpack_error
from rota.durable.scopes import Scope, StepCall, thread_or_task, work_item
from rota.ports.host import Host


class _Steps(Protocol):
    host: Host
    lock: threading.RLock
    is_suspending: bool

    @property
    def saved(self) -> dict[str, Step]: ...

    def save(self, call: StepCall, step: Step) -> Step: ...

    def save_unfinished(self, call: StepCall, step: Step) -> Step: ...

    def start_over(self, scope: Scope) -> NoReturn: ...

    def reveal(self, name: str) -> str: ...


class _Raised(NamedTuple):
    """One of a step's saved failures, as it has been raised in this call of the handler."""

    error: BaseException
    call: StepCall
    failure: SavedFailure


def is_cancellation(error: BaseException | None) -> bool:
    """By its name, so as not to import asyncio."""
    return type(error).__name__ == "CancelledError"


class Failures:
    """For one invocation of a handler."""

    def __init__(self, steps: _Steps) -> None:
        self._steps, self._began = steps, time.monotonic()
        self._raised: list[_Raised] = []
        # By task or work item, the failures after which it has made no call, so may not survive.
        self._last_words: dict[object, list[_Raised]] = {}
        # Of the paths that have failed, those that led to an error though they are not its causes.
        self.blamed: Callable[[BaseException, set[str]], Iterable[str]] = lambda *_: ()

    def next(self, call: StepCall) -> SavedFailure | None:
        step, count = self._steps.saved.get(call.path), call.scope.raised.get(call.path, 0)
        return step.failures[count] if step and count < len(step.failures) else None

    def raise_saved(self, call: StepCall) -> None:
        if failure := self.next(call):
            error = unpack_error(restore(failure.text, failure.secrets, self._steps.reveal))
            self._has_raised(_Raised(error, call, failure))
            raise error

    async def cancelled_again(self, call: StepCall) -> None:
        """What has cancelled a step, such as a timeout, has to do so again, or the step runs."""
        from rota.durable.tasks import until_cancelled

        while (failure := self.next(call)) and failure.cancelled_after is not None:
            try:
                await until_cancelled(failure.cancelled_after)
            except BaseException as error:
                self._has_raised(_Raised(error, call, failure))
                raise
            self._drop(call, [failure])

    def save(self, call: StepCall, step: Step, error: BaseException, *, is_refused: bool) -> None:
        """Until the error is seen to end the attempt, the handler is taken to survive it."""
        steps = self._steps
        is_cancelled = is_cancellation(error) and call.kind == "step" and not steps.is_suspending
        if not (is_cancelled or isinstance(error, Exception)):
            self.give_back(call)
            return
        # The next try of this step runs what failed inside it.
        self.drop(error, within=call.path)
        revealed = dict(steps.host.revealed)
        said = clip(hide(summary_of(error), revealed.values()), MAX_ERROR_BYTES)
        step = replace(step, error=said)
        if is_refused or isinstance(error, OverBudget):
            steps.save_unfinished(call, step)
            self.give_back(call)
            return
        text, places = strike(pack_error(error), revealed)
        after = time.monotonic() - self._began if is_cancelled else None
        failure = SavedFailure(text=text, secrets=places, cancelled_after=after)
        step = replace(step, failures=(*step.failures, failure))
        if steps.save_unfinished(call, step).failures != step.failures:
            steps.start_over(call.scope)
        self._has_raised(_Raised(error, call, failure))

    def give_back(self, call: StepCall) -> None:
        """Its path goes to the next call like it."""
        with self._steps.lock:
            call.scope.give_back(call)
            if call.path in self._steps.saved:
                call.scope.namesakes[call.kind, call.name].put_back(call.path)

    def note_survivors(self, call: StepCall) -> None:
        """Whoever makes a call has survived its earlier failures."""
        if not self._last_words:
            return
        if call.crowded and thread_or_task() is not call.scope.owner:
            self._last_words.pop((work_item.get(), thread_or_task()), None)
            return
        for caller, raised in list(self._last_words.items()):
            if raised[-1].call.scope is call.scope:
                del self._last_words[caller]

    def drop(self, error: BaseException, within: str = "") -> None:
        """Those that led to an error, and those beside them that nobody had seen by then."""
        causes = causes_of(error)
        with self._steps.lock:
            inner = [each for each in self._raised if each.call.scope.path == within]
            blamed = set(self.blamed(error, {each.call.path for each in inner}))
            dropped = [e for e in inner if id(e.error) in causes or e.call.path in blamed]
            if dropped:
                unseen = (each for raised in self._last_words.values() for each in raised)
                dropped += [each for each in unseen if each.call.scope.path == within]
        for call in {each.call.path: each.call for each in dropped}.values():
            self._drop(call, [each.failure for each in dropped if each.call.path == call.path])

    def _drop(self, call: StepCall, dropped: list[SavedFailure]) -> None:
        step = self._steps.saved[call.path]
        kept = tuple(each for each in step.failures if not any(each is one for one in dropped))
        if step.finished_at is None and len(kept) < len(step.failures):
            self._steps.save(call, replace(step, failures=kept))
        elif step.finished_at:
            call.scope.raised[call.path] = call.scope.raised.get(call.path, 0) + 1

    def _has_raised(self, raised: _Raised) -> None:
        call = raised.call
        with self._steps.lock:
            call.scope.raised[call.path] = call.scope.raised.get(call.path, 0) + 1
            self._raised.append(raised)
            if self._steps.saved[call.path].crowded or raised.failure.cancelled_after is not None:
                self._last_words.setdefault((work_item.get(), thread_or_task()), []).append(raised)
            self.give_back(call)
