"""How the senders of webhooks sign them, and name each delivery. All use HMAC with SHA-256."""

import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import datetime

from rota.core.errors import RotaError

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
