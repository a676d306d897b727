"""An action's outbox of notices. They go out in order, and each is claimed like an attempt."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from rota.core.entities.action import Action, Notice
from rota.core.entities.agent import Agent, Channel
from rota.core.entities.masking import masked_sentence
from rota.core.plan.attempts import settle
from rota.core.plan.planner import Plan, Planner
from rota.core.values import replace

MAX_TRIES = 5
# Longer than sending to every channel can take, so it serves as both lease and back-off.
_BETWEEN_TRIES = timedelta(minutes=2)


def private_channels(action: Action, agent: Agent | None) -> Sequence[Channel]:
    """Those that may be sent errors, questions and links."""
    return action.definition.notify or (agent.notify if agent else ())


def owners_channels(action: Action, agent: Agent | None) -> Sequence[Channel]:
    """Where the action's notices go."""
    return private_channels(action, agent) or (agent.deliver if agent else ())


def claim_notice(planner: Planner, agent: Agent | None) -> Notice | None:
    if planner.action.notices and not owners_channels(planner.action, agent):
        planner.action = replace(planner.action, notices=())
    notices = planner.action.notices
    if not notices or notices[0].due_at > planner.now:
        return None
    notice, rest = notices[0], notices[1:]
    if notice.tries >= MAX_TRIES:
        planner.action = replace(planner.action, notices=rest)
        return None
    tries = notice.tries + 1
    notice = replace(notice, tries=tries, due_at=planner.now + _BETWEEN_TRIES * tries)
    planner.action = replace(planner.action, notices=(notice, *rest))
    return replace(notice, text=masked_sentence(notice.text, planner.action.user))


def notice_sent(
    action: Action, notice_id: str, channels: Iterable[str], now: datetime, *, done: bool
) -> Plan:
    """Record the channels that have a notice, and drop it once none is left to try."""
    planner = settle(action, now)
    notices = tuple(
        replace(notice, sent=tuple(channels)) if notice.id == notice_id else notice
        for notice in planner.action.notices
        if not (done and notice.id == notice_id)
    )
    if notices != planner.action.notices:
        planner.action = replace(planner.action, notices=notices)
    return planner.plan()
