"""The OpenAPI document, made from the verbs."""

from functools import cache
from http import HTTPStatus
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from rota.contract.verbs import ErrorReply, Route
from rota.core.payloads import JsonObject

_References = dict[tuple[Any, JsonSchemaMode], JsonObject]
_USER_HEADER = {
    "name": "X-Rota-User",
    "in": "header",
    "description": "The user for whom an operator acts. So is `userId` in a query or body.",
    "schema": {"type": "string"},
}


@cache
def document(routes: tuple[tuple[Route, str], ...]) -> JsonObject:
    """Of these routes, each with its operation's id."""
    bodies = [(route.body, "validation") for route, _ in routes if _has_body(route)]
    replies = [(route.reply, "serialization") for route, _ in routes]
    models: list[Any] = [each for each in (*bodies, *replies) if each[0] != JsonObject]
    references, schemas = models_json_schema(
        [*models, (ErrorReply, "serialization")], ref_template="#/components/schemas/{model}"
    )
    paths: JsonObject = {}
    for route, name in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, name, references)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rota", "version": _version()},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }


def _has_body(route: Route) -> bool:
    return route.body == JsonObject or bool(route.body.model_fields)


def _operation(route: Route, name: str, references: _References) -> JsonObject:
    def content(kind: type[BaseModel], mode: JsonSchemaMode) -> JsonObject:
        schema = references.get((kind, mode), {"type": "object"})
        return {"content": {"application/json": {"schema": schema}}}

    reply = content(route.reply, "serialization")
    responses = {
        str(each): {"description": HTTPStatus(each).phrase, **reply} for each in route.statuses
    }
    operation: JsonObject = {
        "operationId": name,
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
