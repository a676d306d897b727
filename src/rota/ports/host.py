"""All that a running handler can reach, already narrowed to its run and its user."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from rota.core.entities.agent import Document, Draft, Feedback, ModelChoice, Search
from rota.core.entities.budget import Markup, Pricing, Room
from rota.core.entities.memory import Whose
from rota.core.entities.run import Run, Usage
from rota.core.entities.step import Batch, Fanout, Step
from rota.core.entities.transcript import Hold
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject
from rota.core.plan.budgets import Shortfall
from rota.core.values import SecretRef
from rota.ports.loopback import Loopback, ModelEndpoint, Outgoing, Streamed
from rota.ports.model import LanguageModel
from rota.ports.runner import Timing
from rota.ports.runtime import Clock
from rota.ports.web import Files, Mailer, Web


class SecretStore(Protocol):
    """Every method raises `Unavailable` when the store fails."""

    def put(self, user: str, name: str, value: str) -> None: ...

    def names(self, user: str) -> list[str]:
        """In order."""

    def delete(self, user: str, *names: str) -> int:
        """How many of them were there."""

    def of_hook(self, user: str, name: str) -> str:
        """A secret as it was within the last minute, or `SecretMissing`."""


class Workspace(Protocol):
    def seen(self, fingerprints: Collection[str], /) -> set[str]:
        """Those of these that a draft has claimed. They outlive their drafts."""

    def claimant(self, fingerprint: str, /) -> str | None:
        """The id of the draft that claimed a fingerprint."""

    def add_draft(self, draft: Draft, fingerprints: Collection[str], /) -> bool:
        """Save a draft and claim up to 20 fingerprints, or do nothing if one of them is taken."""

    def drafts(
        self, since: datetime | None = None, *, oldest_first: bool = False, after: str | None = None
    ) -> Iterator[Draft]:
        """Drafts whose ids date from `since` on, newest first; past the id `after`, if given."""

    def archive_draft(self, draft_id: str) -> bool:
        """Archive a draft if it is still pending."""

    def delete_draft(self, draft_id: str) -> bool:
        """Delete a draft unless it has a review."""

    def feedback(self) -> Iterator[Feedback]:
        """The current review of each reviewed draft, the latest first."""

    def document(self, document_id: str) -> Document | None: ...

    def documents(self, *, oldest_first: bool = False) -> Iterator[Document]: ...

    def save_document(self, document: Document) -> Document:
        """The document as saved, which is with the run's secrets struck out."""

    def delete_document(self, document_id: str) -> None: ...

    def note(self, name: str) -> JsonObject | None:
        """What a handler left for its next run."""

    def save_note(self, name: str, value: JsonObject, *, until: datetime | None = None) -> None: ...

    def runs(self, since: datetime, until: datetime) -> Iterator[Run]:
        """The ended runs, of all the agent's actions, that finished in `since < t <= until`."""

    def is_discovering(self, *, or_due: bool) -> bool:
        """Whether one of the agent's discovery actions is running, or with `or_due` about to."""


@dataclass(frozen=True, kw_only=True)
class Command:
    arguments: Sequence[str]
    # Beside the few that cron sets.
    env: Mapping[str, str] = field(repr=False)
    cwd: Path
    stdin: bytes = field(repr=False)
    # None for whoever runs the worker.
    user: str | None
    aws_credentials: bool


class Commands(Protocol):
    def run(
        self, command: Command, on_output: Callable[[str], None], should_stop: Callable[[], bool]
    ) -> int:
        """The exit code, or a signal's number, negated, once all that it started has ended.

        `OSError` or `TargetError` if it cannot be started.
        """


class TargetError(RotaError):
    """Asking again would not help, or might do the work twice."""

    code = "target_error"


@dataclass(frozen=True)
class Ending:
    output: str = ""
    error: str | None = None


class Function(Protocol):
    def invoke(self, payload: str, seconds: float, context: Mapping[str, str]) -> Ending:
        """Ask once. `Unavailable` means that the function has not run, and may be asked again."""


class StateMachine(Protocol):
    def start(self, name: str, payload: str) -> str:
        """The ARN of the execution of that name, which is started unless it has been already."""

    def ending(self, execution: str) -> Ending | None:
        """None while it runs. `NotFound` may be the answer for a moment after its start."""

    def stop(self, execution: str, cause: str) -> None: ...


class Targets(Protocol):
    """Each method raises `AccessDenied` unless this user may use that target."""

    def commands(self) -> Commands: ...

    def function(self, arn: str) -> Function: ...

    def state_machine(self, arn: str) -> StateMachine: ...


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


class RoomSpent(Exception):
    """The run is to ask for more, or to wait for the next period."""

    def __init__(self, shortfall: Shortfall) -> None:
        super().__init__(shortfall.refusal)
        self.shortfall = shortfall


class Reserved(Protocol):
    def __call__(self, used: Usage | None) -> None:
        """End the reservation with what was used, or with None if that will never be known."""

    @property
    def keep(self) -> Callable[[], Hold]:
        """Has it last as long as the run does, until it is released."""


class Budgets(Protocol):
    """The budgets of a run, its agent, its project and its user, as one."""

    @property
    def count_dollars(self) -> bool: ...

    @property
    def are_set(self) -> bool:
        """Whether there is any but the default."""

    def reserve(
        self,
        most: Usage,
        fit: Callable[[Room], Usage] | None = None,
        *,
        has_default: bool = True,
        model: str = "",
        can_wait: bool = False,
    ) -> Reserved:
        """Set room aside in every budget; or in none, and raise `OverBudget` or `RoomReserved`.

        `fit` gives what to reserve in place of `most`, once it is known what has not been spent.
        A call that `can_wait` may get `RoomSpent`, as its agent's `when_spent` says.
        """

    def release(self, hold: Hold, used: Usage | None) -> None: ...

    def markup(self, model: str) -> Markup:
        """As the agent's runs last noted it."""

    def note_markup(self, model: str, markup: Markup) -> None: ...


class SavedSteps(Protocol):
    """One run's saved steps, as its handler's process reaches them."""

    def load(self) -> dict[str, Step]:
        """All of them, by path."""

    def begin(self, path: str, order: int) -> None:
        """Note that a new step has begun, whether or not it will be saved."""

    def close(self) -> None:
        """Note that this invocation begins no more."""

    def save(self, path: str, step: Step) -> Step:
        """What is stored afterwards. The first write wins, but for one that ends an open wait."""

    def take_signal(self, path: str, wait: Step) -> Step | None:
        """Finish a wait with the oldest signal of its name that came in time, if there is one."""


class ChildRuns(Protocol):
    """One run's children."""

    def queue(self, fanout: Fanout, inputs: Sequence[object], earlier: Batch | None) -> Batch:
        """Store a batch, and start nothing. A rerun's keeps what succeeded in the `earlier`."""

    def advance(self, fanout: Fanout, batch: Batch) -> bool:
        """See that it is under way, and say whether all of its children have ended."""

    def outcomes(self, batch: Batch) -> Iterator[Run]:
        """Those that have ended, in order."""

    def close(self, batch: Batch) -> None:
        """Once its step has finished."""


class Recall(Protocol):
    """Memory as one run's handler reads it. Its changes go back with its outcome."""

    def read(self, whose: Whose) -> JsonObject:
        """What the run has pinned; else the memory as it is now."""

    def pin(self) -> None:
        """Have the run's later invocations read what this one has, whatever changes meanwhile."""


class OwnActions(Protocol):
    """What a run may learn of its own action, and start under its grant."""

    def previous_result(self) -> Any: ...

    def create_action(self, action: JsonObject, dry_run: bool) -> str: ...

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str: ...

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        """When the run is to be. The same key again asks for no other; another is refused."""


class Host(Gateways, Protocol):
    """What steps, waits and model calls stand on."""

    @property
    def revealed(self) -> Mapping[str, str]:
        """The value, by name, of each secret read so far. The host stores none of them."""

    @property
    def for_channels(self) -> Gateways:
        """What messages are sent through. In a test, that only records them."""

    @property
    def model(self) -> LanguageModel | None:
        """The agent's model, else the stack's. Reading this may raise `ModelError`."""

    def pricing(
        self, name: str | None = None, url: str | None = None, provider: str | None = None
    ) -> Pricing | None:
        """The price of a model, by default the agent's; None if it is not known."""

    @property
    def model_choice(self) -> ModelChoice: ...

    @property
    def model_name(self) -> str: ...

    @property
    def budgets(self) -> Budgets: ...

    @property
    def timing(self) -> Timing: ...

    @property
    def steps(self) -> SavedSteps: ...

    @property
    def children(self) -> ChildRuns: ...

    @property
    def memory(self) -> Recall: ...

    @property
    def actions(self) -> OwnActions: ...

    def stop_requested(self) -> bool: ...

    def set_cleans_up(self, value: bool) -> bool:
        """Say whether the handler must be replayed, stopping, if the run ends. False if it has."""


class BuiltInHost(Host, Protocol):
    """With agents' data and the stack's own means, which only built-in handlers may use freely."""

    @property
    def files(self) -> Files: ...

    @property
    def targets(self) -> Targets: ...

    @property
    def search(self) -> Search | None:
        """The stack's search, with its key."""

    @property
    def model_endpoint(self) -> ModelEndpoint | None:
        """That of the agent's model, if the run's programs may use it."""

    def listen(self, respond: Callable[[Outgoing], Streamed]) -> Loopback: ...

    def workspace(self, agent_id: str) -> Workspace: ...

    def agent_ids(self) -> list[str]: ...
