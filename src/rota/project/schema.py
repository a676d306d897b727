"""The JSON Schema for editors, made from the models that check the files."""

from typing import Any

from pydantic.alias_generators import to_camel
from pydantic.json_schema import models_json_schema

from rota.core.entities.budget import Quota
from rota.core.entities.definition import RULE_KEYS
from rota.core.manifests import DOCUMENTS
from rota.core.payloads import JsonObject
from rota.core.values import Model
from rota.project.documents import DOCUMENT_KEYS, MODULE, QUOTA_KEYS, SCHEDULE_KEYS, SETTINGS_KEYS

_ANCHOR_HOLDERS: JsonObject = {"patternProperties": {"^x-": {}}}
_YES_OR_NO = ("yes", "no", "on", "off", "true", "false", "y", "n")
# Editors have no edit distance, so these are the slips of `schedule` and `kind` that they see.
_SLIPS = r"^(S(chedule|CHEDULE)s?|schedules|sc?h?edul|s[ch]edule|shcedule|sched(ual|le|lue|ue))$"


def json_schema() -> dict[str, Any]:
    """One schema for every document: one with a kind, a workflow or rota.yaml's own."""
    models: list[type[Model]] = [*DOCUMENTS.values(), Quota]
    _, generated = models_json_schema(
        [(model, "validation") for model in models], by_alias=False, ref_template=_REF
    )
    shapes: JsonObject = generated["$defs"]
    shapes["Schedule"]["properties"]["overlap_policy"]["enum"].append("buffer_one")
    for shape in shapes.values():
        shape["properties"] = _as_typed(shape["properties"])
        shape.pop("description", None)
    shapes["Schedule"]["oneOf"] = [{"required": [key]} for key in RULE_KEYS]
    action = shapes["ActionDocument"]
    action["properties"]["schedule"] = {"anyOf": [{"type": "string"}, _ref("Schedule")]}
    # The type may come from the defaults, and an action with no schedule is a disabled one.
    action["required"] = ["kind", "id"]
    for model in DOCUMENTS.values():
        shapes[model.__name__] |= _ANCHOR_HOLDERS
    del shapes["Quota"]["properties"]["weight"]
    shapes["Workflow"] = _workflow(action["properties"])
    shapes["Settings"] = _settings(action["properties"], shapes["Schedule"]["properties"])
    shapes["Variable"] = {"type": "string", "pattern": r"\$\{[A-Za-z_]"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Rota document",
        **_by_kind(),
        "definitions": dict(sorted(shapes.items())),
    }


_REF = "#/definitions/{model}"


def _ref(name: str) -> JsonObject:
    return {"$ref": _REF.format(model=name)}


def _by_kind() -> JsonObject:
    kinds = {kind: model.__name__ for kind, model in DOCUMENTS.items()}
    is_settings = {
        "type": "object",
        "anyOf": [{"required": [key]} for key in SETTINGS_KEYS],
        "propertyNames": {"not": {"enum": ["id", "schedule"]}},
    }
    return {
        "if": {"type": "object", "required": ["kind"]},
        "then": {
            "if": {"required": ["apiVersion"]},
            "else": {
                "properties": {"kind": {"enum": list(kinds)}},
                "allOf": [
                    {"if": {"properties": {"kind": {"const": kind}}}, "then": _ref(name)}
                    for kind, name in kinds.items()
                ],
            },
        },
        "else": {"if": is_settings, "then": _ref("Settings"), "else": _ref("Workflow")},
    }


def _workflow(action: JsonObject) -> JsonObject:
    return {
        "description": "Another engine's workflow. Only these keys are read.",
        "properties": {"schedule": action["schedule"], "description": {}},
        "if": {"required": ["schedule"]},
        "then": {"required": ["id"], "properties": {"id": action["id"]}},
        "else": {"propertyNames": {"not": {"pattern": _SLIPS}}},
    }


def _settings(action: JsonObject, schedule: JsonObject) -> JsonObject:
    shared = {key: schedule[key] for name in SCHEDULE_KEYS for key in (name, to_camel(name))}
    defaults = {key: action[key] for key in DOCUMENT_KEYS} | shared | {"schedule": _only(shared)}
    modules = _forms({"type": "array", "items": {"type": "string", "pattern": f"^{MODULE}$"}})
    keys = {"project": action["id"], "defaults": _only(defaults), "handlers": {"anyOf": modules}}
    values = [{"type": ["string", "number", "boolean"]}, _ref("SecretRef")]
    keys["env"] = {"type": "object", "additionalProperties": {"anyOf": values}}
    return _only(keys | dict.fromkeys(QUOTA_KEYS, _ref("Quota"))) | _ANCHOR_HOLDERS


def _only(properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _as_typed(properties: JsonObject) -> JsonObject:
    """Keys in both spellings, and values in every form that the reader takes."""
    typed: JsonObject = {}
    for name, field in properties.items():
        notes = {key: field[key] for key in ("description", "default") if key in field}
        forms = [field] if name == "kind" else _forms(field)
        typed[name] = notes | (forms[0] if len(forms) == 1 else {"anyOf": forms})
        if to_camel(name) != name:
            typed[to_camel(name)] = typed[name] | {"doNotSuggest": True}
    return typed


def _forms(field: JsonObject) -> list[JsonObject]:
    field = {key: field[key] for key in field if key not in ("title", "description", "default")}
    if options := field.get("anyOf"):
        return [form for option in options for form in _forms(option)]
    if "enum" in field:
        return [field, _any_case(field["enum"]), _ref("Variable")]
    match field.get("type"):
        case "array":
            items = _forms(field["items"])
            return [field | {"items": {"anyOf": items}}, *items]
        case "boolean":
            return [field, _any_case(_YES_OR_NO), _ref("Variable")]
        case "integer" | "number":
            return [field, {"type": "string", "pattern": "^[0-9][0-9_.]*$"}, _ref("Variable")]
        case "string":
            # An editor reads `id: 1234` as a number.
            text = field | {"type": ["string", "number"]}
            return [text, _ref("Variable")] if "pattern" in field else [text]
    return [field]


def _any_case(words: list[str] | tuple[str, ...]) -> JsonObject:
    """JSON Schema's patterns have no flag for ignoring case."""
    spelt = ("".join("[ _-]" if c == "_" else f"[{c}{c.upper()}]" for c in word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}
