"""People who change actions at any moment, and prefer the worst."""

from datetime import timedelta
from itertools import count

from rota.contract.actions import CancelBackfill, PauseAction, ResumeAction, StartBackfill
from rota.contract.agents import AgentRequest, CreateAgent, PatchAgent
from rota.contract.runs import CancelRun
from rota.contract.stack import CreateGrant, DeleteGrant, RevokeGrant
from rota.core.ids import Caller
from rota.core.submission import Submission
from rota.sdk.registry import handler
from rota.timing import format_time
from tests.simulation.loop import Actor
from tests.support.operations import ask, runs_of

CALLER = Caller(name="dana")
_AGENT = "scout"
_POLICIES = ["skip", "allow", "buffer", "buffer_all", "cancel", "terminate"]
_WEIGHTS = {
    "pause": 5,
    "resume": 12,
    "edit": 14,
    "switch": 4,
    "trigger": 10,
    "cancel": 5,
    "backfill": 4,
    "cancel_backfill": 2,
    "revoke": 2,
    "regrant": 6,
    "set_agent": 2,
    "delete": 1,
    "recreate": 5,
    "create": 5,
}


@handler("simulated")
def _simulated(ctx, config):
    """Actions must name a handler. The simulation's runner stands in for it."""


class Operators:
    def __init__(self, operations, faults, observer, actions):
        self._services, self._faults, self._observer = operations, faults, observer
        self._loop, self._random = faults.loop, faults.random
        self._numbers = count()
        self.ids = [f"a{number}" for number in range(actions)]
        self.at_work = True

    def begin(self):
        def set_up():
            self._ask(CreateAgent(AgentRequest(id=_AGENT)))
            for action_id in self.ids:
                self._request(self._random.uniform(0, 5), self.create, action_id)

        self._loop.spawn(Actor("operator"), set_up)
        self._loop.after(10, self._meddle)

    def resume_agent(self, wait=0):
        self._request(wait, self._ask, PatchAgent(_AGENT, {"status": "active"}))

    def disable_all(self):
        for action_id in self.ids:
            self._request(0, self._patch, action_id, {"enabled": False})

    def _meddle(self):
        if not self.at_work:
            return
        random, action_id = self._random, self._random.choice(self.ids)
        self._loop.after(random.expovariate(1 / 90) + self._faults.down_for("store"), self._meddle)
        action, wait = self._observer.action(action_id), 0
        if action and (aim := random.choice([None, action.wake_at, action.next_slot])):
            wait = min(120, (aim - self._loop.now()).total_seconds()) + random.uniform(-0.05, 1)
        names = random.choices([*_WEIGHTS], [*_WEIGHTS.values()], k=random.choice([1, 1, 2, 3]))
        for name in names:
            self._request(wait + random.random() / 20, getattr(self, name), action_id)

    def _ask(self, verb):
        return ask(self._services, CALLER, verb)

    def _request(self, wait, operation, *arguments):
        self._loop.after(wait, self._loop.spawn, Actor("operator"), lambda: operation(*arguments))

    def create(self, action_id, config=None):
        random = self._random
        schedule = {key: value for part in self._parts() for key, value in part.items()}
        seconds = random.choice([1, 1, 10, 10, 100, 400])
        config = {"seconds": seconds, **(config or {})}
        body = {
            "id": action_id,
            "agentId": random.choice([None, None, _AGENT]),
            "notify": random.choice([[], [], [{"webhook": "https://example.com/notices"}]]),
            "taskConfig": {"scheduledType": "simulated", "schedule": schedule, **config},
        }
        self._services.actions.submit(CALLER, Submission.read(body))

    def edit(self, action_id):
        parts = self._parts()
        self._patch(action_id, self._random.choice([parts[0], parts[1], *parts]))

    def switch(self, action_id):
        self._patch(action_id, {"enabled": False})
        self._request(self._random.uniform(0, 300), self._patch, action_id, {"enabled": True})

    def delete(self, action_id):
        self._request(self._random.uniform(0, 600), self.create, action_id)
        self._services.actions.delete(CALLER, action_id)

    def recreate(self, action_id):
        self._request(self._random.uniform(0, 0.2), self.create, action_id)
        self.delete(action_id)

    def pause(self, action_id):
        start = self._random.choice([None, None, self._time(0, 300)])
        until = self._random.choice([None, self._time(300, 900)])
        if until is None:
            self._request(self._random.uniform(0, 900), self.resume, action_id)
        self._ask(PauseAction(action_id, start=start, until=until))

    def resume(self, action_id):
        self._ask(ResumeAction(action_id))

    def trigger(self, action_id):
        key = self._random.choice([None, f"key-{next(self._numbers)}"])
        for _ in range(3 if key else 1):
            wait = self._random.choice([0, self._random.uniform(0, 200)])
            self._request(wait, self._trigger, action_id, key, key or next(self._numbers))

    def _trigger(self, action_id, key, request):
        actions = self._services.actions
        run_id = actions.trigger(CALLER, action_id, run_input={"request": request}, key=key)
        self._observer.triggered(run_id, request)

    def cancel(self, action_id):
        recent = [row.id for row in runs_of(self._services, CALLER.ref(action_id), limit=4)]
        if recent:
            self._ask(CancelRun(action_id, self._random.choice(recent)))

    def backfill(self, action_id):
        start, end = self._time(-1500, -300), self._time(-300, 60)
        for wait in (0, self._random.uniform(0, 600)):
            request = StartBackfill(action_id, start, end, force=self._random.random() < 0.2)
            self._request(wait, self._ask, request)

    def cancel_backfill(self, action_id):
        self._ask(CancelBackfill(action_id))

    def revoke(self, action_id):
        grant_id = self._services.ledger.load(CALLER.ref(action_id)).action.grant_id
        self._request(self._random.uniform(0, 900), self.regrant, action_id)
        if self._random.random() < 0.3:
            self._ask(DeleteGrant(grant_id))
        else:
            self._ask(RevokeGrant(grant_id))

    def regrant(self, action_id):
        expires_at = None
        if self._random.random() < 0.3:
            expires_at = self._loop.now() + timedelta(seconds=self._random.uniform(60, 900))
            self._request(self._random.uniform(600, 1200), self.regrant, action_id)
        request = CreateGrant(scopes=["run:*"], expires_at=expires_at and expires_at.isoformat())
        grant = self._ask(request)
        self._services.actions.patch(CALLER, action_id, {"grantId": grant.id})

    def set_agent(self, _):
        self.resume_agent(self._random.uniform(0, 300))
        self._ask(PatchAgent(_AGENT, {"status": "paused"}))

    def _patch(self, action_id, schedule):
        if self.at_work or schedule == {"enabled": False}:
            self._services.actions.patch(CALLER, action_id, {"taskConfig": {"schedule": schedule}})

    def _parts(self):
        """A random schedule, in the parts that an edit may change one at a time."""
        choice = self._random.choice
        rules = [{"cron": f"*/{minutes} * * * *"} for minutes in (1, 1, 1, 1, 1, 2, 5)]
        rules += [{"every": f"{seconds}s"} for seconds in (60, 60, 60, 61, 90, 420)]
        rules += [{"at": self._time(5, 600)}] * (self._random.random() < 0.3)
        return [
            choice(rules),
            {"start_at": choice([None] * 3 + [self._time(-600, 600)])},
            {"end_at": choice([None] * 9 + [self._time(600, 3600)])},
            {"jitter": choice(["0s", "0s", "20s", "10m"])},
            {"overlap_policy": choice(_POLICIES)},
            {"catch_up": choice(["latest", "none", "all"])},
            {"catch_up_window": choice(["2m", "15m", "1h"])},
            {"timeout": choice(["20s", "90s", "5m", "14m"])},
            {"max_attempts": choice([1, 3, 3, 5]), "retry_delay": choice(["1s", "5s", "40s"])},
            {"pause_after_failures": choice([None, None, None, 2])},
        ]

    def _time(self, earliest, latest):
        seconds = self._random.randint(earliest, latest)
        return format_time(self._loop.now().replace(microsecond=0) + timedelta(seconds=seconds))
