"""What a `webhook` action may be told."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from rota.core.values import Duration, Model, between, matching
from rota.delivery.exchange import is_web_url
from rota.delivery.markdown import MAX_URL_CHARACTERS
from rota.delivery.signing import signing_key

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


def fill(template: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template)


def status_word(value: object) -> str:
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
    return [status_word(each) if isinstance(each, str | int) else each for each in listed]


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
        return fill(self.url, {"id": action_id})

    @property
    def secrets(self) -> set[str]:
        """What to strike from a receiver's words. A token may be echoed without its `Bearer`."""
        values = [*self.headers.values(), self.signing_secret or ""]
        return {*values, *(value.rpartition(" ")[2] for value in values)}
