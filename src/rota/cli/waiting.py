"""Waiting for a run, until it ends or someone interrupts."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from rota.cli.session import Session
from rota.cli.show import waiting

if TYPE_CHECKING:
    from rota.core.entities.run import Run

LIVE = ("pending", "running")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
INTERRUPTED = 130


@contextmanager
def on_signals(first: Callable[[], None], later: Callable[[], None]) -> Iterator[None]:
    """Both run between two bytecodes of the main thread, so they should take no lock."""
    reactions = iter([first])

    def react(number: int, frame: object) -> None:
        next(reactions, later)()

    before = [signal.signal(number, react) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)


class SeenWaits:
    """Tells a new wait of a run from one that was seen before, such as a poll that checks again."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], object] = {}

    def is_new(self, run: "Run") -> bool:
        name, wait = (run.action_id, run.id), run.waiting_for
        if run.finished_at:
            self._seen.pop(name, None)
        if wait is None:
            return False
        before, self._seen[name] = self._seen.get(name), (wait.kind, wait.name, wait.until)
        return before != self._seen[name]


def wait_for_run(session: Session, run: "Run") -> "Run":
    if run.status == "pending":
        action = session.api.actions.get(run.action_id)
        if action.waiting_for and run.id not in action.active_runs:
            session.err.say(f"An earlier run, which goes first, {waiting(action.waiting_for)}")
    with interruptible(session):
        return session.api.runs.wait(run, on_progress=follow_waits(session))


def follow_waits(session: Session) -> Callable[["Run"], None]:
    waits = SeenWaits()

    def tell(run: "Run") -> None:
        if waits.is_new(run):
            session.err.say(f"Run {run.id} {waiting(run.waiting_for)}", "cyan")
            session.err.say("Ctrl-C stops the watching, and leaves the run waiting.", "dim")

    return tell


def note_if_unserved(session: Session) -> None:
    if session.local and not session.local.is_served():
        session.err.say("No `rota serve` is running: the next `rota tick` will run it.", "dim")


@contextmanager
def interruptible(session: Session) -> Iterator[None]:
    """Leave through the session's close, which records an attempt made here as cut short."""

    def interrupt() -> NoReturn:
        raise KeyboardInterrupt

    try:
        with on_signals(interrupt, interrupt):
            yield
    except KeyboardInterrupt:
        if session.local and not session.local.is_served():
            session.err.say("Interrupted. The next `rota tick` goes on with what is left.")
        raise typer.Exit(INTERRUPTED) from None
