"""A server for the programs of this machine, and responses that are passed on as they come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

# They describe one connection, or a body as it was sent and not as it is passed on.
_OF_ONE_HOP = {"connection", "content-encoding", "content-length", "transfer-encoding"}


@dataclass(frozen=True)
class Outgoing:
    method: str
    url: str
    headers: dict[str, str]  # names in lower case
    content: bytes
    # Its signature covers its body, which then cannot be changed.
    is_signed: bool = False
    is_a_programs: bool = False


@dataclass(frozen=True)
class Streamed:
    status: int
    headers: dict[str, str]  # names in lower case
    # Bytes, unzipped. For an async client these two are async, unless the chunks are a list.
    chunks: Any
    close: Callable[[], Any] = lambda: None

    @property
    def decoded_headers(self) -> dict[str, str]:
        return {name: each for name, each in self.headers.items() if name not in _OF_ONE_HOP}


class Loopback(Protocol):
    @property
    def url(self) -> str: ...

    def forward(self, request: Outgoing, seconds: float) -> Streamed:
        """Send a request on. `WebError` if the response does not come, or breaks off."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class ModelEndpoint:
    """Where a model is. Its secrets are read only when they are asked for."""

    provider: str
    url: Callable[[], str]
    key: Callable[[], str | None]
    # The operator's key goes to no other URL.
    is_operators: bool
