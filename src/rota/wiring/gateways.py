"""The web, mail, models and secrets that one user's work may reach."""

from collections.abc import Callable
from functools import cached_property

from rota.adapters.secrets import Secrets
from rota.core.entities.agent import ModelChoice
from rota.core.entities.caller import DEFAULT_USER
from rota.core.secrets import SecretRef
from rota.ports.clock import Clock
from rota.ports.mail import Mailer
from rota.ports.model import LanguageModel, ModelError
from rota.ports.web import Web
from rota.settings import Settings

_OPENAI_URL = "https://api.openai.com/v1"


class UserGateways:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        secrets: Callable[[], Secrets],
        user: str,
        on_secret: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.clock = clock
        self.revealed: dict[str, str] = {}
        self._settings = settings
        self._secrets = secrets
        self._user = user
        self._on_secret = on_secret

    @cached_property
    def web(self) -> Web:
        from rota.adapters.web import HttpWeb

        return HttpWeb(public_only=self._settings.deployed, allow=self._settings.allow_networks)

    @cached_property
    def mailer(self) -> Mailer:
        from rota.adapters.mail import build_mailer

        return build_mailer(self._settings, trusted=self._user == DEFAULT_USER)

    def reveal(self, value: str | SecretRef) -> str:
        if isinstance(value, str):
            return value
        secret = self._secrets().of_user(self._user, value.secret)
        self.revealed[value.secret] = secret
        self._on_secret(secret)
        return secret

    def model_for(self, choice: ModelChoice | None) -> LanguageModel | None:
        """An agent's own endpoint gets only its own key; the operator's key has one destination."""
        provider, _, name = (self._settings.model or "none:").partition(":")
        if choice is None:
            return self._operators_model(provider, name)
        if choice.provider == "openai" and (choice.url or choice.api_key):
            from rota.adapters.openai import OpenAiModel

            key = self.reveal(choice.api_key) if choice.api_key else None
            return OpenAiModel(self.web, self.reveal(choice.url or _OPENAI_URL), choice.name, key)
        is_the_stacks = (choice.provider, choice.name) == (provider, name)
        if choice.provider != "none" and self._user != DEFAULT_USER and not is_the_stacks:
            raise ModelError(
                "only the stack's own model is paid for by its operator; for another, give the "
                "agent's model a `url` or an `api_key`",
                transient=False,
            )
        return self._operators_model(choice.provider, choice.name)

    def _operators_model(self, provider: str, name: str) -> LanguageModel | None:
        if provider == "bedrock":
            from rota.adapters.bedrock import BedrockModel

            return BedrockModel(name)
        if provider == "openai":
            from rota.adapters.openai import OpenAiModel
            from rota.adapters.web import HttpWeb

            if self._settings.model_url is None:
                raise ModelError("the model needs a `url`, or ROTA_MODEL_URL", transient=False)
            if key := self._secrets().model_key():
                self._on_secret(key)
            # The operator chose this address, so it may be a private one.
            return OpenAiModel(HttpWeb(), self._settings.model_url, name, key)
        return None
