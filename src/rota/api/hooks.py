"""The route at which actions' hooks take events."""

from dataclasses import replace

from rota.api.http import ApiRequest, ApiResponse, error_response
from rota.api.public import PublicRoute
from rota.core.entities.event import MAX_EVENT_BYTES
from rota.core.errors import Conflict, OverQuota
from rota.core.payloads import to_json
from rota.core.signatures import BadSignature
from rota.operations.assembly import Operations


def _answer(operations: Operations, token: str, request: ApiRequest) -> ApiResponse:
    try:
        reply = operations.hooks.receive(token, request.headers, request.body)
    except BadSignature as error:
        return error_response(error, 401)
    except (OverQuota, Conflict) as error:
        return replace(error_response(error, 429), headers={"Retry-After": "60"})
    return ApiResponse(200 if "challenge" in reply else 202, to_json(reply))


HOOKS = PublicRoute(
    name="hooks",
    methods=("POST",),
    max_body_bytes=MAX_EVENT_BYTES,
    per_second=200,
    burst=2500,
    answer=_answer,
)
