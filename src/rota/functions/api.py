"""The API behind API Gateway's HTTP APIs, payload format 2.0."""

import base64
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from aws_lambda_powertools.event_handler import Response as GatewayResponse

from rota.api import routes
from rota.api.app import answer, respond
from rota.api.errors import error_response
from rota.api.http import Request, Response
from rota.api.routing import Route
from rota.core.entities.caller import DEFAULT_USER, Caller
from rota.core.errors import AccessDenied, RotaError
from rota.core.values import check_user_id
from rota.functions import invocation
from rota.sdk import registry


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    logger, settings = invocation.begin(context)
    registry.load(settings.handlers)
    try:
        request = _request(event)
    except RotaError as error:
        refused = error_response(error)
        headers = {"Content-Type": "application/json"}
        return {"statusCode": refused.status, "headers": headers, "body": refused.body}
    resolver = _resolver()
    resolver.context.update(request=request, operations=invocation.app(settings).operations)
    reply = resolver.resolve(event, context)
    logger.info(
        "request answered",
        method=request.method,
        path=request.path,
        status=reply["statusCode"],
        caller=request.caller.name,
    )
    return reply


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


def _request(event: dict[str, Any]) -> Request:
    request_context, body = event["requestContext"], event.get("body") or ""
    return Request(
        method=request_context["http"]["method"],
        path=event["rawPath"],
        query=event.get("queryStringParameters") or {},
        headers={name.lower(): value for name, value in (event.get("headers") or {}).items()},
        body=base64.b64decode(body)
        if event.get("isBase64Encoded")
        else body.encode(errors="replace"),
        caller=caller_of(request_context.get("authorizer") or {}),
    )


@cache
def _resolver() -> APIGatewayHttpResolver:
    resolver = APIGatewayHttpResolver()

    def answering(route: Route) -> Callable[..., GatewayResponse[str]]:
        def function(**parameters: str) -> GatewayResponse[str]:
            context = resolver.context
            return _reply(answer(context["operations"], context["request"], route, parameters))

        return function

    for route in routes.ALL:
        rule = route.path.replace("{", "<").replace("}", ">")
        resolver.route(rule, route.method)(answering(route))
    # Tells a wrong method from a wrong path, and allows a trailing slash, as `rota serve` does.
    resolver.not_found(
        lambda _: _reply(respond(resolver.context["operations"], resolver.context["request"]))
    )
    return resolver


def _reply(response: Response) -> GatewayResponse[str]:
    return GatewayResponse(
        response.status, "application/json", response.body, dict(response.headers)
    )
