"""Saving a document and delivering it, so that a retry repeats only what failed."""

from collections.abc import Mapping, Sequence

from rota.core.entities.channel import Channel, EmailChannel, SlackChannel
from rota.core.entities.draft import Delivery, Document
from rota.core.ids import digest
from rota.delivery.message import DeliveryError, Message
from rota.delivery.sending import send
from rota.sdk.context import Context
from rota.sdk.signals import Fail, TryAgain


def publish(ctx: Context, document: Document, channels: Sequence[Channel]) -> Document:
    """The document as saved, once every channel has it; else `TryAgain` or `Fail`.

    If one with its id is saved already, that one is delivered, so all channels get the same text.
    """
    if ctx.dry_run:
        return document
    document = ctx.workspace.document(document.id) or ctx.workspace.save_document(document)
    delivered = {each.channel for each in document.deliveries if each.delivered}
    owed = {name: each for each in channels if (name := _name(each)) not in delivered}
    failures: dict[str, DeliveryError] = {}
    for name, channel in owed.items():
        if ctx.cancelled:
            raise Fail(f"stopped before delivering to {name}")
        try:
            send(_message(document), channel, ctx.host)
            delivery = Delivery(channel=name, delivered=True)
        except DeliveryError as error:
            failures[name] = error
            delivery = Delivery(channel=name, delivered=False, error=str(error))
        # A crash just here sends this one channel a double; the other order could lose it.
        document = ctx.workspace.save_document(_with_delivery(document, delivery))
    if failures:
        raise _signal(failures)
    return document


def _name(channel: Channel) -> str:
    """Follows the destination, not its place in the list, which an edit may change mid-run."""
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
