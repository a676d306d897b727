"""An action's outbox of notices. They go out in order, and each is claimed like an attempt."""

from collections.abc import Sequence
from datetime import timedelta

from rota.core.entities.action import Action, Notice
from rota.core.entities.agent import Agent, Channel
from rota.core.entities.masking import masked_sentence
from rota.core.plan.planner import Planner
from rota.core.values import replace

# They span more than a day. After the first few, the operator's alarm is raised.
MAX_TRIES, FIRST_TRIES = 40, 5
# Longer than sending to every channel can take, so it serves as both lease and back-off.
_BETWEEN_TRIES = timedelta(minutes=2)


def private_channels(action: Action, agent: Agent | None) -> Sequence[Channel]:
    """Those that may be sent errors, questions and links."""
    return action.definition.notify or (agent.notify if agent else ())


def owners_channels(action: Action, agent: Agent | None) -> Sequence[Channel]:
    """Where the action's notices go."""
    return private_channels(action, agent) or (agent.deliver if agent else ())


def claim_notice(planner: Planner, agent: Agent | None) -> Notice | None:
    action = planner.action
    if action.notices and not owners_channels(action, agent):
        planner.action = replace(action, notices=())
    if (notice := planner.action.next_notice) is None or notice.due_at > planner.now:
        return None
    # The deletion of a user waits for their teardowns.
    if (tries := notice.tries + 1) > (FIRST_TRIES if action.tears_down else MAX_TRIES):
        replace_notice(planner, notice, None)
        return None
    claimed = replace(notice, tries=tries, due_at=planner.now + _BETWEEN_TRIES * tries)
    replace_notice(planner, notice, claimed)
    return replace(claimed, text=masked_sentence(notice.text, action.user))


def replace_notice(planner: Planner, old: Notice, new: Notice | None) -> None:
    if new != old:
        notices = (new if each is old else each for each in planner.action.notices)
        planner.action = replace(planner.action, notices=tuple(filter(None, notices)))
