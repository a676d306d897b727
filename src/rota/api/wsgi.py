"""The API as a WSGI application, behind the checks that a port on one's own machine needs."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from rota.api.app import respond
from rota.api.errors import error_response, refused
from rota.api.http import Request, Response
from rota.core.entities.caller import Caller
from rota.core.errors import RotaError
from rota.core.payloads import to_json
from rota.operations.assembly import Operations


@dataclass(frozen=True)
class Application:
    operations: Operations
    caller: Caller
    token: str = field(repr=False)
    # By path, what the process itself serves beside the routes.
    pages: Mapping[str, Callable[[], Response]] = field(default_factory=dict)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        response = self._answer(environ)
        status, headers, body = on_the_wire(response)
        start_response(status, [*headers, ("Content-Length", str(len(body)))])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, environ: WSGIEnvironment) -> Response:
        # A repeated header arrives as a list, which no check takes for one sound value.
        headers = {
            name.removeprefix("HTTP_").replace("_", "-").lower(): _utf8(value)
            for name, value in environ.items()
            if name.startswith("HTTP_")
        }
        # PATH_INFO is decoded, so a slash in an id could not be told from one between segments.
        path, _, query = _utf8(environ["REQUEST_URI"]).partition("?")
        is_read = environ["REQUEST_METHOD"] in ("GET", "HEAD")
        is_probe = is_read and path == "/healthz"
        if response := refusal(headers, self.token, is_public=is_probe):
            return response
        if is_probe:
            return self._probe()
        if is_read and path in self.pages:
            try:
                return self.pages[path]()
            except RotaError as error:
                return error_response(error)
        request = Request(
            method=environ["REQUEST_METHOD"],
            path=path,
            query=dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape")),
            headers=headers,
            body=environ["wsgi.input"].read(),
            caller=self.caller,
        )
        return respond(self.operations, request)

    def _probe(self) -> Response:
        """One word, since anyone may ask."""
        now = self.operations.ledger.records.clock.now()
        try:
            status: str = self.operations.heartbeat.health(now).status
        except RotaError:
            status = "unavailable"
        return Response(200 if status == "ok" else 503, to_json({"status": status}))


def on_the_wire(response: Response) -> tuple[str, list[tuple[str, str]], bytes]:
    status = f"{response.status} {HTTPStatus(response.status).phrase}"
    headers = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff"}
    return status, list({**headers, **response.headers}.items()), response.body.encode()


def refusal(headers: Mapping[str, str], token: str, *, is_public: bool) -> Response | None:
    """Turn away what a web page, or anyone without the token, could send."""
    host = headers.get("host", "")
    is_own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    if not is_own_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return refused(403, "cross_site", "requests from web pages on other sites are refused")
    scheme, _, given = headers.get("authorization", "").strip().partition(" ")
    is_bearer = scheme.lower() == "bearer" and given
    if is_public or (is_bearer and hmac.compare_digest(_bytes(given), _bytes(token))):
        return None
    message = "this server needs its bearer token, which `rota token` prints on its machine"
    return replace(refused(401, "unauthorized", message), headers={"WWW-Authenticate": "Bearer"})


def _bytes(text: str) -> bytes:
    return text.strip().encode(errors="surrogateescape")


def _utf8(latin1: str) -> str:
    """A byte that is not UTF-8 stays unprintable, so that it is part of nobody's id."""
    return latin1.encode("latin-1").decode(errors="surrogateescape")
