"""Waiting for a run or a backfill, and doing the running where no server will."""

import time
from typing import TYPE_CHECKING

import typer

from rota.cli.session import Session
from rota.cli.tasks.signals import on_signals
from rota.client.client import Json, path_of
from rota.core.errors import Conflict

if TYPE_CHECKING:
    from rota.client.local import Local

LIVE = ("pending", "running")

_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1.0
_INTERRUPTED = 130


def wait_for_run(session: Session, run: Json) -> Json:
    path = path_of("actions", run["actionId"], "runs", run["id"])
    waiter = _Waiter(session, run["actionId"])
    while (run := session.api.get(path))["status"] in LIVE:
        if run["dryRun"] and waiter.would_run_for_real():
            session.api.send("POST", f"{path}/cancel")
            raise Conflict(
                f"a real run of {run['actionId']} is due ahead of the preview, and a dry run "
                "will not start it; run `rota tick` first",
                code="run_due",
            )
        waiter.step()
    return run


def wait_for_backfill(session: Session, action_id: str) -> Json:
    path, waiter = path_of("actions", action_id, "backfill"), _Waiter(session, action_id)
    with session.err.progress("Backfilling") as advance:
        while (backfill := session.api.get(path))["status"] == "running":
            advance(backfill["succeeded"] + backfill["failed"], backfill["total"])
            waiter.step()
    return backfill


def note_if_unserved(session: Session) -> None:
    if session.local and not session.local.is_served():
        session.err.say("No `rota serve` is running: the next `rota tick` will run it.", "dim")


class _Waiter:
    def __init__(self, session: Session, action_id: str) -> None:
        self._session = session
        self._action = (session.api.get(path_of("actions", action_id))["userId"], action_id)
        self._pause = _FIRST_POLL_SECONDS
        self._interrupted = False

    def would_run_for_real(self) -> bool:
        local = self._unserved()
        return local is not None and local.is_real_run_next(*self._action)

    def step(self) -> None:
        if (local := self._unserved()) and self._advance(local):
            self._pause = _FIRST_POLL_SECONDS
        else:
            time.sleep(self._pause)
            self._pause = min(self._pause * 1.5, _LONGEST_POLL_SECONDS)

    def _unserved(self) -> "Local | None":
        """Asked at each step, since a server may start or die meanwhile."""
        local = self._session.local
        return None if local is None or local.is_served() else local

    def _advance(self, local: "Local") -> bool:
        processes = local.app.processes

        def interrupt() -> None:
            self._interrupted = True
            processes.abandon()

        # The attempt is recorded as cut short, rather than left to wait out its lease.
        with on_signals(interrupt, interrupt):
            changed = local.advance(*self._action)
        if self._interrupted:
            self._session.err.say("Interrupted. The next `rota tick` goes on with what is left.")
            raise typer.Exit(_INTERRUPTED)
        return changed
