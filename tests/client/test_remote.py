import json
from pathlib import Path

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.session import Session

from rota.client.remote import MAX_TRIES, region_of
from tests.support.cli import action, create, own_folder, rota
from tests.support.web import loopback

__all__ = ["own_folder"]

EMPTY = (200, {}, '{"items": [], "next": null}')


def error(status, code):
    return status, {}, json.dumps({"error": {"code": code, "message": code}})


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("rota.client.remote.FIRST_PAUSE_SECONDS", 0)


@pytest.mark.parametrize(
    ("command", "reply", "tries"),
    [
        (["list"], error(503, "unavailable"), MAX_TRIES),
        (["list"], (None, {}, b""), MAX_TRIES),
        (["list"], error(500, "internal"), 1),
        (["list"], (200, {}, "<html>"), 1),
        (["list"], (200, {}, "{}"), 1),
        (["pause", "a"], (429, {}, '{"message": "Too Many Requests"}'), MAX_TRIES),
        (["pause", "a"], error(429, "quota_exceeded"), 1),
        (["pause", "a"], (None, {}, b""), 1),
        (["pause", "a", "b"], error(503, "unavailable"), 1),
        (["trigger", "a"], error(503, "unavailable"), MAX_TRIES),
    ],
)
def test_only_what_is_safe_is_sent_again_and_unchanged(command, reply, tries):
    with loopback(lambda request: reply) as api:
        assert rota(*command, "--url", api.url, status=1).err
    assert len(api.requests) == tries
    assert len({request.body for request in api.requests}) == 1


def test_each_trigger_has_a_key_of_its_own():
    with loopback(lambda request: error(404, "action_not_found")) as api:
        for _ in range(2):
            rota("trigger", "a", "--url", api.url, status=1)
    assert len({request.json()["idempotencyKey"] for request in api.requests}) == 2


def test_a_create_with_no_id_is_not_sent_again():
    with loopback(lambda request: error(503, "unavailable")) as api:
        row = {"taskConfig": action("a")["taskConfig"]}
        assert "1 not tried" in create(row, row, options=["--url", api.url], status=1).out
    assert len(api.requests) == 1


def test_a_token_does_not_follow_a_redirect():
    with (
        loopback(lambda request: EMPTY) as other,
        loopback(lambda request: (307, {"Location": other.url}, "")) as api,
    ):
        assert other.url in rota("list", "--url", api.url, "--token", "t", status=1).err
    assert api.requests[0].headers["Authorization"] == "Bearer t"
    assert other.requests == []


@pytest.mark.parametrize("user", ["u-1", "zoë"])
def test_the_signature_covers_the_request_as_it_arrives(user):
    with loopback(lambda request: error(404, "action_not_found")) as api:
        options = ("--url", f"{api.url}/prod/", "--region", "eu-west-1", "--user", user)
        rota("why", "a@b", "--at", "2027-01-04 09:00+01:00", *options, status=1)
    (sent,) = api.requests
    assert sent.path.startswith("/prod/actions/a%40b/why?")
    scope, names, signature = sent.headers["Authorization"].split(", ")
    assert scope.endswith("/eu-west-1/execute-api/aws4_request")
    signed = names.removeprefix("SignedHeaders=").split(";")
    headers = {name: sent.headers[name].encode("latin-1").decode() for name in signed}
    assert headers["x-rota-user"] == user
    request = AWSRequest(sent.method, api.url + sent.path, headers, sent.body)
    request.context["timestamp"] = sent.headers["X-Amz-Date"]
    auth = SigV4Auth(Session().get_credentials(), "execute-api", "eu-west-1")
    text = auth.string_to_sign(request, auth.canonical_request(request))
    assert signature == f"Signature={auth.signature(text, request)}"


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("abc.execute-api.eu-west-1.amazonaws.com", "eu-west-1"),
        ("abc.execute-api.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("abc.execute-api.eu-west-1.amazonaws.com.example.com", None),
        ("rota.example.com", None),
    ],
)
def test_only_api_gateway_hosts_name_a_region(host, region):
    assert region_of(host) == region


@pytest.mark.parametrize(("remaining", "status"), [([2, 1, 0], 0), ([2, 2], 1)])
def test_apply_goes_on_for_as_long_as_it_gains(remaining, status):
    Path("a.yaml").write_text("{kind: action, id: a, type: theirs, schedule: daily}")
    change = {"kind": "action", "id": "a", "change": "create", "file": None, "fields": []}
    step = {"project": None, "dryRun": False, "changes": [change], "unchanged": 0, "warnings": []}
    steps = (step | {"remaining": n} for n in remaining)
    with loopback(lambda request: (200, {}, json.dumps(next(steps)))) as api:
        ran = rota("apply", ".", "--json", "--url", api.url, status=status)
    assert len(api.requests) == len(remaining)
    assert api.url in ran.err
    if status == 0:
        assert (len(ran.json["changes"]), ran.json["remaining"]) == (3, 0)
