"""The OpenAPI document, made from the routes' own signatures."""

import inspect
from functools import cache
from http import HTTPStatus
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from rota.api.routing import ROUTES, Route
from rota.contract.verbs import ErrorReply
from rota.core.payloads import JsonObject

_References = dict[tuple[Any, JsonSchemaMode], JsonObject]
_MODES: dict[str, JsonSchemaMode] = {"body": "validation", "return": "serialization"}
_USER_HEADER = {
    "name": "X-Rota-User",
    "in": "header",
    "description": "The user for whom an operator acts. So is `userId` in a query or body.",
    "schema": {"type": "string"},
}


@cache
def document() -> JsonObject:
    models = [
        (route.hints[name], mode)
        for route in ROUTES
        for name, mode in _MODES.items()
        if route.hints.get(name, JsonObject) != JsonObject
    ]
    references, schemas = models_json_schema(
        [*models, (ErrorReply, "serialization")], ref_template="#/components/schemas/{model}"
    )
    paths: JsonObject = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, references)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rota", "version": _version()},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }


def _operation(route: Route, references: _References) -> JsonObject:
    def content(kind: type[BaseModel], mode: JsonSchemaMode) -> JsonObject:
        schema = references.get((kind, mode), {"type": "object"})
        return {"content": {"application/json": {"schema": schema}}}

    reply = content(route.hints["return"], "serialization")
    responses = {
        str(each): {"description": HTTPStatus(each).phrase, **reply} for each in route.statuses
    }
    operation: JsonObject = {
        "operationId": route.function.__name__,
        "summary": inspect.getdoc(route.function),
        "tags": ["operators" if route.for_operators else route.path.split("/")[1]],
        "parameters": [*_parameters(route), _USER_HEADER],
        "responses": responses
        | {"default": {"description": "An error", **content(ErrorReply, "serialization")}},
    }
    if body := route.hints.get("body"):
        fields = () if body == JsonObject else body.model_fields.values()
        is_required = any(field.is_required() for field in fields)
        operation["requestBody"] = {"required": is_required, **content(body, "validation")}
    return operation


def _parameters(route: Route) -> list[JsonObject]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in route.pattern.groupindex
    ]
    query = route.hints.get("query")
    for name, schema in query.model_json_schema()["properties"].items() if query else ():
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
