"""JSON and JSON Lines as rows, with no more than a few rows' worth decoded at once."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TextIO

from rota.cli.files.rows import MAX_ROW_SIZE, Row, complaint
from rota.cli.folder.findings import BadFile

_TOO_LONG = f"is longer than the limit of {MAX_ROW_SIZE:,} characters for one action or agent"
_SPACE = re.compile(r"[ \t\r\n]*")
# A list, or the page of one that `--json` prints.
_OPENING = re.compile(r'\[|\{(\s*"\w+"\s*:\s*(null|"[^"]*"|\[\s*\])\s*,)*\s*"items"\s*:\s*\[')
_COMMA, _CLOSING = re.compile(","), re.compile(r"\]")
_DECODER = json.JSONDecoder()


def json_rows(stream: TextIO) -> Iterator[Row]:
    """The items of a list, or values one after another, up to one that raises `BadFile`."""
    window = _Window(stream)
    if not (opening := window.take(_OPENING)):
        while window.has_more():
            yield window.row()
        return
    if not window.take(_CLOSING):
        yield window.row()
        while window.take(_COMMA):
            yield window.row()
        if not window.take(_CLOSING):
            raise window.refusal("Expecting ',' delimiter")
    window.finish(opening + "]")


def json_lines(stream: TextIO) -> Iterator[Row]:
    """Each line by itself, so that a bad one spoils no other."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_ROW_SIZE + 1), ""), 1):
        if len(line) > MAX_ROW_SIZE:
            raise BadFile(number, _TOO_LONG, "too_large")
        if line.strip():
            try:
                json.loads(line.rstrip())
                yield Row(number, line.encode())
            except (ValueError, RecursionError) as error:
                yield Row(number, error=complaint(error))


def is_json_lines(head: str) -> bool:
    filled = [line for line in head.split("\n") if line.strip()]
    objects = sum(line.startswith("{") and len(line.strip()) > 1 for line in filled)
    return 2 * objects >= len(filled) and not head.lstrip().startswith("[")


class _Window:
    """A place in a text, with enough of what follows it to hold any row."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._text, self._at, self._line = "", 0, 1
        # Of the line that `_text` starts in, how much came before it.
        self._dropped_columns = 0

    def has_more(self) -> bool:
        """Pass over any space, and say whether something follows it."""
        while True:
            self._fill()
            space = _SPACE.match(self._text, self._at)
            if not (space and space[0]):
                return self._at < len(self._text)
            self._advance(space.end())

    def take(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self._text, self._at) if self.has_more() else None
        return self._advance(match.end()) if match else None

    def row(self) -> Row:
        self.has_more()
        try:
            _, end = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            if end - self._at <= MAX_ROW_SIZE:
                raise self.refusal(error.msg, error.pos) from None
        except (ValueError, RecursionError) as error:
            raise BadFile(self._line, complaint(error), "invalid_file") from None
        if end - self._at > MAX_ROW_SIZE:
            raise BadFile(self._line, _TOO_LONG, "too_large")
        return Row(self._line, self._advance(end).encode())

    def finish(self, before: str) -> None:
        """Require that the rest of the text completes the JSON that starts with `before`."""
        self.has_more()
        try:
            json.loads(before + self._text[self._at :])
        except (ValueError, RecursionError):
            raise self.refusal("Extra or missing data after the list") from None
        self._advance(len(self._text))
        if self.has_more():
            raise self.refusal("Extra data")

    def refusal(self, cause: str, at: int | None = None) -> BadFile:
        error = json.JSONDecodeError(cause, self._text, self._at if at is None else at)
        error.colno += self._dropped_columns * (error.lineno == 1)
        line = self._line + self._text.count("\n", self._at, error.pos)
        return BadFile(line, complaint(error), "invalid_file")

    def _advance(self, end: int) -> str:
        passed, self._at = self._text[self._at : end], end
        self._line += passed.count("\n")
        return passed

    def _fill(self) -> None:
        # With room to spare, so that a row which the window cuts off is seen to be too long.
        is_low = len(self._text) - self._at < MAX_ROW_SIZE + 100
        if is_low and (more := self._stream.read(MAX_ROW_SIZE + 100)):
            line_start = self._text.rfind("\n", 0, self._at) + 1
            self._dropped_columns = self._dropped_columns * (not line_start) + self._at - line_start
            self._text, self._at = self._text[self._at :] + more, 0
