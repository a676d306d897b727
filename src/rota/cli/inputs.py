"""What a command is given: a file or stdin, JSON in an option, or a patch."""

import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TextIO

import typer

from rota.core.errors import Invalid, TooLarge
from rota.core.payloads import JsonObject

# Room for the largest body that the API takes, indented and with its text escaped.
MAX_ROW_SIZE = 3 * 1024 * 1024

MAX_FILE_BYTES = 256 * 1024 * 1024
_PIECE = 1024 * 1024

PatchText = Annotated[
    str | None, typer.Option("--patch", metavar="JSON", help="A merge patch, for any other key.")
]
PatchFile = Annotated[
    Path | None,
    typer.Option("--file", "-f", metavar="FILE", help="A merge patch in JSON; - reads stdin."),
]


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


class InputFile:
    """Kept as bytes: as one string, a single emoji would make it four times the size."""

    def __init__(self, file: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
        self.name = "stdin" if str(file) == "-" else str(file)
        if str(file) == "-":
            self._data = sys.stdin.buffer.read(max_bytes + 1)
        else:
            with file.open("rb") as stream:
                self._data = stream.read(max_bytes + 1)
        self.require_at_most(max_bytes)
        self._require_text()

    def open(self) -> TextIO:
        return io.TextIOWrapper(io.BytesIO(self._data), json.detect_encoding(self._data))

    def require_at_most(self, max_bytes: int, of: str = "") -> None:
        if len(self._data) > max_bytes:
            raise TooLarge(f"{self.name} is over the limit of {max_bytes:,} bytes{of}")

    def _require_text(self) -> None:
        stream = self.open()
        try:
            while stream.read(_PIECE):
                pass
        except UnicodeDecodeError as error:
            at = stream.buffer.tell() - len(error.object) + error.start
            line = self._data.count(b"\n", 0, at) + 1
            raise Invalid.at("", f"{self.name}:{line}: is not UTF-8 or UTF-16 text") from None


def patch_of(text: str | None, file: Path | None, flags: JsonObject) -> JsonObject:
    """The file's patch, then the one in `text`, then the flags; the later wins."""
    from rota.cli.creating import with_our_keys

    source = InputFile(file, MAX_ROW_SIZE) if file else None
    patch = with_our_keys(json_object(source.name, source.open().read())) if source else {}
    if text is not None:
        patch = _merged(patch, with_our_keys(json_object("--patch", text)))
    if not (patch := _merged(patch, flags)):
        raise typer.BadParameter("give something to change")
    return patch


def _merged(under: JsonObject, over: JsonObject) -> JsonObject:
    """Unlike applying a patch, this keeps the nulls."""
    both = {
        key: _merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | both
