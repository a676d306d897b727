"""An item is stamped with the lowest format that can hold it."""

import json
from dataclasses import dataclass, replace

import pytest
from pydantic import TypeAdapter

from rota.core.entities.action import LiveRun
from rota.core.entities.quota import Quota
from rota.core.errors import Unreadable
from rota.core.ids import ActionRef
from rota.operations.exporting import Exported
from rota.ports.store import Key, Put
from rota.sdk import registry
from rota.storage import formats, keys
from rota.storage.actions import action_item
from rota.storage.records import decode, encode
from tests.stored.sample import HERE
from tests.support.stores import any_world
from tests.support.world import SUCCEEDED, World

__all__ = ["any_world"]

# Each class that the first release stored, with its fields and their choices, from its own schemas.
RELEASED = json.loads((HERE / "format-1.fields.json").read_text())
REF = ActionRef("default", "a")


def choices(schema):
    if isinstance(schema, list):
        return {value for each in schema for value in choices(each)}
    if not isinstance(schema, dict):
        return set()
    own = {*schema.get("enum", []), *([schema["const"]] if "const" in schema else [])}
    return own | choices([each for key, each in schema.items() if key != "default"])


def test_what_format_1_holds_is_what_the_release_stored():
    listed = {kind.__name__: set(names.split()) for kind, names in formats._FORMAT_1.items()}
    assert listed == {name: set(fields) for name, fields in RELEASED.items()}


@pytest.mark.parametrize("kind", formats._FORMAT_1, ids=lambda kind: kind.__name__)
def test_a_new_choice_in_an_old_field_is_entered_and_no_old_one_is_lost(kind):
    properties = TypeAdapter(kind).json_schema(by_alias=False)["properties"]
    for name, released in RELEASED[kind.__name__].items():
        assert choices(properties[name]) >= set(released)
        if choices(properties[name]) != set(released):
            assert kind in formats._NEW_VALUES, name
            assert kind not in formats._SHARED, name


def test_a_class_that_format_1_lacks_needs_format_2():
    @dataclass
    class New:
        size: int

    assert (encode(New(1)).format, encode({"size": 1}).format) == (2, 1)


@pytest.fixture
def newer_quota(monkeypatch):
    """As if format 1 had known no `max_actions`."""
    monkeypatch.setitem(formats._FORMAT_1, Quota, "max_runs_per_day")
    formats._fields.cache_clear()
    yield Quota(max_actions=3, max_runs_per_day=9)
    formats._fields.cache_clear()


def test_a_shared_item_keeps_format_1_and_its_new_fields_beside_it(any_world, newer_quota):
    key = Key("user#default", "quota")
    any_world.store.commit([any_world.app.operations.ledger.records.put(key, newer_quota)])
    item = any_world.store.get([key])[key]
    assert (item.format, json.loads(item.body)) == (1, {"max_runs_per_day": 9})
    assert decode(item, Quota) == decode(Exported.of(item).item("r"), Quota) == newer_quota
    with pytest.raises(Unreadable, match="unreadable"):
        decode(replace(item, attributes={"added": "{"}), Quota)


@pytest.fixture
def newer_built_in(monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "later", "cleanup")
    monkeypatch.setitem(registry._built_in, "later", replace(registry.find("echo"), name="later"))


def format_of(world):
    return world.store.get([keys.action(REF)])[keys.action(REF)].format


def test_a_newer_built_in_raises_the_format_until_it_is_edited_away(newer_built_in):
    world = World()
    world.create(type="later")
    assert format_of(world) == 2
    world.call("PATCH", "/actions/a", {"taskConfig": {"scheduledType": "echo"}})
    assert format_of(world) == 1


def test_a_users_own_handler_wins_over_a_newer_built_in(newer_built_in, monkeypatch):
    monkeypatch.setattr(registry, "_users_own", dict(registry._users_own))
    registry.handler("later")(lambda ctx: "the user's")
    world = World()
    world.create(type="later")
    world.tick()
    assert (world.runs()[0]["result"], format_of(world)) == ("the user's", 1)


@pytest.mark.parametrize(("token", "status"), [("0123456789abcdef", 409), ("2.0123456789ab", 200)])
def test_the_format_rises_only_while_no_older_worker_holds_an_attempt(
    newer_built_in, token, status
):
    world = World()
    world.create()
    (claim,) = world.claims()
    action = claim.committed.plan.action
    held: LiveRun = replace(action.active[0], token=token)
    world.store.commit([Put(action_item(replace(action, active=(held,)), "r"))])
    edit = {"taskConfig": {"scheduledType": "later"}}
    assert world.request("PATCH", "/actions/a", edit)[0] == status
    world.finish(claim, SUCCEEDED)
    world.run_for("6m")
    assert world.request("PATCH", "/actions/a", edit)[0] == 200
