"""Rota in this process, on the SQLite file, and the user's handlers that it can then run."""

import fcntl
import getpass
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from rota.adapters import files
from rota.adapters.clocks import SystemClock
from rota.adapters.sqlite import SqliteStore
from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.client.connection import ClientRequest, Transport
from rota.core.ids import UNLISTED, ActionRef, Caller
from rota.core.plan.planner import NextStart, next_turn
from rota.core.plan.slots import as_of
from rota.engine.worker import Worker
from rota.ports.runtime import Clock, WakeUp
from rota.sdk import registry
from rota.settings import Settings
from rota.storage.actions import users_lanes
from rota.wiring.engine import Engine
from rota.wiring.modules import FolderHandlers, make_importable


def load_handlers(settings: Settings) -> None:
    """Make those in `ROTA_HANDLERS` known. Each is imported when it is first needed."""
    if settings.handlers:
        make_importable(Path.cwd())
    registry.defer(settings.handlers)


class Local(Transport):
    """Unless it `creates`, a database that is not there stays so, and reads as an empty one."""

    def __init__(
        self,
        settings: Settings,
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
        self.folder_handlers = FolderHandlers(replace(settings, database=str(database)))
        for module, env in self.folder_handlers.importable().items():
            registry.defer([module], env)
        self.target = f"the table {settings.table}" if settings.deployed else str(database)
        self.is_missing = not (settings.deployed or creates or database.exists())
        self.app = Engine(
            replace(settings, database=":memory:" if self.is_missing else str(database)), clock
        )
        self.caller = Caller(name=_os_user(), folder=str(folder) if folder else None)
        self._lock_file = Path(f"{database}-serve")
        # Handlers are watched from other threads, so that whoever waits for one can time out.
        self._threads = ThreadPoolExecutor(settings.concurrency)
        self._under_way: dict[ActionRef, Future[bool]] = {}
        self._lock = threading.Lock()

    def send(self, request: ClientRequest) -> tuple[int, str]:
        received = ApiRequest(
            method=request.method,
            path=request.path,
            query=request.query,
            headers=request.headers,
            body=request.body,
            caller=self.caller,
        )
        response = respond(self.app.operations, received)
        return response.status, response.body

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Let other commands see that this process runs what is due. A crash frees the lock."""
        files.create(self._lock_file)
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

    def would_run_for_real(self, action: ActionRef) -> bool:
        if self.is_served() or action in self._under_way:
            return False
        now = self.app.clock.now()
        current = as_of(self.app.ledger.load(action).action, now).action
        match next_turn(current, now):
            case NextStart.TRIGGERED:
                return not current.triggered[0].dry_run
            case NextStart.RETRY:
                return not all(run.dry_run for run in current.active)
            case turn:
                return turn is not None

    def advance(self, action: ActionRef, seconds: float) -> bool:
        with self._lock:
            if (work := self._under_way.get(action)) is None:
                # Asked at each step, since a server may start or die meanwhile.
                if self.is_served():
                    return False
                work = self._threads.submit(_make_way, self.app, action)
                self._under_way[action] = work
        if not wait([work], seconds).done:
            return False
        with self._lock:
            if self._under_way.get(action) is work:
                del self._under_way[action]
        return work.result()

    def close(self) -> None:
        if self._under_way:
            # Each attempt is recorded as cut short, rather than left to wait out its lease.
            self.app.processes.abandon()
        self._threads.shutdown(cancel_futures=True)
        self.app.close()
        if isinstance(store := vars(self.app).get("store"), SqliteStore):
            store.close()


def _make_way(app: Engine, action: ActionRef) -> bool:
    """With no server, nothing else would run its children, or those that it waits for in a pool."""
    if _do_what_is_due(app.worker, action):
        return True
    if lanes := list(users_lanes(app.records, action.user, action.id + UNLISTED)):
        with ThreadPoolExecutor(app.settings.concurrency) as threads:
            if any(list(threads.map(partial(_make_way, app), lanes))):
                return True
    loaded = app.ledger.find(action)
    ahead = app.operations.admission.ahead_of(loaded.action) if loaded else ()
    return any(_do_what_is_due(app.worker, each) for each in ahead)


def _do_what_is_due(worker: Worker, action: ActionRef) -> bool:
    claim = worker.claim(WakeUp(action))
    if claim is None:
        return False
    if claim.has_work:
        worker.carry_out(claim, None)
    return claim.committed.changed


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
