"""Wake-ups do not multiply, and the cursor passes none that was not sent."""

import json
from collections import Counter
from datetime import datetime

from rota.ports.runtime import WakeUp
from rota.ports.store import Due
from rota.storage import keys
from tests.simulation.checks.step import require

CHECK = "wake-ups do not multiply"


class WakeUps:
    def __init__(self):
        self._positions = {}
        self._times_sent = Counter()

    def sent(self, actor, wake_up):
        """Outside a tick, each needs a commit of its own, or replaces one that came early."""
        actor.sent.append(wake_up)
        if actor.role != "tick":
            replaces = actor.current and wake_up == actor.message
            paid_for = len(actor.sent) <= max(actor.commits, bool(replaces))
            require(paid_for, CHECK, "a {} sent {} for no commit", actor.role, wake_up)

    def cursor_moved(self, actor, item):
        actor.commits += 1
        positions = {
            int(shard): Due(datetime.fromisoformat(at), partition)
            for shard, (at, partition) in json.loads(item.body)["positions"].items()
        }
        for shard, due in actor.listed:
            old, new = self._positions.get(shard), positions.get(shard)
            if new and due <= new and not (old and due <= old):
                sent = WakeUp(keys.action_ref(due.partition), due.wake_at) in actor.sent
                require(sent, "cursor follows sends", "{} was passed over", due)
        self._positions = positions

    def tick_ended(self, actor, now):
        """Of the ticks that did all their work, one sends a wake-up, and one at each reminder."""
        for wake_up in actor.sent if actor.commits and not actor.failed else ():
            self._times_sent[wake_up] += 1
            minutes = max(0, (now - wake_up.at).total_seconds()) // 60
            reminders = 1 + sum(minutes >= age for age in (1, 2, 4, 8)) + minutes // 10
            few = self._times_sent[wake_up] <= 1 + reminders
            require(few, CHECK, "ticks sent {} again", wake_up)
