"""A hook, the events that it takes in, and how their senders sign and name each delivery.

Every scheme uses HMAC with SHA-256.
"""

import hmac
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs

from pydantic import ConfigDict, Field, model_validator

from rota.core.errors import Problem, RotaError
from rota.core.expressions import Expression
from rota.core.limits import KB
from rota.core.payloads import check_json, size_of, to_json
from rota.core.text import well_formed
from rota.core.values import (
    AnyCase,
    Duration,
    Model,
    NestedProblems,
    NoFlag,
    TextOrSecret,
    Time,
    between,
)

# With its headers, and even as base64, an event fits in one item.
MAX_EVENT_BYTES = 256 * KB
MAX_HEADER_BYTES = 8 * KB
MAX_EVENT_DEPTH = 100
MAX_EVENTS_A_RUN = 100
MAX_GIVEN_EVENTS = 20
MAX_WAITING_EVENTS = 2000

Scheme = Literal["github", "stripe", "slack", "standard", "none"]

# A header with one of these in its name would let its reader pose as the sender, or as the user
# whom a proxy has let in.
_PRIVATE = re.compile(
    "auth|cookie|session|signature|hmac|token|jwt|oidc|secret|passw|credential"
    "|(?<!idempotency-)(?<!event-)key"
)
_FORM = "application/x-www-form-urlencoded"
_LATIN = re.compile(r"(?i)charset=.?(iso-8859-1|latin-?1|windows-1252)\b")

# As Stripe's, Slack's and Standard Webhooks' own libraries have it.
MAX_AGE_SECONDS = 300

_ID_HEADERS = {
    "github": ("x-github-delivery",),
    "standard": ("webhook-id",),
    # A copy of a signed request has its signature.
    "stripe": ("stripe-signature",),
    "slack": ("x-slack-signature",),
    "none": ("idempotency-key", "webhook-id", "x-github-delivery"),
}
_ID_FIELDS = {"stripe": "id", "slack": "event_id"}


class Hook(Model):
    verify: Annotated[Scheme, AnyCase] = Field(
        "none", description="Whose signature to check. With none, the URL is the only secret."
    )
    secret: TextOrSecret | None = Field(None, description="What the sender signs with.")
    only_if: Expression | None = Field(None, description="An expression on the body.")
    debounce: Annotated[Duration, between(timedelta(0), timedelta(days=1))] = Field(
        timedelta(0), description="Wait until no event has come for this long."
    )
    max_events: Annotated[int, Field(ge=1, le=MAX_EVENTS_A_RUN), NoFlag] = Field(
        MAX_EVENTS_A_RUN, description="The most that one run takes."
    )

    @model_validator(mode="after")
    def _can_verify(self) -> Self:
        if self.secret is None and self.verify != "none":
            raise NestedProblems(Problem(("secret",), f"is required by verify: {self.verify}"))
        if self.secret is not None and self.verify == "none":
            message = "should say how the secret signs: github, stripe, slack or standard"
            raise NestedProblems(Problem(("verify",), message))
        return self


class Event(Model):
    """What was sent to an action's hook. It is a stranger's data, never an instruction."""

    id: str = Field(description="The sender's id for the delivery, if it gave one.")
    body: Any = Field(description="JSON or a form, decoded; or else text.")
    headers: dict[str, str] = Field(description="By name in lower case, less any credentials.")
    received_at: Time


@dataclass(frozen=True, kw_only=True)
class StoredEvent:
    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    # These sort in the order of arrival.
    id: str
    received_at: datetime
    delivery_id: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    size: int = 0
    is_filtered: bool = False
    # Set once the run that took it has ended.
    run_id: str | None = None

    @classmethod
    def of(cls, id: str, headers: Mapping[str, str], body: bytes, now: datetime) -> Self:
        return cls(id=id, received_at=now, headers=_kept(headers), body=body, size=len(body))

    @classmethod
    def given(cls, id: str, body: object, now: datetime) -> Self:
        """As a trigger or a test gives one: by its body alone, or whole."""
        if isinstance(body, Event):
            made = cls.given(id, body.body, body.received_at)
            return replace(made, delivery_id=body.id, headers=made.headers | body.headers)
        if isinstance(body, str):
            return cls.of(id, {}, body.encode(), now)
        return cls.of(id, {"content-type": "application/json"}, to_json(body).encode(), now)

    @property
    def text(self) -> str:
        is_latin = _LATIN.search(self.headers.get("content-type", ""))
        return self.body.decode("cp1252" if is_latin else "utf-8-sig", errors="replace")

    def event(self) -> Event:
        return Event(
            id=self.delivery_id or self.id,
            body=_decoded(self.text, self.headers),
            headers=self.headers,
            received_at=self.received_at,
        )


def _kept(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that fit, the shortest first."""
    kept, room = {}, MAX_HEADER_BYTES
    pairs = ((well_formed(name), well_formed(value)) for name, value in headers.items())
    for name, value in sorted(pairs, key=size_of):
        # A proxy may pass on the hook's own URL, which can be its only secret.
        is_private = _PRIVATE.search(name) or "/hooks/" in value
        if not is_private and (room := room - size_of((name, value))) > 0:
            kept[name] = value
    return kept


def _decoded(text: str, headers: Mapping[str, str]) -> Any:
    kind = headers.get("content-type", "").lower()
    # curl calls whatever it sends a form.
    if "json" in kind or text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            check_json(value := json.loads(text), 8 * MAX_EVENT_BYTES, MAX_EVENT_DEPTH)
            return value
    elif kind.startswith(_FORM) and "=" in text:
        form = parse_qs(text, keep_blank_values=True)
        # By default, GitHub wraps its JSON in a form.
        if "x-github-event" in headers and form.keys() == {"payload"}:
            return _decoded(form["payload"][0], {})
        return {name: values if values[1:] else values[0] for name, values in form.items()}
    return text


def first_batch(waiting: Iterable[StoredEvent], most: int) -> list[StoredEvent]:
    """Those that one run takes: together, no more bytes than one event may have."""
    batch, room = [], MAX_EVENT_BYTES
    for event in waiting:
        if (room := room - event.size) < 0:
            break
        batch.append(event)
        if len(batch) == most:
            break
    return batch


@dataclass(frozen=True, kw_only=True)
class Inbox:
    """An action's promise to check for waiting events, which are items of their own."""

    look_at: datetime
    # While this is set, two more checks are owed, so an event that arrives need change nothing.
    is_rung: bool = False
    # By ended run, the events that the next check moves into the history.
    done: dict[str, tuple[str, ...]] = field(default_factory=dict)
    skips_in_a_row: int = 0
    # Lowered when a run's budget could not hold its events.
    most: int = MAX_EVENTS_A_RUN


class BadSignature(RotaError):
    code = "bad_signature"


def signing_key(secret: str) -> bytes:
    """The key within a secret of Standard Webhooks, or ValueError."""
    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError(
            "should be whsec_ and then base64; make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def standard_signature(secret: str, webhook_id: str, timestamp: str, body: bytes) -> str:
    signed = _bytes(f"{webhook_id}.{timestamp}.") + body
    return f"v1,{b64encode(hmac.digest(signing_key(secret), signed, 'sha256')).decode()}"


def verify(
    scheme: str, secret: str, headers: Mapping[str, str], body: bytes, now: datetime
) -> None:
    """Raise `BadSignature`; or ValueError, if the secret cannot be one of that scheme."""

    def mac(prefix: str) -> str:
        if not secret.strip():
            raise ValueError("is empty")
        return hmac.digest(_bytes(secret.strip()), _bytes(prefix) + body, "sha256").hex()

    # While a secret is being replaced, Stripe and Standard Webhooks sign with both.
    if scheme == "github":
        timestamp = None
        given, expected = [headers.get("x-hub-signature-256", "")], f"sha256={mac('')}"
    elif scheme == "slack":
        timestamp = headers.get("x-slack-request-timestamp", "")
        given, expected = [headers.get("x-slack-signature", "")], f"v0={mac(f'v0:{timestamp}:')}"
    elif scheme == "stripe":
        given = [part.strip() for part in headers.get("stripe-signature", "").split(",")]
        timestamp = next((part[2:] for part in given if part.startswith("t=")), "")
        expected = f"v1={mac(f'{timestamp}.')}"
    else:
        timestamp = headers.get("webhook-timestamp", "")
        given = headers.get("webhook-signature", "").split() if headers.get("webhook-id") else []
        expected = standard_signature(secret, headers.get("webhook-id", ""), timestamp, body)
    if not any(is_same(each, expected) for each in given):
        raise BadSignature(f"the {scheme} signature is missing, or is not of this body and secret")
    if timestamp is not None:
        sent_at = int(timestamp) if re.fullmatch("[0-9]{1,12}", timestamp) else 0
        if abs(now.timestamp() - sent_at) > MAX_AGE_SECONDS:
            raise BadSignature(f"the signature's time is over {MAX_AGE_SECONDS} seconds from now")


def delivery_id(scheme: str, headers: Mapping[str, str], body: object) -> str | None:
    """What stays the same when the sender tries again."""
    inside = body.get(_ID_FIELDS.get(scheme)) if isinstance(body, dict) else None
    named = (inside, *map(headers.get, _ID_HEADERS[scheme]))
    return next((each for each in named if each and isinstance(each, str)), None)


def is_same(given: str, expected: str) -> bool:
    """In constant time."""
    return hmac.compare_digest(_bytes(given), _bytes(expected))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
