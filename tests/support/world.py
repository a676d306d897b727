"""All of Rota in one thread, on a clock that the test moves. Handlers run in place."""

import json
import pickle
from dataclasses import replace
from datetime import timedelta

from rota.adapters.clocks import ManualClock
from rota.adapters.processes.child import OUTCOME, as_report
from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.core.entities.run import Outcome, Usage
from rota.core.ids import Caller
from rota.core.limits import LEASE_GRACE
from rota.core.secrets import hide
from rota.engine.attempt import AttemptSupervisor
from rota.ports.runtime import WakeUp
from rota.sdk.invoke import invoke
from rota.sdk.registry import handler
from rota.settings import Settings
from rota.storage import keys
from rota.timing import parse_duration, parse_time
from rota.wiring.engine import Engine
from rota.wiring.host import RunHost

START = "2027-01-04T09:00:00Z"  # a Monday


@handler("echo", for_users=True)
def echo(ctx, config):
    if "raise" in config:
        raise RuntimeError(config["raise"])
    return {"input": ctx.input, "attempt": ctx.attempt, "key": ctx.idempotency_key}


class _Line:
    def __init__(self, supervisor):
        self.secrets, self.usage, self._supervisor = set(), Usage(), supervisor

    def stop_requested(self):
        self._supervisor.check()
        return self._supervisor.stop_by is not None

    def report_secret(self, secret):
        self.secrets.add(secret)

    def report_usage(self, usage):
        self.usage += usage


class InlineRunner:
    """Calls the real handler, unless `script` holds an outcome to give in its place."""

    def __init__(self, app):
        self.app, self.jobs, self.script = app, [], []

    def run(self, job, supervisor):
        self.jobs.append(job)
        if self.script:
            return self.script.pop(0)
        line = _Line(supervisor)
        # Each crosses as it does between a worker and a handler's process.
        job = pickle.loads(pickle.dumps(job))
        outcome = invoke(job, RunHost(self.app, job, line))
        outcome = OUTCOME.validate_python(json.loads(json.dumps(as_report(outcome))))
        result, error = (hide(each, line.secrets) for each in (outcome.result, outcome.error))
        return replace(outcome, result=result, error=error, usage=line.usage)


class World:
    def __init__(self, store=None, **settings):
        self.clock = ManualClock(parse_time(START))
        self.app = Engine(Settings(**{"database": ":memory:", **settings}), self.clock)
        if store is not None:
            self.app.store = store
        self.runner = self.app.runner = InlineRunner(self.app)
        self.store = self.app.store

    def request(self, method, path, body=None, *, caller=None, headers=None, **query):
        """The status and JSON of one request."""
        request = ApiRequest(
            method=method,
            path=path,
            query={name: str(value) for name, value in query.items()},
            headers=headers or {},
            body=body
            if isinstance(body, bytes)
            else b""
            if body is None
            else json.dumps(body).encode(),
            caller=caller or Caller(name="dana"),
        )
        response = respond(self.app.operations, request)
        return response.status, json.loads(response.body)

    def call(self, method, path, body=None, **options):
        """The JSON of a request that must succeed."""
        status, reply = self.request(method, path, body, **options)
        assert status < 300, reply
        return reply

    def refused(self, method, path, body=None, **options):
        """The error of a request that must be refused."""
        status, reply = self.request(method, path, body, **options)
        assert 400 <= status < 500, reply
        return reply["error"]

    def items(self, path, **options):
        """All pages of a list."""
        page = self.call("GET", path, **options)
        items = page["items"]
        while page["next"]:
            page = self.call("GET", path, cursor=page["next"], **options)
            items += page["items"]
        return items

    def create(self, action_id="a", schedule=None, *, type="echo", config=None, body=None, **block):
        """Create an action; by default, one that echoes every minute, starting now."""
        schedule = schedule or {"cron": "* * * * *", **block}
        task_config = {"scheduledType": type, "schedule": schedule, **(config or {})}
        return self.call(
            "POST", "/actions", {"id": action_id, "taskConfig": task_config, **(body or {})}
        )

    def action(self, action_id="a"):
        return self.call("GET", f"/actions/{action_id}")

    def runs(self, action_id="a"):
        """Oldest first."""
        return self.items(f"/actions/{action_id}/runs")[::-1]

    def history(self, action_id="a"):
        """Each row as "HH:MM reason or status", with "xN" for a stretch."""
        return [
            f"{run['slot'][11:16]} {run['reason'] or run['status']}"
            + (f" x{run['count']}" if run["count"] > 1 else "")
            for run in self.runs(action_id)
        ]

    def advance(self, duration):
        """Let time pass with nothing running: an outage."""
        self.clock.time += parse_duration(duration)

    def claims(self):
        """Act on all that is due, and return the runs started, their handlers yet to be run.

        Each has the lease that its worker would renew it to, as time passes here with no worker.
        """
        claims = []
        for claim in self._claims():
            claims.append(claim)
            if run := claim.committed.plan.start:
                ledger, loaded = self.app.operations.ledger, claim.committed.loaded
                supervisor = AttemptSupervisor(ledger, loaded, run, timedelta(0))
                supervisor.renew(supervisor.deadline + LEASE_GRACE)
        return claims

    def finish(self, claim, outcome=None):
        if outcome is not None:
            self.runner.script.append(outcome)
        return self.app.worker.carry_out(claim)

    def tick(self, after=None):
        """Run all that is due to its end, one run at a time."""
        if after:
            self.advance(after)
        self.app.heartbeat.beat(self.clock.now())
        for claim in self._claims():
            self.finish(claim)

    def run_for(self, duration):
        """Let time pass, waking each action exactly when it asks."""
        end = self.clock.now() + parse_duration(duration)
        self.app.heartbeat.beat(self.clock.now())
        while due := self._first_due(max(end, self.clock.now())):
            if due.wake_at > self.clock.now():
                self.clock.time = max(due.wake_at, self.clock.now() + timedelta(milliseconds=1))
                self.app.heartbeat.beat(self.clock.now())
            if (claim := self._claim(due)).has_work:
                self.finish(claim)
        self.clock.time = max(end, self.clock.now())

    def _claims(self):
        while due := self._first_due(self.clock.now()):
            if (claim := self._claim(due)).has_work:
                yield claim

    def _claim(self, due):
        claim = self.app.worker.claim(WakeUp(keys.action_ref(due.partition)))
        assert claim.committed.changed, "an action that is due had nothing to do"
        return claim

    def _first_due(self, until):
        shards = (self.store.due(shard, None, until) for shard in range(self.store.shards))
        return min((due for shard in shards for due in shard), default=None)


SUCCEEDED = Outcome("succeeded", result={})
FAILED = Outcome("failed", error="it broke")
TRY_AGAIN = Outcome("try_again", error="busy")
TIMED_OUT = Outcome("timed_out", error="timed out after 5m")
