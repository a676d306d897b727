"""Requests to sources: tried again after a passing fault, and no faster than a host asks."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from threading import RLock, Semaphore
from urllib.parse import urlsplit

from rota.core.ids import digest
from rota.core.outside import is_passing
from rota.handlers.discovery.decoding import MAX_SOURCE_BYTES
from rota.ports.web import Request, Response, WebError, retry_after
from rota.sdk.context import Context

REQUEST_SECONDS = 20
# Before each further try, unless the host names a wait of its own.
BACKOFF_SECONDS = (1, 2)
# A longer wait is not worth a worker's time.
LONGEST_WAIT_SECONDS = 30
# A host's slip must not silence its feeds for good.
LONGEST_PAUSE = timedelta(days=7)
# As in a browser.
AT_ONCE_TO_A_HOST = 6


class Unreachable(WebError):
    """A fault that may pass. `after` is how many seconds its host asked to be left alone."""

    def __init__(self, message: str, after: float = 0, *, is_silent: bool = False) -> None:
        super().__init__(message, transient=True, after=after)
        # Its host has had all of a request's time, and more would be taken from other sources.
        self.is_silent = is_silent


@dataclass
class _Host:
    quiet_until: float = 0
    # Once it has asked for less, its requests take turns, each with all of its tries.
    is_strained: bool = False
    places: Semaphore = field(default_factory=lambda: Semaphore(AT_ONCE_TO_A_HOST))
    turn: AbstractContextManager[bool] = field(default_factory=RLock)


class Fetcher:
    """The requests of one attempt, from any number of threads."""

    def __init__(self, ctx: Context, pauses: Mapping[str, float] | None = None) -> None:
        """`pauses` are those of an earlier run."""
        self._ctx = ctx
        self._hosts = {key: _Host(quiet_until=until) for key, until in (pauses or {}).items()}
        # The other half of the time is for what is done with the responses.
        self._until = self._now() + ctx.seconds_left() / 2

    @property
    def pauses(self) -> dict[str, float]:
        """The time until which each host, by a hash of its name, asks to be left alone."""
        now = self._now()
        return {key: h.quiet_until for key, h in self._hosts.items() if h.quiet_until > now}

    def send(self, request: Request) -> Response:
        """A response that is not a passing fault; or `Unreachable`, or another `WebError`."""
        host = self._hosts.setdefault(_host_key(request.url), _Host())
        with host.places, ExitStack() as turns:
            for backoff in BACKOFF_SECONDS:
                try:
                    return self._try(request, host, turns)
                except Unreachable as fault:
                    if fault.is_silent or not self._can_wait(fault.after or backoff):
                        raise
                    if not fault.after:
                        self._ctx.host.clock.sleep(backoff)
            return self._try(request, host, turns)

    def _try(self, request: Request, host: _Host, turns: ExitStack) -> Response:
        if host.is_strained:
            turns.enter_context(host.turn)
        while (wait := host.quiet_until - self._now()) > 0:
            if not self._can_wait(wait):
                until = datetime.fromtimestamp(host.quiet_until, UTC) + timedelta(seconds=59)
                raise Unreachable(f"its host asked for a pause until {until:%F %R} UTC", wait)
            # The clock counts milliseconds.
            self._ctx.host.clock.sleep(wait + 0.001)
        response = self._send_once(request)
        status = response.status
        if not is_passing(status):
            return response
        asked = retry_after(response.headers, self._ctx.now(), LONGEST_PAUSE) or 0
        host.is_strained |= status == HTTPStatus.TOO_MANY_REQUESTS or asked > 0
        host.quiet_until = max(host.quiet_until, self._now() + asked)
        raise Unreachable(f"HTTP {status}", asked)

    def _send_once(self, request: Request) -> Response:
        started = self._now()
        seconds = min(REQUEST_SECONDS, self._until - started)
        if seconds <= 0:
            raise WebError("the run had no time left for it; raise `timeout`")
        try:
            return self._ctx.host.web.send(
                replace(request, seconds=seconds, max_bytes=MAX_SOURCE_BYTES, follow_redirects=True)
            )
        except WebError as error:
            if error.transient:
                raise Unreachable(str(error), is_silent=self._now() >= started + seconds) from None
            raise

    def _can_wait(self, seconds: float) -> bool:
        fits = seconds <= LONGEST_WAIT_SECONDS and self._now() + seconds < self._until
        return fits and not self._ctx.cancelled

    def _now(self) -> float:
        return self._ctx.now().timestamp()


def _host_key(url: str) -> str:
    with suppress(ValueError):
        url = urlsplit(url).netloc.rpartition("@")[2].lower()
    return digest(url, length=12)
