"""Routes that take no credential. Each is `/NAME/TOKEN`, and its token allows one thing only."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from threading import Lock

from rota.api.http import ApiRequest, ApiResponse
from rota.core.ids import Caller
from rota.operations.assembly import Operations

ANYONE = Caller(user="", name="anyone", is_operator=False)


@dataclass(frozen=True, kw_only=True)
class PublicRoute:
    """List it in `PUBLIC` in app.py, and give it a route of `PublicApi` in template.yaml."""

    name: str
    methods: tuple[str, ...]
    max_body_bytes: int
    # Its throttle. On AWS, API Gateway keeps it.
    per_second: int
    burst: int
    # Given the rest of the path, and the request with its body as it came.
    answer: Callable[[Operations, str, ApiRequest], ApiResponse]


class Throttle:
    """A token bucket, so that a flood on one public route leaves room for all the others."""

    def __init__(self, route: PublicRoute) -> None:
        self._route = route
        self._left = float(route.burst)
        self._counted_at: datetime | None = None
        self._lock = Lock()

    def admits(self, now: datetime) -> bool:
        with self._lock:
            seconds = max(0, (now - (self._counted_at or now)).total_seconds())
            left = min(self._route.burst, self._left + seconds * self._route.per_second)
            self._left, self._counted_at = left - 1 if left >= 1 else left, now
            return left >= 1
