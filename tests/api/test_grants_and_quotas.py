import pytest

from tests.support.world import World

DAILY = {"scheduledType": "echo", "schedule": "daily"}


def create(world, name, **extra):
    status, reply = world.request("POST", "/actions", {"id": name, "taskConfig": DAILY, **extra})
    return reply["error"]["code"] if status >= 400 else status


def test_a_revoked_grant_outlives_edits_until_the_action_is_moved(world):
    own = world.create()["grantId"]
    assert world.call("POST", f"/grants/{own}/revoke")["status"] == "revoked"
    edit = {"grantId": own, "taskConfig": {"scheduledType": "webhook", "url": "https://a.example"}}
    world.call("PATCH", "/actions/a", edit)
    world.tick()
    world.call("POST", "/grants", {"id": "new", "scopes": ["run:echo"]})
    world.call("PATCH", "/actions/a", {"grant_id": "new", "taskType": "echo"})
    world.tick("1m")
    world.call("DELETE", "/grants/new")
    world.tick("1m")
    assert world.history() == ["09:00 grant_revoked", "09:01 succeeded", "09:02 grant_missing"]


def test_a_named_grant_must_be_live_and_cover_the_action(world):
    grant = {"id": "g", "scopes": ["run:echo:a", "run:echo:c"], "expiresAt": "2027-01-04T10:00Z"}
    assert world.request("POST", "/grants", grant)[0] == 201
    assert [create(world, name, grantId="g") for name in "ab"] == [201, "grant_scope"]
    assert create(world, "c", grantId="none") == "grant_missing"
    world.advance("1h")
    assert create(world, "c", grantId="g") == "grant_expired"
    status, again = world.request("POST", "/grants", grant)
    assert (status, again["status"]) == (200, "expired")
    assert world.refused("POST", "/grants", grant | {"id": "h"})["field"] == "expiresAt"
    assert world.refused("POST", "/grants", grant | {"scopes": ["run:*"]})["code"] == "grant_exists"


def test_deleting_an_action_takes_only_its_own_grant(world):
    world.call("POST", "/grants", {"id": "g", "scopes": ["run:*"]})
    assert [create(world, "a"), create(world, "b", grantId="g")] == [201, 201]
    for name in "ab":
        world.call("DELETE", f"/actions/{name}")
    assert [grant["id"] for grant in world.items("/grants")] == ["g"]


def test_a_users_own_limit_replaces_the_stacks():
    world = World(max_actions=1)
    assert [create(world, name) for name in "aab"] == [201, 200, "quota_exceeded"]
    world.call("PUT", "/users/default/limits", {"maxActions": 2, "minInterval": "1h"})
    assert [create(world, name) for name in "bc"] == [201, "quota_exceeded"]
    world.call("DELETE", "/actions/a")
    assert create(world, "c") == 201
    faster = {"taskConfig": {"schedule": "0,30 9 * * *"}}
    assert "30m apart" in world.refused("PATCH", "/actions/c", faster)["message"]


def test_enabling_an_action_needs_a_place_in_its_project(world):
    world.call("POST", "/apply", {"project": "p", "quota": {"maxActions": 1}, "documents": []})
    assert create(world, "a", project="p") == 201
    assert create(world, "b", project="p", state="disabled") == 201
    enable = {"taskConfig": {"schedule": {"enabled": True}}}
    assert world.refused("PATCH", "/actions/b", enable)["code"] == "quota_exceeded"


@pytest.mark.parametrize(("rival", "outcome"), [("b", "quota_exceeded"), ("a", 200)])
def test_racing_creates_get_one_last_place(any_world, before_commit, rival, outcome):
    any_world.call("PUT", "/users/default/limits", {"maxActions": 1})
    before_commit(any_world, lambda: create(any_world, rival))
    assert create(any_world, "a") == outcome
    assert [action["id"] for action in any_world.items("/actions")] == [rival]
    assert len(any_world.items("/grants")) == 1
