"""All of Rota's operations, on the adapters that the settings choose."""

from collections.abc import Callable
from functools import cached_property, partial
from secrets import token_hex

from rota.adapters.secrets import LocalSecrets, SsmSecrets
from rota.core.entities.caller import DEFAULT_USER
from rota.core.entities.quota import Quota
from rota.engine.local_queue import LocalQueue
from rota.operations.assembly import Operations, assemble
from rota.ports.host import Gateways
from rota.storage.ledger import Ledger
from rota.storage.records import Records
from rota.storage.users import Users
from rota.wiring.gateways import UserGateways
from rota.wiring.infrastructure import Infrastructure


class App(Infrastructure):
    new_token: Callable[[], str] = staticmethod(partial(token_hex, 8))

    @cached_property
    def local_queue(self) -> LocalQueue:
        return LocalQueue()

    @cached_property
    def operations(self) -> Operations:
        settings = self.settings
        records = Records(self.store, self.clock, self.new_token)
        quota = Quota(
            max_actions=settings.max_actions,
            max_runs_per_day=settings.max_runs_per_day,
            min_interval=settings.min_interval,
            max_tokens_per_day=settings.max_tokens_per_day,
            max_concurrent_runs=settings.max_concurrent_runs,
            max_usd_per_day=settings.max_usd_per_day,
            max_searches_per_day=settings.max_searches_per_day,
        )
        operators = UserGateways(settings, self.clock, lambda: self.secrets, DEFAULT_USER)
        ledger = Ledger(records, self.queue or self.local_queue, self.metrics, self.history)
        return assemble(
            ledger,
            self.heartbeat,
            Users(records, quota, settings.trusts, operators.stacks_model_lacks_price),
            settings.longest_timeout,
            settings.search_lacks,
            lambda: self.secrets,
        )

    @cached_property
    def secrets(self) -> LocalSecrets | SsmSecrets:
        settings = self.settings
        if not settings.deployed:
            return LocalSecrets(
                settings.database, {"model": settings.model_key, "search": settings.search_key}
            )
        from rota.adapters.aws.clients import PATIENT, client

        return SsmSecrets(client("ssm", PATIENT), settings.secrets_path)

    def gateways(self, user: str) -> Gateways:
        return UserGateways(self.settings, self.clock, lambda: self.secrets, user)

    def tidy(self) -> None:
        """Delete expired history from SQLite. DynamoDB does that itself."""
        from rota.adapters.clocks import SystemClock
        from rota.adapters.sqlite import SqliteStore

        if isinstance(self.store, SqliteStore):
            # A look into the future with `--now` must not cost the history.
            self.store.purge(min(self.clock.now(), SystemClock().now()))
