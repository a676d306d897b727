"""Who starts next, where more runs are ready than there is room for: in a pool, or a dispatcher."""

from collections.abc import Iterable, Mapping

from rota.core.entities.action import Action
from rota.core.entities.definition import Priority

_RANKS: dict[Priority | None, int] = {"critical": -3, "urgent": -2, "high": -1, "low": 1}


def rank(priority: Priority | None) -> int:
    """Among one user's runs the lowest rank goes first, and within a rank the earliest slot."""
    return _RANKS.get(priority, 0)


def rank_in_dispatcher(action: Action) -> int:
    """A run that has been handed a place goes first, since that place is idle until it starts."""
    has_place = any(run.places and not run.token for run in action.active)
    return rank("critical") - 1 if has_place else rank(action.definition.priority)


def next_user(
    waiting: Iterable[str], under_way: Mapping[str, int], weights: Mapping[str, float]
) -> str | None:
    """The waiting user with the fewest runs under way for their weight.

    The first of equals wins, so `waiting` must begin with whoever has gone longest unserved.
    """
    loads: dict[str, float] = {}
    for user in waiting:
        if not under_way.get(user):
            return user
        loads[user] = under_way[user] / weights.get(user, 1)
    return min(loads, key=loads.__getitem__, default=None)
