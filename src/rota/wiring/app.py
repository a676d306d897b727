"""All of Rota's operations, and the parts that they stand on, as the settings choose."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING

from rota.adapters.secrets import LocalSecrets, SsmSecrets
from rota.core.entities.agent import AgentDefinition
from rota.core.entities.budget import Quota
from rota.core.entities.definition import Definition
from rota.core.ids import DEFAULT_USER
from rota.engine.ready import LocalQueue
from rota.ports.host import Gateways
from rota.ports.runner import Spans
from rota.settings import DEFAULT_PORT, is_traced
from rota.storage.actions import ActionReader
from rota.storage.admission import Admission
from rota.storage.children import Lanes
from rota.storage.ledger import Ledger
from rota.storage.records import Records
from rota.storage.users import Users
from rota.wiring.gateways import UserGateways
from rota.wiring.infrastructure import Infrastructure

if TYPE_CHECKING:
    from rota.operations.actions import Actions
    from rota.operations.calls import Operations


class App(Infrastructure):
    new_token: Callable[[], str] = staticmethod(partial(token_hex, 8))

    @cached_property
    def local_queue(self) -> LocalQueue:
        return LocalQueue()

    @cached_property
    def records(self) -> Records:
        return Records(self.store, self.clock, self.new_token)

    @cached_property
    def users(self) -> Users:
        settings = self.settings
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
        return Users(self.records, quota, settings.trusts, operators.stacks_model_lacks_price)

    @cached_property
    def ledger(self) -> Ledger:
        queue = self.queue or self.local_queue
        ledger = Ledger(self.records, queue, self.metrics, self.history, self.spans)
        ledger.followers += [Admission(ledger, self.users).follow, Lanes(ledger).follow]
        return ledger

    @cached_property
    def actions(self) -> "Actions":
        # Neither is imported above, since a worker and most handlers do without.
        from rota.operations.actions import Actions

        return Actions(self.ledger, self.users, self.settings.longest_timeout, self.unmet_needs)

    @cached_property
    def operations(self) -> "Operations":
        from rota.operations.calls import Operations

        return Operations(
            records=self.records,
            ledger=self.ledger,
            reader=ActionReader(self.records),
            users=self.users,
            admission=Admission(self.ledger, self.users),
            heartbeat=self.heartbeat,
            actions=self.actions,
            secrets=lambda: self.secrets,
            public_url=self.public_url,
        )

    @cached_property
    def spans(self) -> Spans | None:
        """Tracing that cannot be set up stops no run."""
        if not is_traced():
            return None
        try:
            from rota.adapters.otel import Exporter

            return Exporter()
        except ImportError as error:
            why = f"{error}; install agent-rota[otel], and for gRPC its exporter too"
        except ValueError as error:
            why = f"an OTEL_ variable is wrong: {error}"
        logging.getLogger("rota").warning("runs are not traced: %s", why)
        return None

    def flush_spans(self) -> None:
        if spans := vars(self).get("spans"):
            spans.flush()

    def public_url(self) -> str:
        """Other commands on a store give the links that its server does, or will."""
        if self.settings.public_url:
            return self.settings.public_url
        from rota.adapters.server_tokens import server_of

        server = server_of(Path(self.settings.database).resolve())
        return (server.public_url or server.url) if server else f"http://127.0.0.1:{DEFAULT_PORT}"

    @cached_property
    def secrets(self) -> LocalSecrets | SsmSecrets:
        settings = self.settings
        if not settings.deployed:
            return LocalSecrets(
                settings.database, {"model": settings.model_key, "search": settings.search_key}
            )
        from rota.adapters.aws.clients import PATIENT, client

        return SsmSecrets(client("ssm", PATIENT), settings.secrets_path)

    def unmet_needs(
        self, user: str, action: Definition, agent: AgentDefinition | None
    ) -> list[str]:
        from rota.wiring.needs import Needs

        return Needs(self.settings, self.clock, lambda: self.secrets).unmet(user, action, agent)

    def gateways(self, user: str) -> Gateways:
        return UserGateways(self.settings, self.clock, lambda: self.secrets, user)

    def tidy(self) -> None:
        """Delete expired history from SQLite. DynamoDB does that itself."""
        from rota.adapters.clocks import SystemClock
        from rota.adapters.sqlite import SqliteStore

        if isinstance(self.store, SqliteStore):
            # A look into the future with `--now` must not cost the history.
            self.store.purge(min(self.clock.now(), SystemClock().now()))
