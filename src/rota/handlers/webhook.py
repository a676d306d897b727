"""The `webhook` handler: starts work elsewhere with a POST, and can follow it to its end."""

import json
import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated
from urllib.parse import quote, urljoin, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from rota.core.entities.event import signing_key
from rota.core.limits import KB, MAX_JSON_DEPTH
from rota.core.payloads import JsonObject, check_json, clip, json_or_none, to_json
from rota.core.secrets import hide
from rota.core.text import well_formed
from rota.core.values import Duration, Model, Time, between, matching
from rota.delivery.markdown import MAX_URL_CHARACTERS
from rota.delivery.sending import DeliveryError, excerpt, exchange, is_web_url, webhook_headers
from rota.durable.endings import Fail, TryAgain
from rota.ports.web import Request, Response, retry_after
from rota.sdk.context import Context, events_of
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime
from rota.timing import format_duration, format_time

MAX_HEADERS = 20
MAX_HEADER_CHARACTERS = 8000
MAX_STATUS_WORDS = 30
SHORTEST_GAP, LONGEST_GAP = timedelta(seconds=1), timedelta(hours=1)
LONGEST_WAIT = timedelta(days=7)

SUCCESS = ("succeeded", "success", "successful", "completed", "complete", "done", "finished")
FAILURE = (
    *("failed", "failure", "error", "errored", "crashed", "aborted", "killed"),
    *("cancelled", "canceled", "terminated", "timed_out", "timeout"),
)

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_OWN_HEADERS = {
    *("host", "content-length", "transfer-encoding", "connection", "idempotency-key"),
    *("webhook-id", "webhook-timestamp", "webhook-signature"),
}

MAX_REPLY_BYTES = 4 * KB
# The reply lies inside a result, which has a limit of its own.
MAX_REPLY_DEPTH = MAX_JSON_DEPTH // 2

_ABSENT = object()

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


def _fill(template: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template)


def _status_word(value: object) -> str:
    """`Timed-Out`, `TIMED_OUT` and `timed out` are one status."""
    return re.sub(r"[\s-]+", "_", str(value).strip().lower())


def _template(url: str) -> str:
    filled = PLACEHOLDER.sub("x", url)
    if not is_web_url(filled):
        raise ValueError("should be an http or https URL")
    if "{" in filled or "}" in filled or "{}" in url:
        raise ValueError("has a brace that is not part of a {name}")
    return url


def _only_id(url: str) -> str:
    if set(PLACEHOLDER.findall(url)) - {"id"}:
        raise ValueError("can hold only the placeholder {id}, the action's id")
    return url


def _header_names(headers: dict[str, str]) -> dict[str, str]:
    for name in headers:
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]{1,100}", name, re.ASCII):
            raise ValueError(f"{name[:100]!r} is not a header's name")
        if name.lower() in _OWN_HEADERS:
            raise ValueError(f"{name} is set by Rota")
    if len({name.lower() for name in headers}) < len(headers):
        raise ValueError("a header is given twice")
    return headers


def _signing_secret(secret: str) -> str:
    signing_key(secret)
    return secret


def _words(value: object) -> object:
    listed = value if isinstance(value, list) else [value]
    return [_status_word(each) if isinstance(each, str | int) else each for each in listed]


def _switch(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


# A secret that was stored with `echo` ends in a line break.
_Stripped = Annotated[str, StringConstraints(strip_whitespace=True)]
_Template = Annotated[_Stripped, Field(max_length=MAX_URL_CHARACTERS), AfterValidator(_template)]
_HeaderValue = Annotated[
    _Stripped,
    Field(max_length=MAX_HEADER_CHARACTERS),
    matching("[ -~]*", "should be one line of ASCII text"),
]
_Path = Annotated[str, Field(min_length=1, max_length=200)]
_Words = Annotated[list[str], Field(max_length=MAX_STATUS_WORDS), BeforeValidator(_words)]


class Poll(Model):
    url: _Template | None = None
    url_field: _Path | None = None
    status_field: _Path | None = None
    success: Annotated[_Words, Field(min_length=1)] | None = None
    failure: _Words | None = None
    interval: Annotated[Duration, between(SHORTEST_GAP, LONGEST_GAP)] = timedelta(seconds=30)
    max_wait: Annotated[Duration, between(SHORTEST_GAP, LONGEST_WAIT)] = timedelta(hours=24)

    @property
    def status_paths(self) -> tuple[str, ...]:
        return (self.status_field,) if self.status_field else STATUS_FIELDS

    def verdict(self, status: str) -> bool | None:
        """Whether the workflow succeeded, or None while it goes on. Own words beat defaults."""
        if status in (self.failure or ()):
            return False
        if status in (self.success or SUCCESS):
            return True
        return False if self.failure is None and status in FAILURE else None


class WebhookConfig(Model):
    url: Annotated[_Template, AfterValidator(_only_id)]
    headers: Annotated[
        dict[str, _HeaderValue], Field(max_length=MAX_HEADERS), AfterValidator(_header_names)
    ] = Field(default_factory=dict)
    signing_secret: Annotated[str, AfterValidator(_signing_secret)] | None = None
    poll: Annotated[Poll | None, BeforeValidator(_switch)] = None

    def target(self, action_id: str) -> str:
        return _fill(self.url, {"id": action_id})

    @property
    def secrets(self) -> set[str]:
        """What to strike from a receiver's words. A token may be echoed without its `Bearer`."""
        values = [*self.headers.values(), self.signing_secret or ""]
        return {*values, *(value.rpartition(" ")[2] for value in values)}


class PollState(Model):
    """Where to look. It holds the reply's words and none of the config's, which may be secret."""

    since: Time
    link: str = ""
    values: dict[str, str]


class Workflow(Model):
    """Where to follow a workflow, or its result if it has ended already."""

    state: PollState | None = None
    result: JsonObject = Field(default_factory=dict)


class _Seen(Model):
    """A check that ends a poll: with the workflow's result, a bad answer, or a good one again."""

    result: JsonObject | None = None
    bad_answer: str | None = None


@handler("webhook")
def webhook(ctx: Context, runtime: Runtime, config: WebhookConfig) -> JsonObject:
    poll, checkpoint = config.poll, runtime.job.checkpoint
    if poll is None:
        if checkpoint is not None:
            raise Fail("poll was removed while the workflow ran, so its outcome is not known")
        return _result_of(_post(ctx, runtime, config), config.secrets)

    def start() -> Workflow:
        if checkpoint is not None:
            # The first release sent the POST, and left the run polling.
            state = {key: checkpoint[key] for key in PollState.model_fields}
            return Workflow(state=PollState.read(state))
        return _started(ctx, config, poll, _post(ctx, runtime, config))

    begun = runtime.steps.named("start", start)
    return _follow(ctx, runtime, config, poll, begun.state) if begun.state else begun.result


def _post(ctx: Context, runtime: Runtime, config: WebhookConfig) -> Response:
    # Nothing in it differs between attempts: receivers may refuse a key sent with another body.
    payload = {
        "idempotencyKey": ctx.idempotency_key,
        "actionId": ctx.action_id,
        "runId": ctx.run_id,
        "slot": format_time(ctx.slot),
        "trigger": runtime.job.trigger,
        "input": ctx.input,
        **events_of(ctx),
    }
    body = to_json(payload).encode()
    headers = {
        **webhook_headers(ctx.idempotency_key, body, ctx.now(), config.signing_secret),
        "Idempotency-Key": ctx.idempotency_key,
        **config.headers,
    }
    request = Request(
        url=config.target(ctx.action_id),
        method="POST",
        headers={name.lower(): value for name, value in headers.items()},
        body=body,
        # A receiver may do all its work before it answers, so only the action's timeout limits it.
        seconds=runtime.seconds_for_request(),
    )
    try:
        return exchange(request, runtime.host, config.secrets)
    except DeliveryError as error:
        raise (TryAgain(error, error.after) if error.transient else Fail(str(error))) from None


def _started(ctx: Context, config: WebhookConfig, poll: Poll, response: Response) -> Workflow:
    reply = json_or_none(response.body)
    if poll.url:
        names = [name for name in PLACEHOLDER.findall(poll.url) if name != "id"]
        values = {name: _value(reply, name) for name in names}
        return Workflow(state=PollState(since=ctx.now(), values=values))
    usual = response.headers.get("location") or _field(reply, *URL_FIELDS)
    if link := _field(reply, poll.url_field) if poll.url_field else usual:
        link = link.strip().replace(config.target(ctx.action_id), _TARGET)
        if len(link) > MAX_LINK_CHARACTERS:
            raise Fail(f"{_STARTED} its status URL is too long to keep")
        return Workflow(state=PollState(since=ctx.now(), link=link, values={}))
    status = _status_word(_field(reply, *poll.status_paths) or "")
    # With 201 or 202, "success" speaks of starting the workflow, not of its end.
    if response.status == HTTPStatus.OK and (result := _ending(config, poll, response, status)):
        return Workflow(result=result)
    lacking = repr(poll.url_field) if poll.url_field else "Location header or statusUrl"
    raise Fail(f"{_STARTED} its reply has no {lacking}; set poll.url or poll.url_field")


def _value(reply: object, name: str) -> str:
    value = _field(reply, name.removeprefix("reply."))
    # Escaping leaves dots alone, and in a path these two mean another path.
    if value is None or value in (".", ".."):
        raise Fail(f"{_STARTED} its reply has nothing usable for {{{name}}} in poll.url")
    return value


def _follow(
    ctx: Context, runtime: Runtime, config: WebhookConfig, poll: Poll, state: PollState
) -> JsonObject:
    """The result of a workflow that succeeds; else `Fail`."""
    url = _status_url(ctx, config, poll, state)
    headers = config.headers if _origin(url) == _origin(config.target(ctx.action_id)) else {}
    news, after, bad_answers = "no answer", None, 0

    def check() -> _Seen | None:
        nonlocal news, after
        seconds = min(runtime.seconds_for_request(), LONGEST_POLL_SECONDS)
        try:
            request = Request(url=url, headers=headers, seconds=seconds)
            response = exchange(request, runtime.host, config.secrets)
            status = _status(poll, response)
        except DeliveryError as error:
            news, after = str(error), error.after
            return None if error.transient else _Seen(bad_answer=news)
        if result := _ending(config, poll, response, status):
            return _Seen(result=result)
        news, after = excerpt(status, config.secrets), retry_after(response.headers, ctx.now())
        return _Seen() if bad_answers else None

    def gap() -> timedelta:
        """Short at first and then longer, so a quick workflow is seen to end quickly."""
        usual = max(SHORTEST_GAP, min(ctx.now() - state.since, poll.interval))
        return max(usual, min(timedelta(seconds=after or 0), LONGEST_GAP))

    while True:
        try:
            seen = ctx.poll("workflow", check, gap, state.since + poll.max_wait - ctx.now())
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
            url = _fill(poll.url or "", {**state.values, "id": ctx.action_id})
    except (KeyError, ValueError):
        url = ""
    if not is_web_url(url):
        raise Fail(f"{_STARTED} there is no http or https URL for its status")
    return url


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _status(poll: Poll, response: Response) -> str:
    reply, paths = json_or_none(response.body), poll.status_paths
    if (status := _field(reply, *paths)) is not None:
        return _status_word(status)
    if response.status == HTTPStatus.ACCEPTED or any(_at(reply, path) is None for path in paths):
        return "no status yet"
    lacking = "is not JSON" if reply is None else f"has no {poll.status_field or 'status'!r}"
    raise DeliveryError(f"the answer {lacking}; see poll.status_field")


def _ending(config: WebhookConfig, poll: Poll, response: Response, status: str) -> JsonObject:
    """The result of a workflow that has succeeded, nothing while it goes on, or else `Fail`."""
    if (succeeded := poll.verdict(status)) is False:
        said = excerpt(response.body.decode(errors="replace"), config.secrets)
        raise Fail(f"the workflow ended as {status}: {said}")
    return {**_result_of(response, config.secrets), "workflowStatus": status} if succeeded else {}


def _result_of(response: Response, secrets: Collection[str]) -> JsonObject:
    """The status and the reply: as JSON if that is small, else the start of its text."""
    try:
        reply = json.loads(response.body)
        check_json(reply, MAX_REPLY_BYTES, MAX_REPLY_DEPTH)
    except (ValueError, RecursionError):
        text = hide(response.body.decode(errors="replace"), secrets)
        reply = clip(text, MAX_REPLY_BYTES)
        if reply != text:
            return {"status": response.status, "reply": reply, "truncated": True}
    return {"status": response.status, "reply": reply}


def _field(reply: object, *paths: str) -> str | None:
    """The first text, number or boolean at one of these paths."""
    for path in paths:
        value = _at(reply, path)
        if isinstance(value, str | int | float) and value != "":
            return well_formed(str(value))
    return None


def _at(reply: object, path: str) -> object:
    """The value at a path such as `runs.0.state`, or `_ABSENT`."""
    for key in path.split("."):
        if isinstance(reply, list):
            reply = {str(place): each for place, each in enumerate(reply)}
        reply = reply.get(key, _ABSENT) if isinstance(reply, dict) else _ABSENT
    return reply
