"""What an end user cannot reach: others' secrets, the operator's key, private addresses, mail."""

import json

import pytest

from rota import handler
from rota.adapters.secrets import SsmSecrets, path_name
from rota.core.entities.agent import ModelChoice
from rota.core.ids import Caller
from rota.ports.host import SecretMissing
from rota.ports.model import ModelError
from tests.support.mail import mail_server
from tests.support.web import loopback
from tests.support.world import World

END_USER = Caller("u-1", "u-1", is_operator=False)
ANSWER = json.dumps({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]})


@handler("blab", for_users=True)
def blab(ctx, config):
    return {"told": config["token"], "length": len(config["token"])}


def run_once(world, caller, handler_name, agent=None, **config):
    world.call("POST", "/agents", {"id": "scout", **(agent or {})}, caller=caller)
    task_config = {"scheduledType": handler_name, "schedule": "daily", **config}
    body = {"id": "a", "agentId": "scout", "taskConfig": task_config}
    world.call("POST", "/actions", body, caller=caller)
    world.tick()
    return world.call("GET", "/actions/a/runs", caller=caller)["items"][0]


def test_a_secret_reaches_the_handler_and_nothing_stored(world, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-hunter2")
    run = run_once(world, Caller(), "blab", token={"secret": "shop-token"})
    assert run["result"] == {"told": "[secret]", "length": 15}
    assert "hunter2" not in json.dumps(world.items("/export"))


@pytest.mark.parametrize(
    ("caller", "name"),
    [
        (END_USER, "SHOP_TOKEN"),
        (END_USER, "ROTA_SECRET_SHOP_TOKEN"),
        (END_USER, "theirs"),
        (Caller(), "ROTA_MODEL_KEY"),
        (Caller(), "aws-secret-access-key"),
        (Caller(), "ROTA_USER_SECRET_u-2_THEIRS"),
    ],
)
def test_the_environment_gives_each_user_only_their_own(world, monkeypatch, caller, name):
    for variable in ("SHOP_TOKEN", "ROTA_SECRET_SHOP_TOKEN", "ROTA_USER_SECRET_u-2__THEIRS"):
        monkeypatch.setenv(variable, "hunter2")
    monkeypatch.setenv("ROTA_MODEL_KEY", "hunter2")
    run = run_once(world, caller, "blab", token={"secret": name})
    assert (run["status"], "is not set" in run["error"]) == ("failed", True)


@pytest.mark.parametrize("name", ["../../operator/model-key", "/rota/x", "u-2__THEIRS", ""])
def test_a_secrets_name_cannot_be_a_path(world, name):
    config = {"scheduledType": "blab", "schedule": "daily", "token": {"secret": name}}
    assert world.refused("POST", "/actions", {"taskConfig": config})["field"] == "taskConfig.token"


def test_ssm_gives_each_user_only_their_own(aws):
    ssm = aws.client("ssm")
    secrets = SsmSecrets(ssm, f"/rota/{aws.table}")
    for path, value in [("users/auth0_7c1/key", "theirs"), ("operator/model-key", "operator's")]:
        ssm.put_parameter(Name=f"/rota/{aws.table}/{path}", Value=value, Type="SecureString")
    assert (secrets.of_user("auth0|1", "key"), secrets.of_operator("model")) == (
        "theirs",
        "operator's",
    )
    for user, name in [("auth0_7c1", "key"), ("../operator", "model-key")]:
        with pytest.raises(SecretMissing, match="create the SSM parameter"):
            secrets.of_user(user, name)
    assert path_name("../é") == "_2e_2e_2f_c3_a9"


def test_the_operators_key_goes_only_to_the_operators_endpoint():
    with loopback(lambda request: (200, {}, ANSWER)) as server:
        world = World(
            model="openai:m",
            model_url=f"{server.url}/stack",
            model_key="operator-key",
            trusted_users=(END_USER.user,),
        )
        own = {"provider": "openai", "name": "m", "url": f"{server.url}/own"}
        run_once(world, END_USER, "prompt", {"model": own}, prompt="Hello")
        run_once(world, Caller("u-2"), "prompt", prompt="Hello")
    assert [(each.path, each.headers["Authorization"]) for each in server.requests] == [
        ("/own/chat/completions", None),
        ("/stack/chat/completions", "Bearer operator-key"),
    ]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"])
def test_an_end_user_cannot_choose_a_dearer_model_at_the_operators_cost(provider):
    gateways = World(model="bedrock:cheap").app.gateways("u-1")
    with pytest.raises(ModelError, match="only the stack's own model"):
        gateways.model_for(ModelChoice(provider=provider, name="dear"))


@pytest.mark.parametrize(("stacks", "other"), [("openai", "anthropic"), ("anthropic", "openai")])
def test_the_operators_key_goes_to_no_other_provider(stacks, other):
    gateways = World(model=f"{stacks}:m", model_url="http://127.0.0.1/v1").app.gateways("default")
    with pytest.raises(ModelError, match="needs a `url` or an `api_key`"):
        gateways.model_for(ModelChoice(provider=other, name="m"))


def test_an_agents_own_budget_cannot_lift_the_users():
    with loopback(lambda request: (200, {}, ANSWER)) as server:
        world = World(model="openai:m", model_url=server.url, max_tokens_per_day=100)
        run = run_once(world, END_USER, "prompt", {"budget": {"per_day": 10**9}}, prompt="Hello")
    assert (run["status"], run["reason"], server.requests) == ("skipped", "quota", [])


def test_deployed_a_handler_reaches_no_private_address():
    with loopback(lambda request: (200, {}, "ok")) as server:
        world = World(World().store, table="deployed")
        run = run_once(world, END_USER, "webhook", url=server.url)
    assert (run["status"], server.requests) == ("failed", [])


@pytest.mark.parametrize(
    ("allowed", "sent"), [((), 0), (("@example.org",), 0), (("@example.com",), 1)]
)
def test_an_end_user_mails_only_where_the_operator_allows(allowed, sent):
    with mail_server() as server:
        world = World(mail_from="rota@example.com", smtp_url=server.url, mail_allow=allowed)
        run_once(world, END_USER, "digest", deliver={"email": "ann@example.com"})
    assert len(server.mails) == sent
