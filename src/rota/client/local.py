"""Rota in this process, on the SQLite file."""

import fcntl
import getpass
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rota.adapters.clocks import SystemClock
from rota.api.app import respond
from rota.api.http import Request
from rota.core.entities.caller import Caller
from rota.core.errors import Invalid
from rota.core.ids import ActionRef
from rota.core.plan import as_of
from rota.core.plan.turns import NextStart, next_turn
from rota.core.values import check_user_id
from rota.ports.clock import Clock
from rota.ports.queue import WakeUp
from rota.sdk import registry
from rota.settings import Settings
from rota.wiring.engine import Engine


def load_handlers(settings: Settings) -> None:
    # Last, so that no file in the current directory can stand in for an installed module.
    if settings.handlers and (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    registry.load(settings.handlers)


class Local:
    """Unless it `creates`, a database that is not there stays so, and reads as an empty one."""

    def __init__(
        self,
        settings: Settings,
        user: str | None,
        *,
        creates: bool,
        folder: Path | None = None,
        clock: Clock | None = None,
    ) -> None:
        load_handlers(settings)
        if clock is not None:
            # What a tick in the past writes is kept as long as if it were written today.
            behind = max(0, (SystemClock().now() - clock.now()).days)
            settings = replace(settings, history_days=settings.history_days + behind)
        database = Path(settings.database).resolve()
        self.target = f"the table {settings.table}" if settings.deployed else str(database)
        self.is_missing = not (settings.deployed or creates or database.exists())
        self.app = Engine(
            replace(settings, database=":memory:" if self.is_missing else str(database)), clock
        )
        self.caller = Caller(name=_os_user(), folder=str(folder) if folder else None)
        self._headers = {} if user is None else {"x-rota-user": _checked(user)}
        self._lock_file = Path(f"{database}-serve")

    def send(
        self, method: str, path: str, query: Mapping[str, str], body: bytes, *, repeatable: bool
    ) -> tuple[int, str]:
        request = Request(
            method=method,
            path=path,
            query=query,
            headers=self._headers,
            body=body,
            caller=self.caller,
        )
        response = respond(self.app.operations, request)
        return response.status, response.body

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Let other commands see that this process runs what is due. A crash frees the lock."""
        self._lock_file.parent.mkdir(parents=True, exist_ok=True)
        with self._lock_file.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            yield

    def is_served(self) -> bool:
        """Whether some other process will run what is due."""
        if self.app.queue is not None:
            return True
        try:
            with self._lock_file.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_real_run_next(self, user: str, action_id: str) -> bool:
        """Whether `advance` would start something other than a preview."""
        now = self.app.clock.now()
        stored = self.app.operations.ledger.load(ActionRef(user, action_id)).action
        action = as_of(stored, now).action
        match next_turn(action, now):
            case NextStart.TRIGGERED:
                return not action.triggered[0].dry_run
            case NextStart.RETRY:
                return not all(run.dry_run for run in action.active)
            case turn:
                return turn is not None

    def advance(self, user: str, action_id: str) -> bool:
        """Do what is due for this one action, and say whether there was anything."""
        claim = self.app.worker.claim(WakeUp(ActionRef(user, action_id)))
        if claim is None:
            return False
        if claim.has_work:
            self.app.worker.carry_out(claim, None)
        return claim.committed.changed


def _checked(user: str) -> str:
    try:
        return check_user_id(user)
    except ValueError as error:
        raise Invalid.at("--user", str(error)) from None


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
