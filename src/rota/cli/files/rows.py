"""What a file for `create -f` is made of, and JSON given in an option."""

import json
from dataclasses import dataclass

from rota.core.errors import Invalid
from rota.core.payloads import JsonObject

# Room for the largest body that the API takes, indented and with its text escaped.
MAX_ROW_SIZE = 3 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Row:
    """Kept as its JSON, since a decoded value can be 25 times the size."""

    line: int
    source: bytes = b"null"
    # Why it could not be read.
    error: str | None = None

    @property
    def value(self) -> object:
        return json.loads(self.source)


def json_value(option: str, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid.at(option, complaint(error), "invalid_json") from None


def json_object(option: str, text: str) -> JsonObject:
    if not isinstance(value := json_value(option, text), dict):
        raise Invalid.at(option, 'should be a JSON object, such as {"topic": "storage"}')
    return value


def complaint(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "is nested too deeply, or has too long a number"
