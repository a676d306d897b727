"""Defining pools, and naming them."""

import pytest

from rota.core.ids import Caller

ANN = Caller("ann", "ann", is_operator=False)
POOL = {"kind": "pool", "id": "llm", "concurrency": 2}
ACTION = {"kind": "action", "id": "a", "type": "echo", "schedule": "daily", "pool": "llm"}
SUBMITTED = {"id": "a", "pool": "llm", "taskConfig": {"scheduledType": "echo", "schedule": "daily"}}


def manifest(*documents):
    return {"documents": [{"file": "x.yaml", "document": each} for each in documents]}


def test_a_pool_is_created_once_and_changed_in_part(world):
    body = {"id": "llm", "concurrency": 2, "users": ["ann"]}
    assert [world.request("POST", "/pools", body)[0] for _ in range(2)] == [201, 200]
    assert world.refused("POST", "/pools", body | {"concurrency": 3})["code"] == "pool_exists"
    changed = world.call("PATCH", "/pools/llm", {"users": None})
    assert (changed["concurrency"], changed["users"]) == (2, None)
    assert "llm" in world.refused("GET", "/pools/lllm")["message"]


@pytest.mark.parametrize("size", [0, -1, 1001, 1.5, True, "many", None])
def test_a_size_is_a_whole_number_up_to_a_thousand(world, size):
    assert world.refused("PUT", "/pools/llm", {"concurrency": size})["field"] == "concurrency"


@pytest.mark.parametrize("path", ["/pools/no%20good", "/pools/a%23b"])
def test_a_pools_id_is_checked(world, path):
    assert world.refused("PUT", path, {"concurrency": 1})


def test_apply_defines_a_pool_before_the_actions_that_name_it(world):
    def apply(*documents):
        reply = world.call("POST", "/apply", manifest(*documents))
        return [(each["kind"], each["change"]) for each in reply["changes"]], reply["unchanged"]

    assert apply(ACTION, POOL) == ([("pool", "create"), ("action", "create")], 0)
    assert apply(ACTION, POOL) == ([], 2)
    assert apply(ACTION, POOL | {"concurrency": 5}) == ([("pool", "update")], 1)
    assert apply(ACTION) == ([], 1)
    assert (world.action()["pool"], world.call("GET", "/pools/llm")["concurrency"]) == ("llm", 5)


def test_an_unknown_pool_is_refused_with_the_nearest(world):
    world.call("PUT", "/pools/llms", {"concurrency": 1})
    world.create("b")
    for request in [
        ("POST", "/actions", SUBMITTED),
        ("PATCH", "/actions/b", {"pool": "llm"}),
        ("POST", "/apply", manifest(ACTION)),
    ]:
        error = world.refused(*request)
        assert error["code"] == "unknown_pool"
        assert "'llms'" in error["message"]


def test_only_an_operator_defines_a_pool(world):
    world.call("PUT", "/pools/llm", {"concurrency": 1})
    for request in [
        ("POST", "/pools", {"id": "mine", "concurrency": 9}),
        ("PUT", "/pools/llm", {"concurrency": 9}),
        ("PATCH", "/pools/llm", {"concurrency": 9}),
        ("DELETE", "/pools/llm"),
        ("POST", "/apply", manifest(POOL)),
    ]:
        assert world.request(*request, caller=ANN)[0] == 403


def test_an_end_user_sees_only_their_own_pools_and_runs(world):
    world.call("PUT", "/pools/llm", {"concurrency": 1, "users": ["default"]})
    assert world.items("/pools", caller=ANN) == []
    assert world.refused("POST", "/actions", SUBMITTED, caller=ANN)["code"] == "unknown_pool"
    refused = world.refused("POST", "/actions", SUBMITTED, caller=Caller("ann"))
    assert refused["code"] == "pool_not_allowed"

    world.call("PATCH", "/pools/llm", {"users": ["default", "ann"]})
    world.create(body={"pool": "llm"})
    world.claims()
    seen = world.call("GET", "/pools/llm", caller=ANN)
    assert (seen["running"], seen["holders"], seen["users"]) == (1, [], None)


def test_a_weight_is_a_users_and_not_a_projects(world):
    assert world.call("GET", "/users/ann/limits")["weight"] == 1
    assert world.refused("PATCH", "/users/ann/limits", {"weight": 0})["field"] == "weight"
    body = {"project": "p", "quota": {"weight": 2}, "documents": []}
    assert "users limits" in world.refused("POST", "/apply", body)["message"]
