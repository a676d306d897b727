"""An action learns what it lacks when it is defined, and not at its first run."""

import json
from pathlib import Path

import pytest

from rota.core.ids import Caller
from tests.support.cli import own_folder, rota
from tests.support.world import World

__all__ = ["own_folder"]

ARN = "arn:aws:lambda:eu-west-1:123456789012:function:report"
PAGE = "https://example.com/page"
STACKS = {"model": "openai:mine", "model_url": PAGE}
MAIL = {"mail_from": "rota@example.com", "smtp_url": "smtp://localhost"}
PROMPT = {"scheduledType": "prompt", "prompt": "Hi"}
OWN_KEY = {"provider": "openai", "name": "gpt-4o", "api_key": {"secret": "unset-key"}}


def warnings(task, agent=None, action=None, user="default", **settings):
    world, caller = World(World().store, **settings), Caller(user)
    world.call("POST", "/agents", {"id": "s", "goal": "News", **(agent or {})}, caller=caller)
    body = {"agentId": "s", "taskConfig": {"schedule": "daily", **task}, **(action or {})}
    return world.call("POST", "/actions", body, caller=caller)["warnings"]


@pytest.mark.parametrize(
    ("task", "given", "told", "mend"),
    [
        (PROMPT, {}, "no model is set", STACKS),
        ({"scheduledType": "agent", "task": "Go"}, {}, "no model is set", STACKS),
        ({"scheduledType": "watch", "url": PAGE, "Ask": "Why?"}, {}, "no model is set", STACKS),
        ({"scheduledType": "echo"}, {"action": {"expect": {"ask": "Good?"}}}, "no model", STACKS),
        (
            PROMPT,
            {"agent": {"model": {"provider": "openai", "name": "gpt-4o"}}},
            "needs a `url` or an `api_key`",
            STACKS,
        ),
        (
            PROMPT,
            {"agent": {"budget": {"usdPerDay": 1}}, **STACKS},
            "needs the model's `price`",
            {"model_price": (1, 2)},
        ),
        ({"scheduledType": "command", "run": "true"}, {}, "are off", {"allow_commands": True}),
        (
            {"scheduledType": "command", "run": "true"},
            {"user": "ann", "allow_commands": True},
            "ROTA_TRUSTED_USERS",
            {"trusted_users": ("ann",)},
        ),
        ({"scheduledType": "lambda", "arn": ARN}, {}, "not allowed", {"allow_targets": (ARN,)}),
        (
            {"scheduledType": "discovery"},
            {"agent": {"sources": "feed.xml"}, "table": "deployed"},
            "feed.xml is a file",
            {"table": None},
        ),
        (
            {"scheduledType": "digest", "deliver": {"email": "a@example.com"}},
            {},
            "not set up",
            MAIL,
        ),
        (
            {"scheduledType": "cleanup"},
            {"agent": {"notify": {"email": "a@example.com"}}, "user": "ann", **MAIL},
            "ROTA_MAIL_ALLOW",
            {"mail_allow": ("@example.com",)},
        ),
    ],
)
def test_a_lack_is_named_until_it_is_mended(task, given, told, mend):
    (warning,) = warnings(task, **given)
    assert told in warning
    assert warnings(task, **given | mend) == []


@pytest.mark.parametrize(
    ("task", "given"),
    [
        (PROMPT, {"agent": {"model": OWN_KEY}}),
        ({"scheduledType": "webhook", "url": {"secret": "unset-key"}}, {}),
        ({"scheduledType": "echo"}, {"action": {"notify": {"slack": {"secret": "unset-key"}}}}),
    ],
)
def test_a_secret_is_looked_for_where_it_can_be_read(task, given, monkeypatch):
    monkeypatch.setattr("rota.adapters.aws.clients.client", lambda *_: pytest.fail("asked AWS"))
    (warning,) = warnings(task, **given)
    assert "rota secrets put unset-key" in warning
    assert warnings(task, **given, table="deployed") == []
    monkeypatch.setenv("UNSET_KEY", PAGE)
    assert warnings(task, **given) == []


@pytest.mark.parametrize("command", ["validate", "apply"])
def test_a_folder_is_told_too(command):
    action = {"kind": "action", "id": "a", "type": "command", "schedule": "daily"}
    Path("a.yaml").write_text(json.dumps(action | {"config": {"run": "true"}}))
    assert "action a is not ready: commands are off" in rota(command, ".").err
