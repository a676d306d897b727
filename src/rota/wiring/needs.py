"""What an action lacks, found as it is defined by asking for each thing as its runs will."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from rota.adapters.secrets import Secrets
from rota.core.entities.agent import AgentDefinition
from rota.core.entities.definition import Definition
from rota.core.errors import Misconfigured, OutsideError, RotaError, Unavailable
from rota.core.ids import DEFAULT_USER
from rota.core.manifests import search_warnings
from rota.core.payloads import JsonObject
from rota.core.secrets import find_refs
from rota.core.values import SecretRef
from rota.ports.runtime import Clock
from rota.settings import Settings
from rota.wiring.gateways import UserGateways, UserTargets


@dataclass(frozen=True)
class Needs:
    settings: Settings
    clock: Clock
    secrets: Callable[[], Secrets]

    def unmet(self, user: str, action: Definition, agent: AgentDefinition | None) -> list[str]:
        """Sentences whose subject is the action. It can still be given these, so is not refused."""
        found = search_warnings(action, agent, self.settings.search_lacks)
        for trial in self._trials(user, action, agent):
            try:
                trial()
            except Unavailable:
                pass
            except (RotaError, OutsideError) as error:
                found.append(f"is not ready: {error}")
        return list(dict.fromkeys(found))

    def _trials(
        self, user: str, action: Definition, agent: AgentDefinition | None
    ) -> Iterator[Callable[[], object]]:
        """None of them makes a request."""
        settings, handler, config = self.settings, action.handler, action.config
        gateways = UserGateways(settings, self.clock, self._readable_secrets, user)
        own: JsonObject = action.model_dump(mode="json", include={"config", "notify", "hook"})
        agents: JsonObject = agent.model_dump(mode="json") if agent else {}
        channels = [
            *_listed(config.get("deliver") or agents.get("deliver")),
            *_listed(own["notify"] or agents.get("notify") or agents.get("deliver")),
        ]
        sources = _listed(config.get("sources") or agents.get("sources")) * (handler == "discovery")
        for _, ref in find_refs([own, channels, sources]):
            yield partial(_secret, gateways, ref)
        for channel in channels:
            if isinstance(channel, dict) and "email" in channel:
                yield partial(self._mail, user, _listed(channel["email"]))
        asks = handler in ("agent", "prompt") or (handler == "watch" and config.get("ask"))
        if (asks or (action.expect and action.expect.ask)) and (agent or not action.agent_id):
            yield partial(_model, gateways, agent)
        if handler == "command":
            yield UserTargets(settings, user).commands
        if handler in ("lambda", "step-functions") and isinstance(config.get("arn"), str):
            yield partial(UserTargets(settings, user).allowed, config["arn"])
        if handler == "agent" and config.get("mcp") and find_spec("mcp") is None:
            yield partial(_lack, "MCP servers need an extra: pip install 'agent-rota[mcp]'")
        if settings.deployed or not settings.trusts(user):
            for file in (each for each in sources if isinstance(each, str) and "://" not in each):
                yield partial(_lack, f"{file} is a file, and here it may read only URLs")

    def _readable_secrets(self) -> Secrets:
        if self.settings.deployed:
            raise Unavailable("only a worker may read secrets")
        return self.secrets()

    def _mail(self, user: str, addresses: list[Any]) -> None:
        from rota.adapters.mail import OperatorsMailer

        written = [each for each in addresses if isinstance(each, str)]
        OperatorsMailer(self.settings, trusted=user == DEFAULT_USER).transport_to(written)


def _secret(gateways: UserGateways, ref: JsonObject) -> None:
    gateways.reveal(SecretRef.read(ref))


def _model(gateways: UserGateways, agent: AgentDefinition | None) -> None:
    from rota.models.conversation import NO_MODEL

    choice = agent.model if agent else None
    if gateways.model_for(choice) is None:
        _lack(NO_MODEL)
    in_dollars = agent and any(cap is not None for key, cap in agent.budget if "usd" in key)
    if in_dollars and gateways.pricing_for(choice) is None:
        _lack("a budget in dollars needs the model's `price`, or ROTA_MODEL_PRICE for the stack's")


def _listed(value: object) -> list[Any]:
    """A config is stored as it was typed, and a lone value may stand for a list."""
    return value if isinstance(value, list) else [value] * (value is not None)


def _lack(what: str) -> None:
    raise Misconfigured(what)
