"""Secrets go in through the API, and come out only in their own user's runs."""

import json
import stat

import pytest

from rota.adapters.secrets import SsmSecrets
from rota.core.ids import Caller
from rota.sdk.registry import handler
from tests.support.cli import items, own_folder, rota
from tests.support.world import World

__all__ = ["own_folder"]

ANN, BOB = (Caller(user=name, name=name, is_operator=False) for name in ("auth0|ann", "auth0"))


@handler("reverse-key", for_users=True)
def reverse_key(ctx, config):
    return config["key"][::-1]


@pytest.fixture(params=["file", "parameter store"])
def world(request, tmp_path):
    world = World(database=str(tmp_path / "rota.db"))
    if request.param != "file":
        aws = request.getfixturevalue("aws")
        world.app.secrets = SsmSecrets(aws.client("ssm"), f"/rota/{aws.table}")
    return world


def put(world, caller, name, value):
    return world.call("PUT", f"/secrets/{name}", {"value": value}, caller=caller)


def names(world, caller):
    return [each["name"] for each in world.items("/secrets", caller=caller, limit=5)]


def used_by(world, caller):
    task = {"scheduledType": "reverse-key", "schedule": "0 0 1 1 *", "key": {"secret": "key"}}
    world.call("POST", "/actions", {"id": "a", "taskConfig": task}, caller=caller)
    run_id = world.call("POST", "/actions/a/trigger", caller=caller)["id"]
    world.tick()
    run = world.call("GET", f"/actions/a/runs/{run_id}", caller=caller)
    return run["error"] or run["result"][::-1]


def test_a_run_reads_its_own_users_latest_value_and_no_reply_has_it(world):
    assert put(world, ANN, "key", "old-value") == {"name": "key"}
    put(world, ANN, "key", "ann's\nvalue ☃")
    assert used_by(world, ANN) == "ann's\nvalue ☃"
    assert "rota secrets put key" in used_by(world, BOB)
    assert world.call("GET", "/secrets", caller=ANN) == {"items": [{"name": "key"}], "next": None}
    assert world.request("GET", "/secrets/key", caller=ANN)[0] == 405
    assert "ann's" not in json.dumps(world.items("/export"))
    assert world.refused("DELETE", "/secrets/key", caller=BOB)["code"] == "secret_not_found"
    world.call("DELETE", "/secrets/key", caller=ANN)
    assert "is not set" in used_by(world, ANN)


def test_secrets_are_limited_listed_in_order_and_go_with_their_user(world, monkeypatch, tmp_path):
    monkeypatch.setattr("rota.operations.users.MAX_SECRETS", 12)
    put(world, BOB, "key", "bob-value")
    for n in reversed(range(12)):
        put(world, ANN, f"k{n:02}", "ann-value")
    assert names(world, ANN) == [f"k{n:02}" for n in range(12)]
    put(world, ANN, "k00", "ann-again")
    error = world.refused("PUT", "/secrets/more", {"value": "x"}, caller=ANN)
    assert error["code"] == "quota_exceeded"
    assert world.call("DELETE", "/users/auth0%7Cann")["deleted"]
    assert (names(world, ANN), names(world, BOB)) == ([], ["key"])
    assert not any(b"ann-" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_user_who_has_only_a_secret_made_by_hand_can_be_deleted(world):
    world.app.secrets.put("ghost", "key", "value")
    assert world.call("DELETE", "/users/ghost")["deleted"]
    assert world.refused("DELETE", "/users/ghost")["code"] == "user_not_found"


@pytest.mark.parametrize(
    ("name", "value", "field"),
    [
        ("my%20key", "sk-hush", "name"),
        ("..%2Foperator%2Fmodel-key", "sk-hush", "name"),
        ("key%0A", "sk-hush", "name"),
        ("key", " ", "value"),
        ("key", ["sk-hush"], "value"),
        ("key", "sk-hush" + "é" * 2048, "value"),
    ],
)
def test_a_refusal_names_the_field_and_not_the_value(name, value, field):
    error = World().refused("PUT", f"/secrets/{name}", {"value": value})
    assert error["field"] == field
    assert "hush" not in json.dumps(error)


def test_a_stored_secret_wins_over_a_variable(monkeypatch):
    world = World()
    monkeypatch.setenv("KEY", "from-the-environment")
    put(world, Caller(), "key", "stored")
    assert used_by(world, Caller()) == "stored"


def test_the_command_takes_a_pipe_and_keeps_it_in_a_private_file_of_its_own(tmp_path):
    assert items("secrets", "list") == []
    assert list(tmp_path.iterdir()) == []
    rota("secrets", "put", "key", "--db", "rota.db", stdin=b"\xef\xbb\xbfsk-hush\r\n")
    (holder,) = (file for file in tmp_path.iterdir() if b"sk-hush" in file.read_bytes())
    assert (holder.name, stat.S_IMODE(holder.stat().st_mode)) == ("rota.db-secrets", 0o600)
    assert used_by(World(database="rota.db"), Caller()) == "sk-hush"
    assert rota("secrets", "list", "--db", "rota.db").out == "key\n"
    rota("secrets", "delete", "key", "--yes", "--db", "rota.db")
    assert b"sk-hush" not in holder.read_bytes()
