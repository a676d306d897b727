"""All of Rota's operations, and what each user's work may reach, as the settings choose."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING

from rota.adapters.secrets import LocalSecrets, Secrets, Service, SsmSecrets
from rota.core.entities.agent import ModelChoice, Search
from rota.core.entities.budget import Price, Pricing, Quota, most_cost
from rota.core.ids import DEFAULT_USER
from rota.core.secrets import SecretRef
from rota.engine.ready import LocalQueue
from rota.models.wire.paths import OWN_URLS
from rota.ports.host import Gateways
from rota.ports.loopback import ModelEndpoint
from rota.ports.model import LanguageModel, ModelError
from rota.ports.runtime import Clock
from rota.ports.traces import Spans
from rota.ports.web import Mailer, Request, Response, Web
from rota.settings import DEFAULT_PORT, Settings, is_traced
from rota.storage.admission import Admission
from rota.storage.lanes import Lanes
from rota.storage.ledger import Ledger
from rota.storage.records import Records
from rota.storage.users import Users
from rota.wiring.infrastructure import Infrastructure

if TYPE_CHECKING:
    from rota.operations.assembly import Operations


@dataclass(frozen=True)
class _UsersWeb:
    web: Web
    is_trusted: bool
    on_search: Callable[[], None]

    def send(self, request: Request) -> Response:
        if request.is_stacks_search:
            self.on_search()
        elif not self.is_trusted:
            request = replace(request, public_only=True)
        return self.web.send(request)


class UserGateways:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        secrets: Callable[[], Secrets],
        user: str,
        on_secret: Callable[[str], None] = lambda _: None,
        on_search: Callable[[], None] = lambda: None,
    ) -> None:
        self.clock = clock
        self.revealed: dict[str, str] = {}
        self._settings = settings
        self._secrets = secrets
        self._user = user
        self._on_secret = on_secret
        self._on_search = on_search

    @cached_property
    def web(self) -> Web:
        from rota.adapters.web import HttpWeb

        web = HttpWeb(public_only=self._settings.deployed, allow=self._settings.allow_networks)
        return _UsersWeb(web, self._settings.trusts(self._user), self._on_search)

    @cached_property
    def mailer(self) -> Mailer:
        from rota.adapters.mail import OperatorsMailer

        return OperatorsMailer(self._settings, trusted=self._user == DEFAULT_USER)

    @cached_property
    def search(self) -> Search | None:
        place = self._settings.search
        return Search(search=place, api_key=self._operators_key("search")) if place else None

    def reveal(self, value: str | SecretRef) -> str:
        if isinstance(value, str):
            return value
        secret = self._secrets().of_user(self._user, value.secret)
        self.revealed[value.secret] = secret
        self._on_secret(secret)
        return secret

    def model_for(self, choice: ModelChoice | None) -> LanguageModel | None:
        """An agent's own endpoint gets only its own key; the operator's key has one destination."""
        stacks = self._stacks_choice
        choice = choice or stacks
        if choice.provider == "none":
            return None
        if choice.url or choice.api_key:
            key = self.reveal(choice.api_key) if choice.api_key else None
            url = self.reveal(choice.url or OWN_URLS[choice.provider])
            return _over_http(choice, self.web, url, key)
        is_the_stacks = (choice.provider, choice.name) == (stacks.provider, stacks.name)
        if self._user != DEFAULT_USER and not is_the_stacks:
            raise ModelError(
                "only the stack's own model is paid for by its operator; for another, give the "
                "agent's model a `url` or an `api_key`"
            )
        return self._operators_model(choice)

    def endpoint_for(self, choice: ModelChoice | None) -> ModelEndpoint | None:
        """For a program, which may ask for any model there, and passes no guard on addresses."""
        choice = choice or self._stacks_choice
        provider, key = choice.provider, choice.api_key
        if provider not in OWN_URLS or not self._settings.trusts(self._user):
            return None
        if choice.url or key:
            url = partial(self._secret, choice.url or OWN_URLS[provider])
            return ModelEndpoint(provider, url, lambda: self._secret(key) if key else None, False)
        address, speaks = self._operators_address()
        if self._user != DEFAULT_USER or not address or provider != speaks:
            return None
        return ModelEndpoint(provider, lambda: address, partial(self._operators_key, "model"), True)

    def _secret(self, value: str | SecretRef) -> str:
        """Read once, though a program makes many calls."""
        known = None if isinstance(value, str) else self.revealed.get(value.secret)
        return known or self.reveal(value)

    def _operators_address(self) -> tuple[str | None, str]:
        if self._stacks_choice.provider == "anthropic":
            return self._settings.model_url or OWN_URLS["anthropic"], "anthropic"
        return self._settings.model_url, "openai"

    def pricing_for(
        self,
        choice: ModelChoice | None,
        name: str | None = None,
        url: str | None = None,
        provider: str | None = None,
    ) -> Pricing | None:
        """The price of an agent's model or, given another name, of the model that has it."""
        from rota.models.prices import listed_pricing

        stacks = self._stacks_choice
        choice = choice or stacks
        if name not in (None, choice.name):
            if name != stacks.name:
                return listed_pricing(name, url, self.clock.now(), provider)
            choice = stacks
        is_own = bool(choice.url or choice.api_key)
        # An end user's own figure must not lift the quota on what the operator pays for.
        if choice.price and (is_own or self._user == DEFAULT_USER):
            return choice.price.cost
        if not is_own and choice.name == stacks.name and stacks.price:
            return stacks.price.cost
        if choice.provider == "none":
            return None
        operators_url = None if is_own or choice.provider == "bedrock" else self._settings.model_url
        url = url or (self.reveal(choice.url) if choice.url else operators_url)
        return listed_pricing(choice.name, url, self.clock.now(), provider)

    def stacks_model_lacks_price(self) -> bool:
        pricing = self.pricing_for(None)
        return self._settings.model is not None and not (pricing and most_cost(1000, 1000, pricing))

    @cached_property
    def _stacks_choice(self) -> ModelChoice:
        provider, _, name = (self._settings.model or "none:").partition(":")
        price = dict(zip(Price.model_fields, self._settings.model_price, strict=False)) or None
        return ModelChoice.read({"provider": provider, "name": name, "price": price})

    def _operators_model(self, choice: ModelChoice) -> LanguageModel:
        if choice.provider == "bedrock":
            from rota.adapters.models.bedrock import BedrockModel

            return BedrockModel(choice.name, reasoning=choice.reasoning)
        from rota.adapters.web import HttpWeb

        url, speaks = self._operators_address()
        if url is None or choice.provider != speaks:
            message = f"the stack has no {choice.provider} endpoint, so the model needs a `url` or"
            raise ModelError(f"{message} an `api_key`")
        # The operator chose this address, so it may be a private one.
        return _over_http(choice, HttpWeb(), url, self._operators_key("model"))

    def _operators_key(self, service: Service) -> str | None:
        if key := self._secrets().of_operator(service):
            self._on_secret(key)
        return key


def _over_http(choice: ModelChoice, web: Web, url: str, key: str | None) -> LanguageModel:
    from rota.adapters.models.anthropic import AnthropicModel
    from rota.adapters.models.openai import OpenAiModel

    kind = AnthropicModel if choice.provider == "anthropic" else OpenAiModel
    return kind(web, url, choice.name, key, choice.reasoning)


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
    def operations(self) -> "Operations":
        # Not imported above, since a worker and most handlers do without.
        from rota.operations.assembly import Operations

        return Operations(
            self.ledger,
            self.heartbeat,
            self.users,
            self.settings.longest_timeout,
            self.settings.search_lacks,
            lambda: self.secrets,
            self.public_url,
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

    def gateways(self, user: str) -> Gateways:
        return UserGateways(self.settings, self.clock, lambda: self.secrets, user)

    def tidy(self) -> None:
        """Delete expired history from SQLite. DynamoDB does that itself."""
        from rota.adapters.clocks import SystemClock
        from rota.adapters.sqlite import SqliteStore

        if isinstance(self.store, SqliteStore):
            # A look into the future with `--now` must not cost the history.
            self.store.purge(min(self.clock.now(), SystemClock().now()))
