"""Sending a message to a channel, and the signed HTTP request that takes it to a receiver.

Renderers load on first use, since the API only checks configs.
"""

import re
from collections.abc import Collection
from datetime import datetime
from urllib.parse import urlsplit

from rota.core.entities.agent import Channel, EmailChannel, SlackChannel, WebhookChannel
from rota.core.entities.event import standard_signature
from rota.core.errors import OutsideError, RotaError, Unavailable, is_passing
from rota.core.ids import digest
from rota.core.payloads import JsonObject, to_json
from rota.core.secrets import hide
from rota.core.text import one_line, shorten
from rota.core.values import SecretRef
from rota.delivery.markdown import Message
from rota.ports.host import Gateways
from rota.ports.web import MailError, Request, Response, WebError, retry_after

SEND_SECONDS = 9
MAX_EXCERPT_CHARACTERS = 200
# A part of a URL as long as this may be a token.
_SHORTEST_TOKEN = 16
_JSON = {"Content-Type": "application/json"}


class DeliveryError(OutsideError):
    """A receiver did not take what was sent. The text holds no URL and no secret."""


def send(message: Message, channel: Channel, gateways: Gateways) -> None:
    """Deliver a message, or raise `DeliveryError`."""
    try:
        match channel:
            case EmailChannel():
                from rota.delivery.rendering import compose_mail

                gateways.mailer.send(compose_mail(message, channel.email, gateways.clock.now()))
            case SlackChannel():
                from rota.delivery.rendering import slack_payload

                url = _url(channel.slack, gateways)
                exchange(_post(url, _encode(slack_payload(message)), _JSON), gateways)
            case WebhookChannel():
                _to_webhook(message, channel, gateways)
    except MailError as error:
        raise DeliveryError(str(error), transient=error.transient) from None
    except RotaError as error:
        raise DeliveryError(str(error), transient=isinstance(error, Unavailable)) from None


def _to_webhook(message: Message, channel: WebhookChannel, gateways: Gateways) -> None:
    from rota.delivery.parsing import safe_markdown

    url = _url(channel.webhook, gateways)
    secret = gateways.reveal(channel.signing_secret) if channel.signing_secret else None
    body = _encode(
        {
            "id": message.id,
            "type": message.type,
            "title": one_line(message.title),
            "markdown": safe_markdown(message.markdown),
            "data": message.data,
        }
    )
    try:
        headers = webhook_headers(message.id, body, gateways.clock.now(), secret)
    except ValueError as error:
        raise DeliveryError(f"signing_secret {error}") from None
    exchange(_post(url, body, headers), gateways, [secret] if secret else [])


def _url(value: str | SecretRef, gateways: Gateways) -> str:
    if not is_web_url(url := gateways.reveal(value).strip()):
        raise DeliveryError("the channel's address is not an http or https URL")
    return url


def _post(url: str, body: bytes, headers: dict[str, str]) -> Request:
    return Request(url=url, method="POST", headers=headers, body=body, seconds=SEND_SECONDS)


def _encode(payload: JsonObject) -> bytes:
    return to_json(payload).encode(errors="replace")


def webhook_headers(unique: str, body: bytes, now: datetime, secret: str | None) -> dict[str, str]:
    """The headers of a JSON webhook. Its id follows from `unique`; a secret adds the signature."""
    # A digest, since the id may not hold a full stop.
    webhook_id, timestamp = f"msg_{digest(unique)}", str(int(now.timestamp()))
    headers = {**_JSON, "webhook-id": webhook_id, "webhook-timestamp": timestamp}
    if secret is not None:
        headers["webhook-signature"] = standard_signature(secret, webhook_id, timestamp, body)
    return headers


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
