import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator

from rota import handler
from rota.core.ids import ActionRef
from rota.core.limits import MAX_JSON_DEPTH
from rota.storage import keys
from tests.support.world import World

SCOUT = {
    "id": "company-scout",
    "userId": "u-1",
    "agentId": "scout",
    "title": "Daily company discovery",
    "description": "...",
    "priority": "low",
    "taskType": "scheduled",
    "state": "scheduled",
    "taskConfig": {"scheduledType": "discovery", "schedule": "daily", "draftType": "company"},
    "lastRunAt": "2027-01-04T07:00:00Z",
    "lastRunResult": {},
}
U1 = {"headers": {"x-rota-user": "u-1"}}
KEY = keys.action(ActionRef("default", "a"))


class Careless(BaseModel):
    size: object

    @field_validator("size")
    @classmethod
    def positive(cls, size):
        return size > 0


@handler("careless")
def careless(ctx, config: Careless):
    return {}


def body(schedule="daily", **config):
    return {"id": "a", "taskConfig": {"scheduledType": "echo", "schedule": schedule, **config}}


def nested(depth):
    return json.loads('{"k":' * depth + "1" + "}" * depth)


def patch(world, **task_config):
    return world.call("PATCH", "/actions/a", {"taskConfig": task_config})["taskConfig"]


def test_the_documented_action_is_taken_as_written_and_keeps_its_rhythm(any_world):
    any_world.call("POST", "/agents", {"id": "scout", "_userId": "u-1"})
    status, action = any_world.request("POST", "/actions", SCOUT)
    assert status == 201
    assert action.items() >= SCOUT.items()
    assert action["nextRunAt"] == "2027-01-05T07:00:00Z"
    assert action["scheduleText"]
    assert any_world.call("GET", "/actions/company-scout", **U1) == action | {"warnings": []}
    grant = any_world.call("GET", f"/grants/{action['grantId']}", userId="u-1")
    assert grant["scopes"] == ["run:discovery:company-scout"]
    assert any_world.items("/actions") == []


def test_other_spellings_make_the_same_action(world):
    first = world.call("POST", "/actions", body({"every": "1h", "overlapPolicy": "buffer"}))
    schedule = {"every": "1h", "overlap_policy": "buffer_one"}
    snake = {"id": "a", "state": "open", "task_type": "echo", "task_config": {"schedule": schedule}}
    assert world.request("POST", "/actions", snake) == (200, first)
    assert world.request("POST", "/actions", first) == (200, first)


def test_the_same_body_again_changes_nothing_and_another_conflicts(any_world):
    any_world.call("POST", "/actions", body(n=1))
    any_world.tick()
    before = any_world.dump()
    assert any_world.request("POST", "/actions", body(n=1))[0] == 200
    status, reply = any_world.request("POST", "/actions", body(n=True))
    assert (status, reply["error"]["code"]) == (409, "action_exists")
    assert any_world.dump() == before


def test_the_reply_of_an_ended_action_can_be_submitted_again(world):
    world.create(schedule={"at": "2027-01-04T09:00"})
    world.tick()
    assert world.request("POST", "/actions", world.action())[0] == 200


@pytest.mark.parametrize(
    ("sent", "code", "field", "words"),
    [
        (body({"cron": "61 * * * *"}), "invalid_cron", "taskConfig.schedule.cron", "61"),
        (body("61 * * * *"), "invalid_cron", "taskConfig.schedule", "61"),
        (body({"every": "1h", "timezone": "Mars"}), "invalid_timezone", ".timezone", "Mars"),
        (body({"every": "1h", "overlapPolcy": 1}), "invalid_request", "Polcy", "'overlapPolicy'"),
        (body({"every": "1h", "endAt": "9999-01-01"}), "invalid_time", ".endAt", "2999"),
        (body({"at": "2020-01-01"}), "invalid_schedule", "taskConfig.schedule", "has passed"),
        (body({"every": "1h", "maxAttempts": True}), "invalid_request", "maxAttempts", "number"),
        (body(scheduledType="digets"), "unknown_handler", "scheduledType", "'digest'"),
        (body(scheduledType="digest"), "invalid_request", "agentId", "required"),
        (body(scheduledType="careless", size="x"), "invalid_request", "taskConfig", "TypeError"),
        (body() | {"agentId": "x"}, "unknown_agent", "agentId", "none yet"),
        (body() | {"id": "a/b"}, "invalid_request", "id", "letters"),
        (body() | {"lastRunAt": "0001-01-01T00:00:00Z"}, "invalid_time", "lastRunAt", "1970"),
        (body(big="x" * 70_000), "invalid_request", "taskConfig", "65,536"),
        (body({"every": "1h", "input": nested(33)}), "invalid_request", ".input", "32 levels"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(world, sent, code, field, words):
    error = world.refused("POST", "/actions", sent)
    assert (error["code"], error["field"][-len(field) :]) == (code, field)
    assert words in error["message"]
    assert world.items("/users") == []


@pytest.mark.parametrize(
    ("raw", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b"\xff\xfe\xfd", 400),
        (b'{"title": NaN}', 400),
        (b'{"title": 1e999}', 400),
        (b'{"title": "\\ud800"}', 400),
        (b'{"title": ' + b"9" * 5000 + b"}", 400),
        (b"[" * 200_000, 400),
        (json.dumps(nested(41)).encode(), 400),
        (b" " * (512 * 1024 + 1), 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_cannot_be_stored_is_refused(world, raw, status):
    assert world.request("POST", "/actions", raw)[0] == status


def test_what_a_route_does_not_read_is_refused_rather_than_ignored(world):
    world.create()
    assert world.refused("DELETE", "/actions/a", dryRun="true")["field"] == "dryRun"
    assert world.refused("DELETE", "/actions/a", {"dryRun": True})["field"] == "dryRun"
    assert world.refused("POST", "/apply", {"documents": []}, dryRun="true")["field"] == "dryRun"
    assert world.refused("DELETE", "/actions/a", userId="other")["code"] == "action_not_found"
    assert world.action()


def test_awkward_data_comes_back_as_it_went_in(any_world):
    data = {
        "snake_key": {"camelKey": None, "": [], "secret": {}},
        "text": '\0\u2028é😀\\"',
        "numbers": [0.1, -0.0, 1e308, 5e-324, 10**400, 1.0, True],
        "deep": nested(MAX_JSON_DEPTH - 1),
    }
    sent = body({"every": "1h", "input": data}, **data) | {"title": "\0😀", "lastRunResult": data}
    any_world.call("POST", "/actions", sent)
    action = any_world.call("PATCH", "/actions/a", {"description": "edited"})
    config = any_world.action()["taskConfig"]
    kept = [action["lastRunResult"], config["schedule"]["input"], {k: config[k] for k in data}]
    assert list(map(json.dumps, kept)) == [json.dumps(data)] * 3
    assert action["title"] == "\0😀"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.text() | st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text(), JSON, max_size=3))
def test_any_input_reaches_the_handler_and_the_history_unchanged(data):
    world = World()
    world.create(input=data)
    world.tick()
    assert json.dumps(world.runs()[0]["result"]["input"]) == json.dumps(data)


@pytest.mark.parametrize("time", ["1970-01-01T00:00:00Z", "2999-12-30T00:00:00Z"])
def test_the_first_and_last_years_can_be_stored(any_world, time):
    created = any_world.call("POST", "/actions", body() | {"lastRunAt": time})
    assert any_world.action() == created
    assert any_world.call("GET", "/actions/a/why", at=time)["text"]


@pytest.mark.parametrize("key", ["overlapPolicy", "overlap_policy"])
def test_a_patch_changes_only_what_it_gives(world, key):
    world.create(timezone="Asia/Tokyo", input={"a_b": 1, "c": 2}, config={"mine": 1, "old": 2})
    world.tick()
    config = patch(world, old=None, schedule={key: "allow", "input": {"aB": 3, "c": None}})
    assert config.keys() == {"scheduledType", "schedule", "mine"}
    schedule = config["schedule"]
    assert (schedule["overlapPolicy"], schedule["timezone"]) == ("allow", "Asia/Tokyo")
    assert schedule["input"] == {"a_b": 1, "aB": 3}
    assert patch(world, schedule={key: None})["schedule"]["overlapPolicy"] == "skip"
    assert "cron" not in patch(world, schedule={"every": "2h"})["schedule"]
    assert world.history() == ["09:00 succeeded"]


def test_a_patch_finds_a_built_in_handlers_keys_in_either_spelling(world):
    config = {"url": "https://example.com", "headers": {"x_a": "1"}, "poll": {"status_field": "s"}}
    created = world.create(type="webhook", config=config)["taskConfig"]
    assert (created["poll"], created["headers"]) == ({"statusField": "s"}, {"x_a": "1"})
    assert patch(world, poll={"status_field": "t"})["poll"] == {"statusField": "t"}
    assert patch(world, poll={"status_field": None})["poll"] == {}


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ({"state": "paused"}, "/pause"),
        ({"id": "b"}, "cannot be changed"),
        ({"grantId": None}, "id of a grant"),
        ({"agentId": "x", "agent_id": "y"}, "given twice"),
        ({"taskConfig": {"schedule": None}}, "required"),
    ],
)
def test_a_bad_patch_changes_nothing(world, sent, words):
    before = world.create()
    assert words in world.refused("PATCH", "/actions/a", sent)["message"]
    assert world.action() == before


def test_an_agent_is_created_once_patched_and_deleted(world):
    agent = {"id": "scout", "goal": "Find", "budget": {"per_run": 5}}
    assert [world.request("POST", "/agents", agent)[0] for _ in range(2)] == [201, 200]
    assert world.refused("POST", "/agents", agent | {"goal": "Lose"})["code"] == "agent_exists"
    patched = world.call("PATCH", "/agents/scout", {"budget": {"per_day": 9}, "goal": None})
    budget = {key: value for key, value in patched["budget"].items() if value}
    assert budget == {"perRun": 5, "perDay": 9, "whenSpent": "fail"}
    assert patched["goal"] == ""
    world.call("DELETE", "/agents/scout")
    assert world.refused("DELETE", "/agents/scout")["code"] == "agent_not_found"


def test_an_unreadable_action_is_reported_passed_over_and_can_be_deleted(any_world, damage):
    grant = any_world.create("a")["grantId"]
    any_world.create("b")
    damage(any_world, KEY, body="{")
    damage(any_world, keys.of_user("default", keys.GRANT, grant), body="{")
    listed = any_world.call("GET", "/actions")
    assert [[each["id"] for each in listed[k]] for k in ("items", "unreadable")] == [["b"], ["a"]]
    assert any_world.refused("GET", "/actions/a")["code"] == "unreadable_item"
    any_world.call("DELETE", "/actions/a")
    any_world.call("DELETE", f"/grants/{grant}")
    assert any_world.create("a")["state"] == "scheduled"


@pytest.mark.parametrize(
    ("key", "path"), [(KEY, "/actions/a"), (keys.of_user("default", keys.AGENT, "s"), "/agents/s")]
)
def test_an_item_from_a_newer_rota_is_left_alone(world, damage, key, path):
    world.create()
    world.call("POST", "/agents", {"id": "s"})
    damage(world, key, format=99)
    for request in (("GET", path), ("PATCH", path), ("DELETE", path), ("DELETE", "/users/default")):
        assert world.refused(*request)["code"] == "newer_format"
    assert world.store.get([key])[key].format == 99


def test_a_reply_can_be_edited_and_sent_back_as_a_patch(world):
    reply = world.call("POST", "/actions", body({"cron": "0 9 * * *", "timezone": "Asia/Tokyo"}))
    world.tick("1d")
    edited = world.call("PATCH", "/actions/a", reply | {"title": "New"})
    assert (edited["title"], edited["taskConfig"]) == ("New", reply["taskConfig"])
    assert edited["lastRunStatus"] == "succeeded"
    for key, value in {"state": "paused", "timezone": "UTC", "project": "p"}.items():
        assert world.refused("PATCH", "/actions/a", reply | {key: value})["field"] == key


@pytest.mark.parametrize("query", [{"agent": "s"}, {"status": "failed"}])
def test_filters_by_agent_and_last_status(world, query):
    world.call("POST", "/agents", {"id": "s", "goal": "g"})
    world.call("POST", "/actions", body())
    world.call("POST", "/actions", body(**{"raise": "no"}) | {"id": "b", "agentId": "s"})
    world.tick()
    assert [each["id"] for each in world.items("/actions", **query)] == ["b"]
