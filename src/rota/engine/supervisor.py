"""Minding a running attempt: renew its lease, look for a request to stop, and store its log."""

import logging
from datetime import datetime, timedelta

from rota.core import plan as plans
from rota.core.entities.action import LiveRun
from rota.core.entities.run import Outcome
from rota.core.errors import NotFound, RotaError
from rota.core.limits import (
    KILL_AFTER_STOP,
    KILL_BEFORE_LEASE_ENDS,
    LATER_LEASE,
    LEASE_GRACE,
    MAX_LOG_BYTES,
    RENEW_AFTER,
)
from rota.storage import keys
from rota.storage.ledger import Decision, Ledger, Loaded, names, ref_of
from rota.storage.logs import AttemptLog

log = logging.getLogger("rota")


class AttemptSupervisor:
    def __init__(self, ledger: Ledger, claimed: Loaded, run: LiveRun, log_every: timedelta) -> None:
        began = plans.claimed_at(claimed.action, run)
        self.deadline = began + claimed.action.schedule.timeout
        self.stop_by: datetime | None = None
        # The action as last seen. Usually nothing touches it meanwhile, which saves a read.
        self.loaded = claimed
        self._ledger = ledger
        self._clock = ledger.records.clock
        self._ref = ref_of(claimed.action)
        self._run = run
        self._token = run.token or ""
        self._renew_at = began + RENEW_AFTER
        self._log = AttemptLog(
            ledger.records, claimed.action.home, run.id, run.attempts, run.logged
        )
        self._log_every = log_every
        self._log_at = began + log_every
        self._is_gone = False

    @property
    def lease_until(self) -> datetime:
        return self._run.until - KILL_BEFORE_LEASE_ENDS

    def printed(self, text: str) -> None:
        self._log.add(text)

    def check(self) -> None:
        now = self._clock.now()
        try:
            if now >= self._renew_at and self._run.until < self.deadline + LEASE_GRACE:
                self.renew(min(now + LATER_LEASE, self.deadline + LEASE_GRACE))
            else:
                self._see(self._ledger.find(self._ref))
        except NotFound:
            self._see(None)
        except RotaError:
            # The lease says for how long this may go on.
            return
        if now >= self._log_at:
            self._log_at = now + self._log_every
            self.store_log()

    def renew(self, until: datetime) -> None:
        asked_at = self._clock.now()
        committed = self._ledger.change(
            self._ref, lambda action, now: Decision(plans.renew(action, self._token, until, now))
        )
        self._renew_at = asked_at + RENEW_AFTER
        self._see(committed.loaded)

    def close_log(self, outcome: Outcome) -> int:
        """Store the rest of the log, unless the run's row will hold it all; return its size."""
        is_short = not self._log.is_stored and self._log.unstored <= MAX_LOG_BYTES
        ends_run = self._run.is_new and outcome.kind in ("succeeded", "failed")
        if not (is_short and ends_run):
            self.store_log(is_durable=outcome.kind == "suspended")
        return self._log.size

    def store_log(self, *, is_durable: bool = False, is_gone: bool = False) -> None:
        action, run = self.loaded.action, self._run
        start = action.ends_by(run) if is_durable or run.has_suspended else self._clock.now()
        entry = keys.of_user(action.user, keys.ENTRY, action.id)
        try:
            # A deleted action keeps its entry and its history, unless its user was deleted too.
            if not (is_gone or self._is_gone) or self._ledger.records.item(entry):
                self._log.store(start + self._ledger.history)
        except RotaError as error:
            log.warning("log not stored", extra={**names(action), "error": error.message})

    def _see(self, loaded: Loaded | None) -> None:
        self._is_gone = loaded is None
        self.loaded = loaded or self.loaded
        run = loaded.action.attempt(self._token) if loaded else None
        if run is None:
            self.stop_by = self._clock.now()
            return
        self._run = run
        if run.stop_requested_at is not None:
            self.stop_by = run.stop_requested_at + KILL_AFTER_STOP
