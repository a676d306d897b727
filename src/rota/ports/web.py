"""Outgoing HTTP, and files that stand in for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol


@dataclass(frozen=True, kw_only=True)
class Request:
    url: str
    method: Literal["GET", "POST"] = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    # For the whole exchange: resolving, redirects and the body's last byte.
    seconds: float = 20
    # Of the body once it is decompressed.
    max_bytes: int = 5 * 1024 * 1024
    follow_redirects: bool = False


@dataclass(frozen=True, kw_only=True)
class Response:
    status: int
    url: str
    headers: Mapping[str, str]  # names in lower case
    body: bytes


class WebError(Exception):
    """No response came. The message names the cause and at most the host, never the whole URL."""

    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Web(Protocol):
    def send(self, request: Request) -> Response:
        """The response, whatever its status; or `WebError`."""


class Files(Protocol):
    def read(self, folder: str | None, path: str, max_bytes: int) -> bytes:
        """A file inside `folder`; or `WebError`."""
