"""A process that imports the handlers once and forks a child whenever the worker asks.

`multiprocessing`'s own fork server would import the caller's `__main__` again in each child, and
would leave busy children running if the worker were killed. This one ends them.
"""

import gc
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.adapters.processes.child import Perform, serve_jobs

# A request is a pid to reap, or 0 with two descriptors to fork; the reply is a status or a pid.
_NUMBER = struct.Struct("i")
_START_SECONDS = 25


class ForkServer:
    """The worker's end. `prepare` runs once in the server, and must be picklable."""

    def __init__(self, prepare: Callable[[], Perform], memory_mb: int) -> None:
        self._setup = pickle.dumps((prepare, memory_mb))
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> None:
        """Begin the server's imports now, rather than at the first fork."""
        with self._lock:
            self._line()

    def fork(self, line: int, output: int) -> int:
        try:
            return self._ask(0, [line, output])
        except ConnectionError:
            # The server had died, and is started afresh.
            return self._ask(0, [line, output])

    def end(self, pid: int) -> int | None:
        """Kill a child with all that it started; return its exit code, if that is still known."""
        kill_tree(pid)
        try:
            return self._ask(pid, []) or None
        except OSError:
            return None

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, number: int, descriptors: list[int]) -> int:
        with self._lock:
            try:
                line = self._line()
                socket.send_fds(line, [_NUMBER.pack(number)], descriptors)
                if not (reply := line.recv(_NUMBER.size)):
                    raise ConnectionError("the fork server ended")
            except OSError:
                self._stop()
                raise
        return int(_NUMBER.unpack(reply)[0])

    def _line(self) -> socket.socket:
        if self._running is None:
            ours, theirs = socket.socketpair()
            ours.settimeout(_START_SECONDS)
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=os.environ
                    | {"PYTHONPATH": os.pathsep.join(each or "." for each in sys.path)},
                    # Ctrl-C is for the worker, which decides what becomes of the runs.
                    start_new_session=True,
                )
            self._running = process, ours
            if process.stdin:
                with process.stdin as setup:
                    setup.write(self._setup)
        return self._running[1]

    def _stop(self) -> None:
        if self._running is not None:
            (process, line), self._running = self._running, None
            line.close()
            try:
                process.wait(0.2)
            except subprocess.TimeoutExpired:
                kill_tree(process.pid)
                process.wait()


def kill_tree(pid: int) -> None:
    """Kill a process group's leader, its group, and descendants that have left the group."""
    for each in (pid, *_descendants(pid)):
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(each, signal.SIGKILL)


def _descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listing.read_text().split())
    return children + [each for child in children for each in _descendants(child)]


def _serve(line: socket.socket) -> None:
    prepare, memory_mb = pickle.load(sys.stdin.buffer)
    perform = prepare()
    # Keeps the collector from touching, and so copying, these pages in each child.
    gc.freeze()
    children: set[int] = set()
    try:
        while (request := socket.recv_fds(line, _NUMBER.size, 2))[0]:
            (pid,), descriptors = _NUMBER.unpack(request[0]), request[1]
            if pid == 0:
                reply = _fork(line, descriptors, perform, memory_mb)
                children.add(reply)
            else:
                # Unreaped until now, so the worker can never have signalled a reused pid.
                reply = _reap(pid) if pid in children else 0
                children.discard(pid)
            line.sendall(_NUMBER.pack(reply))
    except ConnectionError:
        pass
    finally:
        for pid in children:
            kill_tree(pid)
        for pid in children:
            _reap(pid)


def _reap(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _fork(line: socket.socket, descriptors: list[int], perform: Perform, memory_mb: int) -> int:
    if pid := os.fork():
        os.setpgid(pid, pid)
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        line.close()
        serve_jobs(descriptors[0], descriptors[1], perform, memory_mb)
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
