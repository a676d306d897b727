"""Actions read and decoded just before their slot, while the dispatcher has nothing else to do.

One that has changed since only fails its claim's commit, and is read again. Grants are never read
ahead, since no commit would notice a stale one.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from rota.core.errors import Unreadable
from rota.core.ids import ActionRef
from rota.engine.line import due_entries
from rota.ports.store import Due, Store
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.ledger import Loaded

HORIZON = timedelta(milliseconds=600)
# One batch takes less than this, so reading never makes a run late.
SPARE = timedelta(milliseconds=30)
_BATCH = 100
_MOST_KEPT = 2000


class ReadAhead:
    def __init__(self, store: Store) -> None:
        self.actions: dict[ActionRef, Loaded] = {}
        self._store = store
        self._last: Due | None = None

    def read_more(self, now: datetime) -> bool:
        """Read one batch of those due within the horizon, and say whether there were any."""
        if self._last is None or self._last.wake_at <= now:
            # Whatever is left was due, and was not ours to claim.
            self.actions.clear()
            self._last = keys.due_after(now)
        room = min(_BATCH, _MOST_KEPT - len(self.actions))
        entries = list(islice(due_entries(self._store, self._last, now + HORIZON), room))
        refs = {keys.action(ref): ref for ref in (keys.action_ref(e.partition) for e in entries)}
        for key, item in self._store.get(list(refs)).items():
            with suppress(Unreadable):
                self.actions[refs[key]] = Loaded(action_of(item), item.revision)
        self._last = entries[-1] if entries else self._last
        return bool(entries)
