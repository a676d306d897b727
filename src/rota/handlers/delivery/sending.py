"""One message to one channel. Renderers load on first use: the API only checks configs."""

from rota.core.channel import Channel, EmailChannel, SlackChannel, WebhookChannel
from rota.core.errors import RotaError, Unavailable
from rota.core.payloads import JsonObject, to_json
from rota.core.secrets import SecretRef
from rota.handlers.delivery.exchange import exchange, is_web_url
from rota.handlers.delivery.message import DeliveryError, Message
from rota.handlers.delivery.signing import webhook_headers
from rota.ports.host import Outside
from rota.ports.mail import MailError
from rota.ports.web import Request

SEND_SECONDS = 9


def send(message: Message, channel: Channel, outside: Outside) -> None:
    """Deliver a message, or raise `DeliveryError`."""
    try:
        match channel:
            case SlackChannel():
                _to_slack(message, channel, outside)
            case EmailChannel():
                _to_email(message, channel, outside)
            case WebhookChannel():
                _to_webhook(message, channel, outside)
    except MailError as error:
        raise DeliveryError(str(error), transient=error.transient) from None
    except RotaError as error:
        raise DeliveryError(str(error), transient=isinstance(error, Unavailable)) from None


def _to_slack(message: Message, channel: SlackChannel, outside: Outside) -> None:
    from rota.handlers.delivery.slack import slack_payload

    url, body = _url(channel.slack, outside), _encode(slack_payload(message))
    headers = {"Content-Type": "application/json"}
    request = Request(url=url, method="POST", headers=headers, body=body, seconds=SEND_SECONDS)
    exchange(request, outside)


def _to_email(message: Message, channel: EmailChannel, outside: Outside) -> None:
    from rota.handlers.delivery.mail import compose_mail

    outside.mailer.send(compose_mail(message, channel.email, outside.clock.now()))


def _to_webhook(message: Message, channel: WebhookChannel, outside: Outside) -> None:
    url = _url(channel.webhook, outside)
    secret = outside.reveal(channel.signing_secret) if channel.signing_secret else None
    body = _encode(
        {
            "id": message.id,
            "type": message.type,
            "title": message.title,
            "markdown": message.markdown,
            "data": message.data,
        }
    )
    try:
        headers = webhook_headers(message.id, body, outside.clock.now(), secret)
    except ValueError as error:
        raise DeliveryError(f"signing_secret {error}", transient=False) from None
    request = Request(url=url, method="POST", headers=headers, body=body, seconds=SEND_SECONDS)
    exchange(request, outside, [secret] if secret else [])


def _url(value: str | SecretRef, outside: Outside) -> str:
    url = outside.reveal(value).strip()
    if not is_web_url(url):
        raise DeliveryError("the channel's address is not an http or https URL", transient=False)
    return url


def _encode(payload: JsonObject) -> bytes:
    return to_json(payload).encode(errors="replace")
