"""Acting on a wake-up: claim the run or the notice that an action has due, and carry that out."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile
from typing import TYPE_CHECKING

from rota.core.entities.access import Grant, Refusal
from rota.core.entities.action import Action, LiveRun, Notice
from rota.core.entities.agent import Agent
from rota.core.entities.definition import fingerprint
from rota.core.errors import NotFound
from rota.core.ids import ActionRef
from rota.core.limits import LONGEST_EARLY_WAIT
from rota.core.plan import starts as plans
from rota.core.plan.notices import FIRST_TRIES, owners_channels, private_channels, still_to_tell
from rota.core.plan.planner import NextStart, Plan, next_turn
from rota.core.plan.starts import Facts, holds_until, started_later
from rota.engine.attempt import Attempt, Claim, WorkResult
from rota.engine.ready import Foreseen, PlannedStart
from rota.ports.host import Gateways
from rota.ports.runner import Runner
from rota.ports.runtime import Queue, WakeUp
from rota.ports.store import Item, Key, Write
from rota.storage import keys
from rota.storage.actions import next_backfill_slot
from rota.storage.admission import Admission
from rota.storage.approvals import Links, step_of
from rota.storage.children import Lanes
from rota.storage.events import Events
from rota.storage.ledger import Committed, Decision, Ledger, Loaded, names
from rota.storage.pools import StartLog
from rota.storage.users import UsageCounter, Users, first_full

if TYPE_CHECKING:
    from rota.delivery import Message

log = logging.getLogger("rota")


@dataclass
class Worker:
    ledger: Ledger
    users: Users
    admission: Admission
    runner: Runner
    gateways_for: Callable[[str], Gateways]
    queue: Queue | None
    log_every: timedelta
    public_url: Callable[[], str]

    def wake(self, wake_up: WakeUp, finish_by: datetime | None = None) -> None:
        """Do all that one message from the queue calls for."""
        claim = self.claim(wake_up)
        if claim and claim.has_work:
            self.carry_out(claim, finish_by)

    def claim(self, wake_up: WakeUp) -> Claim | None:
        """Commit the plan for a wake-up; None if it is stale or early, or the action is gone."""
        (ref, at), clock = wake_up, self.ledger.records.clock
        early = at - clock.now() if at else None
        if early and early.total_seconds() > 0 and early <= LONGEST_EARLY_WAIT:
            clock.sleep(early.total_seconds())
        loaded = self.ledger.find(ref)
        if loaded is None or at not in (None, loaded.action.wake_at):
            return None
        if at and at > (now := clock.now()):
            if self.queue:
                self.queue.send([wake_up], now)
            return None
        try:
            return self._claim(loaded)
        except NotFound:
            return None

    def plan_ahead(self, loaded: Loaded) -> PlannedStart | None:
        """The claim for an action that is about to fall due, if it can be known already."""
        return _Claiming(self).plan_ahead(loaded.action)

    def claim_together(
        self, refs: Sequence[ActionRef], known: Mapping[ActionRef, Foreseen]
    ) -> list[Claim]:
        """Commit several actions' plans as one; or none, and each must be claimed by itself."""
        found = [known.get(ref) or Foreseen(self.ledger.load(ref), None) for ref in refs]
        # The commit guards each action. What else a plan stood on is read again now.
        read = {key for _, start in found if start for key in start.read}
        items = self.ledger.records.store.get(list(read))
        claimings = [
            _Claiming(self, start if start and start.stands_on(items) else None)
            for _, start in found
        ]
        committed = self.ledger.change_together(
            [(loaded, each.decide) for (loaded, _), each in zip(found, claimings, strict=True)]
        )
        return list(map(_Claiming.claim, claimings, committed))

    def carry_out(self, claim: Claim, finish_by: datetime | None = None) -> WorkResult:
        action, plan = claim.committed.loaded.action, claim.committed.plan
        if plan.start is not None:
            return self.attempt(claim, plan.start, finish_by).finish()
        if plan.notice is not None:
            self._notify(action, claim.agent, plan.notice)
        return WorkResult(action.ref)

    def attempt(self, claim: Claim, run: LiveRun, finish_by: datetime | None) -> Attempt:
        return Attempt(
            self.ledger, self.admission, self.runner, claim, run, self.log_every, finish_by
        )

    def save_together(self, attempts: list[Attempt]) -> list[Attempt]:
        """Save the outcomes that can wait to be folded into the history, and say whose they are."""
        writes = {each: write for each in attempts if (write := each.saving())}
        self.ledger.records.save(*writes.values())
        return list(writes)

    def finish_together(self, attempts: list[Attempt]) -> list[WorkResult]:
        return Attempt.finish_together(self.ledger, attempts)

    def _claim(self, loaded: Loaded) -> Claim:
        claiming = _Claiming(self)
        return claiming.claim(self.ledger.change(loaded.action.ref, claiming.decide, loaded=loaded))

    def _notify(self, action: Action, agent: Agent | None, notice: Notice) -> None:
        """Send to the channels that lack the notice. It stays queued while any may yet take it."""
        from rota.delivery import DeliveryError, send

        message, sent, done = self._message(action, agent, notice), list(notice.sent), True
        ahead = list(takewhile(lambda each: each.id != notice.id, action.notices))
        for channel in owners_channels(action, agent):
            if message is None or (channel_name := fingerprint(channel)) in sent:
                continue
            if any(channel_name not in each.sent for each in ahead):
                done = False
                continue
            try:
                send(message, channel, self.gateways_for(action.user))
            except DeliveryError as error:
                log.error("notice not delivered", extra={**names(action), "error": str(error)})
                if notice.tries == FIRST_TRIES or not error.transient:
                    self.ledger.metrics.record({"NoticesUntold": 1})
                if error.transient:
                    done = False
                    continue
            sent.append(channel_name)

        def decide(current: Action, now: datetime) -> Decision:
            return Decision(plans.notice_sent(current, notice.id, sent, now, done=done))

        # A lane that has retired meanwhile has handed its notices on.
        for ref in (action.ref, action.home):
            with suppress(NotFound):
                self.ledger.change(ref, decide)
                return

    def _message(self, action: Action, agent: Agent | None, notice: Notice) -> "Message | None":
        """None if it is about questions that have all been settled since it was queued."""
        from rota.delivery.notices import message_of

        records, ids = self.ledger.records, (notice.data or {}).get("approvalIds", ())
        steps = filter(None, (step_of(records, action.user, each) for each in ids))
        approvals = still_to_tell(action, notice, steps)
        if ids and not approvals:
            return None
        link = Links(records, action.user, self.public_url).url
        return message_of(
            action, notice, approvals, link if private_channels(action, agent) else None
        )


class _Claiming:
    """The tries at one claim. They share a token, by which each knows another's work."""

    def __init__(self, worker: Worker, planned: PlannedStart | None = None) -> None:
        self._admission, self._users = worker.admission, worker.users
        self._records, self._lanes = worker.ledger.records, Lanes(worker.ledger)
        self._history = worker.ledger.history
        self._token = self._records.new_token()
        self._planned = planned
        self._agent: Agent | None = None
        self._items: dict[Key, Item | None] = {}

    def plan_ahead(self, action: Action) -> PlannedStart | None:
        if action.lane or action.wake_at is None:
            return None
        facts, counters, _ = self._read(action, action)
        plan = plans.wake(action, facts, action.wake_at, self._token)
        if counters or (until := holds_until(action, facts, plan)) is None:
            return None
        read = {key: item.revision if item else None for key, item in self._items.items()}
        return PlannedStart(plan, facts.agent, read, action.wake_at, until)

    def decide(self, action: Action, now: datetime) -> Decision:
        if (planned := self._planned) and planned.since <= now < planned.until:
            self._agent = planned.agent
            return Decision(started_later(planned.plan, now))
        if run := action.attempt(self._token):
            return Decision(Plan(action, start=run))
        if action.lane:
            return self._lanes.decide(action, action.lane, now, self._wake)
        return self._wake(action, action)

    def _wake(self, action: Action, owner: Action) -> Decision:
        facts, counters, starts = self._read(action, owner)
        self._agent, now = facts.agent, self._records.clock.now()
        plan = plans.wake(action, facts, now, self._token)
        begun = {run.id for run in action.active if run.started_at}
        is_first = plan.start and plan.start.id not in begun
        # A run is counted in its first claim's own commit, so no crash can come between the two.
        writes: list[Write] = [each.one_more(now) for each in counters if is_first]
        return Decision(plan, writes + (starts.one_more(now) if starts and plan.start else []))

    def claim(self, committed: Committed) -> Claim:
        return Claim(committed, self._agent)

    def _read(
        self, action: Action, owner: Action
    ) -> tuple[Facts, list[UsageCounter], StartLog | None]:
        user, project, agent_id = action.user, action.origin.project, action.definition.agent_id
        grant_key = keys.grant(user, owner.grant_id)
        agent_keys = [keys.agent(user, agent_id)] if agent_id else []
        quota_keys = self._users.quota_keys(user, project)
        items = self._records.store.get(wanted := [grant_key, *agent_keys, *quota_keys])
        self._items = {key: items.get(key) for key in wanted}
        quotas = self._users.quotas_in(items, user, project)
        agent_item = items.get(agent_keys[0]) if agent_keys else None
        counters = quotas.run_counters(user, project, self._records.clock.now())
        full = first_full(self._records, counters)
        offer, starts = self._admission.offer_for(action, quotas)
        is_due = action.inbox and next_turn(action, self._records.clock.now()) is NextStart.EVENTS
        facts = Facts(
            grant=self._records.stored(items.get(grant_key), Grant).value,
            agent=self._records.stored(agent_item, Agent).value,
            min_interval=quotas.min_interval,
            events=Events(self._records, action, self._history).waiting() if is_due else None,
            backfill_slot=next_backfill_slot(self._records, action),
            offer=offer,
            owner=owner,
            used_up=Refusal("quota", full.refusal) if full else None,
        )
        return facts, counters, starts
