"""All of Rota's services, on the adapters that the settings choose."""

from collections.abc import Callable
from functools import cached_property, partial
from secrets import token_hex

from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.runner import ProcessRunner
from rota.adapters.secrets import EnvironmentSecrets, Secrets, SsmSecrets
from rota.core.quota import Quota
from rota.ports.host import Outside
from rota.ports.runner import Runner
from rota.services.catalog import Services, assemble
from rota.services.dispatcher import Bell, Dispatcher
from rota.services.ledger import Ledger
from rota.services.notifier import Notifier
from rota.services.records import Records
from rota.services.worker import Worker
from rota.wiring.edges import Edges
from rota.wiring.outside import UserOutside

# How often a long run's worker reads its action for a request to stop. DynamoDB charges for each.
_CHECK_SECONDS_DEPLOYED = 2.0
_CHECK_SECONDS_LOCAL = 0.25


class App(Edges):
    new_token: Callable[[], str] = staticmethod(partial(token_hex, 8))

    @cached_property
    def bell(self) -> Bell:
        return Bell()

    @cached_property
    def services(self) -> Services:
        settings = self.settings
        records = Records(self.store, self.clock, self.new_token)
        quota = Quota(
            max_actions=settings.max_actions,
            max_runs_per_day=settings.max_runs_per_day,
            min_interval=settings.min_interval,
            max_tokens_per_day=settings.max_tokens_per_day,
        )
        ledger = Ledger(records, self.queue or self.bell, self.metrics, self.history)
        return assemble(ledger, self.heartbeat, quota, settings.longest_timeout)

    @cached_property
    def secrets(self) -> Secrets:
        if not self.settings.deployed:
            return EnvironmentSecrets(self.settings.model_key)
        from rota.adapters.aws import client

        return SsmSecrets(client("ssm"), self.settings.secrets_path)

    @cached_property
    def processes(self) -> ProcessRunner:
        from rota.wiring.host import prepare_handlers

        settings = self.settings
        server = ForkServer(
            partial(prepare_handlers, settings, self.clock), settings.handler_memory_mb
        )
        server.start()
        check_seconds = _CHECK_SECONDS_DEPLOYED if settings.deployed else _CHECK_SECONDS_LOCAL
        return ProcessRunner(server, self.clock, check_seconds)

    @cached_property
    def runner(self) -> Runner:
        return self.processes

    @cached_property
    def worker(self) -> Worker:
        ledger = self.services.ledger
        notifier = Notifier(ledger, self.outside)
        return Worker(ledger, self.services.users, self.runner, notifier, self.queue)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(
            self.worker,
            self.store,
            self.heartbeat,
            self.clock,
            self.bell,
            self.settings.concurrency,
        )

    def outside(self, user: str) -> Outside:
        return UserOutside(self.settings, self.clock, lambda: self.secrets, user)

    def tidy(self) -> None:
        """Delete expired history from SQLite. DynamoDB does that itself."""
        from rota.adapters.clocks import SystemClock
        from rota.adapters.sqlite import SqliteStore

        if isinstance(self.store, SqliteStore):
            # A look into the future with `--now` must not cost the history.
            self.store.purge(min(self.clock.now(), SystemClock().now()))

    def close(self) -> None:
        if "processes" in vars(self):
            self.processes.close()
