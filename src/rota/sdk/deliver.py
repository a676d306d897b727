"""Delivering a document. Each channel is a step, so a retry repeats only what failed."""

from collections.abc import Mapping, Sequence

from rota.core.entities.channel import Channel, EmailChannel, SlackChannel
from rota.core.entities.draft import Delivery, Document
from rota.core.ids import digest
from rota.core.limits import MAX_STEP_NAME_CHARACTERS
from rota.delivery.message import DeliveryError, Message
from rota.delivery.sending import send
from rota.sdk.context import Context
from rota.sdk.signals import Fail, TryAgain


def publish(ctx: Context, document: Document, channels: Sequence[Channel]) -> Document:
    """A saved document, once every channel has it; else `TryAgain` or `Fail`."""
    # Only if the first release made an earlier attempt.
    had = {each.channel for each in document.deliveries if each.delivered}
    message, failures = _message(document), dict[str, DeliveryError]()
    for name, channel in {_name(each): each for each in channels}.items():
        if name in had:
            continue
        try:
            ctx.step(
                f"deliver to {name}"[:MAX_STEP_NAME_CHARACTERS],
                lambda to: send(message, to, ctx.host),
                channel,
            )
            delivery = Delivery(channel=name, delivered=True)
        except DeliveryError as error:
            failures[name] = error
            delivery = Delivery(channel=name, delivered=False, error=str(error))
        document = ctx.workspace.save_document(_with_delivery(document, delivery))
    if failures:
        raise _signal(failures)
    return document


def _name(channel: Channel) -> str:
    if isinstance(channel, EmailChannel):
        return "email:" + ",".join(sorted({address.lower() for address in channel.email}))
    if isinstance(channel, SlackChannel):
        return f"slack:{digest(channel.slack, length=8)}"
    return f"webhook:{digest(channel.webhook, length=8)}"


def _message(document: Document) -> Message:
    data = document.model_dump(mode="json", exclude={"title", "content", "deliveries"})
    return Message(document.id, f"document.{document.type}", document.title, document.content, data)


def _with_delivery(document: Document, delivery: Delivery) -> Document:
    by_channel = {each.channel: each for each in (*document.deliveries, delivery)}
    return document.model_copy(update={"deliveries": list(by_channel.values())})


def _signal(failures: Mapping[str, DeliveryError]) -> TryAgain | Fail:
    text = "not delivered to " + "; ".join(f"{name} ({error})" for name, error in failures.items())
    transient = [error for error in failures.values() if error.transient]
    if not transient:
        return Fail(text)
    return TryAgain(text, max((error.after for error in transient if error.after), default=None))
