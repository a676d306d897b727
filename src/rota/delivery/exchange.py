"""One HTTP request to a receiver, and what its answer means."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit

from rota.core.outside import is_passing
from rota.core.secrets import hide
from rota.core.text import shorten
from rota.delivery.markdown import one_line
from rota.delivery.message import DeliveryError
from rota.ports.host import Gateways
from rota.ports.web import Request, Response, WebError, retry_after

MAX_EXCERPT_CHARACTERS = 200
# A part of a URL as long as this may be a token.
_SHORTEST_TOKEN = 16


def exchange(request: Request, gateways: Gateways, secrets: Collection[str] = ()) -> Response:
    """A 2xx response, or `DeliveryError`."""
    private = {*secrets, *_private_parts(request.url)}
    try:
        response = gateways.web.send(request)
    except WebError as error:
        raise DeliveryError(excerpt(str(error), private), transient=error.transient) from None
    status = response.status
    if 200 <= status < 300:
        return response
    if 300 <= status < 400:
        said = "redirects are not followed; give the final URL"
    else:
        said = excerpt(response.body.decode(errors="replace"), private)
    raise DeliveryError(
        f"HTTP {status}: {said}" if said else f"HTTP {status}",
        transient=is_passing(status),
        after=retry_after(response.headers, gateways.clock.now()),
    )


def excerpt(text: str, secrets: Collection[str]) -> str:
    """The start of a receiver's words, which often echo the request, with no secret or URL."""
    # Secrets go before the cut, which could leave half of one.
    line = re.sub(r"(?i)https?:\\?/\\?/[^\s\"'<>]+", "[URL]", one_line(hide(text, secrets)))
    return shorten(line, MAX_EXCERPT_CHARACTERS)


def is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    # Parsers disagree on the host of http://a.example\@b.example.
    is_plain = url.isprintable() and " " not in url and "\\" not in parts.netloc
    return has_address and is_plain and parts.scheme in ("http", "https")


def _private_parts(url: str) -> set[str]:
    parts = urlsplit(url)
    pieces = re.split(r"[/&=]", f"{parts.path}/{parts.query}")
    tokens = (piece for piece in pieces if len(piece) >= _SHORTEST_TOKEN)
    return {url, parts.path, parts.query, parts.password or "", *tokens}
