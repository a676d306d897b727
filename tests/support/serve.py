"""A real `rota serve`, in a process of its own, on a free loopback port."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

ROTA = (sys.executable, "-m", "rota")
PATIENCE_SECONDS = 60


@dataclass
class Served:
    process: subprocess.Popen
    url: str = ""
    # All that it has printed, on either stream.
    lines: list[str] = field(default_factory=list)
    _printed: threading.Condition = field(default_factory=threading.Condition)
    _ended: bool = False

    def wait_for(self, pattern):
        """The first match of `pattern` in what it prints."""

        def found():
            return next(filter(None, (re.search(pattern, line) for line in self.lines)), None)

        with self._printed:
            self._printed.wait_for(lambda: found() or self._ended, PATIENCE_SECONDS)
            match = found()
        assert match, f"rota serve never printed {pattern!r}:\n{''.join(self.lines)}"
        return match

    def _read(self):
        for line in self.process.stdout:
            with self._printed:
                self.lines.append(line)
                self._printed.notify_all()
        with self._printed:
            self._ended = True
            self._printed.notify_all()


@contextmanager
def serve(database, *arguments, env=None, cwd=None):
    """Gives a `Served` once it answers at its `url`, and stops it with SIGTERM afterwards."""
    process = subprocess.Popen(
        [*ROTA, "serve", "--port", "0", "--db", str(database), *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    served = Served(process)
    reader = threading.Thread(target=served._read, daemon=True)
    reader.start()
    try:
        served.url = served.wait_for(r"^Serving .* at (http://\S+)")[1]
        yield served
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
        reader.join(PATIENCE_SECONDS)
        process.stdout.close()
