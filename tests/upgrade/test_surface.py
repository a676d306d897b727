"""All that the release offered is still offered, and asks for nothing more."""

import json

import pytest

from tests.support import cli
from tests.support.folders import ROOT
from tests.support.world import World
from tests.upgrade.release import TREE
from tests.upgrade.schemas import Comparison
from tests.upgrade.surface import describe


@pytest.fixture(scope="module")
def old(release):
    return release.surface()


@pytest.fixture(scope="module")
def new():
    return describe(World(), cli.root_command())


def test_every_python_name_and_parameter_is_kept(old, new):
    assert set(old["names"]) <= set(new["names"])
    for name, parameters in old["functions"].items():
        assert [each for each in new["functions"][name] if each in parameters] == parameters
        added = [each for each in new["functions"][name] if each not in parameters]
        assert all(kind == "KEYWORD_ONLY" and default for _, kind, default in added), name


def test_every_command_and_flag_is_kept(old, new):
    assert len(old["commands"]) > 40
    for command, options in old["commands"].items():
        now = new["commands"][command]
        assert options.keys() <= now.keys(), command
        for name, option in now.items():
            was = options.get(name, option | {"required": False})
            assert option["required"] <= was["required"], (command, name)
            assert option["many"] >= was["many"], (command, name)
            assert option.get("flag") == was.get("flag"), (command, name)


def test_every_route_takes_what_it_took_and_gives_what_it_gave(old, new):
    comparison, problems = Comparison(old["openapi"], new["openapi"]), []
    for path, methods in old["openapi"]["paths"].items():
        for method, was in methods.items():
            now, where = new["openapi"]["paths"][path][method], f"{method} {path}"
            problems += comparison.breaks(_request(was), _request(now), where, is_reply=False)
            for status, reply in was["responses"].items():
                bodies = _body(reply), _body(now["responses"][status])
                problems += comparison.breaks(*bodies, f"{where} {status}", is_reply=True)

    # It is null only beside `usdPerRun`, which no program of the release sets.
    assert [each for each in problems if ".budget.perRun: " not in each] == []
    assert World().call("POST", "/agents", {"id": "a"})["budget"]["perRun"] == 50_000


def test_every_yaml_key_is_kept(release):
    was, now = (json.loads((root / "schema/rota.schema.json").read_text()) for root in (TREE, ROOT))

    assert list(Comparison(was, now).breaks(was, now, "yaml", is_reply=False)) == []


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("was", "now", "is_reply"),
    [
        ({"properties": {"a": TEXT}}, {"properties": {}}, False),
        ({"properties": {"a": TEXT}}, {"properties": {"a": {"type": "integer"}}}, False),
        ({"properties": {}}, {"properties": {"a": TEXT}, "required": ["a"]}, False),
        ({"properties": {"a": TEXT}, "required": ["a"]}, {"properties": {"a": TEXT}}, True),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}, False),
        ({"maxLength": 9}, {"maxLength": 8}, False),
        ({"anyOf": [TEXT, {"type": "null"}]}, TEXT, False),
        (TEXT, {"anyOf": [TEXT, {"type": "null"}]}, True),
    ],
)
def test_the_comparison_catches(was, now, is_reply):
    assert not list(Comparison({}, {}).breaks(was, was, "", is_reply=is_reply))
    assert list(Comparison({}, {}).breaks(was, now, "", is_reply=is_reply))


def _body(part):
    return part.get("content", {}).get("application/json", {}).get("schema", {})


def _request(operation):
    """A route's parameters and body, as the schema of one object."""
    body = operation.get("requestBody", {})
    parts = [*operation.get("parameters", []), body | {"name": "body", "schema": _body(body)}]
    return {
        "properties": {each["name"]: each["schema"] for each in parts},
        "required": [each["name"] for each in parts if each.get("required")],
    }
