"""All that a running handler can reach, already narrowed to its run and its user."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Protocol

from rota.core.entities.agent import Search
from rota.core.entities.memory import Whose
from rota.core.entities.price import Pricing
from rota.core.entities.run import Usage
from rota.core.entities.step import Step
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject
from rota.core.secrets import SecretRef
from rota.ports.clock import Clock
from rota.ports.mail import Mailer
from rota.ports.model import LanguageModel
from rota.ports.targets import Targets
from rota.ports.web import Files, Web
from rota.ports.workspace import Workspace

# Ends a reservation with what was used, or with None if that will never be known.
Settle = Callable[[Usage | None], None]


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


class RoomReserved(Exception):
    """Other calls hold the room for now. The message names the budget."""


class Budgets(Protocol):
    """The budgets of a run, its agent, its project and its user, as one."""

    @property
    def count_dollars(self) -> bool: ...

    def could_fit(self, most: Usage) -> bool:
        """Whether a call fits in what has not been spent."""

    def reserve(self, most: Usage) -> Settle:
        """Set room aside in every budget; or in none, and raise `OverBudget` or `RoomReserved`."""


class SavedSteps(Protocol):
    """One run's saved steps, as its handler's process reaches them."""

    def load(self) -> dict[str, Step]:
        """All of them, by path."""

    def save(self, path: str, step: Step) -> Step:
        """What is stored afterwards. The first write wins, but for one that ends an open wait."""

    def take_signal(self, path: str, wait: Step) -> Step | None:
        """Finish a wait with the oldest signal of its name that came in time, if there is one."""


class Recall(Protocol):
    """Memory as one run's handler reads it. Its changes go back with its outcome."""

    def read(self, whose: Whose) -> JsonObject:
        """What the run has pinned; else the memory as it is now."""

    def pin(self) -> None:
        """Have the run's later stretches read what this one has, whatever changes meanwhile."""


class Host(Gateways, Protocol):
    @property
    def revealed(self) -> Mapping[str, str]:
        """The value, by name, of each secret read so far. The host stores none of them."""

    @property
    def for_channels(self) -> Gateways:
        """What messages are sent through. In a test, that only records them."""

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

    def set_cleans_up(self, value: bool) -> bool:
        """Say whether the handler must be replayed, stopping, if the run ends. False if it has."""

    def create_action(self, action: JsonObject) -> str: ...

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str: ...

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        """When the run is to be. The same key again asks for no other; another is refused."""
