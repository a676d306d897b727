"""A virtual clock on which actors take turns. Nothing but the seed decides their order."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from heapq import heappop, heappush
from itertools import count

from greenlet import getcurrent, greenlet

from rota.core.entities.run import Outcome
from rota.core.errors import RotaError
from rota.ports.runtime import WakeUp

START = datetime(2027, 1, 4, 9, tzinfo=UTC)


class Killed(BaseException):
    """Ends an actor where it stands. The services catch nothing so broad."""


@dataclass(eq=False)
class Actor:
    """One tick, wake-up, request or handler, and what it has been seen to do."""

    role: str
    message: WakeUp | None = None
    # Its next plan is made no earlier: when it last read its action, or its handler ended.
    since: datetime = START
    # Whether its message matched the action when it first looked; None until then.
    current: bool | None = None
    commits: int = 0
    began_at: datetime = START
    claimed_at: datetime = START
    # Whether it asks for a rerun that keeps all that it can.
    reruns_whole: bool = False
    # The action's life and the run, from its claim until its handler starts.
    claim: tuple | None = None
    held: tuple | None = None
    outcome: Outcome | None = None
    # A handler's attempt, and the names of the steps that it has called.
    attempt: int = 0
    met: set = field(default_factory=set)
    listed: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    failed: bool = False
    # Another actor has ended it.
    is_killed: bool = False


class Loop:
    """Also the `Clock` that the services are given."""

    def __init__(self):
        self.actor = None
        self._milliseconds = 0
        self._now = START
        self._events = []
        self._order = count()
        self._main = getcurrent()
        self._asleep = {}

    def now(self):
        return self._now

    def after(self, seconds, function, *arguments):
        at = self._milliseconds + max(0, round(seconds * 1000))
        heappush(self._events, (at, next(self._order), function, arguments))

    def spawn(self, actor, work, ended=lambda actor: None):
        def live():
            actor.began_at = self._now
            try:
                work()
            except (Killed, RotaError):
                actor.failed = True
            ended(actor)

        self.after(0, self._resume, actor, greenlet(live, self._main))

    def sleep(self, seconds):
        self._asleep[getcurrent()] = None
        self.after(seconds, self._resume, self.actor, getcurrent())
        self._main.switch()
        if self.actor.is_killed:
            raise Killed

    def run_for(self, seconds):
        end, events = self._milliseconds + round(seconds * 1000), self._events
        while events and events[0][0] <= end:
            at, _, function, arguments = heappop(events)
            self._move_to(at)
            function(*arguments)
        self._move_to(end)

    def close(self):
        """Unwind the sleeping actors, whose stacks the garbage collector cannot free."""
        while self._asleep:
            # The world is over, so what an actor finds on its way out does not count.
            with suppress(BaseException):
                self._asleep.popitem()[0].throw()

    def _resume(self, actor, stack):
        self._asleep.pop(stack, None)
        self.actor = actor
        stack.switch()

    def _move_to(self, milliseconds):
        if milliseconds != self._milliseconds:
            self._milliseconds = milliseconds
            self._now = START + timedelta(milliseconds=milliseconds)
