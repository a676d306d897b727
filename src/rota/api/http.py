"""A request and a response, whichever way they travel, and the status of each kind of error."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rota.contract.verbs import ErrorReply, ErrorView, ProblemView
from rota.core import errors
from rota.core.errors import MAX_PROBLEMS, Invalid, RotaError
from rota.core.ids import Caller
from rota.core.payloads import clip

_STATUSES: dict[type[RotaError], int] = {
    Invalid: 400,
    errors.AccessDenied: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Unreadable: 409,
    errors.TooLarge: 413,
    errors.OverQuota: 429,
    errors.Unavailable: 503,
}
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True, kw_only=True)
class ApiRequest:
    method: str
    # Still percent-encoded.
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes = b""
    # As the transport authenticated them. An operator's request may go on to name a user.
    caller: Caller


@dataclass(frozen=True)
class ApiResponse:
    status: int
    body: str  # JSON, unless the headers say otherwise
    headers: Mapping[str, str] = field(default_factory=dict)


def error_response(error: RotaError, status: int | None = None) -> ApiResponse:
    known = (code for kind, code in _STATUSES.items() if isinstance(error, kind))
    problems = [
        ProblemView(
            code=problem.code,
            message=_text(problem.message),
            field=problem.field and _text(problem.field),
            path=[_text(key) if isinstance(key, str) else key for key in problem.path],
        )
        for problem in (error.problems[:MAX_PROBLEMS] if isinstance(error, Invalid) else ())
    ]
    field = error.field and _text(error.field)
    view = ErrorView(code=error.code, message=_text(error.message), field=field, problems=problems)
    return ApiResponse(status or next(known, 500), ErrorReply(error=view).model_dump_json())


def refused(status: int, code: str, message: str) -> ApiResponse:
    """For what is turned away before it reaches a route."""
    return error_response(RotaError(message, code=code), status)


def _text(text: str) -> str:
    return clip(text, _LONGEST_MESSAGE)
