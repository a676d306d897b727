"""Signatures as the Standard Webhooks specification defines them."""

import hmac
from base64 import b64decode, b64encode
from datetime import datetime

from rota.core.ids import digest


def signing_key(secret: str) -> bytes:
    """The key within a secret, or ValueError."""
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


def webhook_headers(unique: str, body: bytes, now: datetime, secret: str | None) -> dict[str, str]:
    """The headers of a JSON webhook. Its id follows from `unique`; a secret adds the signature."""
    # A digest, since the id may not hold a full stop.
    webhook_id, timestamp = f"msg_{digest(unique)}", str(int(now.timestamp()))
    headers = {
        "Content-Type": "application/json",
        "webhook-id": webhook_id,
        "webhook-timestamp": timestamp,
    }
    if secret is not None:
        signed = f"{webhook_id}.{timestamp}.".encode() + body
        signature = hmac.digest(signing_key(secret), signed, "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
    return headers
