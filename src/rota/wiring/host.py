"""What a handler's context stands on. A handler that asks for nothing costs no connection."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from rota.adapters.files import FolderFiles
from rota.adapters.processes.child import Perform, WorkerConnection
from rota.core.entities.action import Action
from rota.core.entities.agent import ModelChoice
from rota.core.entities.budget import Pricing
from rota.core.entities.run import Job, Outcome, Run, Usage
from rota.core.errors import Invalid, NotFound, OverQuota, RotaError, Unavailable
from rota.core.ids import DEFAULT_USER
from rota.core.payloads import JsonObject
from rota.core.plan.attempts import set_cleans_up
from rota.core.plan.budgets import Spender
from rota.core.secrets import hide
from rota.ports.host import Budgets, ChildRuns, Gateways, OwnActions, SavedSteps
from rota.ports.loopback import Loopback, ModelEndpoint, Outgoing, Streamed
from rota.ports.model import LanguageModel
from rota.ports.runner import Timing
from rota.ports.runtime import Clock
from rota.ports.web import WebError
from rota.sdk import registry
from rota.sdk.invoke import invoke
from rota.settings import Settings
from rota.storage import keys
from rota.storage.budgets import BudgetNotice, BudgetNotices, RunBudgets, has_lease
from rota.storage.ledger import Decision, agent_writes
from rota.storage.memory import RunMemory
from rota.storage.steps import StoredSteps
from rota.storage.users import consume
from rota.storage.workspace import StoredWorkspace
from rota.wiring.app import App
from rota.wiring.gateways import UserGateways, UserTargets
from rota.wiring.modules import RunnableModules

if TYPE_CHECKING:
    from rota.operations.chains import Chains


class Reporter(Protocol):
    def stop_requested(self) -> bool: ...

    def report_secret(self, secret: str) -> None: ...

    def report_usage(self, usage: Usage) -> None: ...


@dataclass(frozen=True)
class RunActions:
    app: App
    job: Job
    revealed: Mapping[str, str]

    def previous_result(self) -> Any:
        ledger, job, previous = self.app.ledger, self.job, self.job.previous_run_id
        if previous and (run := ledger.records.value(keys.run(job.ref, previous), Run)):
            return run.result
        # The run has expired, or was before an import; the action still has its summary.
        if (loaded := ledger.find(job.ref)) is None:
            return None
        action = loaded.action
        is_good = action.last_run_status in (None, "succeeded")
        return json.loads(action.last_run_result or "null") if is_good else None

    def create_action(self, action: JsonObject, dry_run: bool) -> str:
        from rota.core.submission import without_secrets

        action = without_secrets(action, self.revealed)
        job = replace(self.job, dry_run=self.job.dry_run or dry_run)
        return self._chains().create_action(job, action)

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str:
        run_input = hide(run_input, self.revealed.values())
        return self._chains().trigger(self.job, action_id, run_input, key)

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        run_input = hide(run_input, self.revealed.values())
        return self._chains().run_again(self.job, when, run_input, key)

    def _chains(self) -> "Chains":
        from rota.operations.chains import Chains

        return Chains(self.app.actions)


class RunHost(UserGateways):
    def __init__(self, app: App, job: Job, reporter: Reporter) -> None:
        super().__init__(
            app.settings,
            app.clock,
            lambda: app.secrets,
            job.user,
            reporter.report_secret,
            self._count_search,
        )
        self.files = FolderFiles(is_allowed=app.settings.trusts(job.user))
        self.targets = UserTargets(app.settings, job.user)
        self.for_channels: Gateways = self
        self.timing = Timing()
        self._app = app
        self._job = job
        self._reporter = reporter
        self._pricings: dict[object, Pricing | None] = {}

    @cached_property
    def model(self) -> LanguageModel | None:
        return self.model_for(self._choice)

    @property
    def model_choice(self) -> ModelChoice:
        return self._choice or self._stacks_choice

    @property
    def model_name(self) -> str:
        return self.model_choice.name

    def pricing(
        self, name: str | None = None, url: str | None = None, provider: str | None = None
    ) -> Pricing | None:
        if (key := (name, url, provider)) not in self._pricings:
            self._pricings[key] = self.pricing_for(self._choice, *key)
        return self._pricings[key]

    @cached_property
    def budgets(self) -> Budgets:
        app, job = self._app, self._job
        ledger = app.ledger
        return RunBudgets(
            ledger.records,
            job,
            app.users.quotas(job.user, job.project),
            ledger.history,
            report=self._reporter.report_usage,
            tell=self._tell,
            has_lease=self._has_lease,
        )

    @cached_property
    def steps(self) -> SavedSteps:
        ledger = self._app.ledger
        return StoredSteps(ledger.records, self._job, ledger.history)

    @cached_property
    def children(self) -> ChildRuns:
        from rota.operations.children import ChildrenInPlace, StoredChildren

        if self._job.dry_run:
            return ChildrenInPlace(self._job, self._preview)
        return StoredChildren(self._app.actions, self._job)

    @cached_property
    def memory(self) -> RunMemory:
        ledger = self._app.ledger
        return RunMemory(ledger.records, self._job, ledger.history)

    @cached_property
    def actions(self) -> OwnActions:
        return RunActions(self._app, self._job, self.revealed)

    @property
    def model_endpoint(self) -> ModelEndpoint | None:
        return self.endpoint_for(self._job.agent.model if self._job.agent else None)

    def listen(self, respond: Callable[[Outgoing], Streamed]) -> Loopback:
        from rota.adapters.loopback import LoopbackServer

        return LoopbackServer(respond)

    def workspace(self, agent_id: str) -> StoredWorkspace:
        records = self._app.records
        return StoredWorkspace(records, self._job.user, agent_id, self.revealed.values())

    def hide_operators(self, secrets: Mapping[str, str]) -> None:
        """Have these struck out as the run's own are. Another user may have the same names."""
        prefix = "" if self._job.user == DEFAULT_USER else "operator."
        for name, secret in secrets.items():
            self.revealed[prefix + name] = secret
            self._reporter.report_secret(secret)

    def agent_ids(self) -> list[str]:
        return [agent.id for agent in self._app.actions.agents(self._job.user)]

    def stop_requested(self) -> bool:
        return self._job.stopping or self._reporter.stop_requested()

    def set_cleans_up(self, value: bool) -> bool:
        ledger, job = self._app.ledger, self._job

        def decide(action: Action, now: datetime) -> Decision:
            plan = set_cleans_up(action, job.run_id, job.attempt, value, now)
            writes = agent_writes(ledger.records, job, value, ledger.history)
            return Decision(plan, () if plan.action.active == action.active else writes)

        with suppress(NotFound):
            active = ledger.change(job.holder, decide).plan.action.active
            return any(run.id == job.run_id for run in active)
        return False

    @property
    def _choice(self) -> ModelChoice | None:
        return self._job.agent.model if self._job.agent else None

    @cached_property
    def _tell(self) -> Callable[[BudgetNotice], None]:
        return BudgetNotices(self._app.ledger, self._job).tell

    def _preview(self, child: Job) -> Outcome:
        if not (handler := registry.find(child.handler)).previews:
            raise Invalid.at("", f"the {child.handler} handler has no preview")
        return invoke(child, RunHost(self._app, child, self._reporter), handler)

    def _has_lease(self, spender: Spender) -> bool:
        return has_lease(self._app.records, self._job.user, spender)

    def _count_search(self) -> None:
        app, job = self._app, self._job
        quotas = app.users.quotas(job.user, job.project)
        try:
            consume(
                app.records,
                quotas.search_counters(job.user, job.project, self.clock.now()),
            )
        except OverQuota as refusal:
            raise WebError(refusal.message) from None


def prepare_handlers(
    settings: Settings,
    clock: Clock,
    is_traced: bool = False,
    fatal: Mapping[str, str] = {},
    announce: Callable[[str], None] | None = None,
) -> Perform:
    """Runs once, in the fork server. It opens nothing: each child makes its own connections."""
    if settings.database != ":memory:":
        # A handler may change directory before its context first opens the file.
        settings = replace(settings, database=str(Path(settings.database).absolute()))
    app = App(settings, clock)
    app.spans = relay = None
    if is_traced:
        from rota.adapters.otel import Relay

        app.spans = relay = Relay()
    registry.fatal.update(fatal)
    modules = RunnableModules(settings)
    modules.load(announce)
    if settings.deployed:
        # A first client reads 12 MB of botocore's data, which the children can then share.
        with suppress(RotaError):
            _ = App(settings).store

    def perform(job: Job, reporter: WorkerConnection) -> Outcome:
        lacking = [] if job.handler in registry.RESERVED else modules.load()
        try:
            handler = registry.find(job.handler)
        except Invalid:
            if lacking:
                is_passing = isinstance(lacking[0], Unavailable)
                return Outcome("try_again" if is_passing else "failed", error=str(lacking[0]))
            # An end user may read this, so it names no other handler.
            cause = registry.import_failure(job.handler) or (
                "Runs have their own process, which imports only the modules in ROTA_HANDLERS "
                "or in a folder's `handlers`"
            )
            return Outcome("failed", error=f"unknown handler type {job.handler!r}. {cause}")
        host = RunHost(app, job, reporter)
        host.hide_operators(handler.env.revealed)
        with handler.env.set(), ExitStack() as tracing:
            if relay and job.trace:
                host.timing = tracing.enter_context(relay.tracing(job.trace, reporter.report_span))
            tracing.callback(_flush_handlers_spans)
            return invoke(job, host, handler)

    return perform


def _flush_handlers_spans() -> None:
    """Also where Rota traces nothing, since a handler may have an exporter of its own."""
    if "opentelemetry.sdk.trace" in sys.modules:
        from rota.adapters.otel import flush_global_provider

        flush_global_provider()
