"""Every route with its operation, and the OpenAPI document that describes them.

The verb, in `rota.contract`, has the method and the path. An operation's name is its id in OpenAPI.
"""

import inspect
from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from importlib.metadata import PackageNotFoundError, version
from types import ModuleType
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from rota.contract.stack import GetOpenApi
from rota.contract.verbs import ErrorReply, Route
from rota.core.payloads import JsonObject
from rota.operations import (
    agents,
    apply,
    controls,
    durable,
    grants,
    history,
    hooks,
    pools,
    recovery,
    users,
)
from rota.operations.calls import Call

Operation = Callable[[Call, Any], object]

_References = dict[tuple[Any, JsonSchemaMode], JsonObject]
_USER_HEADER = {
    "name": "X-Rota-User",
    "in": "header",
    "description": "The user for whom an operator acts. So is `userId` in a query or body.",
    "schema": {"type": "string"},
}


def openapi(call: Call, request: GetOpenApi) -> JsonObject:
    return _document()


def _operations_in(*modules: ModuleType) -> dict[Route, Operation]:
    """Each public function whose `request` is a verb."""
    return {
        verb.route: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_") and (verb := function.__annotations__.get("request"))
    }


ALL = _operations_in(
    controls, apply, history, durable, hooks, agents, grants, pools, users, recovery
) | {GetOpenApi.route: openapi}


@cache
def _document() -> JsonObject:
    bodies = [(route.body, "validation") for route in ALL if _has_body(route)]
    replies = [(route.reply, "serialization") for route in ALL]
    models: list[Any] = [each for each in (*bodies, *replies) if each[0] != JsonObject]
    references, schemas = models_json_schema(
        [*models, (ErrorReply, "serialization")], ref_template="#/components/schemas/{model}"
    )
    paths: JsonObject = {}
    for route in sorted(ALL, key=lambda route: route.path):
        paths.setdefault(route.path, {})[route.method.lower()] = _described(route, references)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rota", "version": _version()},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }


def _has_body(route: Route) -> bool:
    return route.body == JsonObject or bool(route.body.model_fields)


def _described(route: Route, references: _References) -> JsonObject:
    def content(kind: type[BaseModel], mode: JsonSchemaMode) -> JsonObject:
        schema = references.get((kind, mode), {"type": "object"})
        return {"content": {"application/json": {"schema": schema}}}

    reply = content(route.reply, "serialization")
    responses = {
        str(each): {"description": HTTPStatus(each).phrase, **reply} for each in route.statuses
    }
    operation: JsonObject = {
        "operationId": ALL[route].__name__,
        "summary": route.summary,
        "tags": ["operators" if route.for_operators else route.path.split("/")[1]],
        "parameters": [*_parameters(route), _USER_HEADER],
        "responses": responses
        | {"default": {"description": "An error", **content(ErrorReply, "serialization")}},
    }
    if _has_body(route):
        fields = () if route.body == JsonObject else route.body.model_fields.values()
        is_required = any(field.is_required() for field in fields)
        operation["requestBody"] = {"required": is_required, **content(route.body, "validation")}
    return operation


def _parameters(route: Route) -> list[JsonObject]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in route.pattern.groupindex
    ]
    for name, schema in route.query.model_json_schema()["properties"].items():
        # A query has no null: a parameter is there or not.
        given = schema.pop("anyOf", [{}])[0] | {
            key: v for key, v in schema.items() if v is not None
        }
        parameters.append({"name": name, "in": "query", "schema": given})
    return parameters


def _version() -> str:
    try:
        return version("agent-rota")
    except PackageNotFoundError:
        # The Lambda artifact is the source alone.
        return "deployed"
