"""The worker's hold on the fork server, which is started afresh if it dies.

`multiprocessing`'s own fork server would import the caller's `__main__` again in each child, and
would leave busy children running if the worker were killed. This one ends them.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from rota.adapters.processes import forking
from rota.adapters.processes.child import ChildDescriptors, Perform
from rota.adapters.processes.leaks import Allowance
from rota.adapters.processes.tree import kill_tree

# Inside the lease's grace, and long enough for the handlers' imports.
_REPLY_SECONDS = 25
_EXIT_SECONDS = 5
# PYTHONPATH would do, but would pass to any other Python that a handler starts.
_PROGRAM = f"""import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); \
import {forking.__name__} as server; server.main()"""


class ForkServer:
    """`prepare` runs once in the server, and must be picklable."""

    def __init__(self, prepare: Callable[[], Perform], allowance: Allowance) -> None:
        # Absolute, for a handler that imports after changing directory.
        path = [str(Path(each).absolute()) for each in sys.path]
        self._setup = pickle.dumps(path) + pickle.dumps((prepare, allowance))
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._has_answered = False

    def start(self) -> None:
        """Begin the server's imports now, rather than at the first fork."""
        # If this fails, so will the fork, which has a run to tell.
        with self._lock, suppress(OSError):
            self._line()

    def fork(self, descriptors: ChildDescriptors) -> int:
        with self._lock:
            try:
                reply = self._ask(forking.FORK, descriptors)
            except ConnectionError:
                reply = self._ask(forking.FORK, descriptors)
        if reply < 0:
            raise OSError(-reply, os.strerror(-reply))
        return reply

    def end(self, pid: int) -> int | None:
        """Kill a child with all that it started; return its exit code, if that is still known."""
        with self._lock, suppress(OSError):
            if self._running and self._has_answered:
                reply = self._ask(pid)
                return None if reply == forking.UNKNOWN else reply
        return None

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, number: int, descriptors: Sequence[int] = ()) -> int:
        try:
            line = self._line()
            socket.send_fds(line, [forking.NUMBER.pack(number)], descriptors)
            if not (reply := line.recv(forking.NUMBER.size)):
                raise ConnectionResetError
        except TimeoutError:
            self._stop()
            raise TimeoutError(
                f"the fork server, which imports ROTA_HANDLERS, was silent for {_REPLY_SECONDS} s"
            ) from None
        except ConnectionError:
            self._stop()
            raise ConnectionError("the fork server, which imports ROTA_HANDLERS, died") from None
        self._has_answered = True
        return int(forking.NUMBER.unpack(reply)[0])

    def _line(self) -> socket.socket:
        if self._running is None:
            ours, theirs = socket.socketpair()
            ours.settimeout(_REPLY_SECONDS)
            with theirs:
                process = _spawn(theirs.fileno())
            self._running, self._has_answered = (process, ours), False
            if process.stdin:
                with process.stdin as setup:
                    setup.write(self._setup)
        return self._running[1]

    def _stop(self) -> None:
        if self._running is not None:
            (process, line), self._running = self._running, None
            line.close()
            try:
                # One that is still importing has no children to bury.
                process.wait(_EXIT_SECONDS if self._has_answered else 0)
            except subprocess.TimeoutExpired:
                kill_tree(process.pid)
                process.wait()


def _spawn(line: int) -> subprocess.Popen[bytes]:
    def spawn(*, in_new_session: bool) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, str(line)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[line],
            start_new_session=in_new_session,
        )

    try:
        # Ctrl-C is for the worker, which decides what becomes of the runs.
        process = spawn(in_new_session=True)
    except OSError:
        # A sandbox may refuse a new session.
        process = spawn(in_new_session=False)
    threading.Thread(target=_relay, args=[process.stderr], daemon=True).start()
    return process


def _relay(errors: IO[bytes]) -> None:
    """Through the worker's own stream, so that a full disk or pipe cannot stop an import."""
    with errors:
        for line in errors:
            with suppress(OSError, ValueError):
                sys.stderr.write(line.decode(errors="replace"))
