"""Reading JSON, JSON Lines or YAML into rows, each with the line where it starts."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rota.client.requests import Json
from rota.core.errors import Invalid, TooLarge

MAX_FILE_BYTES = 256 * 1024 * 1024

_SPACE = re.compile(r"[ \t\r\n]*")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|$)')
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class Row:
    line: int
    value: object = None
    # Why it could not be read.
    error: str | None = None


def name_of(file: Path) -> str:
    return "stdin" if str(file) == "-" else str(file)


def read_text(file: Path) -> str:
    if str(file) == "-":
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    else:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"{name_of(file)} is over the limit of {MAX_FILE_BYTES:,} bytes")
    encoding = json.detect_encoding(data)
    try:
        return codecs.decode(data, encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid.at("", f"{name_of(file)}:{line}: is not UTF-8 or UTF-16 text") from None


def is_json(file: Path, text: str) -> bool:
    if file.suffix.lower() in (".yaml", ".yml"):
        return False
    if file.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return True
    return bool(_STARTS_AS_JSON.match(text) or re.search(r'^\{"', text, re.MULTILINE))


def json_rows(text: str) -> list[Row]:
    """One value, a list, a list's page as `--json` prints it, or values one after another."""
    rows = _values(text)
    match rows:
        case [Row(value=list())]:
            return list(_elements(text, text.index("[") + 1))
        case [Row(value={"items": list(), "next": _})] if at := re.search(
            r'"items"\s*:\s*\[', text
        ):
            return list(_elements(text, at.end()))
    return rows


def _values(text: str) -> list[Row]:
    rows = list(_elements(text, 0))
    if all(row.error is None for row in rows) or text.lstrip().startswith("["):
        return rows
    # In JSON Lines, one bad line spoils no other.
    filled = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    objects = sum(line.startswith("{") and len(line.strip()) > 1 for _, line in filled)
    return [_line(*each) for each in filled] if 2 * objects >= len(filled) else rows


def _line(number: int, line: str) -> Row:
    try:
        return Row(number, json.loads(line))
    except (ValueError, RecursionError) as error:
        return Row(number, error=_complaint(error))


def _elements(text: str, position: int) -> Iterator[Row]:
    """The values from `position` to the end of their list, or of the text."""
    in_list, line, counted_to = position > 0, 1, 0
    while (position := _past_space(text, position)) < len(text):
        if in_list and text[position] == "]":
            return
        if in_list and text[position] == ",":
            position += 1
            continue
        line, counted_to = line + text.count("\n", counted_to, position), position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            yield Row(getattr(error, "lineno", line), error=_complaint(error))
            return
        yield Row(line, value)


def _past_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _complaint(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "is nested too deeply, or has too long a number"


def json_object(option: str, text: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid.at(option, _complaint(error), "invalid_json") from None
    if not isinstance(value, dict):
        raise Invalid.at(option, 'should be a JSON object, such as {"topic": "storage"}')
    return value
