"""How a run gets permits from its pools or queues for them, and which waiter goes next."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, islice

from rota.core.entities.access import Refusal
from rota.core.entities.action import Action, LiveRun, Permit
from rota.core.entities.budget import is_own, named_by
from rota.core.entities.definition import Priority
from rota.core.entities.run import WaitingFor
from rota.core.plan.attempts import settle
from rota.core.plan.planner import Plan, Planner
from rota.core.values import replace

_RANKS: dict[Priority | None, int] = {"critical": -3, "urgent": -2, "high": -1, "low": 1}

# A waiter is woken by whoever frees its permit. In case they die first, it also checks for itself,
# after 1, 4 and 16 minutes, and then every quarter of an hour.
FIRST_RECHECK = timedelta(minutes=1)
LONGEST_BETWEEN_RECHECKS = timedelta(minutes=15)
_BACK_OFF_FACTOR = 3


@dataclass(frozen=True, slots=True)
class PoolOffer:
    """What an action's pools have to offer its next start."""

    pools: tuple[str, ...] = ()
    # A permit in each of them, or none at all.
    free: tuple[Permit, ...] = ()
    # The first that is full, or has waiters.
    in_the_way: str | None = None
    refusal: Refusal | None = None
    # Its pool's rate allows no start now, even to a run that was handed a turn.
    is_shut: bool = False

    def held_by(self, run: LiveRun) -> tuple[Permit, ...] | None:
        """The permits that a run was handed, unless a limit has been added since."""
        held = tuple(permit for permit in run.places if permit.pool in self.pools)
        return held if len(held) == len(self.pools) and not self.is_shut else None


NO_POOL = PoolOffer()


def free_permit(pool: str, size: int, taken: Collection[int], draw: int) -> Permit | None:
    """One of the permits left, by a random `draw`, so that rivals seldom want the same one.

    A pool that has shrunk has holders past its last number, and as many fewer to give.
    """
    left = size - len(taken)
    if left <= 0:
        return None
    numbers = (number for number in count() if number not in taken)
    return Permit(pool, next(islice(numbers, draw % left, None)))


def enter(planner: Planner, run: LiveRun, offer: PoolOffer) -> LiveRun | None:
    """The run with its permits, ready to start; or None, and it is left queued."""
    if not (offer.pools or run.places or run.in_line_since):
        return run
    held = offer.held_by(run)
    if held is not None or offer.free:
        permits = offer.free if held is None else held
        # A turn at a pool's rate is used up by the start.
        kept = tuple(each for each in permits if each.pool == named_by(each.pool))
        return dequeued(run, kept, planner.now)
    _enqueue(planner, run, named_by(offer.in_the_way or offer.pools[0]))
    return None


def admit(action: Action, wanted: str, permits: tuple[Permit, ...], now: datetime) -> Plan:
    """Hand permits to a run that is queued. Its own wake-up starts it."""
    # A rival has given one to another of its runs, which the commit's own guard would not notice.
    if any(permit in permits for run in action.active for permit in run.places):
        return Plan(action)
    planner = settle(action, now)
    for run in planner.action.active:
        if run.id == wanted and run.in_line_since:
            planner.replace_run(replace(dequeued(run, permits, now), until=now))
    return planner.plan()


def recheck_by(action: Action, wanted: str, time: datetime, now: datetime) -> Plan:
    """Have a run that is queued check its pools by that time."""
    planner = settle(action, now)
    for run in planner.action.active:
        if run.id == wanted and run.in_line_since and run.until > time:
            planner.replace_run(replace(run, until=time))
    return planner.plan()


def without_permits(action: Action, now: datetime) -> Action:
    """For an import, which brings no pool's permits or waiters: its runs ask for theirs again."""
    planner = Planner(action, now)
    for run in action.active:
        if run.places or run.in_line_since:
            until = run.until if run.token else now
            planner.replace_run(replace(dequeued(run, (), now), until=until))
    return planner.plan().action


def dequeued(run: LiveRun, permits: tuple[Permit, ...], now: datetime) -> LiveRun:
    if run.in_line_since is None:
        return replace(run, places=permits)
    waited = max(0, (now - run.in_line_since).total_seconds())
    return replace(
        run,
        places=permits,
        in_line_since=None,
        waiting_for=None,
        seconds_in_line=round(run.seconds_in_line + waited, 3),
    )


def _enqueue(planner: Planner, run: LiveRun, pool: str) -> None:
    now = planner.now
    since = run.in_line_since or now
    check_in = min(max(FIRST_RECHECK, _BACK_OFF_FACTOR * (now - since)), LONGEST_BETWEEN_RECHECKS)
    wait = WaitingFor(kind="pool", name=None if is_own(pool) else pool)
    planner.activate(
        replace(run, places=(), in_line_since=since, waiting_for=wait, until=now + check_in)
    )


def rank(priority: Priority | None) -> int:
    """Among one user's runs the lowest rank goes first, and within a rank the earliest slot."""
    return _RANKS.get(priority, 0)


def rank_in_dispatcher(action: Action) -> int:
    """A run that has been handed a permit goes first, since that permit is idle until it starts."""
    has_permit = any(run.places and not run.token for run in action.active)
    return rank("critical") - 1 if has_permit else rank(action.definition.priority)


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
