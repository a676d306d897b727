"""Stand-ins for handlers' processes, and for the receiver of notices."""

from datetime import timedelta

from rota.core.entities.run import Outcome, Wait, WaitingFor
from rota.ports.web import Response, WebError

_KINDS = {"succeeded": 80, "failed": 4, "try_again": 10, "suspended": 4, "hangs": 2}


class RandomRunner:
    """An action's config gives the most seconds that its handler takes."""

    def __init__(self, faults, observer):
        self._faults, self._observer = faults, observer
        self._loop, self._random = faults.loop, faults.random
        self.behaves = False

    def run(self, job, supervisor):
        self._faults.step()
        self._observer.handler_started(self._loop.actor, job)
        outcome = self._attempt(job, supervisor)
        self._observer.handler_ended(self._loop.actor, outcome)
        self._faults.step()
        return outcome

    def _attempt(self, job, supervisor):
        loop, random = self._loop, self._random
        [kind] = ["succeeded"] if self.behaves else random.choices([*_KINDS], [*_KINDS.values()])
        seconds = random.random() * (1 if self.behaves else job.config["seconds"])
        done_at = loop.now() + timedelta(seconds=10**6 if kind == "hangs" else seconds)
        while True:
            kill_at = self._kill_at(job, supervisor)
            if (left := (min(done_at, kill_at) - loop.now()).total_seconds()) <= 0:
                break
            # Checks are rarer than a real worker's, so some stops go unheeded for too long.
            pause = random.uniform(2, 20)
            loop.sleep(min(max(left, 0.001), pause))
            if pause < left:
                supervisor.check()
                done_at = random.choice([done_at, loop.now()]) if supervisor.stop_by else done_at
        if done_at <= kill_at and kind != "hangs":
            return self._outcome(kind)
        return self._killed(job, supervisor, kill_at)

    def _kill_at(self, job, supervisor):
        kill_at = min(job.deadline, supervisor.lease_until, supervisor.stop_by or job.deadline)
        self._observer.handler_allowed(self._loop.actor, kill_at)
        return kill_at

    def _killed(self, job, supervisor, kill_at):
        if kill_at == supervisor.stop_by:
            return Outcome("failed", error="killed on request")
        if kill_at < job.deadline:
            self._observer.lease_ran_out(job)
            return Outcome("try_again", error="its lease was not renewed")
        return Outcome("timed_out", error="timed out")

    def _outcome(self, kind):
        after = self._random.choice([None, timedelta(seconds=self._random.uniform(0, 200))])
        if kind == "succeeded":
            return Outcome(kind, result={"mark": self._random.getrandbits(48)})
        if kind == "suspended":
            nap = WaitingFor(kind="sleep", until=self._loop.now() + (after or timedelta(0)))
            return Outcome(kind, waits=(Wait(shown=nap),))
        return Outcome(kind, error="it broke", after=after)


class Receiver:
    """As much of `Gateways` as a notice to a webhook needs."""

    def __init__(self, faults):
        self._faults, self.clock, self.web = faults, faults.loop, self
        self.received = 0

    def reveal(self, value):
        return value

    def send(self, request):
        self._faults.step()
        if self._faults.strikes("notice refused"):
            raise WebError("no answer", transient=True)
        self.received += 1
        self._faults.step()
        return Response(status=200, url=request.url, headers={}, body=b"")
