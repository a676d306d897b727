import pytest

from rota.core.entities.definition import Schedule
from rota.core.errors import Unavailable
from rota.core.ids import ActionRef
from rota.core.limits import REQUEST_BUDGET
from rota.operations import apply as steps
from rota.storage import keys

AGENT = {"kind": "agent", "id": "scout", "goal": "Find"}
SCHEDULE_EDITS = {
    "cron": "*/2 * * * *",
    "timezone": "Asia/Tokyo",
    "enabled": False,
    "jitter": "5s",
    "overlap_policy": "allow",
    "start_at": "2027-02-01",
    "end_at": "2027-02-01",
    "input": {"n": True},
    "catch_up": "all",
    "catch_up_window": "2h",
    "timeout": "1m",
    "max_duration": "2d",
    "max_attempts": 1,
    "retry_delay": "1m",
    "pause_after_failures": 2,
}


def action(name="a", block=None, **keys):
    schedule = {"cron": "* * * * *", "input": {"n": 1}, **(block or {})}
    return {"kind": "action", "id": name, "type": "echo", "schedule": schedule, **keys}


def manifest(*documents, **options):
    filed = [{"file": f"{each['id']}.yaml", "document": each} for each in documents]
    return {"project": "p", "wholeProject": True, "documents": filed, **options}


def apply(world, *documents, **options):
    return world.call("POST", "/apply", manifest(*documents, **options))


def verbs(reply):
    return [f"{change['change']} {change['id']}" for change in reply["changes"]]


def problems(world, *documents, **options):
    before = world.items("/export")
    error = world.refused("POST", "/apply", manifest(*documents, **options))
    assert world.items("/export") == before
    return [(problem["field"], problem["code"]) for problem in error["problems"]]


def test_a_dry_run_and_an_unchanged_apply_write_nothing(any_world):
    documents, quota = [action(agent="scout"), AGENT], {"max_actions": 5}
    planned = apply(any_world, *documents, quota=quota, dryRun=True)
    assert any_world.dump() == {}
    assert apply(any_world, *documents, quota=quota) == planned | {"dryRun": False}
    assert verbs(planned) == ["update p", "create scout", "create a"]
    any_world.tick("1m")
    before = any_world.dump()
    again = apply(any_world, *documents, quota=quota)
    assert (again["changes"], again["unchanged"]) == ([], 2)
    assert any_world.dump() == before


def test_the_edits_below_cover_the_schedule():
    assert {*SCHEDULE_EDITS, "every", "at"} == Schedule.model_fields.keys()


@pytest.mark.parametrize(
    ("field", "edited"),
    [
        *((f"schedule.{key}", action(block={key: new})) for key, new in SCHEDULE_EDITS.items()),
        ("config.k", action(config={"k": None})),
        ("agent", action(agent="scout")),
        ("title", action(title="T")),
        ("description", action(description="D")),
        ("priority", action(priority="high")),
        ("notify", action(notify={"email": "ops@example.com"})),
        ("grant", action(grant="g")),
    ],
)
def test_a_change_to_any_field_is_shown_and_applied_once(world, field, edited):
    world.call("POST", "/grants", {"id": "g", "scopes": ["run:*"]})
    apply(world, AGENT, action())
    world.tick()
    (change,) = apply(world, AGENT, edited)["changes"]
    assert [each["field"] for each in change["fields"]] == [field]
    assert apply(world, AGENT, edited)["changes"] == []
    assert world.history() == ["09:00 succeeded"]


def test_pauses_and_a_revoked_grant_survive_edits_removal_and_return(world):
    apply(world, AGENT, action())
    grant = world.action()["grantId"]
    world.call("POST", f"/grants/{grant}/revoke")
    world.call("POST", "/actions/a/pause")
    world.call("PATCH", "/agents/scout", {"status": "paused"})
    assert verbs(apply(world, AGENT)) == ["disable a"]
    assert world.action()["state"] == "disabled"
    assert verbs(apply(world, AGENT | {"goal": "New"}, action())) == ["update scout", "enable a"]
    assert (world.action()["state"], world.action()["grantId"]) == ("paused", grant)
    assert world.call("GET", f"/grants/{grant}")["status"] == "revoked"
    assert world.call("GET", "/agents/scout")["status"] == "paused"


def test_dropping_a_named_grant_from_the_file_keeps_it(world):
    world.call("POST", "/grants", {"id": "g", "scopes": ["run:*"]})
    apply(world, action(grant="g"))
    world.call("POST", "/grants/g/revoke")
    apply(world, action(grant="g", title="still applies"))
    apply(world, action())
    assert world.action()["grantId"] == "g"


def test_only_a_whole_project_disables_and_only_its_own(world):
    apply(world, action(), quota={"max_actions": 5})
    apply(world, action("theirs"), project="q")
    world.create("by-api", body={"project": "p"})
    assert verbs(apply(world, wholeProject=False)) == []
    assert verbs(apply(world, project=None)) == []
    assert verbs(apply(world)) == ["update p", "disable a"]


def test_an_action_moves_only_once_its_project_lets_go(world):
    apply(world, AGENT, action())
    assert problems(world, action(), project="q") == [
        ("documents.0.id", "owned_by_another_project")
    ]
    apply(world, AGENT)
    assert apply(world, AGENT, action(), project="q")["warnings"] == [
        "scout.yaml: agent scout moves from project p to q",
        "a.yaml: action a moves from project p to q",
    ]


def test_the_api_refuses_to_edit_what_a_file_defines(world):
    apply(world, AGENT, action())
    assert "a.yaml" in world.refused("PATCH", "/actions/a", {"title": "x"})["message"]
    assert "scout.yaml" in world.refused("PATCH", "/agents/scout", {"goal": "x"})["message"]


def test_all_problems_come_at_once_and_nothing_is_written(world):
    bad = action("b", {"cron": "x"}, type="nope", agent="nobody")
    assert problems(world, action(), bad, action("c", grant="g"), action()) == [
        ("documents.1.schedule.cron", "invalid_cron"),
        ("documents.1.type", "unknown_handler"),
        ("documents.1.agent", "unknown_agent"),
        ("documents.2.grant", "grant_missing"),
        ("documents.3.id", "duplicate_id"),
    ]


def test_stored_quotas_are_checked_before_the_first_write(world):
    hourly, quota = {"cron": "0 * * * *"}, {"max_actions": 2, "min_interval": "1h"}
    apply(world, action("a", hourly), quota=quota)
    world.create("by-api", "daily", body={"project": "p"})
    assert problems(world, AGENT, action("a", hourly), action("b", hourly), quota=quota) == [
        ("quota.max_actions", "quota_exceeded")
    ]
    assert problems(world, AGENT, action(), project=None) == [
        ("documents.1.schedule", "quota_exceeded")
    ]
    swapped = action("b", hourly), action("a", hourly | {"enabled": False})
    assert verbs(apply(world, *swapped, quota=quota)) == ["disable a", "create b"]


def test_a_limit_set_later_does_not_block_an_apply_that_keeps_the_schedule(world):
    apply(world, action())
    world.call("PUT", "/users/default/limits", {"minInterval": "1h", "maxActions": 0})
    assert verbs(apply(world, action(title="T"))) == ["update a"]


def test_an_unreadable_action_is_named_before_anything_is_written(world, damage):
    apply(world, action())
    damage(world, keys.action(ActionRef("default", "a")), body="{")
    assert problems(world, action("b"), action(title="T")) == [
        ("documents.1.id", "unreadable_item")
    ]
    reply = apply(world, action("b"))
    assert (verbs(reply), reply["remaining"]) == (["create b"], 0)
    assert "a cannot be disabled" in reply["warnings"][0]


def test_a_thousand_actions_apply_in_steps(world):
    documents = [action(f"a{n}") for n in range(1000)]
    assert [apply(world, *documents)["remaining"] for _ in range(4)] == [750, 500, 250, 0]
    assert apply(world, *documents)["unchanged"] == 1000


def test_a_large_manifest_is_checked_once_if_there_is_time(world, monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 2)
    monkeypatch.setattr(steps, "SMALL_MANIFEST", 4)
    assert apply(world, *map(action, "abcd"))["remaining"] == 2
    assert apply(world, *map(action, "abcdefg"))["remaining"] == 0


def test_a_quota_does_not_have_the_actions_counted_for_each_one_made(world, monkeypatch):
    page, read = world.store.page, []

    def counted(*bounds, **options):
        read.extend(found := page(*bounds, **options))
        return found

    monkeypatch.setattr(world.store, "page", counted)
    apply(world, *(action(f"a{n}") for n in range(40)), quota={"maxActions": 40})
    assert read == []
    assert len(world.items("/actions")) == 40


def test_a_rival_that_takes_the_last_place_during_an_apply_is_counted(any_world, before_commit):
    any_world.call("PUT", "/users/default/limits", {"maxActions": 3})
    before_commit(any_world, lambda: any_world.create("rival"), nth=2)
    error = any_world.refused("POST", "/apply", manifest(*map(action, "abc")))
    assert error["code"] == "quota_exceeded"
    assert [each["id"] for each in any_world.items("/actions")] == ["a", "b", "rival"]


def test_a_slow_store_ends_a_step_early(world, before_commit):
    before_commit(world, lambda: world.advance(f"{REQUEST_BUDGET.seconds + 1}s"))
    assert apply(world, action("a"), action("b"))["remaining"] == 1


def test_an_interrupted_apply_resumes(any_world, before_commit):
    def fail():
        raise Unavailable("the store is down")

    before_commit(any_world, fail, nth=3)
    assert any_world.request("POST", "/apply", manifest(*map(action, "abc")))[0] == 503
    assert verbs(apply(any_world, *map(action, "abc"))) == ["create b", "create c"]


@pytest.mark.parametrize("existing", [[], [action(title="old")]])
def test_of_two_racing_applies_the_later_commit_stands(any_world, before_commit, existing):
    apply(any_world, AGENT, *existing)
    before_commit(any_world, lambda: apply(any_world, action(title="rival")))
    apply(any_world, action(title="mine"))
    assert any_world.action()["title"] == "mine"
    assert len(any_world.items("/grants")) == 1
    assert apply(any_world, action(title="mine"))["changes"] == []


def test_a_race_between_projects_leaves_the_action_with_the_first(world, before_commit):
    apply(world, AGENT)
    before_commit(world, lambda: apply(world, action(), project="q"))
    error = world.refused("POST", "/apply", manifest(action()))
    assert (error["code"], world.action()["project"]) == ("owned_by_another_project", "q")
