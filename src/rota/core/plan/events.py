"""How an action hears of waiting events, and makes runs of them.

A sender stores its event and then rings the inbox, unless it is rung. A look never drops an inbox
that was rung: it only silences it, and the look after that finds whatever came in between. So a
burst writes to its action once a run, and still no event is overlooked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rota.core.entities.action import Action, LiveRun
from rota.core.entities.event import Hook, Inbox, StoredEvent
from rota.core.ids import run_id
from rota.core.plan.attempts import settle
from rota.core.plan.planner import Plan, Planner
from rota.core.values import replace

# A stream of events that never pauses is run after so many times the `debounce`.
LONGEST_DEBOUNCE = 10


@dataclass(frozen=True, slots=True)
class Look:
    """What was found in the inbox, after the action was read."""

    # The oldest that no run has, as many as one may take.
    batch: Sequence[StoredEvent] = ()
    newest_at: datetime | None = None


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


def take(planner: Planner, look: Look) -> LiveRun | None:
    """A run with the events that were found, if there are any and their time has come."""
    action, now, debounce = planner.action, planner.now, hook_of(planner.action).debounce
    assert action.inbox is not None
    inbox = replace(action.inbox, look_at=now, is_rung=False, done={})
    if not look.batch:
        planner.action = replace(action, inbox=inbox if action.inbox.is_rung else None)
        return None
    oldest = look.batch[0]
    quiet_at = (look.newest_at or now) + debounce
    due_at = min(quiet_at, oldest.received_at + LONGEST_DEBOUNCE * debounce)
    planner.action = replace(action, inbox=replace(inbox, look_at=max(due_at, now)))
    if due_at > now:
        return None
    slot, events = now.replace(microsecond=0), tuple(event.id for event in look.batch)
    return LiveRun(
        id=run_id(slot, oldest.id), slot=slot, trigger="event", events=events, depth=action.depth
    )
