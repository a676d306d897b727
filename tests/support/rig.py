"""Rota on a SQLite file with real handler processes, on a clock that the test moves."""

import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta

import pytest

from rota.core.ids import ActionRef
from tests.support.journal import PATIENCE, Journal, until
from tests.support.rogue_handlers import act
from tests.support.world import World

HANDLERS = act.__module__


class Rig(World):
    """The clock stands still, so no load on the machine can make a run time out."""

    def __init__(self, folder, **settings):
        defaults = {"database": str(folder / "rota.db"), "handlers": (HANDLERS,)}
        super().__init__(**defaults | settings)
        del self.app.runner
        self.journal = Journal(folder / "journal")

    def add(self, action_id, do, config=None, **block):
        config = {"do": do, "journal": str(self.journal.path), **(config or {})}
        return self.create(action_id, type="act", config=config, **block)

    def drain(self):
        reports = []
        self.app.dispatcher.drain(reports.append)
        return reports

    @contextmanager
    def serving(self, report=lambda _: None):
        thread = threading.Thread(target=self.app.dispatcher.serve, args=[report])
        self.app.processes.warm(1)
        thread.start()
        try:
            yield
            assert thread.is_alive()
        finally:
            self.app.dispatcher.stop()
            self.app.processes.abandon()
            thread.join(PATIENCE)

    def wait_for(self, action_id, status):
        """The action's first run with that status."""
        return until(
            lambda: next((run for run in self.runs(action_id) if run["status"] == status), None),
            f"a run of {action_id} to be {status}",
        )

    def live_runs(self, action_id):
        return self.app.operations.ledger.load(ActionRef("default", action_id)).action.active

    def close(self):
        self.app.close()
        self.store.close()


def lengthen_leases(monkeypatch):
    """The clock jumps, and no worker could renew a lease during a jump."""
    monkeypatch.setattr("rota.core.plan.starts.FIRST_LEASE", timedelta.max)


@pytest.fixture
def make_rig(tmp_path, monkeypatch):
    lengthen_leases(monkeypatch)
    # How long, in real time, a worker takes to see that the clock has jumped.
    monkeypatch.setattr("rota.wiring.engine._CHECK_SECONDS_LOCAL", 0.05)
    with ExitStack() as rigs:
        yield lambda **settings: rigs.enter_context(closing(Rig(tmp_path, **settings)))


@pytest.fixture
def rig(make_rig):
    return make_rig()
