"""The tick: turn the near end of the due index into delayed wake-ups. It needs no pydantic."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from rota.core.errors import Unavailable
from rota.core.limits import TICK_HORIZON
from rota.ports.runtime import BATCH, Clock, Metrics, Queue, WakeUp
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


def _reminders_due(overdue_by: timedelta) -> int:
    """How many of the ages 5 s and 1, 2, 4, 8, 10, 20... minutes an overdue action has reached."""
    minutes = max(0, overdue_by // _MINUTE)
    return (
        (overdue_by >= _FIRST_REMINDER)
        + sum(minutes >= age for age in (1, 2, 4, 8))
        + minutes // 10
    )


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
    sent: int = 0
    overdue: int = 0
    error: Unavailable | None = None


@dataclass(frozen=True)
class Executor:
    store: Store
    queue: Queue
    heartbeat: Heartbeat
    clock: Clock
    metrics: Metrics
    each: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]] = _side_by_side

    def tick(self) -> int:
        """Send the wake-ups that are due or nearly, and return how many."""
        # In this order, a tick that is held up cannot move a newer cursor back.
        cursor, now = self.heartbeat.read(), self.clock.now()
        shards: list[_Progress] = self.each(
            lambda shard: self._tick_shard(shard, cursor, now), range(self.store.shards)
        )
        error = next((shard.error for shard in shards if shard.error), None)
        positions = {index: shard.position for index, shard in enumerate(shards) if shard.position}
        # After a failure the heartbeat stands still, so the next tick sweeps this one's time too.
        self.heartbeat.write(cursor, cursor.ticked_at if error else now, positions)
        if error:
            raise error
        sent, overdue = sum(each.sent for each in shards), sum(each.overdue for each in shards)
        self.metrics.record({"Ticks": 1, "WakeUps": sent, "OverdueActions": overdue})
        return sent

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
            progress.sent += len(wave)
            yield wave[-1]

    def _has_time(self, began: datetime) -> bool:
        return self.clock.now() - began < TICK_BUDGET
