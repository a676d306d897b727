"""Following a workflow that a webhook started. Nothing here retries: that would start it again."""

from datetime import timedelta
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

from rota.core.limits import MAX_CHECKPOINT_BYTES
from rota.core.payloads import JsonObject, size_of
from rota.core.values import STORED, Model, Time
from rota.delivery.exchange import excerpt, exchange, is_web_url, retry_after
from rota.delivery.message import DeliveryError
from rota.handlers.webhook.config import (
    PLACEHOLDER,
    SHORTEST_GAP,
    Poll,
    WebhookConfig,
    fill,
    status_word,
)
from rota.handlers.webhook.reply import at, field, json_of, result_of
from rota.ports.web import Request, Response
from rota.sdk.context import Context
from rota.sdk.signals import Fail, Suspend
from rota.timing import format_duration

# How long a workflow may hold its worker. A quick one ends within its first attempt.
HOLD = timedelta(seconds=10)
LONGEST_POLL_SECONDS = 20
SPARE_SECONDS = 2
# An engine may answer 404 for a moment after it has started a workflow.
MAX_BAD_ANSWERS = 4

URL_FIELDS = ("statusUrl", "status_url", "pollUrl", "poll_url", "statusQueryGetUri", "location")
STATUS_FIELDS = (
    *("conclusion", "status", "state", "runtimeStatus"),
    *("state.type", "status.phase", "data.status"),
)
# Stands in a checkpoint for the configured URL, which a status URL often begins with.
_TARGET = "{url}"
_STARTED = "the workflow was started, but"


class PollState(Model):
    """The checkpoint. It holds the reply's words and none of the config's, which may be secret."""

    since: Time
    link: str = ""
    values: dict[str, str]
    bad_answers: int = 0

    def checkpoint(self) -> JsonObject:
        return self.model_dump(mode="json", context=STORED)


def start_following(
    ctx: Context, config: WebhookConfig, poll: Poll, response: Response
) -> JsonObject:
    """As `follow`, from the reply to the POST."""
    reply = json_of(response)
    if poll.url:
        names = [name for name in PLACEHOLDER.findall(poll.url) if name != "id"]
        watch = PollState(since=ctx.now(), values={name: _value(reply, name) for name in names})
    elif link := _link(poll, response):
        link = link.strip().replace(config.target(ctx.action_id), _TARGET)
        watch = PollState(since=ctx.now(), link=link, values={})
    else:
        return _ended_at_once(config, poll, response)
    if size_of(watch.checkpoint()) > MAX_CHECKPOINT_BYTES:
        raise Fail(f"{_STARTED} its status URL is too long to keep")
    return follow(ctx, config, poll, watch)


def _link(poll: Poll, response: Response) -> str | None:
    if poll.url_field:
        return field(json_of(response), poll.url_field)
    return response.headers.get("location") or field(json_of(response), *URL_FIELDS)


def _ended_at_once(config: WebhookConfig, poll: Poll, response: Response) -> JsonObject:
    status = status_word(field(json_of(response), *_status_paths(poll)) or "")
    succeeded = poll.verdict(status)
    # With 201 or 202, "success" speaks of starting the workflow, not of its end.
    if succeeded is None or response.status != HTTPStatus.OK:
        lacking = repr(poll.url_field) if poll.url_field else "Location header or statusUrl"
        raise Fail(f"{_STARTED} its reply has no {lacking}; set poll.url or poll.url_field")
    return _ending(config, response, status, succeeded=succeeded)


def _value(reply: object, name: str) -> str:
    value = field(reply, name.removeprefix("reply."))
    # Escaping leaves dots alone, and in a path these two mean another path.
    if value is None or value in (".", ".."):
        raise Fail(f"{_STARTED} its reply has nothing usable for {{{name}}} in poll.url")
    return value


def follow(ctx: Context, config: WebhookConfig, poll: Poll, watch: PollState) -> JsonObject:
    """The result of a workflow that succeeds; else `Fail`, or `CheckBack` while it goes on."""
    url = _status_url(ctx, config, poll, watch)
    headers = config.headers if _origin(url) == _origin(config.target(ctx.action_id)) else {}
    give_up = watch.since + poll.max_wait
    let_go = min(watch.since + HOLD, ctx.deadline - timedelta(seconds=2 * SPARE_SECONDS))
    while not ctx.cancelled:
        seconds = min(seconds_for_request(ctx), LONGEST_POLL_SECONDS)
        try:
            request = Request(url=url, headers=headers, seconds=seconds)
            response = exchange(request, ctx.host, config.secrets)
            status = _status(poll, response)
        except DeliveryError as error:
            news, after = str(error), error.after
            bad_answers = watch.bad_answers + (not error.transient)
        else:
            if (succeeded := poll.verdict(status)) is not None:
                return _ending(config, response, status, succeeded=succeeded)
            news, after = excerpt(status, config.secrets), retry_after(response, ctx.now())
            bad_answers = 0
        watch, now = watch.model_copy(update={"bad_answers": bad_answers}), ctx.now()
        if bad_answers >= MAX_BAD_ANSWERS:
            raise Fail(f"{_STARTED} its status cannot be read: {news}")
        if now >= give_up:
            waited = format_duration(poll.max_wait)
            raise Fail(f"the workflow has not ended after {waited} (poll.max_wait); last: {news}")
        gap = min(_gap(poll, now - watch.since, after), give_up - now)
        if now + gap > let_go:
            raise Suspend(gap, watch.checkpoint())
        ctx.host.clock.sleep(gap.total_seconds())
    raise Fail("stopped following the workflow, which may still be running")


def seconds_for_request(ctx: Context) -> float:
    """What is left of the attempt, less enough to report a request that gets no answer."""
    left = ctx.seconds_left()
    return max(left - SPARE_SECONDS, left / 2, 0.1)


def _gap(poll: Poll, elapsed: timedelta, after: float | None) -> timedelta:
    """Short at first and then longer, so a quick workflow is seen to end quickly."""
    return max(SHORTEST_GAP, min(elapsed, poll.interval), timedelta(seconds=after or 0))


def _status_url(ctx: Context, config: WebhookConfig, poll: Poll, watch: PollState) -> str:
    try:
        if watch.link:
            target = config.target(ctx.action_id)
            url = urljoin(target, watch.link.replace(_TARGET, target))
        else:
            url = fill(poll.url or "", {**watch.values, "id": ctx.action_id})
    except (KeyError, ValueError):
        url = ""
    if not is_web_url(url):
        raise Fail(f"{_STARTED} there is no http or https URL for its status")
    return url


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _status_paths(poll: Poll) -> tuple[str, ...]:
    return (poll.status_field,) if poll.status_field else STATUS_FIELDS


def _status(poll: Poll, response: Response) -> str:
    reply, paths = json_of(response), _status_paths(poll)
    if (status := field(reply, *paths)) is not None:
        return status_word(status)
    if response.status == HTTPStatus.ACCEPTED or any(at(reply, path) is None for path in paths):
        return "no status yet"
    lacking = "is not JSON" if reply is None else f"has no {poll.status_field or 'status'!r}"
    raise DeliveryError(f"the answer {lacking}; see poll.status_field", transient=False)


def _ending(
    config: WebhookConfig, response: Response, status: str, *, succeeded: bool
) -> JsonObject:
    if not succeeded:
        said = excerpt(response.body.decode(errors="replace"), config.secrets)
        raise Fail(f"the workflow ended as {status}: {said}")
    return {**result_of(response, config.secrets), "workflowStatus": status}
