"""Grants, agents and quotas, as a run meets them."""

from datetime import timedelta

import pytest

from tests.support.world import TRY_AGAIN, World


def under_grant(world, **grant):
    world.call("POST", "/grants", {"id": "g", "scopes": ["run:echo"], **grant})
    world.create(body={"grantId": "g"})
    world.tick()


@pytest.mark.parametrize(
    ("reason", "method", "path", "body"),
    [
        ("grant_missing", "DELETE", "/grants/g", None),
        ("grant_revoked", "POST", "/grants/g/revoke", None),
        ("grant_expired", "GET", "/grants/g", None),
    ],
)
def test_a_failed_check_skips_slots_until_the_action_is_moved(
    any_world, reason, method, path, body
):
    world = any_world
    under_grant(world, expiresAt="2027-01-04T09:01:00Z")
    world.call(method, path, body)
    world.run_for("2m")
    world.call("POST", "/grants", {"id": "new", "scopes": ["run:*"]})
    world.call("PATCH", "/actions/a", {"grantId": "new"})
    world.run_for("1m")
    assert world.history() == ["09:00 succeeded", f"09:01 {reason} x2", "09:03 succeeded"]


def test_a_grant_does_not_stretch_to_another_handler(world):
    under_grant(world)
    world.call("PATCH", "/actions/a", {"taskConfig": {"scheduledType": "cleanup"}})
    world.run_for("1m")
    assert world.history()[-1] == "09:01 grant_scope"


def test_the_grant_is_checked_at_every_attempt_and_for_every_trigger(world):
    grant = world.create(schedule="daily")["grantId"]
    world.runner.script = [TRY_AGAIN]
    world.tick()
    world.call("POST", f"/grants/{grant}/revoke")
    world.call("POST", "/actions/a/trigger")
    world.call("POST", "/actions/a/backfill", {"from": "2027-01-03", "to": "2027-01-03"})
    world.run_for("1h")
    assert [run["reason"] for run in world.runs()] == ["grant_revoked"] * 3
    assert len(world.runner.jobs) == 1


def test_a_paused_or_missing_agent_skips(world):
    world.call("POST", "/agents", {"id": "scout", "status": "paused"})
    world.create(body={"agentId": "scout"})
    world.tick()
    world.call("PATCH", "/agents/scout", {"status": "active"})
    world.run_for("1m")
    assert world.call("GET", "/agents/scout")["counters"]["succeeded"] == 1
    world.call("DELETE", "/agents/scout")
    world.run_for("1m")
    assert world.history() == ["09:00 agent_inactive", "09:01 succeeded", "09:02 agent_inactive"]


def test_runs_a_day_are_shared_by_a_users_actions_and_start_afresh(any_world):
    world = any_world
    world.call("PUT", "/users/default/limits", {"maxRunsPerDay": 3})
    for name in "ab":
        world.create(name, schedule="0 9,10,11 * * *")
    world.run_for("1d")
    rows = world.history("a") + world.history("b")
    assert len(world.runner.jobs) == 3 + 2
    assert sorted(row for row in rows if "quota" in row) == ["10:00 quota x2", "11:00 quota"]


def test_a_slot_over_quota_is_no_run(world):
    world.call("PUT", "/users/default/limits", {"maxRunsPerDay": 0})
    world.create()
    world.tick()
    (row,) = world.runs()
    assert (row["attempts"], row["startedAt"], world.action()["lastRunAt"]) == (0, None, None)
    assert row["detail"] == "over the limit of 0 runs a day for the user"


def test_a_projects_refusal_does_not_use_up_the_users_quota():
    world = World(max_runs_per_day=3)
    document = {"kind": "action", "id": "a", "type": "echo", "schedule": "* * * * *"}
    manifest = {"project": "p", "documents": [{"file": "a.yaml", "document": document}]}
    world.call("POST", "/apply", {**manifest, "quota": {"max_runs_per_day": 1}})
    world.run_for("5m")
    world.create("b")
    world.run_for("2m")
    assert world.history("a") == ["09:00 succeeded", "09:01 quota x7"]
    assert world.history("b") == ["09:05 succeeded", "09:06 succeeded", "09:07 quota"]


def test_a_shortest_interval_holds_for_actions_older_than_it(world):
    world.create()
    world.call("PUT", "/users/default/limits", {"minInterval": "3m"})
    world.run_for("3m")
    assert world.history() == ["09:00 succeeded", "09:01 quota x2", "09:03 succeeded"]


def test_a_create_over_quota_is_refused():
    world = World(max_actions=1, min_interval=timedelta(hours=1))

    def refusal(schedule):
        config = {"scheduledType": "echo", "schedule": schedule}
        return world.refused("POST", "/actions", {"taskConfig": config})["code"]

    assert refusal("0,30 9 * * *") == "quota_exceeded"
    world.create(schedule="hourly")
    assert refusal("daily") == "quota_exceeded"


def test_quotas_that_are_unset_keep_no_tally(world):
    world.create()
    world.run_for("2m")
    assert [item for item in world.items("/export") if item["sort"].startswith("tally")] == []


def test_patching_a_users_limits_pins_none_of_the_stacks():
    world, path = World(max_actions=5), "/users/u-1/limits"
    world.call("PUT", path, {"maxRunsPerDay": 1, "maxActions": 9})
    world.call("PATCH", path, {"minInterval": "1h", "maxActions": None})
    same_store = World(world.store, max_actions=7)
    expected = {
        "maxActions": 7,
        "maxRunsPerDay": 1,
        "minInterval": "1h",
        "maxTokensPerDay": None,
        "maxUsdPerDay": None,
        "maxSearchesPerDay": None,
        "maxConcurrentRuns": None,
        "weight": 1,
    }
    assert same_store.call("GET", path) == expected


@pytest.mark.parametrize("policy", ["cancel", "terminate"])
def test_a_slot_that_is_over_the_quota_displaces_no_run(policy):
    world = World(max_runs_per_day=1)
    world.create(overlap_policy=policy)
    (claim,) = world.claims()
    world.tick("1m")
    world.finish(claim)
    assert world.history() == ["09:00 succeeded", "09:01 quota"]
