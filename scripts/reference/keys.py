"""Every key of the YAML, from the models that check it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from rota.core.entities.agent import ModelChoice
from rota.core.entities.budget import Budget, Price, Quota
from rota.core.entities.definition import Expectations, Schedule
from rota.core.entities.event import Hook
from rota.core.manifests import ActionDocument, AgentDocument, PoolDocument
from rota.project.schema import json_schema
from scripts.reference.markdown import code, codes, table
from scripts.reference.meanings import meaning

_BLOCKS: dict[str, type[BaseModel]] = {
    "An agent": AgentDocument,
    "An agent's model": ModelChoice,
    "A model's price": Price,
    "An agent's budget": Budget,
    "An action": ActionDocument,
    "An action's schedule": Schedule,
    "An action's expect": Expectations,
    "An action's hook": Hook,
    "A pool": PoolDocument,
    "A quota": Quota,
}
_NO_REAL_LIMIT = 10**9
# A file may leave out more than a model may, and the editors' schema says what.
_IN_FILES = json_schema()["definitions"]


def blocks() -> Iterator[str]:
    yield "# Keys"
    yield (
        "These are the keys of Rota's [YAML files](yaml.md), and each "
        "[built-in handler](handlers.md) has more. JSON has the same keys in camelCase."
    )
    yield from sections(_BLOCKS)


def sections(models: Mapping[str, type[BaseModel] | None]) -> Iterator[str]:
    for heading, model in models.items():
        assert model is not None
        yield f"## {heading}"
        yield table(("Key", "Default", "Meaning"), _rows(model))


def _rows(model: type[BaseModel]) -> Iterator[tuple[str, str, str]]:
    shape = model.model_json_schema(by_alias=False)
    defaults = model.model_construct().model_dump(mode="json", by_alias=False)
    required = _IN_FILES.get(model.__name__, shape).get("required", ())
    for name, field in sorted(model.model_fields.items(), key=lambda each: each[0] not in required):
        default = "required" if name in required else _written(defaults.get(name))
        about = "" if name == "kind" else meaning(model, name, field.description)
        yield code(name), default, f"{about} {_choices(shape['properties'][name])}"


def _written(value: object) -> str:
    if isinstance(value, list):
        return codes(value)
    if isinstance(value, dict):
        return ""
    return code(json.dumps(value) if isinstance(value, bool) else value)


def _choices(shape: dict[str, Any]) -> str:
    first = shape.get("anyOf", [shape])[0]
    if words := first.get("enum") or first.get("items", {}).get("enum"):
        return f"{'Any' if 'items' in first else 'One'} of {codes(words)}."
    if "minimum" in first and first.get("maximum", _NO_REAL_LIMIT) < _NO_REAL_LIMIT:
        return f"From {first['minimum']:,} to {first['maximum']:,}."
    return f"Always {code(first['const'])}." if "const" in first else ""
