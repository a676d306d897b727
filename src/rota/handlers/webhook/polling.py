"""Following a workflow that a webhook started. Nothing here retries: that would start it again."""

from datetime import timedelta
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

from pydantic import Field

from rota.core.payloads import JsonObject, json_or_none
from rota.core.values import Model, Time
from rota.delivery.exchange import excerpt, exchange, is_web_url
from rota.delivery.message import DeliveryError
from rota.handlers.webhook.config import (
    LONGEST_GAP,
    PLACEHOLDER,
    SHORTEST_GAP,
    Poll,
    WebhookConfig,
    fill,
    status_word,
)
from rota.handlers.webhook.reply import at, field, result_of
from rota.ports.web import Request, Response, retry_after
from rota.sdk.context import Context
from rota.sdk.endings import Fail
from rota.timing import format_duration

LONGEST_POLL_SECONDS = 20
MAX_LINK_CHARACTERS = 4000
# An engine may answer 404 for a moment after it has started a workflow.
MAX_BAD_ANSWERS = 4

URL_FIELDS = ("statusUrl", "status_url", "pollUrl", "poll_url", "statusQueryGetUri", "location")
STATUS_FIELDS = (
    *("conclusion", "status", "state", "runtimeStatus"),
    *("state.type", "status.phase", "data.status"),
)
# Stands in a saved link for the configured URL, which a status URL often begins with.
_TARGET = "{url}"
_STARTED = "the workflow was started, but"


class PollState(Model):
    """Where to look. It holds the reply's words and none of the config's, which may be secret."""

    since: Time
    link: str = ""
    values: dict[str, str]


class Started(Model):
    """Where to follow a workflow, or its result if it has ended already."""

    state: PollState | None = None
    result: JsonObject = Field(default_factory=dict)


class _Seen(Model):
    """A look that ends a poll: with the workflow's result, a bad answer, or a good one again."""

    result: JsonObject | None = None
    bad_answer: str | None = None


def started(ctx: Context, config: WebhookConfig, poll: Poll, response: Response) -> Started:
    reply = json_or_none(response.body)
    if poll.url:
        names = [name for name in PLACEHOLDER.findall(poll.url) if name != "id"]
        values = {name: _value(reply, name) for name in names}
        return Started(state=PollState(since=ctx.now(), values=values))
    if link := _link(poll, response):
        link = link.strip().replace(config.target(ctx.action_id), _TARGET)
        if len(link) > MAX_LINK_CHARACTERS:
            raise Fail(f"{_STARTED} its status URL is too long to keep")
        return Started(state=PollState(since=ctx.now(), link=link, values={}))
    return Started(result=_ended_at_once(config, poll, response))


def _link(poll: Poll, response: Response) -> str | None:
    if poll.url_field:
        return field(json_or_none(response.body), poll.url_field)
    return response.headers.get("location") or field(json_or_none(response.body), *URL_FIELDS)


def _ended_at_once(config: WebhookConfig, poll: Poll, response: Response) -> JsonObject:
    status = status_word(field(json_or_none(response.body), *_status_paths(poll)) or "")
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


def follow(ctx: Context, config: WebhookConfig, poll: Poll, state: PollState) -> JsonObject:
    """The result of a workflow that succeeds; else `Fail`."""
    url = _status_url(ctx, config, poll, state)
    headers = config.headers if _origin(url) == _origin(config.target(ctx.action_id)) else {}
    news, after, bad_answers = "no answer", None, 0

    def look() -> _Seen | None:
        nonlocal news, after
        seconds = min(ctx.seconds_for_request(), LONGEST_POLL_SECONDS)
        try:
            request = Request(url=url, headers=headers, seconds=seconds)
            response = exchange(request, ctx.host, config.secrets)
            status = _status(poll, response)
        except DeliveryError as error:
            news, after = str(error), error.after
            return None if error.transient else _Seen(bad_answer=news)
        if (succeeded := poll.verdict(status)) is not None:
            return _Seen(result=_ending(config, response, status, succeeded=succeeded))
        news, after = excerpt(status, config.secrets), retry_after(response.headers, ctx.now())
        return _Seen() if bad_answers else None

    def gap() -> timedelta:
        """Short at first and then longer, so a quick workflow is seen to end quickly."""
        usual = max(SHORTEST_GAP, min(ctx.now() - state.since, poll.interval))
        return max(usual, min(timedelta(seconds=after or 0), LONGEST_GAP))

    while True:
        try:
            seen = ctx.poll("workflow", look, gap, state.since + poll.max_wait - ctx.now())
        except TimeoutError:
            waited = format_duration(poll.max_wait)
            message = f"the workflow has not ended after {waited} (poll.max_wait); last: {news}"
            raise Fail(message) from None
        if seen.result is not None:
            return seen.result
        bad_answers = bad_answers + 1 if seen.bad_answer else 0
        if bad_answers >= MAX_BAD_ANSWERS:
            raise Fail(f"{_STARTED} its status cannot be read: {seen.bad_answer}")
        ctx.sleep(gap())


def _status_url(ctx: Context, config: WebhookConfig, poll: Poll, state: PollState) -> str:
    try:
        if state.link:
            target = config.target(ctx.action_id)
            url = urljoin(target, state.link.replace(_TARGET, target))
        else:
            url = fill(poll.url or "", {**state.values, "id": ctx.action_id})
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
    reply, paths = json_or_none(response.body), _status_paths(poll)
    if (status := field(reply, *paths)) is not None:
        return status_word(status)
    if response.status == HTTPStatus.ACCEPTED or any(at(reply, path) is None for path in paths):
        return "no status yet"
    lacking = "is not JSON" if reply is None else f"has no {poll.status_field or 'status'!r}"
    raise DeliveryError(f"the answer {lacking}; see poll.status_field")


def _ending(
    config: WebhookConfig, response: Response, status: str, *, succeeded: bool
) -> JsonObject:
    if not succeeded:
        said = excerpt(response.body.decode(errors="replace"), config.secrets)
        raise Fail(f"the workflow ended as {status}: {said}")
    return {**result_of(response, config.secrets), "workflowStatus": status}
