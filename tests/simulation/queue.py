"""The queue of wake-ups, with SQS's faults and some that it should never have."""

from rota.core.errors import Unavailable
from rota.ports.runtime import BATCH, delay_seconds


class FaultyQueue:
    def __init__(self, faults, observer, deliver):
        self._faults, self._observer, self._deliver = faults, observer, deliver
        self._loop = faults.loop

    def send(self, wake_ups, now):
        assert 0 < len(wake_ups) <= BATCH
        faults = self._faults
        faults.step()
        # A batch can be refused in part.
        taken = [each for each in wake_ups if not faults.strikes("send refused")]
        for wake_up in taken:
            self._observer.sent(self._loop.actor, wake_up)
            for _ in range(1 + faults.strikes("message doubled")):
                self._post(wake_up, delay_seconds(wake_up, now))
        faults.step()
        if len(taken) < len(wake_ups):
            raise Unavailable("the queue refused a wake-up")

    def _post(self, wake_up, delay):
        faults = self._faults
        if faults.strikes("message lost"):
            return
        if faults.strikes("message late"):
            delay += faults.delay()
        elif faults.strikes("message early"):
            delay -= faults.delay(60)
        self._loop.after(delay, self._arrive, wake_up)

    def _arrive(self, wake_up):
        if held := self._faults.down_for("queue"):
            self._loop.after(min(held + 0.001, 60), self._arrive, wake_up)
        else:
            self._deliver(wake_up)
