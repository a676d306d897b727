import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from rota.core.errors import Invalid
from rota.core.payloads import check_json
from rota.durable.endings import Fail, TryAgain
from rota.sdk.context import runtime_of
from rota.sdk.registry import find
from rota.testing import context
from tests.support.web import loopback

SECRET = "whsec_" + "c2VjcmV0" * 4
WEBHOOK = find("webhook")


def run(ctx=None, **config):
    ctx = ctx or context()
    return WEBHOOK.function(ctx, runtime_of(ctx), WEBHOOK.read_config(config))


def answering(status=200, body="", headers=None):
    return loopback(lambda _: (status, headers or {}, body))


def test_the_post_says_which_run_it_is():
    ctx = context(action_id="team:etl@1", input={"snake_key": "é"})
    with answering(201, '{"run_id": 7}') as engine:
        result = run(ctx, url=engine.url + "/flows/{id}/run", headers={"X-Key": "k\n", "X-V": 2})
    [request] = engine.requests
    assert result == {"status": 201, "reply": {"run_id": 7}}
    assert (request.method, request.path) == ("POST", "/flows/team%3Aetl%401/run")
    assert request.json() == {
        "idempotencyKey": ctx.idempotency_key,
        "actionId": "team:etl@1",
        "runId": ctx.run_id,
        "slot": "2027-01-04T09:00:00Z",
        "trigger": "schedule",
        "input": {"snake_key": "é"},
    }
    assert request.headers["Idempotency-Key"] == ctx.idempotency_key
    assert (request.headers["X-Key"], request.headers["X-V"]) == ("k", "2")
    assert "webhook-signature" not in request.headers


@pytest.mark.parametrize("key", ["signing_secret", "signingSecret"])
def test_every_attempt_verifies_and_has_the_same_id_and_body(key):
    now = datetime.now(UTC)
    with answering() as engine:
        for attempt, run_id in [(1, "a"), (2, "a"), (1, "b")]:
            ctx = context(slot=now, attempt=attempt, run_id=run_id, input={"é": 1})
            runtime_of(ctx).host.clock.sleep(attempt * 30)
            run(ctx, url=engine.url, **{key: SECRET})
    first, retry, other = engine.requests
    for request in engine.requests:
        assert Webhook(SECRET).verify(request.body, dict(request.headers))["input"] == {"é": 1}
    assert first.headers["webhook-id"] == retry.headers["webhook-id"] != other.headers["webhook-id"]
    assert first.headers["webhook-timestamp"] != retry.headers["webhook-timestamp"]
    assert first.body == retry.body


@pytest.mark.parametrize(
    ("status", "header", "after"),
    [
        (429, "120", 120),
        (503, "Mon, 04 Jan 2027 09:01:30 GMT", 90),
        (503, "Mon, 04 Jan 2021 09:00:00 GMT", 0),
        (500, "9" * 400, 3600),
        (502, "nan", None),
        (408, "", None),
    ],
)
def test_a_busy_engine_is_tried_again_when_it_asks(status, header, after):
    busy = answering(status, headers={"Retry-After": header})
    with busy as engine, pytest.raises(TryAgain, match=f"HTTP {status}") as caught:
        run(url=engine.url)
    assert caught.value.after == after


def test_a_dropped_connection_is_tried_again():
    with answering(None) as engine, pytest.raises(TryAgain):
        run(url=engine.url)


def test_a_refusal_fails_with_a_short_excerpt_free_of_secrets():
    refusing = answering(401, "bad\x1b\ntoken tok-123 " + "x" * 5000)
    with refusing as engine, pytest.raises(Fail, match=r"401: bad token \[secret\] x{170,190}…$"):
        run(url=engine.url, headers={"Authorization": "Bearer tok-123"})


@pytest.mark.parametrize("status", [301, 302, 307])
def test_no_redirect_is_followed(status):
    moved = answering(status, headers={"Location": "/new"})
    with moved as engine, pytest.raises(Fail, match="redirects are not followed"):
        run(url=engine.url)
    assert len(engine.requests) == 1


@pytest.mark.parametrize(
    "body",
    [json.dumps({"a": "é" * 9000}), "[" * 9000, "[" * 40 + "]" * 40, "NaN", r'"\ud800"', b"\xff"],
    ids=["large", "endless", "deep", "nan", "surrogate", "binary"],
)
def test_any_reply_gives_a_small_result_that_can_be_stored(body):
    with answering(body=body) as engine:
        result = run(url=engine.url)
    check_json(result, 4200)
    assert isinstance(result["reply"], str)
    assert result.get("truncated", False) == (len(body) > 4096)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"url": "ftp://a.example"}, "url: should be an http"),
        ({"url": "http://a.example:port"}, "url: should be an http"),
        ({"url": "http://a.example/{name}"}, "url: can hold only"),
        ({"url": "http://a.example/{id"}, "url: has a brace"),
        ({"headers": {"A": "b\r\nC: d"}}, "headers.A: should be one line"),
        ({"headers": {"A: b": "c"}}, "not a header's name"),
        ({"headers": {"Webhook-Id": "c"}}, "set by Rota"),
        ({"headers": {"a": "1", "A": "2"}}, "given twice"),
        ({"signing_secret": "not base64!"}, "signing_secret: should be whsec_"),
        ({"signing_secret": ""}, "signing_secret: should be whsec_"),
        ({"secret": SECRET}, "secret: unknown key"),
        ({"poll": {"max_wait": "8d"}}, "poll.max_wait: should be from"),
        ({"poll": {"sucess": "ok"}}, "did you mean 'success'"),
    ],
)
def test_a_bad_config_names_its_field(config, problem):
    with pytest.raises(Invalid, match=problem):
        WEBHOOK.check_config({"url": "https://a.example", **config})


def test_secrets_may_stand_for_urls_headers_and_the_key():
    ref = {"secret": "name"}
    config = {
        "url": ref,
        "signingSecret": ref,
        "headers": {"Authorization": ref},
        "poll": {"url": ref},
    }
    assert WEBHOOK.check_config(config) == config
