"""Work that is done with the stack's own rights, and so only where an operator allows it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rota.core.errors import RotaError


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
