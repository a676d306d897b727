"""What the failure of a pydantic-ai model request means for the run and for its budget."""

from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelAPIError,
    ModelConnectionError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRateLimitError,
    ModelRequestTimeout,
    ModelServerError,
    ModelUnavailableError,
    UserError,
)

_TIMED_OUT = (408, 504, 524)
_TURNED_AWAY = (ModelRateLimitError, ModelUnavailableError)
_PASSING = (*_TURNED_AWAY, ModelServerError, ModelConnectionError, ModelRequestTimeout)


def is_transient(error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(map(is_transient, error.exceptions))
    if isinstance(error, ModelHTTPError) and not isinstance(error, ModelQuotaExceededError):
        return error.status_code in (408, 429) or error.status_code >= 500
    return isinstance(error, _PASSING)


def may_be_billed(error: BaseException) -> bool:
    """Whether the model may have done the work all the same."""
    if isinstance(error, FallbackExceptionGroup):
        return any(map(may_be_billed, error.exceptions))
    if isinstance(error, ModelAPIError) and error.in_stream:
        return True
    if isinstance(error, ModelConnectionError):
        return error.phase not in ("pool", "connect")
    if isinstance(error, ModelHTTPError):
        return error.status_code in _TIMED_OUT
    return not isinstance(error, (*_TURNED_AWAY, UserError))
