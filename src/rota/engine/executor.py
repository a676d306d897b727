"""The tick: turn the near end of the due index into delayed wake-ups. It needs no pydantic."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from rota.core.errors import Unavailable
from rota.core.limits import TICK_HORIZON
from rota.ports.runtime import BATCH, Clock, Metrics, Queue, WakeUp, Workers
from rota.ports.store import Due, Store
from rota.storage import keys
from rota.storage.heartbeat import Cursor, Heartbeat

T = TypeVar("T")
R = TypeVar("R")

# Batches that each shard has on their way at once.
BATCHES_AT_ONCE = 4
# A tick stops here, and the next goes on from its cursor.
TICK_BUDGET = timedelta(seconds=50)

_MINUTE = timedelta(minutes=1)
_FIRST_REMINDER = timedelta(seconds=5)
_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC)

# The index does not say how long a run will keep its worker.
_USUAL_RUN = timedelta(seconds=30)
# Starts and ends vary by chance, so the need varies by about its square root.
_SPARE_ROOTS = 5
MOST_WARMED = 150

log = logging.getLogger("rota")


def _reminders_due(overdue_by: timedelta) -> int:
    """How many of the ages 5 s and 1, 2, 4, 8, 10, 20... minutes an overdue action has reached."""
    minutes = max(0, overdue_by // _MINUTE)
    return (
        (overdue_by >= _FIRST_REMINDER)
        + sum(minutes >= age for age in (1, 2, 4, 8))
        + minutes // 10
    )


def _most_busy(starts: Sequence[datetime]) -> int:
    """The workers that these starts, which are in order, need at their peak."""
    at_once = (n - bisect_right(starts, at - _USUAL_RUN) for n, at in enumerate(starts, 1))
    return max(at_once, default=0)


def _lacking(starts: int, busy: int, busy_before: int, most: int) -> int:
    """The idle workers that coming starts need, beyond those that earlier runs will leave them."""
    wanted = min(busy + math.ceil(_SPARE_ROOTS * math.sqrt(busy)), most)
    # The last tick's runs may be yet to start, and would take the workers that are idle now.
    lacking = min(wanted - busy_before, starts + busy_before)
    # Lambda does not hold these to `most`, and the API needs its share of the account.
    return min(lacking, most // 2, MOST_WARMED)


def _side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def earliest_wake(store: Store) -> datetime | None:
    firsts = (store.due(shard, None, _FAR_FUTURE, page_size=1) for shard in range(store.shards))
    return min((due.wake_at for each in firsts for due in islice(each, 1)), default=None)


@dataclass
class _Progress:
    """One shard's part in one tick."""

    position: Due | None
    sent: list[datetime] = field(default_factory=list)
    overdue: int = 0
    error: Unavailable | None = None


@dataclass(frozen=True)
class Executor:
    store: Store
    queue: Queue
    heartbeat: Heartbeat
    clock: Clock
    metrics: Metrics
    workers: Workers | None = None
    each: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]] = _side_by_side

    def tick(self) -> int:
        """Send the wake-ups that are due or nearly, warm workers for them, and return how many."""
        # In this order, a tick that is held up cannot move a newer cursor back.
        cursor, now = self.heartbeat.read(), self.clock.now()
        shards: list[_Progress] = self.each(
            lambda shard: self._tick_shard(shard, cursor, now), range(self.store.shards)
        )
        error = next((shard.error for shard in shards if shard.error), None)
        positions = {index: shard.position for index, shard in enumerate(shards) if shard.position}
        sent = sorted(at for shard in shards for at in shard.sent)
        starts = sent[bisect_right(sent, now) :]
        busy = _most_busy(starts)
        # After a failure the heartbeat stands still, so the next tick sweeps this one's time too.
        self.heartbeat.write(cursor, cursor.ticked_at if error else now, positions, busy)
        if error:
            raise error
        overdue = sum(each.overdue for each in shards)
        self.metrics.record({"Ticks": 1, "WakeUps": len(sent), "OverdueActions": overdue})
        workers = self.workers
        if workers and (count := _lacking(len(starts), busy, cursor.busy, workers.most)) > 0:
            try:
                workers.warm(count)
            except Unavailable as failure:
                log.warning("no workers were warmed, so runs may meet cold starts: %s", failure)
        return len(sent)

    def _tick_shard(self, shard: int, cursor: Cursor, now: datetime) -> _Progress:
        start, horizon = cursor.positions.get(shard), keys.due_after(now + TICK_HORIZON)
        progress = _Progress(start)
        try:
            for last in self._send(self.store.due(shard, start, horizon.wake_at), progress, now):
                progress.position = last
            if self._has_time(now):
                progress.position = horizon
            if start is not None:
                for _ in self._send(self._forgotten(shard, cursor, now, progress), progress, now):
                    pass
        except Unavailable as error:
            progress.error = error
        return progress

    def _forgotten(
        self, shard: int, cursor: Cursor, now: datetime, progress: _Progress
    ) -> Iterator[Due]:
        """Entries that were sent before, are still overdue, and have reached another reminder.

        This sweep is the whole of recovery from lost wake-ups and dead workers.
        """
        sent_through = cursor.positions[shard]
        for due in self.store.due(shard, None, min(now - _FIRST_REMINDER, sent_through.wake_at)):
            progress.overdue += now - due.wake_at >= _MINUTE
            before = _reminders_due(cursor.ticked_at - due.wake_at) if cursor.ticked_at else 0
            if due <= sent_through and _reminders_due(now - due.wake_at) > before:
                yield due
            if not self._has_time(now):
                return

    def _send(self, entries: Iterator[Due], progress: _Progress, began: datetime) -> Iterator[Due]:
        """Send entries in waves while time lasts, yielding the last of each that is all sent."""
        while self._has_time(began) and (wave := list(islice(entries, BATCH * BATCHES_AT_ONCE))):
            wake_ups = [WakeUp(keys.action_ref(due.partition), due.wake_at) for due in wave]
            batches = [wake_ups[at : at + BATCH] for at in range(0, len(wave), BATCH)]
            self.each(lambda batch: self.queue.send(batch, self.clock.now()), batches)
            progress.sent += (due.wake_at for due in wave)
            yield wave[-1]

    def _has_time(self, began: datetime) -> bool:
        return self.clock.now() - began < TICK_BUDGET
