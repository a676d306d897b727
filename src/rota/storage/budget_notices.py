"""Telling an action's owner that a budget is nearly spent, or spent: once for each period."""

import logging
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal

from rota.core.entities.action import Action
from rota.core.entities.budget import Limit
from rota.core.entities.definition import fingerprint
from rota.core.entities.job import Job
from rota.core.errors import RotaError
from rota.core.ids import digest
from rota.core.plan import Plan
from rota.core.plan.attempts import settle
from rota.core.plan.notices import owners_channels
from rota.ports.store import Expect
from rota.storage import keys
from rota.storage.ledger import Decision, Ledger
from rota.storage.quotas import KEPT

log = logging.getLogger("rota")


@dataclass(frozen=True, slots=True)
class BudgetNotice:
    limit: Limit
    state: Literal["nearly spent", "spent"]
    text: str


class BudgetNotices:
    """Queues them on the running action at once, since its run may go on for hours, or crash."""

    def __init__(self, ledger: Ledger, job: Job) -> None:
        self._ledger = ledger
        self._job = job
        self._told: set[tuple[Limit, str]] = set()

    def tell(self, notice: BudgetNotice) -> None:
        if (notice.limit, notice.state) in self._told:
            return
        try:
            self._ledger.change(self._job.ref, partial(self._decide, notice))
        except RotaError as error:
            # The next call against this budget tries again.
            log.warning("the owner was not told of a budget: %s", error.message)
        else:
            self._told.add((notice.limit, notice.state))

    def _decide(self, notice: BudgetNotice, action: Action, now: datetime) -> Decision:
        records, limit = self._ledger.records, notice.limit
        # Every run has a budget of its own, so of those an action tells once a day.
        period = f"{action.id}#{now.date()}" if limit.period == "run" else limit.counter
        channels = sorted(map(fingerprint, owners_channels(action, self._job.agent)))
        name = digest(period, str(limit), notice.state, *channels)
        key = keys.of_user(action.user, keys.TALLY, f"told#{name}")
        if not channels or records.store.get([key]):
            return Decision(Plan(action))
        planner = settle(action, now)
        whose = f"of agent {action.definition.agent_id} " if action.definition.agent_id else ""
        planner.notify(
            f"{whose}{'is' if notice.state == 'spent' else 'has'} {notice.text}",
            headline=f"has {notice.state} its budget",
            data={"budget": notice.state.replace(" ", "_"), "runId": self._job.run_id},
        )
        mark = records.put(key, {}, Expect.ABSENT, expires_at=now + KEPT)
        return Decision(planner.plan(), writes=[mark])
