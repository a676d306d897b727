"""Each slot that a schedule named is waiting, running or in the history: always one, never two."""

from datetime import timedelta

from tests.simulation.checks.grid import Grid, moment, seconds
from tests.simulation.checks.step import require

CHECK = "each slot once"


class Account:
    """Of one action, from its creation to its deletion."""

    def __init__(self, action, since, at):
        self.named = 0
        # Named, and not yet in the history.
        self.open = set()
        self._rows = {}
        self._named_to = self._latest = 0
        self._begin(action, since, at, None)

    def unnamed_through(self, time):
        return self._grid.slots(self._named_to + 1, seconds(time))

    def take(self, step):
        rows = [row for row in step.rows if row.trigger == "schedule"]
        after = step.after
        if step.edits:
            # A slot that passed while the commit was on its way may belong to either schedule.
            ends = [after.last_slot] if after else [row.last_slot or row.slot for row in rows]
            self._name(min(step.at, max([step.since, *filter(None, ends)])))
            if after:
                self._begin(after, step.since, step.at, step.before)
        else:
            self._name(step.at)
        live = _live_slots(after) if after else []
        require(len(live) == len(set(live)), CHECK, "a slot is live twice: {}", live)
        for slot in live:
            require(slot in self.open, CHECK, "{} is live, but not owed", moment(slot))
        undecided = after and after.next_slot and seconds(after.next_slot)
        leaving = {slot for slot in self.open if not undecided or slot < undecided} - set(live)
        self.open -= leaving
        # A row may span slots that other rows hold, so the narrow take theirs first.
        for row in sorted(rows, key=lambda row: (row.last_slot or row.slot) - row.slot):
            leaving -= self._slots_of(row, leaving)
        require(not leaving, CHECK, "{} left no row", moment(min(leaving, default=0)))

    def _slots_of(self, row, leaving):
        first, last = seconds(row.slot), seconds(row.last_slot or row.slot)
        earlier, self._rows[row.id] = self._rows.get(row.id), row
        if earlier:
            grows = row.status == earlier.status == "skipped" and row.reason == earlier.reason
            require(grows and not earlier.attempts, CHECK, "row {} was written again", row.id)
        slots = {slot for slot in leaving if first <= slot <= last}
        new = row.count - (earlier.count if earlier else 0)
        fits = len(slots) == new and last in slots and (earlier or first in slots)
        require(fits, CHECK, "row {} adds {} slots, but {} are owed", row.id, new, len(slots))
        return slots

    def _name(self, time):
        slots = self.unnamed_through(time)
        self._named_to = max(self._named_to, seconds(time))
        self._add(slots)

    def _add(self, slots):
        self.open.update(slots)
        self.named += len(slots)
        self._latest = slots[-1] if slots else self._latest

    def _begin(self, action, since, at, before):
        _check_anchor(action, at, before)
        self._grid = Grid.of(action)
        self._named_to = seconds(at)
        first = seconds(action.next_slot) if action.next_slot else seconds(at) + 1
        low = max(first, seconds(since), self._latest + 1)
        self._add(self._grid.slots(low, seconds(at)))


def _live_slots(action):
    slots = [seconds(run.slot) for run in action.active if run.trigger == "schedule"]
    slots += map(seconds, action.waiting)
    for span in action.backlog:
        slots += Grid.of_rule(span.rule, span.anchor).slots(seconds(span.first), seconds(span.last))
    return slots


def _check_anchor(action, at, before):
    """The grid of an interval is read from the commit, so it is checked here."""
    new, old = action.schedule, before and before.schedule
    if new.every is None:
        return
    if new.start_at:
        holds = action.anchor == new.start
    elif old and old.enabled and old.every == new.every and not old.start_at:
        holds = action.anchor == before.anchor
    else:
        holds = action.anchor <= at + timedelta(seconds=Grid.of(action).step if old else 0)
    require(holds, "fixed grid", "every {} is anchored at {}", new.every, action.anchor)
