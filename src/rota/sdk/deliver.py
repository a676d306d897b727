"""Delivering a document. Each channel is a step, so a retry repeats only what failed."""

from collections.abc import Mapping, Sequence

from rota.core.entities.agent import (
    MAX_DOCUMENT_CHARACTERS,
    Channel,
    Channels,
    Delivery,
    Document,
    EmailChannel,
    SlackChannel,
)
from rota.core.errors import Invalid
from rota.core.ids import digest, timed_id
from rota.core.limits import MAX_STEP_NAME_CHARACTERS
from rota.core.secrets import fill_refs, hide
from rota.core.text import short_line, well_formed
from rota.core.values import Model
from rota.delivery import DeliveryError, Message, send
from rota.durable.endings import Fail, TryAgain
from rota.sdk.runtime import Runtime

MAX_TITLE_CHARACTERS = 250


class _Configured(Model):
    deliver: Channels


def deliver(runtime: Runtime, title: str, content: str) -> Document:
    """Make a document, which an agent keeps, and publish it. The whole of that is a step."""
    if not all(isinstance(text, str) and text.strip() for text in (title, content)):
        raise ValueError("a message's title and its Markdown should each be some text")
    if len(content) > MAX_DOCUMENT_CHARACTERS:
        limit = f"the limit is {MAX_DOCUMENT_CHARACTERS:,}"
        raise ValueError(f"the message is {len(content):,} characters; {limit}")
    job, channels = runtime.job, _configured(runtime)
    if not (channels or job.agent):
        raise Fail("there is nowhere to deliver to: give the action's config a `deliver`")

    def write() -> Document:
        texts = [well_formed(title), well_formed(content)]
        heading, body = hide(texts, runtime.host.revealed.values())
        document = Document(
            id=timed_id(job.started_at, runtime.steps.key),
            agent_id=job.agent.id if job.agent else "",
            type=job.handler,
            title=short_line(heading, MAX_TITLE_CHARACTERS),
            content=body,
            action_id=job.action_id,
            run_id=job.run_id,
            created_at=runtime.host.clock.now(),
        )
        return document if job.dry_run else publish(runtime, _saved(runtime, document), channels)

    delivered: Document = runtime.steps.run("deliver", (title, content), write)
    return delivered


def _configured(runtime: Runtime) -> Sequence[Channel]:
    try:
        given = fill_refs({"deliver": runtime.job.config.get("deliver") or []}, runtime.host.reveal)
        return _Configured.read(given).deliver
    except Invalid as error:
        raise Fail(f"the config is not valid: {error}") from None


def _saved(runtime: Runtime, document: Document) -> Document:
    return runtime.workspace.save_document(document) if runtime.job.agent else document


def publish(runtime: Runtime, document: Document, channels: Sequence[Channel]) -> Document:
    """A document, once every channel has it, by default the agent's; else `TryAgain` or `Fail`."""
    channels = channels or (runtime.job.agent.deliver if runtime.job.agent else ())
    # Only if the first release made an earlier attempt.
    had = {each.channel for each in document.deliveries if each.delivered}
    message, failures = _message(document), dict[str, DeliveryError]()
    for name, channel in {_name(each): each for each in channels}.items():
        if name in had:
            continue
        try:
            runtime.steps.named(
                f"deliver to {name}"[:MAX_STEP_NAME_CHARACTERS],
                lambda to: send(message, to, runtime.host.for_channels),
                channel,
            )
            delivery = Delivery(channel=name, delivered=True)
        except DeliveryError as error:
            failures[name] = error
            delivery = Delivery(channel=name, delivered=False, error=str(error))
        document = _saved(runtime, _with_delivery(document, delivery))
    if failures:
        # As its causes, they are no part of the run's past, so the next attempt sends again.
        raise _signal(failures) from ExceptionGroup("not delivered", list(failures.values()))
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
