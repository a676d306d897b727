"""Where in a handler a step is called, and so which key it gets. Order plays no part in a key."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rota.core.entities.step import StepKind
from rota.core.ids import digest
from rota.sdk.identity import Reading
from rota.sdk.replay import Namesakes

if TYPE_CHECKING:
    import asyncio


def strand() -> object:
    """The task, or else the thread, that is running."""
    tasks = sys.modules.get("asyncio")
    try:
        return (tasks and tasks.current_task()) or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


@dataclass(frozen=True)
class Call:
    scope: "Scope"
    kind: StepKind
    name: str
    path: str
    reading: Reading | None = None
    # What its path was made from, and how many such calls came before it, if it is a new one.
    place: tuple[str, int] | None = None
    # Made before any wait beside it, as an async step's may be, so it lacks nothing.
    is_early: bool = False
    crowded: bool = False


@dataclass(eq=False)
class Scope:
    """The handler's body, or one run of a step's body. Its owner's lock guards it."""

    path: str = ""
    # False inside a poll's look, which is made afresh each time.
    saves: bool = True
    crowded: bool = False
    owner: object = field(default_factory=strand)
    # The strands in which `Suspend` has been raised. After that, no new step starts here.
    unwound: set[object] = field(default_factory=set)
    # The bodies of its async steps that are under way.
    bodies: set["asyncio.Task[Any]"] = field(default_factory=set)
    last_begun: str = ""
    taken: set[str] = field(default_factory=set)
    namesakes: dict[tuple[StepKind, str], Namesakes] = field(default_factory=dict)
    # By path, how many of a step's failures have been raised here.
    raised: dict[str, int] = field(default_factory=dict)
    # The order of the latest saved step that it has met, or gone past.
    reached: float = 0
    _counts: dict[str, int] = field(default_factory=dict)

    @property
    def depth(self) -> int:
        return self.path.count("/") + bool(self.path)

    def next_place(self, key: str, is_free: Callable[[str], bool]) -> tuple[str, int]:
        """The path for one more call with that key, and its count."""
        count = self._counts.get(key, 0)
        while (path := self._path_of(key, count)) in self.taken or not is_free(path):
            count += 1
        self._counts[key] = count + 1
        return path, count

    def give_back(self, call: Call) -> None:
        self.taken.discard(call.path)
        if call.place:
            key, count = call.place
            self._counts[key] = min(count, self._counts[key])

    def _path_of(self, key: str, count: int) -> str:
        return f"{self.path}/{digest(key, count, length=20)}".removeprefix("/")
