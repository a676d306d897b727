"""Ids on their way through a URL: each reaches its own data, and nobody else's."""

import json
from types import SimpleNamespace
from urllib.parse import quote, unquote

import pytest
import urllib3

from rota import ApiError, Client
from rota.functions import api, invocation

TOKEN = {"Authorization": "Bearer t"}
# Most of these are what another becomes when it is decoded, cut short or tidied.
USERS = [
    *("a@b", "a%40b", "a%2540b", "a b", "a+b", "a%20b", "a%2Bb", "100%", "a#b", "é", "%C3%A9"),
    *("a", "a/", "/a", "a/b", "a%2Fb", "a//b", "a/limits", "limits", "a?b", "-", "\ufffd"),
]


@pytest.fixture
def function(world, monkeypatch):
    """The API function on the test's world, given a path as API Gateway hands it over."""
    monkeypatch.setenv("ROTA_TABLE", "unused")
    monkeypatch.setattr(invocation, "app", lambda settings: world.app)

    def send(method, raw_path, body=None, stage="$default", **query):
        event = {
            "rawPath": raw_path,
            "queryStringParameters": query,
            "requestContext": {"stage": stage, "http": {"method": method}},
            "body": body and json.dumps(body),
        }
        reply = api.handler(event, None)
        return reply["statusCode"], json.loads(reply["body"])

    return send


@pytest.fixture(params=["in process", "rota serve", "API Gateway", "API Gateway, by query"])
def to_user(request, world, serve, function):
    """Sends a request about a user, whose id is encoded once as every client does it."""

    def send(method, user, tail="", body=None):
        path = f"/users/{quote(user, safe='')}{tail}"
        match request.param:
            case "in process":
                return world.request(method, path, body)
            case "rota serve":
                reply = urllib3.request(method, url + path, json=body, headers=TOKEN)
                return reply.status, reply.json()
            case "API Gateway":
                return function(method, unquote(path), body)
        return function(method, f"/users/-{tail}", body, id=user)

    url = serve(world).url
    return send


def test_each_user_is_reached_by_their_own_id_alone(world, to_user):
    for n, user in enumerate(USERS):
        assert to_user("PUT", user, "/limits", {"maxActions": n})[0] == 200
    for n, user in enumerate(USERS):
        assert world.call("GET", "/limits", userId=user)["maxActions"] == n
        assert to_user("GET", user, "/limits")[1]["maxActions"] == n
    left = set(USERS)
    for user in reversed(USERS):
        assert to_user("DELETE", user) == (200, {"id": user, "deleted": True})
        assert to_user("DELETE", user)[0] == 404
        left.remove(user)
        assert {each["id"] for each in world.items("/users")} == left


def test_the_function_decodes_no_other_id_a_second_time(world, function):
    world.create("a@b")
    assert function("DELETE", "/actions/a%40b")[1]["error"]["code"] == "action_not_found"
    assert function("DELETE", "/actions/a@b")[0] == 200


def test_the_client_reaches_no_other_id_through_a_gateway_that_cuts_and_decodes_twice(
    world, function
):
    def send(request):
        raw_path = unquote(unquote(request.path).partition("?")[0])
        body = json.loads(request.body or "{}")
        status, reply = function(request.method, raw_path, body, **request.query)
        return status, json.dumps(reply)

    rota, users = Client.over(SimpleNamespace(send=send, target="")), [*USERS, ".", ".."]
    for n, user in enumerate(users):
        rota.users.replace_limits(user, max_actions=n)
    for n, user in enumerate(users):
        assert rota.users.limits(user).max_actions == n
        assert rota.users.delete(user).id == user
    world.create("a@b")
    for other in ("a%40b", "a@b/", "a@b?", "a@b/backfill"):
        with pytest.raises(ApiError) as refusal:
            rota.actions.delete(other)
        assert refusal.value.code == "action_not_found"


def test_the_function_takes_a_stage_and_a_last_slash(function):
    assert function("GET", "/prod/actions/", stage="prod")[0] == 200
    assert function("GET", "/users/a/limits/")[0] == 200
    assert [function("PUT", path)[0] for path in ("/actions", "/none")] == [405, 404]


def test_an_id_in_the_query_stands_only_for_a_dash(world):
    world.call("PUT", "/users/a/limits", {"maxActions": 1})
    assert world.refused("DELETE", "/users/b", id="a")["field"] == "id"


@pytest.mark.parametrize("path", ["/users/%ff/limits", "/limits?userId=%ff"])
def test_bytes_that_are_no_text_name_no_user(world, serve, path):
    assert urllib3.request("GET", serve(world).url + path, headers=TOKEN).status in (400, 404)
