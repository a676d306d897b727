"""Waiting for a run or a backfill, until it ends or someone interrupts."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from rota.cli.session import Session
from rota.cli.terminal import waiting
from rota.core.payloads import JsonObject

if TYPE_CHECKING:
    from rota.contract.actions import BackfillView
    from rota.core.entities.run import Run

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

LIVE = ("pending", "running")

_INTERRUPTED = 130
_FOLLOW_SECONDS = 0.5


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


class Watcher:
    """Tells a new wait of a run from one that was seen before, such as a poll at its next look."""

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
        action = session.api.actions.get(run.action_id).written()
        if action["waitingFor"] and run.id not in action["activeRuns"]:
            session.err.say(f"An earlier run, which goes first, {waiting(action['waitingFor'])}")
    with _interruptible(session):
        return session.api.runs.wait(run, on_progress=_teller(session))


def read_log(
    session: Session,
    action_id: str,
    run_id: str,
    write: Callable[[JsonObject, list[JsonObject]], None],
    *,
    follow: bool,
) -> None:
    """With `follow`, until the run ends. It only reads, so something else must do the work."""
    after, tell, has_noted = None, _teller(session), False
    with _interruptible(session):
        while True:
            # In this order, the last words of a run that has just ended are not missed.
            run = session.api.runs.get(action_id, run_id)
            pieces = [
                each.written() for each in session.api.runs.logs(action_id, run_id, after=after)
            ]
            write(run.written(), pieces)
            after = pieces[-1]["id"] if pieces else after
            if not follow or run.status not in LIVE:
                return
            tell(run)
            if run.status == "pending" and not has_noted:
                has_noted = True
                note_if_unserved(session)
            time.sleep(_FOLLOW_SECONDS)


def _teller(session: Session) -> Callable[["Run"], None]:
    waits = Watcher()

    def tell(run: "Run") -> None:
        if waits.is_new(run):
            session.err.say(f"Run {run.id} {waiting(run.written()['waitingFor'])}", "cyan")
            session.err.say("Ctrl-C stops the watching, and leaves the run waiting.", "dim")

    return tell


def wait_for_backfill(session: Session, action_id: str) -> "BackfillView":
    with _interruptible(session), session.err.progress("Backfilling") as advance:
        return session.api.actions.wait_for_backfill(
            action_id, on_progress=lambda now: advance(now.succeeded + now.failed, now.total)
        )


def note_if_unserved(session: Session) -> None:
    if session.local and not session.local.is_served():
        session.err.say("No `rota serve` is running: the next `rota tick` will run it.", "dim")


@contextmanager
def _interruptible(session: Session) -> Iterator[None]:
    """Leave through the session's close, which records an attempt made here as cut short."""

    def interrupt() -> NoReturn:
        raise KeyboardInterrupt

    try:
        with on_signals(interrupt, interrupt):
            yield
    except KeyboardInterrupt:
        if session.local and not session.local.is_served():
            session.err.say("Interrupted. The next `rota tick` goes on with what is left.")
        raise typer.Exit(_INTERRUPTED) from None
