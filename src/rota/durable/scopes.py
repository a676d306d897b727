"""Where in a handler a step is called, in any thread or task, and so which key it gets.

Python hands a thread no context variable. Its steps would be keyed at the handler's top, where
another's could be taken for them, and its changes to memory would be missing from a replay.
"""

import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Thread
from typing import TYPE_CHECKING, Any, NamedTuple

from rota.core.entities.step import StepKind
from rota.core.entities.transcript import CallRecord
from rota.core.ids import digest
from rota.durable.endings import Suspend
from rota.durable.identity import Reading
from rota.durable.replay import Namesakes

if TYPE_CHECKING:
    import asyncio


def thread_or_task() -> object:
    """The task that is running, or else the thread."""
    tasks = sys.modules.get("asyncio")
    try:
        return (tasks and tasks.current_task()) or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


class StepCall(NamedTuple):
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
    # Its arguments by name, if `rota steps` may show them.
    shown: Mapping[str, object] | None = None


@dataclass(eq=False)
class Scope:
    """The handler's body, or one run of a step's body. Its owner's lock guards it."""

    path: str = ""
    # False inside a poll's check, which is made afresh each time.
    saves: bool = True
    crowded: bool = False
    owner: object = field(default_factory=thread_or_task)
    # The threads and tasks in which `Suspend` has been raised. No new step starts after that.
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
    calls: list[CallRecord] = field(default_factory=list)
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

    def give_back(self, call: StepCall) -> None:
        self.taken.discard(call.path)
        if call.place:
            key, count = call.place
            self._counts[key] = min(count, self._counts[key])

    def _path_of(self, key: str, count: int) -> str:
        return f"{self.path}/{digest(key, count, length=20)}".removeprefix("/")


# The step whose body is running, and the top scope of its handler.
innermost: ContextVar[tuple[Scope, Scope] | None] = ContextVar("innermost", default=None)
# A pool's thread does one piece of work after another, and this tells them apart.
work_item: ContextVar[object] = ContextVar("work_item", default=None)
# The code that answers for the model calls made inside it.
paying_block: ContextVar[object] = ContextVar("paying_block", default=None)


class Patches:
    """Changes to others' classes and modules, which last only while a block of it is open."""

    def __init__(self, make: Callable[["Patches"], None]) -> None:
        self._make = make
        self._lock = threading.RLock()
        self._blocks = 0
        self._undo: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._blocks += 1
            if self._blocks == 1:
                self._make(self)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            while self._undo and not self._blocks:
                self._undo.pop()()

    def at_end(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def wrap(self, owner: object, name: str, wrap: Callable[[Any], object]) -> None:
        def undo() -> None:
            # A library that has since wrapped it, as tracers do, would lose its own patch.
            if getattr(owner, name) is ours:
                setattr(owner, name, original)

        with self._lock:
            if self._blocks:
                setattr(owner, name, ours := wrap(original := getattr(owner, name)))
                self.at_end(undo)


@Patches
def carried_into_threads(patches: Patches) -> None:
    """A thread, or a pool's work, starts in its starter's scope."""
    patches.wrap(Thread, "start", _carrying_start)
    patches.wrap(ThreadPoolExecutor, "submit", _carrying_submit)


def _carrying_start(start: Callable[[Thread], None]) -> object:
    def start_inside(thread: Thread) -> None:
        # A thread that waits ends there, and its run is suspended all the same.
        vars(thread)["run"] = _carried(thread.run, Suspend)
        start(thread)

    return start_inside


def _carrying_submit(submit: Callable[..., Any]) -> object:
    def submit_inside(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, _carried(work), *args, **kwargs)

    return submit_inside


def _carried(work: Callable[..., Any], *quietly: type[BaseException]) -> Callable[..., Any]:
    place, block = innermost.get(), paying_block.get()
    # Its current span too, if OpenTelemetry is in use, and is not still being imported.
    tracing: Any = sys.modules.get("opentelemetry.context")
    span = tracing.get_current() if hasattr(tracing, "attach") else None

    def carry(*args: Any, **kwargs: Any) -> Any:
        innermost.set(place)
        paying_block.set(block)
        work_item.set(carry)
        if span is not None:
            tracing.attach(span)
        try:
            with suppress(*quietly):
                return work(*args, **kwargs)
        finally:
            work_item.set(None)

    return carry
