"""A request and a response, whichever way they travel."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rota.core.ids import Caller


@dataclass(frozen=True, kw_only=True)
class ApiRequest:
    method: str
    # Still percent-encoded.
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes = b""
    # As the transport authenticated them. An operator's request may go on to name a user.
    caller: Caller


@dataclass(frozen=True)
class ApiResponse:
    status: int
    body: str  # JSON, unless the headers say otherwise
    headers: Mapping[str, str] = field(default_factory=dict)
