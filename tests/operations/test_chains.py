"""Handlers that create and trigger actions."""

from datetime import date, timedelta

import pytest

from rota import Client, TryAgain, handler
from rota.core.ids import Caller
from rota.operations import chains
from tests.support.world import World

NEVER_SOON = "0 0 1 7 *"


@handler("chain")
def chain(ctx, config):
    started = [
        ctx.trigger(target, {"n": index}) for index, target in enumerate(config.get("to", []))
    ]
    if config.get("create"):
        task_config = {"scheduledType": "chain", "schedule": "daily", "create": True}
        started.append(ctx.create_action({"taskConfig": task_config, **config.get("with", {})}))
    if config.get("flaky") and ctx.attempt == 1:
        raise TryAgain
    return {"started": started}


def create(world, name="a", schedule="daily", scopes=None, **config):
    body = {"grantId": world.call("POST", "/grants", {"scopes": scopes})["id"]} if scopes else {}
    world.create(name, schedule, type="chain", config=config, body=body)


def test_an_action_that_triggers_itself_stops_at_the_depth_limit(world):
    create(world, to=["a"])
    world.run_for("1h")
    runs = world.runs()
    assert sorted(run["status"] for run in runs) == ["failed"] + ["succeeded"] * 5
    assert "depth limit of 5" in world.action()["lastRunResult"]["errors"][0]
    assert "chain_stopped" in [change["kind"] for change in world.items("/actions/a/changes")]


def test_actions_that_create_actions_stop_and_share_the_creators_grant(world):
    create(world, scopes=["run:chain"], create=True)
    world.run_for("1h")
    actions = world.items("/actions")
    assert len(actions) == 6
    assert len({action["grantId"] for action in actions}) == 1


def test_a_projects_action_creates_others_in_it_while_its_own_grant_is_live(world):
    world.create("a", "daily", type="chain", config={"create": True}, body={"project": "shop"})
    world.run_for("1h")
    actions = world.items("/actions", project="shop")
    assert len(actions) == len({action["grantId"] for action in actions}) == 6
    world.call("POST", "/actions/a/trigger")
    [claim] = world.claims()
    world.call("POST", f"/grants/{world.action()['grantId']}/revoke")
    world.finish(claim)
    assert "was revoked" in world.runs()[-1]["error"]


def test_a_chain_that_fans_out_stops_at_the_hourly_rate(world, monkeypatch):
    monkeypatch.setattr(chains, "MAX_CHAINED_PER_HOUR", 20)
    names = [f"a{index}" for index in range(3)]
    for name in names:
        create(world, name, NEVER_SOON, ["run:*"], to=names)
    world.call("POST", "/actions/a0/trigger")
    world.tick()
    assert len(world.runner.jobs) == 1 + 20


def test_a_handler_stays_inside_its_grant(world):
    world.create("other", NEVER_SOON)
    create(world, "a", to=["other"])
    create(world, "b", create=True)
    world.tick()
    assert "does not cover run:echo:other. Name a grant that" in world.runs("a")[0]["error"]
    assert "does not cover run:chain:" in world.runs("b")[0]["error"]
    assert (world.runs("other"), len(world.items("/actions"))) == ([], 3)


def test_a_handler_stays_inside_its_user(world):
    body = {"id": "theirs", "taskConfig": {"scheduledType": "echo", "schedule": NEVER_SOON}}
    world.call("POST", "/actions", body, caller=Caller("u-2"))
    create(world, "a", scopes=["run:*"], to=["theirs"])
    create(world, "b", scopes=["run:*"], create=True, **{"with": {"userId": "u-2"}})
    world.tick()
    assert "no action 'theirs'" in world.runs("a")[0]["error"]
    assert "cannot name a user" in world.runs("b")[0]["error"]


def test_a_retry_triggers_nothing_twice(world):
    world.create("other", NEVER_SOON)
    create(world, scopes=["run:*"], to=["other", "other"], flaky=True)
    world.run_for("1m")
    assert sorted(world.runs("a")[0]["result"]["started"]) == [r["id"] for r in world.runs("other")]
    assert len(world.runs("other")) == 2


@pytest.mark.parametrize(
    ("mine", "theirs", "scopes", "is_allowed"),
    [
        (("shop", None), ("shop", None), None, True),
        ((None, "/shop"), (None, "/shop"), None, True),
        (("shop", "/both"), ("bank", "/both"), None, False),
        ((None, "/shop"), (None, "/bank"), None, False),
        (("shop", None), (None, None), None, False),
        (("shop", None), ("shop", None), ["run:chain"], False),
    ],
)
def test_an_actions_own_grant_lets_it_trigger_within_its_project(
    world, mine, theirs, scopes, is_allowed
):
    def add(name, project, folder, task, **body):
        body |= {"id": name, "project": project, "taskConfig": task}
        world.call("POST", "/actions", body, caller=Caller(folder=folder))

    grant = scopes and world.call("POST", "/grants", {"scopes": scopes})["id"]
    add("other", *theirs, {"scheduledType": "echo", "schedule": NEVER_SOON})
    add("a", *mine, {"scheduledType": "chain", "schedule": "daily", "to": ["other"]}, grantId=grant)
    world.tick()
    assert [run["status"] for run in world.runs("other")] == ["succeeded"] * is_allowed
    assert ("does not cover" in (world.runs("a")[0]["error"] or "")) != is_allowed


KEYS = {
    "type": "maker",
    "schedule": timedelta(hours=2),
    "timezone": "Europe/Paris",
    "input": {"Topic_1": "storage"},
    "config": {"since": date(2027, 1, 1)},
    "title": "Made",
    "priority": "high",
    "paused": True,
}


@handler("maker")
def maker(ctx):
    made = ctx.create_action(*ctx.input.get("id", ()), **KEYS | ctx.input.get("keys", {}))
    if ctx.attempt == 1:
        raise TryAgain
    return made


def create_maker(world):
    grant = world.call("POST", "/grants", {"scopes": ["run:maker"]})["id"]
    world.create("a", "manual", type="maker", body={"grantId": grant})


@pytest.mark.parametrize("given", [{}, {"id": ["made"]}, {"keys": {"id": "made"}}])
def test_a_handler_creates_an_action_once_with_the_clients_keywords(tmp_path, given):
    world = World(database=str(tmp_path / "rota.db"))
    create_maker(world)
    world.call("POST", "/actions/a/trigger", {"input": given})
    world.run_for("1m")
    (made,) = (each for each in world.items("/actions") if each["id"] != "a")
    assert made["id"] == world.action()["lastRunResult"] == ("made" if given else made["id"])
    with Client(db=tmp_path / "rota.db") as api:
        clients = api.actions.create("theirs", **KEYS).written()
    for key in ("taskConfig", "title", "priority", "timezone"):
        assert made[key] == clients[key]
    assert made["state"] == "paused"
    assert made["taskConfig"]["schedule"]["input"] == KEYS["input"]


@pytest.mark.parametrize(
    ("keys", "error"),
    [({"dry_run": True}, None), ({"schedule": "soonish"}, "schedule"), ({"inptu": 1}, "inptu")],
)
def test_a_dry_run_or_a_mistake_creates_nothing(world, keys, error):
    create_maker(world)
    world.call("POST", "/actions/a/trigger", {"input": {"keys": keys}})
    world.run_for("1m")
    (run,) = world.runs()
    assert error in run["error"] if error else run["status"] == "succeeded"
    assert len(world.items("/actions")) == 1


def test_the_client_changes_an_actions_input(tmp_path):
    with Client(db=tmp_path / "rota.db") as api:
        api.actions.create("a", type="echo", schedule="daily", input={"a": 1, "b": 2})
        changed = api.actions.update("a", input={"b": None, "c": 3})
    assert changed.task_config["schedule"]["input"] == {"a": 1, "c": 3}
