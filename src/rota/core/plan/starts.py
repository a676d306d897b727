"""The plan for a wake-up, the only one that starts a run, and what keeps one from starting.

A sender stores its event and then rings the inbox, unless it is rung. A check never drops an inbox
that was rung: it only silences it, and the check after that finds whatever came in between. So a
burst writes to its action once a run, and still no event is overlooked.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.access import Grant, Refusal, check_grant
from rota.core.entities.action import Action, LiveRun
from rota.core.entities.agent import Agent
from rota.core.entities.event import Hook, Inbox, StoredEvent
from rota.core.entities.run import Outcome
from rota.core.ids import run_id
from rota.core.limits import FIRST_LEASE, LEASE_GRACE, OUTAGE, SILENT_EXECUTOR
from rota.core.plan.attempts import end, refuse, request_stop, settle
from rota.core.plan.notices import claim_notice, owners_channels, replace_notice, review_health
from rota.core.plan.planner import (
    NextStart,
    Plan,
    Planner,
    has_room,
    is_ready_to_retry,
    next_turn,
    trigger_is_first,
)
from rota.core.plan.pools import NO_POOL, PoolOffer, dequeued, enter
from rota.core.plan.slots import pause_detail
from rota.core.values import replace
from rota.timing import format_duration

# A run's start trails its slot, so two starts can be a little closer than their slots.
_INTERVAL_SLACK = timedelta(seconds=30)
# How often a run that is ready to go on checks whether its agent is still paused.
_PAUSED_AGENT = timedelta(minutes=5)

# A stream of events that never pauses is run after so many times the `debounce`.
LONGEST_DEBOUNCE = 10


@dataclass(frozen=True, slots=True)
class WaitingEvents:
    """What was found in the inbox, after the action was read."""

    # The oldest that no run has, as many as one may take.
    batch: Sequence[StoredEvent] = ()
    newest_at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """What a wake-up reads besides the action."""

    grant: Grant | None
    agent: Agent | None
    min_interval: timedelta | None = None
    # The first slot that the action's backfill still has to run, if there is one.
    backfill_slot: datetime | None = None
    # Set if it is the inbox's turn.
    events: WaitingEvents | None = None
    offer: PoolOffer = NO_POOL
    # Set while the day's quota allows no more runs to begin.
    used_up: Refusal | None = None
    # For a lane, the action under whose grant its children run.
    owner: Action | None = None


def wake(action: Action, facts: Facts, now: datetime, token: str) -> Plan:
    """Decide the due slots, then take one step. A run that starts is claimed with `token`."""
    has_no_channel = facts.agent is not None and not owners_channels(action, facts.agent)
    if has_no_channel != action.has_no_channel:
        action = replace(action, has_no_channel=has_no_channel)
    planner = settle(action, now)
    # The inbox, and the backfill's next slot, were looked up for the action as it was read.
    settled = planner.action.active == action.active
    turn = next_turn(planner.action, now)
    run = None
    if turn and (settled or turn not in (NextStart.BACKFILL, NextStart.EVENTS)):
        run = _take_turn(planner, turn, facts)
    if run is not None and run.started_at is None and facts.used_up:
        refuse(planner, run, facts.used_up)
    elif run is not None and (run := enter(planner, run, facts.offer)):
        return planner.plan(start=_start(planner, run, token))
    if turn is None:
        review_health(planner, refusal_of(action, facts.grant, facts.agent, now, facts.owner))
    notice = claim_notice(planner, facts.agent)
    if action.wake_at is not None and action.wake_at <= now:
        planner.action = planner.rewoken()
    return planner.plan(notice=notice)


def holds_until(action: Action, facts: Facts, plan: Plan) -> datetime | None:
    """Before this time, a later wake-up would make the same plan, but for `started_later`.

    That is known only of the plainest plan, which starts a slot's run and does nothing else.
    """
    run, after = plan.start, plan.action
    has_more = action.active or action.pauses or action.later or action.inbox or action.backlog
    if run is None or run.on_request or has_more or plan.rows or facts.offer.pools:
        return None
    expiry = facts.grant.expires_at if facts.grant else None
    return min(filter(None, (run.slot + OUTAGE, after.next_slot, expiry)))


def started_later(plan: Plan, now: datetime) -> Plan:
    planner, [run] = Planner(plan.action, now), plan.action.active
    return planner.plan(start=_start(planner, replace(run, started_at=None), run.token or ""))


def notice_sent(
    action: Action, notice_id: str, channels: Iterable[str], now: datetime, *, done: bool
) -> Plan:
    """Record the channels that have a notice, and drop it once none is left to try."""
    planner = settle(action, now)
    for notice in planner.action.notices:
        if notice.id == notice_id:
            replace_notice(planner, notice, None if done else replace(notice, sent=tuple(channels)))
    return planner.plan()


def _take_turn(planner: Planner, turn: NextStart, facts: Facts) -> LiveRun | None:
    action, now = planner.action, planner.now
    refusal = refusal_of(action, facts.grant, facts.agent, now, facts.owner) or facts.offer.refusal
    if turn in (NextStart.WAITING, NextStart.BACKLOG):
        pause = action.pause_at(now)
        refusal = Refusal("paused", pause_detail(pause)) if pause else refusal
        # No run is displaced for one that the quota would then refuse.
        used_up = None if has_room(action) else facts.used_up
        return _scheduled_run(planner, turn, refusal or _too_soon(action, facts, now) or used_up)
    run: LiveRun | None
    if turn is NextStart.RETRY:
        ready = (run for run in action.active if is_ready_to_retry(run, now))
        run = min(ready, key=lambda run: not run.places)
    elif turn is NextStart.TRIGGERED:
        run = _leave_queue(planner)
    elif turn is NextStart.EVENTS:
        run = take(planner, facts.events) if facts.events else None
    else:
        run = _backfill_run(planner, facts.backfill_slot)
    if run and run.started_at is None and run.is_unbidden and (pause := action.pause_at(now)):
        refusal = Refusal("paused", pause_detail(pause))
    if run is None or refusal is None:
        return run
    is_midway = run.has_suspended or action.lane
    if is_midway and refusal.reason == "agent_inactive" and not run.stop_requested_at:
        planner.replace_run(replace(dequeued(run, (), now), until=now + _PAUSED_AGENT))
    else:
        refuse(planner, run, refusal)
    return None


def _too_soon(action: Action, facts: Facts, now: datetime) -> Refusal | None:
    """Holds an action to a shortest interval that was set after the action was."""
    least, last = facts.min_interval, action.last_run_at
    if least is None or last is None or now - last >= least - _INTERVAL_SLACK:
        return None
    if (action.timetable.shortest_gap() or least) >= least:
        return None
    return Refusal("quota", f"the shortest interval allowed is {format_duration(least)}")


def _scheduled_run(planner: Planner, turn: NextStart, refusal: Refusal | None) -> LiveRun | None:
    if refusal is not None:
        planner.skip_waiting(*refusal)
        for slots in planner.take_backlog():
            planner.skip(slots, *refusal)
        return None
    if turn is NextStart.BACKLOG:
        span, *later = planner.action.backlog
        backlog = filter(None, (span.past(span.first), *later))
        planner.action = replace(planner.action, backlog=tuple(backlog))
        return replace(planner.action.run_for(span.first), catching_up=True)
    if not has_room(planner.action):
        _displace(planner)
    return _leave_queue(planner) if has_room(planner.action) else None


def _first_in_queue(action: Action) -> LiveRun:
    return action.triggered[0] if trigger_is_first(action) else action.run_for(action.waiting[0])


def _leave_queue(planner: Planner) -> LiveRun:
    action = planner.action
    if trigger_is_first(action):
        planner.action = replace(action, triggered=action.triggered[1:])
    else:
        planner.action = replace(action, waiting=action.waiting[1:])
    return _first_in_queue(action)


def _displace(planner: Planner) -> None:
    """Make room. It goes to a trigger that has waited longer, which might else wait for ever."""
    newer = _first_in_queue(planner.action)
    for run in planner.action.active:
        if planner.action.schedule.overlap_policy == "terminate":
            outcome = Outcome("failed", error=f"terminated to make way for run {newer.id}")
            end(planner, run, "terminated", outcome)
        else:
            request_stop(planner, run, f"cancelled to make way for run {newer.id}")


def _backfill_run(planner: Planner, slot: datetime | None) -> LiveRun | None:
    action, backfill = planner.action, planner.action.backfill
    assert backfill is not None
    remaining = backfill.remaining.past(slot) if backfill.remaining and slot else None
    planner.action = replace(action, backfill=replace(backfill, remaining=remaining))
    if slot is None:
        return None
    return LiveRun(id=run_id(slot, backfill.id), slot=slot, trigger="backfill", depth=action.depth)


def claimed_at(action: Action, run: LiveRun) -> datetime:
    """When a plan's `start` was claimed."""
    return run.until - _first_lease(action)


def _first_lease(action: Action) -> timedelta:
    return min(FIRST_LEASE, action.schedule.timeout + LEASE_GRACE)


def _start(planner: Planner, run: LiveRun, token: str) -> LiveRun:
    action, now = planner.action, planner.now
    # An attempt that resumes after a wait is still the same attempt.
    attempts = run.failed_attempts + 1
    lease = now + _first_lease(action)
    if run.started_at is not None:
        run = replace(run, attempts=attempts, token=token, until=lease, waiting_for=None)
        # One that was cancelled as it waited has its time to stop from now.
        run = replace(run, stop_requested_at=run.stop_requested_at and now)
        planner.replace_run(run)
        return run
    due_at = action.due_at(run.slot) if run.trigger == "schedule" else run.slot
    delay = (
        None if run.trigger in ("backfill", "child") else max(0.0, (now - due_at).total_seconds())
    )
    run = replace(
        run, attempts=attempts, token=token, until=lease, started_at=now, delay_seconds=delay
    )
    planner.activate(run)
    return run


def refusal_of(
    action: Action,
    grant: Grant | None,
    agent: Agent | None,
    now: datetime,
    owner: Action | None = None,
) -> Refusal | None:
    if action.tears_down:
        # Work that was rightly started may always be stopped.
        return None
    definition, owner = action.definition, owner or action
    if refusal := check_grant(owner.grant_id, grant, owner.definition.handler, owner.id, now):
        return refusal
    if definition.agent_id is not None and not (agent and agent.status == "active"):
        cause = "is paused" if agent else "does not exist"
        return Refusal("agent_inactive", f"agent {definition.agent_id} {cause}")
    return None


def stale_since(action: Action, now: datetime) -> datetime | None:
    """When an action that is overdue, and not running, should have been woken."""
    if action.wake_at is None or now - action.wake_at <= SILENT_EXECUTOR:
        return None
    if any(run.token and run.until > now for run in action.active):
        return None
    # A paused action wakes only to skip its slots, unless it has a run to start or go on with.
    is_idle = action.state(now) == "paused" and not (action.active or action.triggered)
    return None if is_idle else action.wake_at


def hook_of(action: Action) -> Hook:
    """Events that were accepted still run when their hook is gone."""
    return action.definition.hook or Hook()


def ring(action: Action, now: datetime) -> Plan:
    if action.inbox and action.inbox.is_rung:
        return Plan(action)
    planner = settle(action, now)
    inbox = planner.action.inbox or Inbox(look_at=now + hook_of(action).debounce)
    planner.action = replace(planner.action, inbox=replace(inbox, is_rung=True))
    return planner.plan()


def take(planner: Planner, found: WaitingEvents) -> LiveRun | None:
    """A run with the events that were found, if there are any and their time has come."""
    action, now, debounce = planner.action, planner.now, hook_of(planner.action).debounce
    assert action.inbox is not None
    inbox = replace(action.inbox, look_at=now, is_rung=False, done={})
    if not found.batch:
        planner.action = replace(action, inbox=inbox if action.inbox.is_rung else None)
        return None
    oldest = found.batch[0]
    quiet_at = (found.newest_at or now) + debounce
    due_at = min(quiet_at, oldest.received_at + LONGEST_DEBOUNCE * debounce)
    planner.action = replace(action, inbox=replace(inbox, look_at=max(due_at, now)))
    if due_at > now:
        return None
    slot, events = now.replace(microsecond=0), tuple(event.id for event in found.batch)
    return LiveRun(
        id=run_id(slot, oldest.id), slot=slot, trigger="event", events=events, depth=action.depth
    )
