"""Which faults strike, and how often."""

from collections import Counter

from rota.core.errors import Unavailable
from tests.simulation.loop import START, Killed

# Each is a chance per call, message or tick. These may not even cost punctuality.
HARMLESS = {
    "tick doubled": 0.1,
    "message doubled": 0.05,
    "message early": 0.05,
    "index lags": 0.2,
}
HARMFUL = {
    "tick lost": 0.1,
    "tick late": 0.05,
    "message lost": 0.03,
    "message late": 0.03,
    "send refused": 0.02,
    "index lags for minutes": 0.03,
    "throttled": 0.01,
    "transaction conflict": 0.03,
    "commit landed, reported lost": 0.03,
    "commit landed, raised": 0.02,
    "commit raised, landed later": 0.01,
    "killed": 0.003,
    "stalled": 0.004,
    "notice refused": 0.2,
    "store outage": 0.003,
    "queue outage": 0.004,
    "tick outage": 0.004,
}
LONGEST_DELAY = 600
_PARTS = ("store", "queue", "tick")


class Faults:
    def __init__(self, loop, random, chances):
        self.loop, self.random, self.chances = loop, random, chances
        self.struck = Counter()
        self._down_until = {}

    def strikes(self, fault):
        if fault not in self.chances or self.random.random() >= self.chances[fault]:
            return False
        self.struck[fault] += 1
        return True

    def delay(self, longest=LONGEST_DELAY):
        """Seconds, as likely to be a few as to be a few hundred."""
        return longest ** self.random.random()

    def step(self):
        """Before and after each call on a port: others get a turn, and this actor may die."""
        if self.strikes("killed"):
            raise Killed
        self.loop.sleep(self.delay() if self.strikes("stalled") else self.random.random() / 100)

    def call(self, port, refusal):
        self.step()
        if self.down_for(port) or self.strikes(refusal):
            raise Unavailable(f"the {port} is unavailable")

    def begin_outages(self):
        for part in _PARTS:
            if not self.down_for(part) and self.strikes(f"{part} outage"):
                self._down_until[part] = self._seconds() + 60 * self.delay(180)

    def black_out(self, seconds):
        self.struck["blackout"] += 1
        self._down_until = dict.fromkeys(_PARTS, self._seconds() + seconds)

    def down_for(self, part):
        return max(0, self._down_until[part] - self._seconds()) if part in self._down_until else 0

    def cease(self):
        self.chances, self._down_until = {}, {}

    def _seconds(self):
        return (self.loop.now() - START).total_seconds()
