"""What a handler's context stands on. A handler that asks for nothing costs no connection."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from rota.adapters.files import FolderFiles
from rota.adapters.processes.child import Perform
from rota.core.errors import Invalid, Misconfigured
from rota.core.job import Job
from rota.core.payloads import JsonObject
from rota.core.run import Outcome, Usage
from rota.handlers import registry
from rota.handlers.invoke import invoke
from rota.ports.clock import Clock
from rota.ports.host import Tokens
from rota.ports.model import LanguageModel
from rota.ports.queue import ActionRef
from rota.ports.workspace import Workspace
from rota.services.tallies import TokenBudgets
from rota.services.workspace import StoredWorkspace
from rota.settings import Settings
from rota.wiring.app import App
from rota.wiring.outside import UserOutside


class WorkerLine(Protocol):
    def stop_requested(self) -> bool: ...

    def report_secret(self, secret: str) -> None: ...

    def report_usage(self, usage: Usage) -> None: ...


class RunHost(UserOutside):
    def __init__(self, app: App, job: Job, line: WorkerLine) -> None:
        super().__init__(app.settings, app.clock, lambda: app.secrets, job.user, line.report_secret)
        self.files = FolderFiles()
        self._app = app
        self._job = job
        self._line = line

    @cached_property
    def model(self) -> LanguageModel | None:
        return self.model_for(self._job.agent.model if self._job.agent else None)

    @cached_property
    def tokens(self) -> Tokens:
        services, job = self._app.services, self._job
        quotas = services.users.quotas(job.user, job.project)
        return TokenBudgets(services.ledger.records, job, quotas, self._line.report_usage)

    def workspace(self, agent_id: str) -> Workspace:
        return StoredWorkspace(self._app.services.ledger.records, self._job.user, agent_id)

    def agent_ids(self) -> list[str]:
        return [agent.id for agent in self._app.services.agents.all(self._job.user)]

    def previous_result(self) -> Any:
        services, job = self._app.services, self._job
        ref = ActionRef(job.user, job.action_id)
        if job.previous_run_id and (run := services.history.row(ref, job.previous_run_id)):
            return run.result
        # The run has expired, or was before an import; the action still has its summary.
        action = services.ledger.load(ref).action
        is_good = action.last_run_status in (None, "succeeded")
        return json.loads(action.last_run_result or "null") if is_good else None

    def stop_requested(self) -> bool:
        return self._line.stop_requested()

    def create_action(self, action: JsonObject) -> str:
        return self._app.services.chains.create_action(self._job, action)

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str:
        return self._app.services.chains.trigger(self._job, action_id, run_input, key)


def prepare_handlers(settings: Settings, clock: Clock) -> Perform:
    """Runs once, in the fork server. It opens nothing: each child makes its own connections."""
    if settings.database != ":memory:":
        # A handler may change directory before its context first opens the file.
        settings = replace(settings, database=str(Path(settings.database).absolute()))
    app, broken = App(settings, clock), []
    for module in settings.handlers:
        try:
            registry.load([module])
        except Misconfigured as error:
            broken.append(error.message)
    if settings.deployed:
        # Lambda compiles afresh at each import, so share the large ones between the children.
        import_module("rota.adapters.dynamodb")
        for name in registry.BUILT_IN:
            registry.find(name)

    def perform(job: Job, line: WorkerLine) -> Outcome:
        if broken and not _is_known(job.handler):
            return Outcome("failed", error="; ".join(broken))
        return invoke(job, RunHost(app, job, line))

    return perform


def _is_known(handler: str) -> bool:
    with suppress(Invalid):
        return bool(registry.find(handler))
    return False
