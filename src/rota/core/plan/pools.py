"""A run's way through its pools, and who starts next where there is not room for all."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, islice

from rota.core.entities.action import Action, LiveRun, Permit
from rota.core.entities.budget import is_own
from rota.core.entities.definition import Priority
from rota.core.entities.grant import Refusal
from rota.core.entities.run import WaitingFor
from rota.core.plan.attempts import settle
from rota.core.plan.planner import Plan, Planner
from rota.core.values import replace

_RANKS: dict[Priority | None, int] = {"critical": -3, "urgent": -2, "high": -1, "low": 1}

# A waiter is woken by whoever frees its place. In case they die first, it also looks for itself,
# after 1, 4 and 16 minutes, and then every quarter of an hour.
FIRST_RECHECK = timedelta(minutes=1)
LONGEST_BETWEEN_RECHECKS = timedelta(minutes=15)
_BACK_OFF_FACTOR = 3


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


@dataclass(frozen=True, slots=True)
class PoolOffer:
    """What an action's pools have to offer its next start."""

    pools: tuple[str, ...] = ()
    # A place in each of them, or none at all.
    free: tuple[Permit, ...] = ()
    # The first that is full, or has a line.
    in_the_way: str | None = None
    refusal: Refusal | None = None

    def held_by(self, run: LiveRun) -> tuple[Permit, ...] | None:
        """The places that a run was handed, unless a limit has been added since."""
        held = tuple(place for place in run.places if place.pool in self.pools)
        return held if len(held) == len(self.pools) else None


NO_POOL = PoolOffer()


def free_permit(pool: str, size: int, taken: Collection[int], draw: int) -> Permit | None:
    """One of the places left, by a random `draw`, so that rivals seldom want the same one.

    A pool that has shrunk has holders past its last number, and as many fewer to give.
    """
    left = size - len(taken)
    if left <= 0:
        return None
    numbers = (number for number in count() if number not in taken)
    return Permit(pool, next(islice(numbers, draw % left, None)))


def enter(planner: Planner, run: LiveRun, room: PoolOffer) -> LiveRun | None:
    """The run with its places, ready to start; or None, and it is left in line."""
    if not (room.pools or run.places or run.in_line_since):
        return run
    held = room.held_by(run)
    if held is not None or room.free:
        return out_of_line(run, room.free if held is None else held, planner.now)
    _wait_in_line(planner, run, room.in_the_way or room.pools[0])
    return None


def admit(action: Action, wanted: str, places: tuple[Permit, ...], now: datetime) -> Plan:
    """Hand places to a run that is in line. Its own wake-up starts it."""
    # A rival has given one to another of its runs, which the commit's own guard would not notice.
    if any(place in places for run in action.active for place in run.places):
        return Plan(action)
    planner = settle(action, now)
    for run in planner.action.active:
        if run.id == wanted and run.in_line_since:
            planner.replace_run(replace(out_of_line(run, places, now), until=now))
    return planner.plan()


def without_permits(action: Action, now: datetime) -> Action:
    """For an import, which brings no pool's places or line: its runs ask for theirs again."""
    planner = Planner(action, now)
    for run in action.active:
        if run.places or run.in_line_since:
            until = run.until if run.token else now
            planner.replace_run(replace(out_of_line(run, (), now), until=until))
    return planner.plan().action


def out_of_line(run: LiveRun, places: tuple[Permit, ...], now: datetime) -> LiveRun:
    if run.in_line_since is None:
        return replace(run, places=places)
    waited = max(0, (now - run.in_line_since).total_seconds())
    return replace(
        run,
        places=places,
        in_line_since=None,
        waiting_for=None,
        seconds_in_line=round(run.seconds_in_line + waited, 3),
    )


def _wait_in_line(planner: Planner, run: LiveRun, pool: str) -> None:
    now = planner.now
    since = run.in_line_since or now
    look_in = min(max(FIRST_RECHECK, _BACK_OFF_FACTOR * (now - since)), LONGEST_BETWEEN_RECHECKS)
    wait = WaitingFor(kind="pool", name=None if is_own(pool) else pool)
    planner.activate(
        replace(run, places=(), in_line_since=since, waiting_for=wait, until=now + look_in)
    )
