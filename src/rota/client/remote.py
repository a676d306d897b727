"""A Rota API across the network: at its URL, or by invoking its function."""

import json
import random
import re
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import urllib3

from rota.adapters.server_tokens import ServerNote, note_at
from rota.adapters.web import manager_for
from rota.client.connection import ClientRequest, Transport
from rota.core.errors import Misconfigured, Unavailable

_Sign = Callable[[str, str, Mapping[str, str], bytes], Mapping[str, str]]

MAX_TRIES = 5
FIRST_PAUSE_SECONDS = 0.25
# A little over API Gateway's own 30 seconds.
_TIMEOUT = urllib3.Timeout(connect=5, read=35)
_NO_RETRY = urllib3.Retry(False, redirect=False)
# Connections kept for the threads that share a client.
_KEPT_ALIVE = 32
_GATEWAY = re.compile(r"[^.]+\.execute-api\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?")


def region_of(host: str) -> str | None:
    match = _GATEWAY.fullmatch(host)
    return match[1] if match else None


def _should_retry(status: int, body: str, *, repeatable: bool) -> bool:
    """A throttled request never reached Rota, so any may be sent again. A quota will not lift."""
    if status == 429:
        return '"quota_exceeded"' not in body
    return repeatable and status in (502, 503, 504)


class Remote(Transport):
    def __init__(
        self,
        url: str,
        *,
        token: str | None,
        region: str | None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        scheme, host = _checked(url)
        self.target = url.rstrip("/")
        self._sleep = sleep
        self._headers = {"Content-Type": "application/json"}
        self._sign: _Sign | None = None
        if token is not None:
            self._headers["Authorization"] = f"Bearer {_checked_token(token)}"
        elif region := region or region_of(host):
            from rota.adapters.aws.clients import Signer

            self._sign = Signer(region)
        self._finds_token = token is None and self._sign is None
        self._note: ServerNote | None = None
        # A token that was found goes through no proxy.
        self._direct = cache(
            partial(urllib3.connection_from_url, timeout=_TIMEOUT, maxsize=_KEPT_ALIVE)
        )
        try:
            self._pool = manager_for(url, timeout=_TIMEOUT, maxsize=_KEPT_ALIVE)
        except ValueError:
            raise Misconfigured(f"{scheme.upper()}_PROXY should be an HTTP proxy's URL") from None

    def send(self, request: ClientRequest) -> tuple[int, str]:
        for tried in range(MAX_TRIES - 1):
            try:
                status, text = self._once(request)
                if not _should_retry(status, text, repeatable=request.repeatable):
                    return status, text
            except _Dropped:
                if not request.repeatable:
                    raise
            self._sleep(FIRST_PAUSE_SECONDS * 2**tried * random.uniform(1, 2))
        return self._once(request)

    def close(self) -> None:
        self._pool.clear()
        self._direct.cache_clear()
        self._note = None

    def _own_server(self) -> ServerNote | None:
        """Asked for each request, since a server may stop and leave its port to another program."""
        if not ((note := self._note) and note.is_live()):
            note = self._note = note_at(self.target)
        return note

    def _once(self, request: ClientRequest) -> tuple[int, str]:
        send: Callable[..., urllib3.BaseHTTPResponse] = self._pool.urlopen
        url = self.target + request.path
        headers: Mapping[str, str] = {**self._headers, **request.headers}
        if self._finds_token and (note := self._own_server()):
            send, url = self._direct(note.server.url).urlopen, request.path
            headers = {**headers, "Authorization": f"Bearer {note.server.token}"}
        method, body = request.method, request.body
        if request.query:
            url += "?" + urlencode(request.query, quote_via=quote, errors="backslashreplace")
        if self._sign:
            headers = self._sign(method, url, headers, body)
        # As UTF-8, which is what was signed; the library would send Latin-1.
        raw = {name: value.encode().decode("latin-1") for name, value in headers.items()}
        try:
            reply = send(
                method, url, body=body or None, headers=raw, redirect=False, retries=_NO_RETRY
            )
        except (urllib3.exceptions.ProtocolError, urllib3.exceptions.ReadTimeoutError) as error:
            message = f"{self.target} gave no answer, and may still have acted: {error}"
            raise _Dropped(message) from None
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"cannot reach {self.target}: {error.__cause__ or error}") from None
        if 300 <= reply.status < 400:
            raise Misconfigured(
                f"{self.target} redirects to {reply.headers.get('location')}. Credentials are not "
                "sent on; if that is your API, give that URL"
            )
        return reply.status, reply.data.decode(errors="replace")


class _Dropped(Unavailable):
    """The request was sent, and no reply came."""


def _checked(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
        has_extras = parts.username is not None or parts.query or parts.fragment
        if parts.scheme in ("http", "https") and parts.hostname and not has_extras:
            return parts.scheme, parts.hostname
    except ValueError:
        pass
    raise Misconfigured("the URL should look like https://HOST or http://127.0.0.1:PORT")


def _checked_token(token: str) -> str:
    if not token.isprintable():
        raise Misconfigured("the token has a character that a header cannot carry")
    return token


class ApiFunction(Transport):
    """Whoever may deploy a stack may invoke this. Unlike the URL, it works once the stack is up."""

    def __init__(self, client: Any, function: str, *, caller: str, target: str) -> None:
        self.target = target
        self._client = client
        self._function = function
        self._caller = caller

    def send(self, request: ClientRequest) -> tuple[int, str]:
        from rota.adapters.aws.clients import failures_of

        event = {
            "version": "2.0",
            "rawPath": unquote(request.path),
            "queryStringParameters": dict(request.query),
            "headers": dict(request.headers),
            "body": request.body.decode(),
            "requestContext": {
                "http": {"method": request.method},
                "authorizer": {"iam": {"userArn": self._caller}},
            },
        }
        payload = json.dumps(event, ensure_ascii=False).encode()
        with failures_of("Lambda"):
            invoked = self._client.invoke(FunctionName=self._function, Payload=payload)
            reply = json.load(invoked["Payload"])
        if invoked.get("FunctionError"):
            raise Unavailable(f"the stack's API failed: {reply.get('errorMessage', reply)}")
        return reply["statusCode"], reply["body"]

    def close(self) -> None:
        self._client.close()
