"""Sees each call on the store, the queue and the runner, and hands it to the checks."""

import json
from collections import Counter
from datetime import datetime
from hashlib import blake2b

from rota.core.entities.run import Run
from rota.ports.store import Delete, Put
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.records import decode
from tests.simulation.checks import wake_ups
from tests.simulation.checks.durable import Durable
from tests.simulation.checks.life import Life
from tests.simulation.checks.step import Step, Violation, require

_MOST_WRITES = 100


class Observer:
    def __init__(self, loop, *, calm, show=None):
        self._loop, self._calm, self._show = loop, calm, show
        # By action id: the life of each that exists, and every life so far.
        self.lives = {}
        self.all_lives = {}
        self.counts = Counter()
        self.durable = Durable(loop, self.counts)
        self.most_writes = 0
        self.trace = blake2b(digest_size=8)
        self._wake_ups = wake_ups.WakeUps()
        # By key, for each grant and agent: when it was written, and what was.
        self._permits = {}
        self._owners = {}
        self._requests = {}

    def action(self, action_id):
        life = self.lives.get(action_id)
        return life and life.action

    def read(self, actor, asked, items):
        if asked[0].sort == "action":
            actor.since = self._loop.now()
            if actor.message and actor.current is None:
                actor.current = bool(items) and items[asked[0]].wake_at == actor.message.at

    def committed(self, actor, since, writes):
        now, head = self._loop.now(), writes[0]
        fits = len({write.key for write in writes}) == len(writes) <= _MOST_WRITES
        require(fits, "commits fit", "{} writes, which must differ in key", len(writes))
        self.most_writes = max(self.most_writes, len(writes))
        self.durable.committed(actor, writes)
        for write in writes:
            if write.key.sort.startswith((keys.GRANT, keys.AGENT)):
                body = None if isinstance(write, Delete) else json.loads(write.item.body)
                self._permits.setdefault(write.key.sort, []).append((now, body))
        if head.key == keys.CURSOR:
            self._wake_ups.cursor_moved(actor, head.item)
        elif head.key.sort == "action":
            action_id = keys.action_ref(head.key.partition).id
            try:
                self._action_changed(actor, since, action_id, writes)
            except Violation as violation:
                raise Violation(violation.check, f"{action_id}: {violation.detail}") from None

    def sent(self, actor, wake_up):
        self.counts["wake-ups"] += 1
        self._wake_ups.sent(actor, wake_up)

    def triggered(self, run_id, request):
        true = self._requests.get(run_id) == request
        require(true, "a request acts once", "trigger {} was told of {}", request, run_id)

    def handler_started(self, actor, job):
        claimed = actor.claim and (actor.claim[1].id, actor.claim[1].attempts)
        true = claimed == (job.run_id, job.attempt)
        require(true, "claims are carried out", "{} ran without a claim", job.run_id)
        actor.held, actor.claim = (actor.claim[0], job.run_id), None
        self._own(job.idempotency_key, actor.held)
        self._own(actor.held, job.idempotency_key)
        self.counts["attempts"] += 1

    def handler_allowed(self, actor, until):
        life, run_id = actor.held
        if life.action and life.holders.get(run_id) is actor:
            [lease] = [run.until for run in life.action.active if run.id == run_id]
            require(until < lease, "leases", "{} may run on past {}", run_id, lease)

    def lease_ran_out(self, job):
        require(not self._calm, "leases", "that of {} was not renewed", job.run_id)

    def handler_ended(self, actor, outcome):
        actor.outcome, actor.since = outcome, self._loop.now()

    def ended(self, actor):
        if actor.role == "tick":
            self._wake_ups.tick_ended(actor, self._loop.now())
        elif actor.claim and not actor.failed:
            life, run = actor.claim
            dropped = life.holders.get(run.id) is actor
            require(not dropped, "claims are carried out", "{} was claimed and left", run.id)

    def _action_changed(self, actor, since, action_id, writes):
        now, head, life = self._loop.now(), writes[0], self.lives.get(action_id)
        after = None if isinstance(head, Delete) else action_of(head.item)
        self.trace.update(f"{now}{after and head.item.body}".encode())
        if self._show == action_id:
            _print_commit(now, actor, after, writes)
        self.counts["commits"] += 1
        actor.commits += 1
        once = actor.role != "operator" or actor.commits == 1
        require(once, "a request acts once", "one request made two commits")
        require(actor.current is not False, wake_ups.CHECK, "a stale wake-up was acted on")
        if life is None:
            require(after and actor.role == "operator", "no stale attempt", "it rose from the dead")
            self.lives[action_id] = life = Life(after, actor.began_at, now, calm=self._calm)
            self.all_lives.setdefault(action_id, []).append(life)
            return
        rows = [decode(each.item, Run) for each in writes if each.key.sort.startswith(keys.RUN)]
        step = Step(actor, since, now, life.action, after, rows)
        life.take(step)
        self.durable.took(step)
        self._check_permits(step)
        self._tally(step, life)
        if after is None:
            del self.lives[action_id]

    def _tally(self, step, life):
        for row in step.rows:
            self._own((row.action_id, row.id), life)
            self.counts[f"rows {row.reason or row.status}"] += 1
        for run in step.after.triggered if step.after else ():
            self._requests[run.id] = run.input and run.input["request"]
        for run in step.first_attempts:
            self.counts[f"runs {'catching up' if run.catching_up else run.trigger}"] += 1

    def _own(self, name, owner):
        same = self._owners.setdefault(name, owner) == owner
        require(same, "keys are not shared", "{} belongs to two runs", name)

    def _check_permits(self, step):
        action = step.before
        refused = any((row.reason or "").startswith("grant_") for row in step.rows)
        if not (step.started or refused):
            return
        grants = self._during(keys.GRANT + action.grant_id, step.since)
        if refused:
            fair = not all(_is_live(grant, step.at) for grant in grants)
            require(fair, "live grant", "a run was refused with a live grant")
            return
        live = any(_is_live(grant, step.since) for grant in grants)
        require(live, "live grant", "{} started without one", step.started[0].id)
        if agent_id := action.definition.agent_id:
            agents = self._during(keys.AGENT + agent_id, step.since)
            active = any(agent and agent.get("status", "active") == "active" for agent in agents)
            require(active, "live grant", "{} started for a paused agent", step.started[0].id)

    def _during(self, name, since):
        """Each value that an item has had from `since` until now."""
        versions = self._permits.get(name, [])
        earlier = [body for at, body in versions if at < since] or [None]
        return [earlier[-1], *(body for at, body in versions if at >= since)]


def _is_live(grant, time):
    if grant is None or "revoked_at" in grant:
        return False
    return "expires_at" not in grant or datetime.fromisoformat(grant["expires_at"]) > time


def _print_commit(now, actor, action, writes):
    print(f"{now:%H:%M:%S.%f} by a {actor.role}; wakeAt {action and action.wake_at}")
    for write in writes:
        print(f"    {write.key.sort}", write.item.body if isinstance(write, Put) else write)
