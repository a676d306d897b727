"""Waiting for a run or a backfill, until it ends or someone interrupts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from rota.cli.session import Session
from rota.cli.tasks.signals import on_signals

if TYPE_CHECKING:
    from rota.api.views import BackfillView
    from rota.core.entities.run import Run

LIVE = ("pending", "running")

_INTERRUPTED = 130


def wait_for_run(session: Session, run: "Run") -> "Run":
    with _interruptible(session):
        return session.api.runs.wait(run)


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
