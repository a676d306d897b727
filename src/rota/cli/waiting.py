"""Waiting for a run or a backfill, and doing the running where no server will."""

import time
from collections.abc import Callable

import typer

from rota.cli.client import Json, path_of
from rota.cli.session import Session
from rota.cli.signals import on_signals

_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1.0
_INTERRUPTED = 130


def wait_until(
    session: Session, action_id: str, look: Callable[[], Json], is_over: Callable[[Json], bool]
) -> Json:
    user = session.api.get(path_of("actions", action_id))["userId"]
    pause = _FIRST_POLL_SECONDS
    while not is_over(reply := look()):
        if _advance(session, user, action_id):
            pause = _FIRST_POLL_SECONDS
        else:
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
    return reply


def note_if_unserved(session: Session) -> None:
    if session.local and not session.local.is_served():
        session.err.say("No `rota serve` is running: the next `rota tick` will run it.", "dim")


def _advance(session: Session, user: str, action_id: str) -> bool:
    local, interrupted = session.local, False
    if local is None or local.is_served():
        return False
    processes = local.app.processes

    def interrupt() -> None:
        nonlocal interrupted
        interrupted = True
        processes.abandon()

    # The attempt is recorded as cut short, rather than left to wait out its lease.
    with on_signals(interrupt, interrupt):
        changed = local.advance(user, action_id)
    if interrupted:
        session.err.say("Interrupted. The next `rota tick` will go on with what is left.")
        raise typer.Exit(_INTERRUPTED)
    return changed
