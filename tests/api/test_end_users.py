"""What a token's holder may learn of the operators, and how much they may create."""

import json
from ipaddress import ip_network

import pytest

from rota.api import routes
from rota.core.ids import Caller
from rota.storage import users
from tests.support.durable import runs
from tests.support.web import loopback
from tests.support.world import FAILED, World

__all__ = ["runs"]

ANN = Caller(user="ann", name="ann", is_operator=False)


@pytest.fixture(params=["arn:aws:sts::1:assumed-role/Admin/dana@corp.example", "uid 7"])
def operator(request):
    return Caller(user="ann", name=request.param)


def create(world, name, caller=ANN, **more):
    config = {"scheduledType": "echo", "schedule": "* * * * *"}
    return world.call("POST", "/actions", {"id": name, "taskConfig": config, **more}, caller=caller)


def meddle(world, operator):
    """Do to Ann's actions all that records a name, and yield after each thing."""

    def do(method, path, body=None):
        world.advance("1s")
        return world.call(method, path, body, caller=operator)

    create(world, "born", operator, state="paused")
    grant = create(world, "a")["grantId"]
    [claim] = world.claims()
    do("POST", f"/actions/a/runs/{do('GET', '/actions/a')['activeRuns'][0]}/cancel")
    yield
    world.finish(claim, FAILED)
    yield
    yield do("POST", "/actions/a/pause", {"reason": "audit"})
    yield world.tick("1m")
    yield do("POST", "/actions/a/resume")
    do("POST", "/actions/a/backfill", {"from": "2027-01-04T08:58Z", "to": "2027-01-04T08:59Z"})
    [claim] = world.claims()
    yield do("DELETE", "/actions/a/backfill")
    yield world.finish(claim, FAILED)
    yield do("PATCH", "/actions/a", {"taskConfig": {"schedule": "*/2 * * * *"}})
    yield do("POST", f"/grants/{grant}/revoke")
    yield world.tick("1m")
    do("POST", "/actions/born/trigger")
    yield do("DELETE", "/actions/born")


def all_that_is_read(world, caller):
    replies = [world.request("GET", path, caller=caller) for path in ("/actions", "/grants")]
    grants = [grant["id"] for grant in replies[1][1]["items"]]
    for route in routes.ALL:
        if route.method == "GET" and not ("{" in route.path or route.path == "/openapi.json"):
            replies.append(world.request("GET", route.path, caller=caller))
    for name in ("a", "born"):
        runs = world.call("GET", f"/actions/{name}/runs", deleted=True, caller=caller)
        replies += [
            runs,
            world.request("GET", f"/actions/{name}/why", at="2027-01-04", caller=caller),
        ]
        for run in runs["items"]:
            replies.append(
                world.request("GET", f"/actions/{name}/why", at=run["slot"], caller=caller)
            )
            ids = {"action_id": name, "run_id": run["id"], "grant_id": grants[-1]}
            replies += [
                world.request("GET", route.path.format(**ids), caller=caller)
                for route in routes.ALL
                if route.method == "GET"
                and {"action_id"} <= route.pattern.groupindex.keys() <= {*ids}
            ]
    for grant in grants:
        body = {"taskConfig": {"scheduledType": "echo", "schedule": "daily"}, "grantId": grant}
        replies.append(world.request("POST", "/actions", body, dryRun=True, caller=caller))
    return json.dumps(replies)


def test_an_end_user_sees_that_it_was_an_operator_and_an_operator_sees_who(world, operator):
    hers = theirs = ""
    for _ in meddle(world, operator):
        hers += all_that_is_read(world, ANN)
        theirs += all_that_is_read(world, operator)
    assert operator.name not in hers
    for words in ("paused", "resumed", "backfill was cancelled", "deleted", "revoked", "edited"):
        assert f"{words} by operator" in hers
        assert f"{words} by {operator.name}" in theirs
    assert '"by": "ann"' in hers
    assert '"revokedBy": "operator"' in hers
    assert world.refused("GET", "/export", caller=ANN)["code"] == "access_denied"


def test_a_notice_to_an_end_user_names_no_operator(operator):
    world = World(allow_networks=(ip_network("127.0.0.1"),))
    with loopback(lambda request: (200, {}, "")) as channel:
        grant = create(world, "a", notify=[{"webhook": channel.url}])["grantId"]
        world.call("POST", f"/grants/{grant}/revoke", caller=operator)
        world.tick()
    [notice] = channel.requests
    assert b"revoked by operator" in notice.body
    assert operator.name.encode() not in notice.body


@pytest.mark.parametrize("document", ["digest", "report"])
def test_a_document_names_no_operator_who_ended_a_waiting_run(runs, operator, document):
    world = runs.world
    world.call("POST", "/agents", {"id": "s"}, caller=ANN)
    runs.deploy(lambda ctx: ctx.sleep("1d"))
    config = {"scheduledType": "durable", "schedule": "daily"}
    grant = create(world, "a", operator, agentId="s", taskConfig=config)["grantId"]
    world.run_for("1m")
    world.call("POST", f"/grants/{grant}/revoke", caller=operator)
    create(world, "b", agentId="s", taskConfig=config | {"scheduledType": document})
    world.run_for("1m")
    paths = ("/agents/s/documents", "/runs", "/stats", "/actions", "/actions/a/why")
    replies = [json.dumps(world.call("GET", path, caller=ANN)) for path in paths]
    assert "revoked by operator" in replies[0]
    assert operator.name not in "".join(replies)


def test_an_end_users_own_data_and_an_automatic_pause_are_not_masked(world):
    own = {"by": "dana", "error": "cancelled by dana"}
    schedule = {"cron": "* * * * *", "input": own, "pause_after_failures": 1, "max_attempts": 1}
    create(world, "a", taskConfig={"scheduledType": "echo", "schedule": schedule, "raise": "no"})
    world.tick()
    action = world.call("GET", "/actions/a", caller=ANN)
    assert action["taskConfig"]["schedule"]["input"] == own
    assert action["pauses"][0]["by"] == "pause_after_failures"


def agent_file(name):
    return {"file": "a.yaml", "document": {"kind": "agent", "id": name}}


CREATES = {
    "agent": lambda name: ("/agents", {"id": name}),
    "applied agent": lambda name: ("/apply", {"documents": [agent_file(name)]}),
    "grant": lambda name: ("/grants", {"id": name, "scopes": ["run:*"]}),
    "project": lambda name: (
        "/apply",
        {"project": name, "quota": {"maxActions": 1}, "documents": []},
    ),
}


@pytest.fixture(params=CREATES)
def add(request, world, monkeypatch):
    """Creates one of a kind, of which an end user may have two."""
    monkeypatch.setattr(users, "MAX_OF_A_KIND", 2)

    def add(name, caller=ANN):
        status, reply = world.request("POST", *CREATES[request.param](name), caller=caller)
        return "ok" if status < 300 else reply["error"]["code"]

    return add


def test_an_end_user_can_create_only_so_many(world, add):
    create(world, "brings-its-own-grant")
    assert [add(name) for name in "abca"] == ["ok", "ok", "quota_exceeded", "ok"]
    assert add("c", Caller(user="bo", name="bo", is_operator=False)) == "ok"
    assert add("c", Caller(user="ann")) == add("a") == "ok"


def test_racing_creates_get_one_last_place(world, add, before_commit):
    add("a")
    before_commit(world, lambda: add("b"))
    assert add("c") == "quota_exceeded"


def test_an_apply_past_the_limit_changes_nothing(world):
    documents = [agent_file(f"a{n}") for n in range(users.MAX_OF_A_KIND + 1)]
    error = world.refused("POST", "/apply", {"documents": documents}, caller=ANN)
    assert f"{users.MAX_OF_A_KIND} agents" in error["message"]
    assert world.items("/agents", caller=ANN) == []
