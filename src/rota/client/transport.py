"""How a request reaches Rota: in this process, over HTTP, or by invoking the API's function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from rota.core.ids import ActionRef


@dataclass(frozen=True)
class Outgoing:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    # Whether sending it twice does no harm.
    repeatable: bool


class Transport(Protocol):
    # The file or stack at the other end.
    target: str

    def send(self, request: Outgoing) -> tuple[int, str]:
        """The reply's status and body."""

    def advance(self, action: ActionRef, seconds: float) -> bool:
        """Do an action's due work if no server will; say within `seconds` whether any is done."""
        return False

    def would_run_for_real(self, action: ActionRef) -> bool:
        """Whether `advance` would start something other than a preview."""
        return False

    def close(self) -> None: ...
