"""An agent whose drafts, reviews and runs a test sets, for the handlers that read them."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

from rota.core.entities.agent import Draft, Review, draft_id
from rota.core.entities.run import Outcome, Run
from rota.core.plan.attempts import resumes_at
from rota.durable.endings import Suspend
from rota.ports.web import Response
from rota.sdk import registry
from rota.sdk.context import Context, runtime_of
from rota.storage.workspace import StoredWorkspace
from rota.testing import StandInHost, context

AGENT = {"id": "scout", "goal": "Find home battery makers", "instructions": "Prefer Europe."}


class Hooks:
    """A web on which every URL answers 200, or the status set for it."""

    def __init__(self):
        self.statuses = {}
        self.requests = []

    def send(self, request):
        self.requests.append(request)
        status = self.statuses.get(request.url, 200)
        return Response(status=status, url=request.url, headers={}, body=b"ok")


class ScriptedWorkspace(StoredWorkspace):
    """The real workspace, but for what it would learn from the run ledger."""

    def __init__(self, records, agent_id):
        super().__init__(records, "default", agent_id)
        self.ended = []
        self.discovering = lambda: False

    def runs(self, since, until):
        return (run for run in self.ended if since < run.finished_at <= until)

    def is_discovering(self, *, or_due):
        return self.discovering()


class Desk(StandInHost):
    def __init__(self, model=None, **agent):
        super().__init__(web=Hooks(), model=model)
        self.agent = {**AGENT, **agent}
        self.for_channels = self
        self.agents, self.workspaces = [], {}
        self.numbers = count()
        self.space = self.workspace(self.agent["id"])

    def workspace(self, agent_id):
        return self.workspaces.setdefault(agent_id, ScriptedWorkspace(self.records, agent_id))

    def agent_ids(self):
        return list(dict.fromkeys([*self.agents, *super().agent_ids()]))

    def wait(self, **time):
        self.clock.sleep(timedelta(**time).total_seconds())

    def draft(self, title, *, score=5, age=timedelta(0), agent_id="scout", **fields):
        number, made = next(self.numbers), self.clock.now() - age
        draft = Draft(
            id=draft_id(made, number % 1024, str(number)),
            agent_id=agent_id,
            type="article",
            title=title,
            score=score,
            why="matches the goal",
            action_id="find",
            run_id="run",
            created_at=made,
            **{"url": f"https://example.com/{number}", **fields},
        )
        assert self.workspace(agent_id).add_draft(draft, [draft.url])
        return draft

    def review(self, draft, score, note=""):
        self.space.review(draft.id, Review(score=score, note=note, at=self.clock.now()))

    def ran(self, status="succeeded", **fields):
        now = self.clock.now()
        basics = {"id": str(next(self.numbers)), "action_id": "find", "trigger": "schedule"}
        self.space.ended.append(Run(slot=now, finished_at=now, status=status, **basics | fields))

    def context(self, handler="test", **job):
        job = {"agent": self.agent, "action_id": handler, "run_id": str(next(self.numbers)), **job}
        return context(host=self, handler=handler, **job)

    def run(self, handler, config=None, **job):
        found = registry.find(handler)
        ctx = self.context(handler, **job)
        while True:
            try:
                return found.function(ctx, runtime_of(ctx), found.read_config(config or {}))
            except Exception as error:
                runtime_of(ctx).steps.conclude(Outcome("failed"), error)
                raise
            except Suspend:
                self.clock.time = min(
                    map(resumes_at, runtime_of(ctx).steps.conclude(Outcome("suspended")).waits)
                )
                ctx = Context(
                    replace(runtime_of(ctx).job, deadline=self.clock.now() + timedelta(minutes=5)),
                    self,
                )

    def content(self, result):
        return self.space.document(result["documentId"]).content
