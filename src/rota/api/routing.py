"""Routes as data. A route's signature says what it reads and returns, here and in OpenAPI."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from rota.api.http import ApiRequest
from rota.core.ids import Caller
from rota.core.limits import KB
from rota.operations.assembly import Operations

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

MAX_BODY_BYTES = 512 * KB
# Lambda takes 6 MB, and the event's own JSON escaping adds to a body.
MAX_BULK_BODY_BYTES = 4096 * KB


@dataclass
class RouteCall:
    """One request, once it is known which user it is for."""

    operations: Operations
    caller: Caller
    request: ApiRequest
    # A route may change this to another of its `statuses`.
    status: int

    @property
    def user(self) -> str:
        return self.caller.user

    def now(self) -> datetime:
        return self.operations.ledger.records.clock.now()


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    function: Callable[..., Any]
    statuses: tuple[int, ...]
    for_operators: bool
    max_body_bytes: int

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The types of `body`, `query` and `return`, for those that the function has."""
        return get_type_hints(self.function)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(self.path)) + "/?")


ROUTES: list[Route] = []


def route(
    method: str,
    path: str,
    *statuses: int,
    for_operators: bool = False,
    max_body_bytes: int = MAX_BODY_BYTES,
) -> Callable[[FunctionT], FunctionT]:
    """Register `function(call, **path parameters, body, query)`. The first status is the usual."""

    def register(function: FunctionT) -> FunctionT:
        ROUTES.append(
            Route(method, path, function, statuses or (200,), for_operators, max_body_bytes)
        )
        return function

    return register
