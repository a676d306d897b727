"""Parameter Store's low rate, on a loopback stand-in that throttles."""

import json

import pytest

from rota.core.errors import Unavailable
from rota.settings import Settings
from rota.wiring.app import App
from tests.support.web import loopback

THROTTLED = (400, {}, '{"__type": "ThrottlingException", "message": "Rate exceeded"}')


def value(text):
    return 200, {}, json.dumps({"Parameter": {"Value": text}})


@pytest.fixture
def answered(monkeypatch):
    """Gives a stack's secrets, whose reads get these replies in turn."""
    replies = []
    with loopback(lambda request: replies.pop(0)) as ssm:
        monkeypatch.setenv("AWS_ENDPOINT_URL", ssm.url)
        monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
        yield lambda *given: replies.extend(given) or App(Settings(table="t")).secrets


def test_a_throttled_read_is_tried_five_times(answered):
    secrets = answered(*[THROTTLED] * 4, value("v"), *[THROTTLED] * 5)
    assert secrets.of_user("ann", "key") == "v"
    with pytest.raises(Unavailable, match="Rate exceeded"):
        secrets.of_user("ann", "key")


def test_the_model_key_is_kept_and_a_users_secret_is_read_afresh(answered):
    secrets = answered(value("key"), value("old"), value("new"))
    assert [secrets.of_operator("model") for _ in range(3)] == ["key"] * 3
    assert [secrets.of_user("ann", "key") for _ in range(2)] == ["old", "new"]
