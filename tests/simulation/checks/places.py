"""Who holds a place and who waits, by the actions alone, and what must hold of them."""

from bisect import insort
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from rota.core.entities.action import Action, LiveRun
from rota.core.plan.starts import claimed_at
from tests.simulation.checks.step import require

SIZE, IDLE, LOST = "never over its size", "never idle", "no place is lost"
STARVED, PRIORITY, QUOTA = "no user is starved", "priority holds", "quotas are exact"
RATE = "never past its rate"
POOL = "llm"
# Long enough for every step between a place's freeing and its next holder.
_MOMENT = timedelta(seconds=2)
_URGENCY = {"high": 0, None: 1, "low": 2}


class Live(NamedTuple):
    action: Action
    run: LiveRun

    @property
    def name(self):
        return self.action.user, self.action.id, self.run.id

    @property
    def limits(self):
        """What it counts against: its pool, its user and its project."""
        action = self.action
        return filter(None, (action.definition.pool, action.user, action.origin.project))


class Places:
    def __init__(self, loop, sizes, runs_a_day, counts, *, calm, rate):
        self._rate, self._starts = rate, []
        self._loop, self._counts, self._calm = loop, counts, calm
        self.actions = {}
        # For each limit: every size that it has had, and since when.
        self._sizes = {name: [(loop.now(), size)] for name, size in sizes.items()}
        self._runs_a_day, self.begun = runs_a_day, Counter()
        # For each place that was given: when, and when its giver began to look.
        self._given = []
        self._passed_over = Counter()
        self._could_start_since = {}
        self.handlers = {}

    def resized(self, name, size):
        self._sizes[name].append((self._loop.now(), size))

    def changed(self, actor, ref, after, rows):
        holding = {each.name for each in self._holders()}
        before, waiting = self.actions.pop(ref, None), self._waiters()
        earlier = {run.id: run for run in before.active} if before else {}
        if after:
            self.actions[ref] = after
        for run in after.active if after else ():
            live, old = Live(after, run), earlier.get(run.id)
            if (run.token or run.places) and live.name not in holding:
                self._check_size(actor, live)
                if self._calm and after.definition.pool:
                    self._check_turn(live, waiting)
            if self._rate and after.definition.pool and run.token not in (None, old and old.token):
                self._check_rate(claimed_at(after, run))
            if run.token and not (old and old.attempts):
                self.begun[ref.user] += 1
            self._counts["waits in line"] += bool(run.in_line_since and not old)
        most = self._runs_a_day.get(ref.user)
        require(not most or self.begun[ref.user] <= most, QUOTA, "{} ran one more", ref.user)
        if any(row.reason == "quota" for row in rows):
            self._counts["runs over quota"] += 1
            require(self.begun[ref.user] == most, QUOTA, "{} was refused early", ref.user)

    def handler_started(self, actor, job):
        """Without stalls, it holds of the processes too, even of one that is being killed."""
        action = self.actions.get((job.user, job.action_id))
        self.handlers[actor] = bool(action and action.definition.pool)
        most, running = max(size for _, size in self._sizes[POOL]), sum(self.handlers.values())
        require(not self._calm or running <= most, SIZE, "{} handlers run at once", running)

    def look(self):
        """In a calm world, no run waits while there is room for it."""
        now, taken = self._loop.now(), self._taken()
        taken[POOL] = max(taken[POOL], sum(self.handlers.values()))
        is_shut = self._rate and len(self._starts_since(now - self._rate.window)) >= self._rate.most
        self._could_start_since = {
            each.name: self._could_start_since.get(each.name, now)
            for each in self._waiters()
            if all(taken[name] < self._size(name) for name in each.limits)
            and not (is_shut and each.action.definition.pool)
        }
        for name, since in self._could_start_since.items():
            require(now - since <= 2 * _MOMENT, IDLE, "{} waits beside a free place", name)

    def _check_rate(self, start):
        self._counts["starts under a rate"] += 1
        insort(self._starts, start)
        for first, last in zip(self._starts, self._starts[self._rate.most :], strict=False):
            require(last - first >= self._rate.window, RATE, "one too many from {}", first)

    def _starts_since(self, time):
        return [each for each in self._starts if each > time]

    def _check_size(self, actor, live):
        # A giver that had read the size before it shrank may still act on that.
        rivals = [began for at, began in self._given if at >= actor.began_at]
        since, taken = min([actor.began_at, *rivals]), self._taken()
        self._given.append((self._loop.now(), actor.began_at))
        self._counts["places given"] += 1
        for name in live.limits:
            most = self._size(name, since)
            require(taken[name] <= most, SIZE, "{} has {} of {}", name, taken[name], most)

    def _check_turn(self, winner, waiting):
        long_ago, user = self._loop.now() - _MOMENT, winner.action.user
        rivals = [e for e in waiting if e.action.definition.pool and e.run.in_line_since < long_ago]
        taken, self._passed_over[user] = self._taken(), 0
        for other in {each.action.user for each in rivals} - {user}:
            self._passed_over[other] = 0 if taken[other] else self._passed_over[other] + 1
            # Each other user may be owed a turn, and places that free together are given together.
            most = 2 + max(size for _, size in self._sizes[POOL])
            require(self._passed_over[other] <= most, STARVED, "{} is passed over", other)
        for rival in rivals:
            is_alike = [*rival.limits] == [*winner.limits] and not winner.run.stop_requested_at
            urgency = [_URGENCY[each.action.definition.priority] for each in (winner, rival)]
            require(not is_alike or urgency[0] <= urgency[1], PRIORITY, "{} waits", rival.name)

    def _size(self, name, since=None):
        """The largest that a limit has been, from `since` until now."""
        sizes, since = self._sizes.get(name, [(self._loop.now(), 999)]), since or self._loop.now()
        earlier = [size for at, size in sizes if at <= since]
        return max([*earlier[-1:], *(size for at, size in sizes if at >= since)])

    def _live(self):
        return (Live(action, run) for action in self.actions.values() for run in action.active)

    def _holders(self):
        return [each for each in self._live() if each.run.token or each.run.places]

    def _waiters(self):
        return [each for each in self._live() if each.run.in_line_since]

    def _taken(self):
        return Counter(name for each in self._holders() for name in each.limits)
