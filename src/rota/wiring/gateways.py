"""What each user's work may reach, as the settings choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from rota.adapters.secrets import Secrets, Service
from rota.core.entities.access import is_allowed
from rota.core.entities.agent import ModelChoice, Search
from rota.core.entities.budget import Price, Pricing, most_cost
from rota.core.errors import AccessDenied
from rota.core.ids import DEFAULT_USER
from rota.core.values import SecretRef
from rota.models.wire.paths import OWN_URLS
from rota.ports.host import Commands, Function, StateMachine
from rota.ports.loopback import ModelEndpoint
from rota.ports.model import LanguageModel, ModelError
from rota.ports.runtime import Clock
from rota.ports.web import Mailer, Request, Response, Web
from rota.settings import Settings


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


@dataclass(frozen=True)
class UserTargets:
    settings: Settings
    user: str

    def commands(self) -> Commands:
        from rota.adapters.processes.commands import LocalCommands

        self._check_user("commands")
        if not self.settings.allow_commands:
            how = self._setting("ROTA_ALLOW_COMMANDS=1", "AllowCommands=1")
            raise AccessDenied(f"commands are off; an operator allows them with {how}")
        return LocalCommands()

    def function(self, arn: str) -> Function:
        from rota.adapters.aws.targets import LambdaFunction

        return LambdaFunction(self.allowed(arn))

    def state_machine(self, arn: str) -> StateMachine:
        from rota.adapters.aws.targets import StepFunctions

        return StepFunctions(self.allowed(arn))

    def allowed(self, arn: str) -> str:
        self._check_user("AWS targets")
        if not is_allowed(arn, self.settings.allow_targets):
            where = self._setting("ROTA_ALLOW_TARGETS", "AllowTargets")
            raise AccessDenied(f"{arn} is not allowed; an operator allows it in {where}")
        return arn

    def _check_user(self, what: str) -> None:
        if not self.settings.trusts(self.user):
            raise AccessDenied(
                f"{what} act with the stack's own rights, so the user {self.user!r} may use them "
                f"only if named in {self._setting('ROTA_TRUSTED_USERS', 'TrustedUsers')}"
            )

    def _setting(self, variable: str, parameter: str) -> str:
        return f"the parameter {parameter} ({variable})" if self.settings.deployed else variable
