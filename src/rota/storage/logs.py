"""What a run's attempts printed, stored in pieces as it comes, so that a crash loses little.

An attempt's log has a start, which is kept whole, and past that an end, whose older pieces are
deleted. A piece of the start is named by where it begins, and one of the end by where it stops.
So a reader can tell from the names alone how much is missing.
"""

import sys
import threading
from collections import deque
from collections.abc import Iterator
from datetime import datetime

from rota.core.ids import ActionRef
from rota.core.limits import KB, MAX_LOG_END_BYTES, MAX_LOG_START_BYTES
from rota.core.payloads import JsonObject
from rota.core.text import utf8_pieces
from rota.ports.store import Delete
from rota.storage import keys
from rota.storage.records import Records, batches

_PIECE_BYTES = 32 * KB
_OF_THE_END = "~"
# Where an attempt's number outgrows two digits.
_MANY_ATTEMPTS = 99


def log_pieces(
    records: Records, ref: ActionRef, run_id: str, after: str = ""
) -> Iterator[tuple[str, JsonObject]]:
    """Oldest first, each with its name. One that follows a gap begins by saying so."""
    prefix = keys.of_run(keys.LOG, run_id)
    # How far each part of an attempt's log has been read, by what its pieces' names begin with.
    part, offset = _position(after)
    read = {part: offset if _OF_THE_END in after else sys.maxsize}
    for item in records.items(keys.action_partition(ref), prefix, low=after):
        for piece in records.values([item], dict):
            name, size = item.key.sort.removeprefix(prefix), len(piece["text"].encode())
            part, offset = _position(name)
            start = offset - size if _OF_THE_END in name else offset
            if (gap := start - read.get(part, 0)) > 0:
                piece["text"] = f"\n[{gap:,} bytes left out]\n{piece['text']}"
            read[part] = start + size
            yield name, piece


def _position(name: str) -> tuple[str, int]:
    attempt, sign, offset = name.partition(_OF_THE_END)
    return (attempt + sign, int(offset or 0)) if sign else (name[:-8], int(name[-8:] or 0))


class AttemptLog:
    """`size` counts all that the attempt has printed, before its waits too."""

    def __init__(self, records: Records, ref: ActionRef, run_id: str, attempt: int, size: int):
        self.size = size
        self.is_stored = False
        self._records = records
        self._ref = ref
        number = f"{attempt:02}" if attempt < _MANY_ATTEMPTS else f"{_MANY_ATTEMPTS}{attempt:07}"
        self._prefix = keys.of_run(keys.LOG, run_id) + number
        self._attempt = attempt
        self._start, self._end = bytearray(), bytearray()
        self._start_size = size
        self._pieces: deque[tuple[str, str]] = deque()
        self._adding, self._writing = threading.Lock(), threading.Lock()

    def add(self, text: str) -> None:
        """Never waits for the store."""
        printed = text.encode()
        with self._adding:
            fits = _whole(printed[: max(0, MAX_LOG_START_BYTES - self.size)])
            self._start += fits
            self.size += len(fits)
            if rest := printed[len(fits) :]:
                self._end += rest
                del self._end[:-MAX_LOG_END_BYTES]
                self.size = max(self.size, MAX_LOG_START_BYTES) + len(rest)

    @property
    def unstored(self) -> int:
        return len(self._start) + len(self._end)

    def store(self, expires_at: datetime) -> None:
        records = self._records
        with self._writing:
            # While the store is down, no more than one end is held for it.
            self._save(expires_at)
            with self._adding:
                for piece in utf8_pieces(self._start, _PIECE_BYTES):
                    self._pieces.append((f"{self._start_size:08}", piece))
                    self._start_size += len(piece.encode())
                end, stop = _whole(self._end), self.size - MAX_LOG_START_BYTES
                offset = stop - len(end)
                for piece in utf8_pieces(end, _PIECE_BYTES):
                    offset += len(piece.encode())
                    self._pieces.append((_end_name(offset), piece))
                self._start, self._end = bytearray(), bytearray()
            self._save(expires_at)
            if end and stop > MAX_LOG_END_BYTES:
                partition, kept = keys.action_partition(self._ref), stop - MAX_LOG_END_BYTES + 1
                old = records.items(partition, self._prefix, low=_OF_THE_END, high=_end_name(kept))
                for batch in batches(old):
                    records.save(*(Delete(item.key) for item in batch))

    def _save(self, expires_at: datetime) -> None:
        records = self._records
        while self._pieces:
            self.is_stored = True
            name, text = self._pieces[0]
            key = keys.of_action(self._ref, self._prefix, name)
            piece = {"attempt": self._attempt, "at": records.clock.now().isoformat(), "text": text}
            records.save(records.put(key, piece, expires_at=expires_at))
            self._pieces.popleft()


def _end_name(offset: int) -> str:
    return f"{_OF_THE_END}{offset:015}"


def _whole(text: bytes | bytearray) -> bytes:
    """Less the parts of characters that a cut has left at its ends."""
    return text.decode(errors="ignore").encode()
