"""Output that holds up no run, whether its reader has stopped or its disk is full."""

import io
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

from rota.cli.terminal import Terminal
from rota.core.limits import KB
from rota.ports.runtime import Metrics, NoMetrics

MAX_WAITING_LINES = 1000
MAX_WAITING_BYTES = 8192 * KB
_RETRY_SECONDS = 0.25


class Spool(io.TextIOBase):
    """A stream that a thread of its own writes out. What finds no room to wait is dropped."""

    def __init__(self, stream: TextIO, on_loss: Callable[[int], object], metrics: Metrics) -> None:
        self._stream, self._on_loss, self._metrics = stream, on_loss, metrics
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._waiting_lines = self._untold = 0
        self._is_failing = False
        threading.Thread(target=self._write_out, name="rota-output", daemon=True).start()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str) -> int:
        with self._changed:
            if self._waiting_lines < MAX_WAITING_LINES and len(self._waiting) < MAX_WAITING_BYTES:
                self._waiting += text.encode(self._stream.encoding, "backslashreplace")
                self._waiting_lines += text.count("\n")
                self._changed.notify_all()
            else:
                self._drop(text.count("\n"))
        return len(text)

    def finish(self, seconds: float | None) -> None:
        """Wait this long for the rest to be written, and count what is left as dropped."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_failing or not self._waiting, seconds)
            self._drop(self._waiting_lines)
            self._tell()
            self._changed.wait_for(lambda: self._is_failing or not self._waiting, seconds and 0.1)
            self.close()
            self._changed.notify_all()

    def _write_out(self) -> None:
        while data := self._next():
            try:
                # Past the stream's own buffer, whose lock Python needs in order to exit.
                self._wrote(data[: os.write(self._stream.fileno(), data)])
            except OSError:
                with self._changed:
                    self._is_failing = True
                    self._changed.notify_all()
                time.sleep(_RETRY_SECONDS)

    def _next(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.closed)
            return b"" if self.closed else bytes(self._waiting)

    def _wrote(self, data: bytes) -> None:
        with self._changed:
            del self._waiting[: len(data)]
            self._waiting_lines -= data.count(b"\n")
            self._is_failing = False
            if not self._waiting:
                self._tell()
            self._changed.notify_all()

    def _drop(self, lines: int) -> None:
        self._untold += lines
        self._metrics.record({"OutputLinesDropped": lines})

    def _tell(self) -> None:
        untold, self._untold = self._untold, 0
        if untold:
            self._on_loss(untold)


@contextmanager
def spooled(
    out: Terminal, err: Terminal, patience: float | None, metrics: Metrics | None = None
) -> Iterator[None]:
    """Spool all that this process prints.

    At the end, a reader has `patience` seconds to take the rest, or with None as long as it needs.
    """
    streams = out.stream, err.stream
    try:
        is_one_file = os.path.sameopenfile(out.stream.fileno(), err.stream.fileno())
    except io.UnsupportedOperation:
        # Streams in memory cannot block.
        yield
        return

    def warn(lines: int) -> None:
        errors.write(f"warning: dropped {lines:,} lines of output that could not be written\n")

    errors = Spool(err.stream, warn, metrics or NoMetrics())
    # One spool for one file keeps the lines whole and in order.
    output = errors if is_one_file else Spool(out.stream, warn, metrics or NoMetrics())
    spools = dict.fromkeys((output, errors))
    out.stream, err.stream = cast(TextIO, output), cast(TextIO, errors)
    try:
        with redirect_stdout(out.stream), redirect_stderr(err.stream):
            yield
    finally:
        for spool in spools:
            spool.finish(patience)
        out.stream, err.stream = streams


class LogLines(logging.Handler):
    """Rota's own warnings and errors, as plain lines."""

    # A run's report tells of these.
    _REPORTED = ("attempt ended", "an unreadable item was passed over")

    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        extra = vars(record)
        # The failure of a request is in its reply, unless that is a bug with a traceback.
        if record.msg in self._REPORTED or ("route" in extra and not record.exc_info):
            return
        parts = (record.levelname.lower(), extra.get("action_id"), record.getMessage())
        self._terminal.line(": ".join(str(each) for each in (*parts, extra.get("error")) if each))
        if record.exc_info:
            self._terminal.text(logging.Formatter().formatException(record.exc_info), indent=2)
