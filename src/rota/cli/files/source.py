"""A file that a command was given, or stdin, as text that is read a piece at a time."""

import io
import json
import sys
from pathlib import Path
from typing import TextIO

from rota.core.errors import Invalid, TooLarge

MAX_FILE_BYTES = 256 * 1024 * 1024
_PIECE = 1024 * 1024


class Source:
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
