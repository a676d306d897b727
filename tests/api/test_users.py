"""Who may reach what, on every route, and deleting a user."""

import json
from datetime import timedelta
from urllib.parse import quote, unquote

import pytest

from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.api import routes
from rota.core.errors import AccessDenied
from rota.core.ids import Caller
from rota.functions import api
from rota.operations import users
from tests.support.world import World

SUBJECTS = ["auth0|1", "ann+x@example.com", "a#b", "a%23b", "a/b", "~", "é日本", "a b"]
BODIES = {
    "review_draft": {"score": 5},
    "start_backfill": {"from": "2027-01-01", "to": "2027-01-02"},
}


def token(subject):
    return Caller(user=subject, name=subject, is_operator=False)


def check_isolation(send, ids):
    """`send` is a stranger's way to make a request; `ids` are the owner's."""
    # That one would make the stranger a secret of their own.
    for route in (each for each in routes.ALL if routes.ALL[each].__name__ != "put_secret"):
        path = route.path.format(**{name: quote(each, safe="") for name, each in ids.items()})
        status, reply = send(route.method, path, BODIES.get(routes.ALL[route].__name__))
        if route.pattern.groupindex and not (route.for_operators and "pool" in route.path):
            assert status == 404, (route.path, reply)
        elif route.for_operators:
            assert status == 403, route.path
        elif route.path != "/openapi.json":
            assert "scout" not in json.dumps(reply), route.path
            assert not reply.get("items"), route.path


@pytest.fixture
def gateway(aws, monkeypatch):
    """A request through the Lambda function, on the table of `aws`."""
    for name, value in aws.env.items():
        monkeypatch.setenv(name, value)

    def send(authorizer, method, path, body=None):
        event = {
            "version": "2.0",
            "rawPath": unquote(path),
            "requestContext": {
                "stage": "$default",
                "http": {"method": method, "path": path},
                "authorizer": authorizer,
            },
            "body": body and json.dumps(body),
        }
        reply = api.handler(event, None)
        return reply["statusCode"], json.loads(reply["body"])

    return send


def jwt(subject):
    return {"jwt": {"claims": {"sub": subject}}}


@pytest.mark.parametrize(
    ("owner", "stranger"), [("a#b", "a"), ("a#b", "a%23b"), ("~", "%7E"), ("Ann", "ann")]
)
def test_a_token_reaches_nothing_of_anothers(world, furnish, owner, stranger):
    ids = furnish(world, owner)
    before = world.items("/export")
    check_isolation(lambda *request: world.request(*request, caller=token(stranger)), ids)
    assert world.items("/export") == before


def test_a_token_reaches_nothing_of_anothers_through_lambda(aws, gateway, furnish):
    world = World(DynamoDbStore(aws.client("dynamodb"), aws.table))
    ids = furnish(world, "auth0|1")
    check_isolation(lambda *request: gateway(jwt("auth0|2"), *request), ids)
    assert gateway(jwt("auth0|1"), "GET", "/actions/find")[0] == 200


def test_any_subject_is_a_user_whom_an_operator_can_name(gateway):
    operator = {"iam": {"userArn": "arn:aws:iam::1:user/dana"}}
    for subject in SUBJECTS:
        assert gateway(jwt(subject), "POST", "/agents", {"id": "a:b@c"})[0] == 201
        assert gateway(jwt(subject), "GET", "/agents/a%3Ab%40c")[0] == 200
    assert {user["id"] for user in gateway(operator, "GET", "/users")[1]["items"]} == {*SUBJECTS}
    for subject in SUBJECTS:
        reply = gateway(operator, "DELETE", f"/users/{quote(subject, safe='')}")
        assert reply == (200, {"id": subject, "deleted": True})
    assert [gateway(operator, "PUT", path)[0] for path in ("/actions", "/none")] == [405, 404]


@pytest.mark.parametrize(
    "authorizer", [jwt(None), jwt(""), jwt("default"), jwt("a\n"), {"jwt": {}}, {"lambda": {}}]
)
def test_a_caller_who_is_no_one_is_refused(authorizer):
    with pytest.raises(AccessDenied):
        api.caller_of(authorizer)


def test_a_token_can_name_no_other_user_and_lift_no_limit(world):
    ann = token("ann")
    ways = [{"headers": {"x-rota-user": "bo"}}, {"userId": "bo"}]
    ways += [{"body": {key: "bo"}} for key in ("userId", "_userId", "user_id")]
    # That one would make the stranger a secret of their own.
    for route in (each for each in routes.ALL if routes.ALL[each].__name__ != "put_secret"):
        path = route.path.format(**dict.fromkeys(route.pattern.groupindex, "ann"))
        for way in ways:
            assert world.request(route.method, path, caller=ann, **way)[0] == 403, route.path
    world.call("PUT", "/users/ann/limits", {"maxActions": 0})
    assert world.request("PUT", "/users/ann/limits", {}, caller=ann)[0] == 403
    action = {"kind": "action", "id": "a", "type": "echo", "schedule": "daily"}
    manifest = {"project": "p", "quota": {"maxActions": 9}}
    manifest["documents"] = [{"file": "a.yaml", "document": action}]
    assert world.refused("POST", "/apply", manifest, caller=ann)["code"] == "quota_exceeded"


def test_deleting_a_user_leaves_nothing_and_touches_no_one_else(any_world, furnish):
    any_world.create("fail", "daily", config={"raise": "no"}, body={"userId": "a"})
    any_world.tick()
    before = any_world.dump()
    ids, theirs = furnish(any_world, "a#b"), {"userId": "a#b"}
    any_world.call("PUT", "/users/a%23b/limits", {"maxActions": 9, "maxRunsPerDay": 9})
    any_world.call("POST", f"/agents/scout/drafts/{ids['draft_id']}/review", {"score": 9}, **theirs)
    any_world.call("POST", "/actions/sum/trigger", {"idempotencyKey": "k"}, **theirs)
    any_world.tick()
    any_world.call("DELETE", "/actions/fail", **theirs)
    assert [run["userId"] for run in any_world.items("/failures")] == ["a#b", "a"]
    assert any_world.call("DELETE", "/users/a%23b")["deleted"]
    after = any_world.dump()
    for items in (before, after):
        del items["executor", "cursor"]
    assert {key: item for key, item in after.items() if key[0] != "pools"} == before


@pytest.mark.parametrize(("since", "waits"), [("1s", True), ("1m", False)])
def test_a_deletion_waits_for_the_handler_of_an_action_just_deleted(any_world, since, waits):
    any_world.create()
    any_world.call("DELETE", "/actions/a")
    any_world.advance(since)
    before = any_world.clock.now()
    assert any_world.call("DELETE", "/users/default")["deleted"]
    assert (any_world.clock.now() > before) == waits


def test_a_long_deletion_goes_on_in_steps(world, furnish, monkeypatch):
    furnish(world, "ann")
    commit = world.store.commit
    monkeypatch.setattr(users, "REQUEST_BUDGET", timedelta(seconds=1))
    monkeypatch.setattr(world.store, "commit", lambda writes: world.advance("1s") or commit(writes))
    statuses = [world.request("DELETE", "/users/ann")[0] for _ in range(20)]
    assert list(dict.fromkeys(statuses)) == [202, 200, 404]
    assert [each["partition"] for each in world.items("/export")] == ["pools"]


@pytest.mark.parametrize("nth", [1, 2, 3, 4])
def test_an_action_made_during_a_deletion_is_not_orphaned(world, before_commit, nth):
    world.create("b")
    before_commit(world, lambda: world.create("a"), nth)
    while world.request("DELETE", "/users/default")[0] == 202:
        pass
    assert world.request("GET", "/actions/a")[0] == 404 or world.items("/actions")
