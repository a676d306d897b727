"""What a model's endpoint means by a status, or by an error in the body of its reply."""

import re
from typing import Any

from rota.core.payloads import JsonObject

BUSY = frozenset({429, 503, 529})
# The model may have done the work all the same.
TIMED_OUT = frozenset({408, 504, 524})
# For an error that comes under HTTP 200 with no number: the status that a word in its code means.
_STATUS_BY_WORD = {
    "quota": 402,
    "billing": 402,
    "rate_limit": 429,
    "exhausted": 429,
    "overloaded": 529,
    "unavailable": 503,
    "timeout": 504,
    "auth": 401,
    "permission": 403,
    "not_found": 404,
    "invalid": 400,
    "context_length": 400,
}
SPEND_CAP = "the account has reached its spend limit at the provider"
# Providers' codes for an account that has reached its own cap, or has no credit.
_SPEND_CAP = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit"
    r"|(spend|usage)_limit_(reached|exceeded)"
)


def is_spend_cap(said: object) -> bool:
    """It comes as a 429, but no wait will mend it."""
    return bool(_SPEND_CAP.search(str(said)))


def has_output(content: Any) -> bool:
    return isinstance(content, dict) and any(map(content.get, ("choices", "output")))


def error_in(content: Any) -> JsonObject:
    match content:
        case [{"error": error}] | {"error": error} if error:
            return error if isinstance(error, dict) else {"message": error}
        case {"choices": [{"error": dict(error)}, *_]}:
            return error
        case {"object": "error"}:
            return dict(content)
    return {}


def status_of(error: JsonObject) -> int:
    codes = [str(error.get(key)).lower() for key in ("code", "status", "type")]
    numbers = (int(code) for code in codes if len(code) == 3 and code.isdecimal() and code >= "4")
    named = (status for code in codes for word, status in _STATUS_BY_WORD.items() if word in code)
    return next(numbers, None) or next(named, 500)
