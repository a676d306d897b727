"""Where in a handler a step is called, and so which key it gets. Order plays no part in a key."""

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rota.core.entities.step import StepKind
from rota.core.ids import digest

if TYPE_CHECKING:
    import asyncio


def strand() -> object:
    """The task, or else the thread, that is running."""
    tasks = sys.modules.get("asyncio")
    try:
        return (tasks and tasks.current_task()) or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


@dataclass(frozen=True, slots=True)
class Call:
    scope: "Scope"
    kind: StepKind
    name: str
    identity: str
    # Of the identical calls before it.
    count: int
    path: str
    # Made before any wait beside it, as an async step's may be, so it lacks nothing.
    is_early: bool = False


@dataclass(eq=False)
class Scope:
    """The handler's body, or one run of a step's body. Its owner's lock guards it."""

    path: str = ""
    # False inside a poll's look, which is made afresh each time.
    saves: bool = True
    owner: object = field(default_factory=strand)
    # The strands in which `Suspend` has been raised. After that, no new step starts here.
    unwound: set[object] = field(default_factory=set)
    # The bodies of its async steps that are under way.
    bodies: set["asyncio.Task[Any]"] = field(default_factory=set)
    taken: set[str] = field(default_factory=set)
    # The saved sleeps that it has yet to meet, by their marks.
    sleeps: dict[str, Iterator[str]] = field(default_factory=dict)
    _counts: dict[str, int] = field(default_factory=dict)

    def take(self, kind: StepKind, name: str, fingerprint: str) -> Call:
        identity = digest(kind, name, fingerprint)
        count = self._counts.get(identity, 0)
        while (path := self._path_of(identity, count)) in self.taken:
            count += 1
        self._counts[identity] = count + 1
        self.taken.add(path)
        return Call(self, kind, name, identity, count, path, not self.unwound)

    def give_back(self, call: Call) -> None:
        self.taken.discard(call.path)
        self._counts[call.identity] = min(call.count, self._counts[call.identity])

    def _path_of(self, identity: str, count: int) -> str:
        return f"{self.path}/{digest(identity, count, length=20)}".removeprefix("/")
