"""The gateway: the door for a program, which gets a URL on loopback and a key for that alone."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from dataclasses import dataclass
from secrets import token_hex
from typing import TYPE_CHECKING, NamedTuple, Self
from urllib.parse import unquote

from rota.core.secrets import hide
from rota.core.values import replace
from rota.durable.endings import Suspend
from rota.durable.results import summary_of
from rota.durable.steps import Steps
from rota.models.meter import MeteredBlock, enclosing_block
from rota.models.wire.paths import KEY_HEADERS, OWN_URLS, keys_in, polled, url_of
from rota.ports.host import BuiltInHost
from rota.ports.loopback import Loopback, Outgoing, Streamed, headers_of, refusal
from rota.ports.web import WebError

if TYPE_CHECKING:
    from rota.models.door import Door


class _Variables(NamedTuple):
    """The first of each is the one that the provider's SDK reads."""

    urls: tuple[str, ...]
    keys: tuple[str, ...]
    # What the SDK expects its base URL to end in.
    path: str


_PROVIDERS = {
    "openai": _Variables(("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",), "/v1"),
    "anthropic": _Variables(
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        "",
    ),
}
# With this key, a handler's own Python process names the URL of each of its requests.
_OWN_KEY = "x-rota-key"
# The provider would resolve any other, to a path that the meter had not seen.
_PLAIN_PATH = re.compile(r"(/(?!\.\.?(/|$))[^/\\;#]*)+")


@dataclass(frozen=True)
class _Route:
    provider: str
    # As the program's environment had them.
    url: str | None
    key: str | None
    # Of the code that started the program, whose step its calls are inside.
    context: Context


class Gateway:
    """For one invocation of a handler. It listens once a program may need it."""

    def __init__(self, steps: Steps, host: BuiltInHost, door: Callable[[], "Door | None"]) -> None:
        self._steps, self._host, self._door = steps, host, door
        self._lock = threading.Lock()
        self._server: Loopback | None = None
        self._routes: dict[str, _Route] = {}

    def environment(self, given: Mapping[str, str], *, adds_model: bool = True) -> dict[str, str]:
        """With the gateway in place of each provider that it names, and of the agent's model's."""
        env, model = dict(given), self._host.model_endpoint if adds_model else None
        for provider, names in _PROVIDERS.items():
            url = next(filter(None, map(given.get, names.urls)), None)
            keys = [name for name in names.keys if given.get(name)]
            if not (url or keys or (model and model.provider == provider)):
                continue
            for name in keys or names.keys[:1]:
                key, token = given.get(name), f"sk-rota-{token_hex(24)}"
                # A program may be given the same key under a name of its own.
                others = (k for k, each in env.items() if each == key and "_KEY" in k)
                env |= dict.fromkeys([name, *others], token)
                self._routes[token] = _Route(provider, url, key, copy_context())
            for name in {names.urls[0], *given.keys() & names.urls}:
                env[name] = self._listening().url + names.path
            if any(name.lower() in ("http_proxy", "all_proxy") for name in given):
                direct = given.get("no_proxy") or given.get("NO_PROXY")
                env["no_proxy"] = env["NO_PROXY"] = f"{direct or 'localhost'},127.0.0.1"
        return env

    def for_another_process(self) -> "RemoteDoor":
        self._routes[token := token_hex(24)] = _Route("", None, None, copy_context())
        env = self.environment(os.environ)
        changes = {k: (os.getenv(k), each) for k, each in env.items() if each != os.getenv(k)}
        return RemoteDoor(self._listening().url, token, changes)

    def close(self) -> None:
        self._routes.clear()
        if self._server:
            self._server.close()

    def _listening(self) -> Loopback:
        with self._lock:
            self._server = self._server or self._host.listen(self._respond)
            return self._server

    def _respond(self, request: Outgoing) -> Streamed:
        tokens = keys_in(request.headers, [_OWN_KEY, *KEY_HEADERS])
        if not (route := next(filter(None, map(self._routes.get, tokens)), None)):
            return refusal(401, "Rota's gateway takes only the key that it gave this attempt")
        if route.provider and not _PLAIN_PATH.fullmatch(unquote(request.url.partition("?")[0])):
            return refusal(400, "Rota's gateway takes only a plain path")
        try:
            return route.context.copy().run(self._passed_on, route, request)
        except (Exception, Suspend) as error:
            said = hide(summary_of(error), list(self._host.revealed.values()))
            return refusal(502 if isinstance(error, WebError) else 400, said)

    def _passed_on(self, route: _Route, request: Outgoing) -> Streamed:
        url, headers, key = request.url, dict(request.headers), None
        headers.pop(_OWN_KEY, None)
        if route.provider:
            base, key = self._address(route)
            url = url_of(route.provider, base, url.removeprefix(_PROVIDERS[route.provider].path))
            headers = self._with_key(headers, key)
        request = Outgoing(request.method, url, headers, request.content, is_a_programs=True)

        def send(content: bytes) -> Streamed:
            changed = replace(request, content=content)
            with MeteredBlock(is_paid=True).entered():
                return self._listening().forward(changed, self._steps.seconds_left())

        exchange = (door := self._door()) and door.exchange(request)
        response = exchange.send(send) if exchange else send(request.content)
        if response.status < 300 and response.status != 204 and request.method != "HEAD":
            return response
        # Some servers quote the key that they refuse.
        text = b"".join(response.chunks).decode(errors="replace")
        return replace(response, chunks=[hide(text, [key or ""]).encode()])

    def _address(self, route: _Route) -> tuple[str, str | None]:
        model = self._host.model_endpoint
        # Neither is the operator's key sent elsewhere, nor another's to the operator's server.
        is_apart = model and model.is_operators and (route.url or route.key)
        if not model or model.provider != route.provider or is_apart:
            return route.url or OWN_URLS[route.provider], route.key
        return route.url or model.url(), route.key or model.key()

    def _with_key(self, headers: dict[str, str], key: str | None) -> dict[str, str]:
        changed = {name: each for name, each in headers.items() if name not in KEY_HEADERS}
        for name in KEY_HEADERS if key else ():
            scheme, space, token = headers.get(name, "").rpartition(" ")
            if token in self._routes:
                changed[name] = f"{scheme}{space}{key}".strip()
        return changed


@dataclass(frozen=True)
class RemoteDoor:
    """The door in a process that `multiprocessing` has started. It leads to the gateway."""

    url: str
    key: str
    # For the programs that this process starts in its turn: variables, as they were and are to be.
    changes: dict[str, tuple[str | None, str]]

    def door(self) -> Self | None:
        return None if (block := enclosing_block()) and block.is_paid else self

    def environment(self, given: Mapping[str, str], *, adds_model: bool) -> dict[str, str]:
        fits = adds_model and all(given.get(k) == old for k, (old, _) in self.changes.items())
        return {**given, **{name: new for name, (_, new) in self.changes.items() if fits}}

    def for_another_process(self) -> Self:
        return self

    def exchange(self, request: Outgoing) -> "_Relay | None":
        from rota.models.wire.protocols import recognise

        return _Relay(self, request) if polled(request.url) or recognise(request) else None


class _Relay(NamedTuple):
    door: RemoteDoor
    request: Outgoing

    def send(self, _: object) -> Streamed:
        from http.client import HTTPConnection

        connection, request = HTTPConnection(self.door.url.removeprefix("http://")), self.request
        headers = request.own_headers | {_OWN_KEY: self.door.key, "connection": "close"}
        with MeteredBlock(is_paid=True).entered():
            connection.request(request.method, request.url, request.content, headers)
        with connection.sock:
            got = connection.getresponse()
        answer = Streamed(got.status, headers_of(got.getheaders()), iter(got.read1, b""), got.close)
        return replace(answer, headers=answer.own_headers)

    async def send_async(self, _: object) -> Streamed:
        import asyncio

        def whole() -> Streamed:
            got = self.send(None)
            return replace(got, chunks=list(got.chunks))

        return await asyncio.to_thread(whole)
