from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from rota.core.entities.event import BadSignature, StoredEvent, delivery_id, verify

NOW = datetime(2027, 1, 4, 9, tzinfo=UTC)
SENT = str(int(NOW.timestamp()))
BODY = '{"id": "evt_1", "event_id": "Ev1", "note": "é"}'.encode()
SECRET = "whsec_c2VjcmV0IG9mIGEgaG9vaywgbG9uZyBlbm91Z2g="
# Made from these by stripe's `generate_signature_header` and slack_sdk's `generate_signature`.
STRIPE = "t=1799053200,v1=280ce53d1b0908219e2b163ad00ed38a44a4434c91701781418333ab945658be"
SLACK = "v0=0b0b2abc67293d848649027457cdc78ffa6603a5c580ecf401354fa0ba1ada63"
STANDARD = Webhook(SECRET).sign("msg_1", NOW, BODY.decode())
SIGNED = {
    "stripe": {"stripe-signature": f"{STRIPE},v1=of-the-old-secret,v0=x"},
    "slack": {"x-slack-request-timestamp": SENT, "x-slack-signature": SLACK},
    "standard": {
        "webhook-id": "msg_1",
        "webhook-timestamp": SENT,
        "webhook-signature": f"v1,b2xk {STANDARD}",
    },
}


def test_the_example_in_githubs_docs():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    secret, headers = "It's a Secret to Everybody\n", {"x-hub-signature-256": signature}
    verify("github", secret, headers, b"Hello, World!", NOW)
    with pytest.raises(BadSignature):
        verify("github", secret, headers, b"Hello, World! ", NOW)


@pytest.mark.parametrize("scheme", SIGNED)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_signature_holds_for_five_minutes_either_way(scheme, direction):
    verify(scheme, SECRET, SIGNED[scheme], BODY, NOW + direction * timedelta(seconds=300))
    with pytest.raises(BadSignature, match="time is over"):
        verify(scheme, SECRET, SIGNED[scheme], BODY, NOW + direction * timedelta(seconds=301))


@pytest.mark.parametrize("scheme", SIGNED)
def test_any_change_to_what_was_signed_is_refused(scheme):
    headers = SIGNED[scheme]
    changed = [headers | {name: value} for name in headers for value in ("", "é\udc80", "t=,v1=")]
    changed.append({k: v.replace(SENT, str(int(SENT) + 1)) for k, v in headers.items()})
    tries = [(SECRET, each, BODY) for each in ({}, *changed)]
    for secret, given, body in [*tries, ("b3RoZXI=", headers, BODY), (SECRET, headers, b"{}")]:
        with pytest.raises(BadSignature):
            verify(scheme, secret, given, body, NOW)


@pytest.mark.parametrize("scheme", ["github", *SIGNED])
def test_a_blank_secret_verifies_nothing(scheme):
    with pytest.raises(ValueError, match=r"empty|base64"):
        verify(scheme, " ", {}, BODY, NOW)


def test_each_sender_names_a_delivery_in_its_own_way():
    body = {"id": "evt_1", "event_id": "Ev1"}
    named = [delivery_id(scheme, headers, body) for scheme, headers in SIGNED.items()]
    assert named == ["evt_1", "Ev1", "msg_1"]
    assert delivery_id("slack", SIGNED["slack"], {"command": "/go"}) == SLACK
    assert delivery_id("none", {}, body) is None


def test_an_event_keeps_no_header_that_is_a_credential():
    harmless = dict.fromkeys(("content-type", "idempotency-key", "x-event-key", "user-agent"), "a")
    private = dict.fromkeys(
        (
            *("authorization", "cookie", "x-api-key", "x-gitlab-token", "x-functions-key"),
            *("cf-access-jwt-assertion", "x-amzn-oidc-data", "x-shopify-hmac-sha256"),
            *("ocp-apim-subscription-key", "x-api_key", "x-session-id", "x-amz-credential"),
        ),
        "a",
    )
    headers = harmless | private | {"x-original-uri": "/hooks/cmV2aWV3.5f2c"}
    event = StoredEvent.of("1", headers, b"", datetime(2027, 1, 4, tzinfo=UTC))
    assert event.headers == harmless
