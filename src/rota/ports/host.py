"""All that a running handler can reach, already narrowed to its run and its user."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Protocol

from rota.core.entities.agent import Search
from rota.core.entities.price import Pricing
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject
from rota.core.secrets import SecretRef
from rota.ports.budgets import Budgets
from rota.ports.clock import Clock
from rota.ports.mail import Mailer
from rota.ports.memory import Recall
from rota.ports.model import LanguageModel
from rota.ports.steps import SavedSteps
from rota.ports.targets import Targets
from rota.ports.web import Files, Web
from rota.ports.workspace import Workspace


class SecretMissing(RotaError):
    code = "secret_missing"


class Gateways(Protocol):
    """The world beyond Rota, for one user."""

    @property
    def clock(self) -> Clock: ...

    @property
    def web(self) -> Web: ...

    @property
    def mailer(self) -> Mailer: ...

    def reveal(self, value: str | SecretRef) -> str:
        """Text as it is, or a secret's value, which is from then on struck out of all output."""


class Host(Gateways, Protocol):
    @property
    def revealed(self) -> Mapping[str, str]:
        """The value, by name, of each secret read so far. The host stores none of them."""

    @property
    def files(self) -> Files: ...

    @property
    def targets(self) -> Targets: ...

    @property
    def model(self) -> LanguageModel | None:
        """The agent's model, else the stack's. Reading this may raise `ModelError`."""

    @property
    def search(self) -> Search | None:
        """The stack's search, with its key."""

    def pricing(self, model_name: str | None = None) -> Pricing | None:
        """The price of a model, by default the agent's; None if it is not known."""

    @property
    def budgets(self) -> Budgets: ...

    @property
    def steps(self) -> SavedSteps: ...

    @property
    def memory(self) -> Recall: ...

    def workspace(self, agent_id: str) -> Workspace: ...

    def agent_ids(self) -> list[str]: ...

    def previous_result(self) -> Any: ...

    def stop_requested(self) -> bool: ...

    def create_action(self, action: JsonObject) -> str: ...

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str: ...

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        """When the run is to be. The same key again asks for no other; another is refused."""
