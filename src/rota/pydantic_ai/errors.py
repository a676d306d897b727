"""What the failure of a pydantic-ai model request means for the run and for its budget."""

import json
from contextlib import suppress

from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelAPIError,
    ModelConnectionError,
    ModelHTTPError,
    ModelInvalidResponseError,
    ModelQuotaExceededError,
    ModelRateLimitError,
    ModelRequestTimeout,
    ModelServerError,
    ModelUnavailableError,
    UserError,
)

from rota.core.model_failures import TIMED_OUT, error_in, has_output, status_of
from rota.core.outside import is_passing

_TURNED_AWAY = (ModelRateLimitError, ModelUnavailableError)
_PASSING = (*_TURNED_AWAY, ModelServerError, ModelConnectionError, ModelRequestTimeout)


def unmasked(error: Exception) -> Exception:
    """A gateway's error under HTTP 200, which pydantic-ai takes for a bad reply, as what it is."""
    if isinstance(error, ModelInvalidResponseError):
        with suppress(ValueError):
            content = json.loads(error.body) if isinstance(error.body, str) else error.body
            if (said := error_in(content)) and not has_output(content):
                return ModelHTTPError(status_of(said), error.model_name, said)
    return error


def is_transient(error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(map(is_transient, error.exceptions))
    if isinstance(error, ModelHTTPError) and not isinstance(error, ModelQuotaExceededError):
        return is_passing(error.status_code)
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
        return error.status_code in TIMED_OUT
    return not isinstance(error, (*_TURNED_AWAY, UserError))
