"""The API behind API Gateway's HTTP APIs, payload format 2.0."""

import base64
import os
import re
from typing import Any
from urllib.parse import quote

from rota.api import routes
from rota.api.app import respond
from rota.api.http import ApiRequest, ApiResponse, error_response
from rota.api.public import ANYONE, public_route
from rota.core.errors import AccessDenied, RotaError
from rota.core.ids import DEFAULT_USER, Caller
from rota.core.values import check_user_id
from rota.functions import invocation
from rota.sdk import registry
from rota.sdk.environment import Environment
from rota.wiring.modules import packed_env


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    logger, settings = invocation.begin(context)
    # This function's role cannot read a secret, and it runs no handler.
    registry.defer(settings.handlers, Environment(packed_env()))
    try:
        request = _request(event)
    except RotaError as error:
        return _reply(error_response(error))
    app = invocation.app(settings)
    response = respond(app.operations, request)
    invocation.has_loaded()
    app.flush_spans()
    public = public_route(request.path)
    logger.info(
        "request answered",
        method=request.method,
        # The rest of a public path is a secret.
        path=f"/{public.name}" if public else request.path,
        status=response.status,
        caller=request.caller.name,
    )
    return _reply(response)


def caller_of(authorizer: dict[str, Any]) -> Caller:
    """An IAM caller is an operator; a JWT's subject is a user."""
    if "jwt" in authorizer:
        try:
            subject = check_user_id(authorizer["jwt"]["claims"]["sub"])
        except (AttributeError, LookupError, TypeError, ValueError):
            raise AccessDenied("the token has no usable subject") from None
        if subject == DEFAULT_USER:
            raise AccessDenied(f"the user {DEFAULT_USER!r} is the operators' own")
        return Caller(user=subject, name=subject, is_operator=False)
    if iam := authorizer.get("iam"):
        return Caller(name=iam.get("userArn") or "operator")
    # On AWS, this is a route that someone has opened by mistake. An emulator has no authorizers.
    if authorizer or (
        os.environ.get("AWS_EXECUTION_ENV") and not os.environ.get("AWS_ENDPOINT_URL")
    ):
        raise AccessDenied("the request came through neither the IAM nor the JWT authorizer")
    return Caller()


def _request(event: dict[str, Any]) -> ApiRequest:
    request_context, body = event["requestContext"], event.get("body") or ""
    path = _path(event)
    return ApiRequest(
        method=request_context["http"]["method"],
        path=path,
        query=event.get("queryStringParameters") or {},
        headers={name.lower(): value for name, value in (event.get("headers") or {}).items()},
        body=base64.b64decode(body)
        if event.get("isBase64Encoded")
        else body.encode(errors="replace"),
        caller=ANYONE if public_route(path) else caller_of(request_context.get("authorizer") or {}),
    )


def _path(event: dict[str, Any]) -> str:
    """Encode the path again: in spite of its name, `rawPath` arrives decoded."""
    request_context = event["requestContext"]
    stage = re.escape(request_context.get("stage") or "$default")
    path = re.sub(f"^/{stage}/", "/", event["rawPath"])
    # Only a user's id may hold slashes. It is all that the route leaves, a last slash included.
    for route in routes.ALL:
        head, names_user, tail = route.path.partition("{user}")
        is_candidate = names_user and route.method == request_context["http"]["method"]
        if is_candidate and (match := re.fullmatch(f"{head}(.+){tail}", path, re.DOTALL)):
            return head + quote(match[1], safe=":@", errors="surrogatepass") + tail
    return quote(path, safe="/:@", errors="surrogatepass")


def _reply(response: ApiResponse) -> dict[str, Any]:
    return {
        "statusCode": response.status,
        "headers": {"Content-Type": "application/json", **response.headers},
        "body": response.body,
        "isBase64Encoded": False,
    }
