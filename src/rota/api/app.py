"""Answering a request: find its route, check who may call it and what they sent, and call it."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from pydantic import BaseModel

from rota.api import routes
from rota.api.http import ApiRequest, ApiResponse, error_response, refused
from rota.api.public import PublicRoute, public_route
from rota.contract.verbs import Route
from rota.core.entities.access import masked
from rota.core.errors import (
    AccessDenied,
    Invalid,
    NotFound,
    RotaError,
    TooLarge,
    Unavailable,
    refused_at,
)
from rota.core.ids import Caller
from rota.core.limits import MAX_JSON_DEPTH
from rota.core.payloads import JsonObject, check_json, to_json
from rota.core.values import check_id, check_user_id
from rota.operations.calls import Operations
from rota.sdk import registry

# Users' data at its deepest, inside the deepest envelope, that of `apply`.
MAX_BODY_DEPTH = MAX_JSON_DEPTH + 8
_USER_KEYS = ("userId", "_userId", "user_id")

log = logging.getLogger("rota")


def respond(operations: Operations, request: ApiRequest) -> ApiResponse:
    if public := public_route(request.path):
        if request.method not in public.methods:
            return _not_allowed(public.methods)
        return guarded(public.name, partial(_answer_anyone, operations, request, public))
    for route in routes.ALL:
        if route.method == request.method and (match := route.pattern.fullmatch(request.path)):
            ids = match.groupdict()
            return guarded(route.path, partial(_answer, operations, request, route, ids))
    allowed = [route.method for route in routes.ALL if route.pattern.fullmatch(request.path)]
    return _not_allowed(allowed) if allowed else error_response(NotFound("route", request.path))


def _not_allowed(allowed: Sequence[str]) -> ApiResponse:
    response = refused(405, "method_not_allowed", f"this route takes {', '.join(allowed)}")
    return replace(response, headers={"Allow": ", ".join(allowed)})


def guarded(route: str, answer: Callable[[], ApiResponse]) -> ApiResponse:
    try:
        return answer()
    except RotaError as error:
        if isinstance(error, Unavailable):
            log.error(error.message, extra={"route": route})
        return error_response(error)
    except Exception:
        log.exception("a request failed", extra={"route": route})
        return error_response(RotaError("Rota failed; its log has the cause", code="internal"))


def _answer_anyone(operations: Operations, request: ApiRequest, route: PublicRoute) -> ApiResponse:
    _check_size(request, route.max_body_bytes)
    return route.answer(operations, request.path.removeprefix(f"/{route.name}/"), request)


def _answer(
    operations: Operations, request: ApiRequest, route: Route, parameters: Mapping[str, str]
) -> ApiResponse:
    query = dict(request.query)
    ids = {name: _parameter(name, segment, query) for name, segment in parameters.items()}
    _authorize(request.caller, route, ids.get("user"))
    body = _body(request, route)
    call = operations.call(_acting_for(request, body, query))
    verb = route.read(ids.values(), body, query)
    if hasattr(verb, "idempotency_key"):
        verb.idempotency_key = verb.idempotency_key or request.headers.get("idempotency-key")
    is_end_user = operations.users.is_end_user(call.caller)
    if is_end_user and route.method != "GET":
        operations.users.note_token(call.user, may_create=bool(body) and not parameters)
    with registry.asking_as(end_user=is_end_user):
        reply = routes.ALL[route](call, verb)
    if not call.caller.is_operator:
        reply = masked(reply, call.user)
    text = reply.model_dump_json() if isinstance(reply, BaseModel) else to_json(reply)
    return ApiResponse(call.status or route.statuses[0], text)


def _parameter(name: str, segment: str, query: dict[str, str]) -> str:
    value = unquote(segment, errors="surrogateescape")
    # Gateways rewrite paths, and leave a query alone: `/users/-?id=` can name any user.
    if name == "user" and value == "-":
        value = query.pop("id", value)
    if name in ("secret", "name"):
        # These are made up by the caller, so their routes say what is wrong with one.
        return value
    try:
        return check_user_id(value) if name == "user" else check_id(value)
    except ValueError:
        raise NotFound(name.removesuffix("_id"), value[:200]) from None


def _authorize(caller: Caller, route: Route, named_user: str | None) -> None:
    if route.for_operators and not caller.is_operator:
        if named_user not in (None, caller.user):
            raise NotFound("user", named_user or "")
        raise AccessDenied("only an operator of the stack may do this")


def _check_size(request: ApiRequest, most_bytes: int) -> None:
    if len(request.body) > most_bytes:
        raise TooLarge(f"the body is over this route's limit of {most_bytes:,} bytes")


def _body(request: ApiRequest, route: Route) -> JsonObject:
    _check_size(request, route.max_body_bytes)
    if not request.body.strip():
        return {}
    try:
        body = json.loads(request.body)
    except RecursionError:
        raise Invalid.at("", f"the body is nested more than {MAX_BODY_DEPTH} levels deep") from None
    except ValueError as error:
        raise Invalid.at("", f"the body is not JSON: {error}", "invalid_json") from None
    if not isinstance(body, dict):
        raise Invalid.at("", "the body should be a JSON object")
    try:
        check_json(body, 2 * route.max_body_bytes, MAX_BODY_DEPTH)
    except ValueError as error:
        raise Invalid.at("", f"the body {error}") from None
    return body


def _acting_for(request: ApiRequest, *parts: JsonObject) -> Caller:
    """The caller, with the user whom they name. That key is taken out of the body and query."""
    caller, named = request.caller, [request.headers.get("x-rota-user")]
    named += [part.pop(key, None) for part in parts for key in _USER_KEYS]
    users = {_user(each) for each in named if each is not None}
    if not caller.is_operator and users - {caller.user}:
        raise AccessDenied("a token acts only for its own subject", field="userId")
    if len(users) > 1:
        raise Invalid.at("userId", "the header, query and body name different users")
    return replace(caller, user=users.pop()) if users else caller


def _user(named: object) -> str:
    with refused_at("userId"):
        if isinstance(named, bool) or not isinstance(named, str | int):
            raise ValueError("should be text")
        return check_user_id(str(named))
