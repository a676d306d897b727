"""Errors as HTTP: the one place where a kind of error gets its status."""

from rota.api.http import ApiResponse
from rota.contract.verbs import ErrorReply, ErrorView, ProblemView
from rota.core.errors import (
    MAX_PROBLEMS,
    AccessDenied,
    Conflict,
    Invalid,
    NotFound,
    OverQuota,
    RotaError,
    TooLarge,
    Unavailable,
    Unreadable,
)
from rota.core.payloads import clip

_STATUSES: dict[type[RotaError], int] = {
    Invalid: 400,
    AccessDenied: 403,
    NotFound: 404,
    Conflict: 409,
    Unreadable: 409,
    TooLarge: 413,
    OverQuota: 429,
    Unavailable: 503,
}
_LONGEST_MESSAGE = 2000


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
