"""All that a running handler can reach, already narrowed to its run and its user."""

from collections.abc import Mapping
from typing import Any, Protocol

from rota.core.entities.run import Usage
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject
from rota.core.secrets import SecretRef
from rota.ports.clock import Clock
from rota.ports.mail import Mailer
from rota.ports.model import LanguageModel
from rota.ports.steps import SavedSteps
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


class Tokens(Protocol):
    """The budgets of the run, its agent, its project and its user, as one."""

    def reserve(self, tokens: int) -> None:
        """Set tokens aside in every budget, or in none and raise `OverQuota`."""

    def settle(self, reserved: int, used: Usage) -> None:
        """Replace a reservation by what was used, and record that on the run."""


class Host(Gateways, Protocol):
    @property
    def revealed(self) -> Mapping[str, str]:
        """The value, by name, of each secret read so far. The host stores none of them."""

    @property
    def files(self) -> Files: ...

    @property
    def model(self) -> LanguageModel | None:
        """The agent's model, else the stack's. Reading this may raise `ModelError`."""

    @property
    def tokens(self) -> Tokens: ...

    @property
    def steps(self) -> SavedSteps: ...

    def workspace(self, agent_id: str) -> Workspace: ...

    def agent_ids(self) -> list[str]: ...

    def previous_result(self) -> Any: ...

    def stop_requested(self) -> bool: ...

    def create_action(self, action: JsonObject) -> str: ...

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str: ...
