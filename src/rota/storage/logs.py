"""What a run's attempts printed, stored in pieces as it comes, so that a crash loses little."""

import threading
from collections import deque
from collections.abc import Iterator
from datetime import datetime

from rota.core.ids import ActionRef
from rota.core.limits import KB, MAX_LOG_END_BYTES, MAX_LOG_START_BYTES
from rota.core.payloads import JsonObject
from rota.storage import keys
from rota.storage.records import Records

_PIECE_BYTES = 32 * KB


def log_pieces(
    records: Records, ref: ActionRef, run_id: str, after: str = ""
) -> Iterator[tuple[str, JsonObject]]:
    """Oldest first, each with its name. They are plain objects, and so of format 1."""
    prefix = keys.of_run(keys.LOG, run_id)
    for item in records.items(keys.action_partition(ref), prefix, low=after):
        for piece in records.values([item], dict):
            yield item.key.sort.removeprefix(prefix), piece


class AttemptLog:
    """`add` never waits for the store. A piece is named by where in the attempt it starts."""

    def __init__(self, records: Records, ref: ActionRef, run_id: str, attempt: int, size: int):
        self.size = size
        self.is_stored = False
        self._records = records
        self._ref = ref
        self._prefix = keys.of_run(keys.LOG, run_id)
        self._attempt = attempt
        self._start, self._end = bytearray(), bytearray()
        self._left_out = 0
        self._pieces: deque[tuple[int, str]] = deque()
        self._adding, self._writing = threading.Lock(), threading.Lock()

    def add(self, text: str) -> None:
        with self._adding:
            self._start += text.encode()
            room = max(0, MAX_LOG_START_BYTES - self.size)
            if self._end or len(self._start) > room:
                room = len(self._start[:room].decode(errors="ignore").encode())
                self._end += self._start[room:]
                self._left_out += len(self._end[:-MAX_LOG_END_BYTES])
                del self._start[room:], self._end[:-MAX_LOG_END_BYTES]

    @property
    def unstored(self) -> int:
        return len(self._start) + len(self._end)

    def end_attempt(self) -> None:
        """Have the next `store` take the attempt's last words too, if the log overflowed."""
        with self._adding:
            gap = f"\n[{self._left_out:,} bytes left out]\n" if self._left_out else ""
            self._start += (gap + self._end.decode(errors="ignore")).encode()
            self._end.clear()

    def store(self, expires_at: datetime) -> None:
        records = self._records
        with self._writing:
            with self._adding:
                while self._start:
                    text = self._start[:_PIECE_BYTES].decode(errors="ignore")
                    self._pieces.append((self.size, text))
                    self.size += (size := len(text.encode()))
                    del self._start[:size]
            while self._pieces:
                self.is_stored = True
                start, text = self._pieces[0]
                key = keys.of_action(self._ref, self._prefix, f"{self._attempt:02}{start:08}")
                piece = {"attempt": self._attempt, "at": records.clock.now().isoformat()}
                records.save(records.put(key, piece | {"text": text}, expires_at=expires_at))
                self._pieces.popleft()
