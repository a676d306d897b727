"""What a handler's context stands on. A handler that asks for nothing costs no connection."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from rota.adapters.files import FolderFiles
from rota.adapters.processes.child import Perform
from rota.core.edits.submission import without_secrets
from rota.core.entities.action import Action
from rota.core.entities.budget import Pricing
from rota.core.entities.grant import is_allowed
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome, Usage
from rota.core.errors import AccessDenied, Invalid, NotFound, OverQuota
from rota.core.payloads import JsonObject
from rota.core.plan.attempts import set_cleans_up
from rota.core.secrets import hide
from rota.ports.host import Budgets, Commands, Function, Recall, SavedSteps, StateMachine, Workspace
from rota.ports.model import LanguageModel
from rota.ports.runtime import Clock
from rota.ports.web import WebError
from rota.sdk import registry
from rota.sdk.invoke import invoke
from rota.settings import Settings
from rota.storage.budgets import BudgetNotices, RunBudgets, has_lease
from rota.storage.ledger import Decision, agent_writes
from rota.storage.memory import RunMemory
from rota.storage.steps import StoredSteps
from rota.storage.users import consume
from rota.storage.workspace import StoredWorkspace
from rota.wiring.app import App, UserGateways


class UserTargets:
    def __init__(self, settings: Settings, user: str) -> None:
        self._settings = settings
        self._user = user

    def commands(self) -> Commands:
        from rota.adapters.processes.commands import LocalCommands

        self._check_user("commands")
        if not self._settings.allow_commands:
            how = self._setting("ROTA_ALLOW_COMMANDS=1", "AllowCommands=1")
            raise AccessDenied(f"commands are off; an operator allows them with {how}")
        return LocalCommands()

    def function(self, arn: str) -> Function:
        from rota.adapters.aws.targets import LambdaFunction

        return LambdaFunction(self._allowed(arn))

    def state_machine(self, arn: str) -> StateMachine:
        from rota.adapters.aws.targets import StepFunctions

        return StepFunctions(self._allowed(arn))

    def _allowed(self, arn: str) -> str:
        self._check_user("AWS targets")
        if not is_allowed(arn, self._settings.allow_targets):
            where = self._setting("ROTA_ALLOW_TARGETS", "AllowTargets")
            raise AccessDenied(f"{arn} is not allowed; an operator allows it in {where}")
        return arn

    def _check_user(self, what: str) -> None:
        if not self._settings.trusts(self._user):
            raise AccessDenied(
                f"{what} act with the stack's own rights, so the user {self._user!r} may use them "
                f"only if named in {self._setting('ROTA_TRUSTED_USERS', 'TrustedUsers')}"
            )

    def _setting(self, variable: str, parameter: str) -> str:
        return f"the parameter {parameter} ({variable})" if self._settings.deployed else variable


class Reporter(Protocol):
    def stop_requested(self) -> bool: ...

    def report_secret(self, secret: str) -> None: ...

    def report_usage(self, usage: Usage) -> None: ...


class RunHost(UserGateways):
    def __init__(self, app: App, job: Job, line: Reporter) -> None:
        super().__init__(
            app.settings,
            app.clock,
            lambda: app.secrets,
            job.user,
            line.report_secret,
            self._count_search,
        )
        self.files = FolderFiles(is_allowed=app.settings.trusts(job.user))
        self.targets = UserTargets(app.settings, job.user)
        self.for_channels = self
        self._app = app
        self._job = job
        self._line = line
        self._pricings: dict[str | None, Pricing | None] = {}

    @cached_property
    def model(self) -> LanguageModel | None:
        return self.model_for(self._job.agent.model if self._job.agent else None)

    def pricing(self, model_name: str | None = None) -> Pricing | None:
        if model_name not in self._pricings:
            choice = self._job.agent.model if self._job.agent else None
            self._pricings[model_name] = self.pricing_for(choice, model_name)
        return self._pricings[model_name]

    @cached_property
    def budgets(self) -> Budgets:
        operations, job = self._app.operations, self._job
        ledger = operations.ledger
        return RunBudgets(
            ledger.records,
            job,
            operations.users.quotas(job.user, job.project),
            ledger.history,
            report=self._line.report_usage,
            tell=BudgetNotices(ledger, job).tell,
            has_lease=partial(has_lease, ledger.records, job.user),
        )

    @cached_property
    def steps(self) -> SavedSteps:
        ledger = self._app.operations.ledger
        return StoredSteps(ledger.records, self._job, ledger.history)

    @cached_property
    def memory(self) -> Recall:
        ledger = self._app.operations.ledger
        return RunMemory(ledger.records, self._job, ledger.history)

    def workspace(self, agent_id: str) -> Workspace:
        records = self._app.operations.ledger.records
        return StoredWorkspace(records, self._job.user, agent_id, self.revealed.values())

    def agent_ids(self) -> list[str]:
        return [agent.id for agent in self._app.operations.agents.all(self._job.user)]

    def previous_result(self) -> Any:
        operations, job = self._app.operations, self._job
        if job.previous_run_id and (run := operations.history.row(job.ref, job.previous_run_id)):
            return run.result
        # The run has expired, or was before an import; the action still has its summary.
        if (loaded := operations.ledger.find(job.ref)) is None:
            return None
        action = loaded.action
        is_good = action.last_run_status in (None, "succeeded")
        return json.loads(action.last_run_result or "null") if is_good else None

    def stop_requested(self) -> bool:
        return self._job.stopping or self._line.stop_requested()

    def set_cleans_up(self, value: bool) -> bool:
        ledger, job = self._app.operations.ledger, self._job

        def decide(action: Action, now: datetime) -> Decision:
            plan = set_cleans_up(action, job.run_id, job.attempt, value, now)
            writes = agent_writes(ledger.records, job, value, ledger.history)
            return Decision(plan, () if plan.action.active == action.active else writes)

        with suppress(NotFound):
            active = ledger.change(job.ref, decide).plan.action.active
            return any(run.id == job.run_id for run in active)
        return False

    def create_action(self, action: JsonObject) -> str:
        action = without_secrets(action, self.revealed)
        return self._app.operations.chains.create_action(self._job, action)

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str:
        run_input = hide(run_input, self.revealed.values())
        return self._app.operations.chains.trigger(self._job, action_id, run_input, key)

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        run_input = hide(run_input, self.revealed.values())
        return self._app.operations.chains.run_again(self._job, when, run_input, key)

    def _count_search(self) -> None:
        operations, job = self._app.operations, self._job
        quotas = operations.users.quotas(job.user, job.project)
        try:
            consume(
                operations.ledger.records,
                quotas.search_counters(job.user, job.project, self.clock.now()),
            )
        except OverQuota as refusal:
            raise WebError(refusal.message) from None


def prepare_handlers(settings: Settings, clock: Clock) -> Perform:
    """Runs once, in the fork server. It opens nothing: each child makes its own connections."""
    if settings.database != ":memory:":
        # A handler may change directory before its context first opens the file.
        settings = replace(settings, database=str(Path(settings.database).absolute()))
    app = App(settings, clock)
    for failure in registry.load(settings.handlers).values():
        logging.getLogger("rota").error("%s; its actions will fail", failure)
    if settings.deployed:
        # Lambda compiles afresh at each import, so share the large ones between the children.
        import_module("rota.adapters.aws.dynamodb")
        # The others are large, and are left to their own runs, which last far longer than that.
        for name in ("cleanup", "digest", "prompt", "report", "webhook"):
            registry.find(name)

    def perform(job: Job, line: Reporter) -> Outcome:
        try:
            handler = registry.find(job.handler)
        except Invalid:
            # An end user may read this, so it names no other handler.
            cause = registry.import_failure(job.handler) or (
                "Runs have their own process, which imports only the modules in ROTA_HANDLERS "
                "or in a folder's `handlers`"
            )
            return Outcome("failed", error=f"unknown handler type {job.handler!r}. {cause}")
        return invoke(job, RunHost(app, job, line), handler)

    return perform
