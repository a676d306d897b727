"""One message to one channel. Renderers load on first use: the API only checks configs."""

from rota.core.entities.agent import Channel, EmailChannel, SlackChannel, WebhookChannel
from rota.core.errors import RotaError, Unavailable
from rota.core.payloads import JsonObject, to_json
from rota.core.secrets import SecretRef
from rota.delivery.markdown import one_line
from rota.delivery.message import DeliveryError, Message, exchange, is_web_url, webhook_headers
from rota.ports.host import Gateways
from rota.ports.web import MailError, Request

SEND_SECONDS = 9


def send(message: Message, channel: Channel, gateways: Gateways) -> None:
    """Deliver a message, or raise `DeliveryError`."""
    try:
        match channel:
            case SlackChannel():
                _to_slack(message, channel, gateways)
            case EmailChannel():
                _to_email(message, channel, gateways)
            case WebhookChannel():
                _to_webhook(message, channel, gateways)
    except MailError as error:
        raise DeliveryError(str(error), transient=error.transient) from None
    except RotaError as error:
        raise DeliveryError(str(error), transient=isinstance(error, Unavailable)) from None


def _to_slack(message: Message, channel: SlackChannel, gateways: Gateways) -> None:
    from rota.delivery.rendering import slack_payload

    url, body = _url(channel.slack, gateways), _encode(slack_payload(message))
    headers = {"Content-Type": "application/json"}
    request = Request(url=url, method="POST", headers=headers, body=body, seconds=SEND_SECONDS)
    exchange(request, gateways)


def _to_email(message: Message, channel: EmailChannel, gateways: Gateways) -> None:
    from rota.delivery.rendering import compose_mail

    gateways.mailer.send(compose_mail(message, channel.email, gateways.clock.now()))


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
    request = Request(url=url, method="POST", headers=headers, body=body, seconds=SEND_SECONDS)
    exchange(request, gateways, [secret] if secret else [])


def _url(value: str | SecretRef, gateways: Gateways) -> str:
    url = gateways.reveal(value).strip()
    if not is_web_url(url):
        raise DeliveryError("the channel's address is not an http or https URL")
    return url


def _encode(payload: JsonObject) -> bytes:
    return to_json(payload).encode(errors="replace")
