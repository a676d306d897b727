"""The fork server, which imports the handlers once and forks children; and the worker's hold on it.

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
import time
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, NoReturn

from rota.adapters.processes.child import Allowance, ChildDescriptors, Perform, memory, serve_jobs
from rota.adapters.processes.tree import adopt_orphans, children_of, kill_tree

# The server first names each module that it imports, on a line, and an empty line ends those. Then
# a request is _FORK with a child's descriptors and modules, answered by a pid or a negated errno;
# or it is a pid to end, answered by an exit code or _UNKNOWN.
_NUMBER = struct.Struct("i")
_LONGEST_REQUEST = 4096
_FORK, _NO_CHILD = 0, -1
_UNKNOWN = 1000
# A process stuck in the kernel outlasts SIGKILL, and must not hold up every other run's start.
_DYING_SECONDS = 2

# For a reply, or for one module's import. It is inside the lease's grace.
LONGEST_SILENCE_SECONDS = 25
_EXIT_SECONDS = 5
# PYTHONPATH would do, but would pass to any other Python that a handler starts.
_PROGRAM = f"""import gc, pickle, sys; gc.disable(); sys.path[:] = pickle.load(sys.stdin.buffer); \
import {__name__} as server; server.main()"""


class ForkServer:
    """`prepare` names the function that gives its `Perform`, so that only the server imports it.

    That also takes `fatal`, and `announce` to call before each import. A module that hangs the
    server or kills it is put in `fatal`, with the cause, and another server starts without it.
    """

    def __init__(
        self, prepare: str, arguments: Sequence[object], allowance: Allowance, fatal: dict[str, str]
    ) -> None:
        # Absolute, for a handler that imports after changing directory.
        self._path = [str(Path(each).absolute()) for each in sys.path]
        self._setup = (prepare, arguments, allowance, fatal)
        self._fatal = fatal
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._has_answered = self._is_retired = False
        self._children = 0

    def start(self) -> None:
        """Begin the server's imports now, rather than at the first fork."""
        # If this fails, so will the fork, which has a run to tell.
        with self._lock, suppress(OSError):
            self._connected()

    def wait_for_imports(self) -> None:
        with self._lock:
            self._ask(_NO_CHILD)

    def fork(self, descriptors: ChildDescriptors, modules: Collection[str]) -> int:
        """The server first imports these, so that its children share their memory."""
        names = " ".join(sorted(modules)).encode()
        with self._lock:
            try:
                reply = self._ask(_FORK, descriptors, names)
            except ConnectionError:
                reply = self._ask(_FORK, descriptors, names)
            self._children += reply > 0
        if reply < 0:
            raise OSError(-reply, os.strerror(-reply))
        return reply

    def end(self, pid: int) -> int | None:
        """Kill a child with all that it started; return its exit code, if that is still known."""
        reply = _UNKNOWN
        with self._lock, suppress(OSError):
            self._children -= 1
            if self._running and self._has_answered:
                reply = self._ask(pid)
        if self._is_retired:
            self.retire()
        return None if reply == _UNKNOWN else reply

    def retire(self) -> None:
        """Close once its last child has been ended."""
        with self._lock:
            self._is_retired = True
            if not self._children:
                self._stop()

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, number: int, descriptors: Sequence[int] = (), names: bytes = b"") -> int:
        try:
            connection = self._ready()
            socket.send_fds(connection, [_NUMBER.pack(number) + names], descriptors)
            if not (reply := connection.recv(_NUMBER.size)):
                raise ConnectionResetError
        except TimeoutError:
            self._stop()
            silence = f"the fork server was silent for {LONGEST_SILENCE_SECONDS} s"
            raise TimeoutError(silence) from None
        except ConnectionError:
            self._stop()
            raise ConnectionError("the fork server died") from None
        return int(_NUMBER.unpack(reply)[0])

    def _ready(self) -> socket.socket:
        """The connection to a server that has done its imports."""
        # One death may have come from outside, as for want of memory.
        died_in: set[str] = set()
        while True:
            (process, connection), module = self._connected(), ""
            if self._has_answered:
                return connection
            try:
                with connection.makefile("rb") as lines:
                    while (line := lines.readline()).strip():
                        module = line.decode().strip()
                if line:
                    self._has_answered = True
                    return connection
                cause = f"its process {ending(process.wait(_EXIT_SECONDS))}"
                is_to_blame = module in died_in
                died_in.add(module)
            except (TimeoutError, subprocess.TimeoutExpired):
                cause, is_to_blame = f"it was still loading after {LONGEST_SILENCE_SECONDS} s", True
            if not module or module in self._fatal:
                raise ConnectionResetError
            if is_to_blame:
                self._fatal[module] = cause
            self._stop()

    def _connected(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        if self._running is None:
            ours, theirs = socket.socketpair()
            ours.settimeout(LONGEST_SILENCE_SECONDS)
            with theirs:
                process = _spawn(theirs.fileno())
            self._running, self._has_answered = (process, ours), False
            if process.stdin:
                with process.stdin as setup:
                    setup.write(pickle.dumps(self._path) + pickle.dumps(self._setup))
        return self._running

    def _stop(self) -> None:
        if self._running is not None:
            (process, connection), self._running = self._running, None
            connection.close()
            try:
                # One that is still importing has no children to bury.
                process.wait(_EXIT_SECONDS if self._has_answered else 0)
            except subprocess.TimeoutExpired:
                kill_tree(process.pid)
                process.wait()


def ending(exit_code: int | None) -> str:
    """Words that can follow "The process"."""
    if exit_code is None:
        return "ended without an outcome"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed, as for want of memory, or closed its connection to the worker"
    return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"


def _spawn(connection: int) -> subprocess.Popen[bytes]:
    def spawn(*, in_new_session: bool) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, str(connection)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[connection],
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


def main() -> NoReturn:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    prepare, arguments, allowance, fatal = pickle.load(sys.stdin.buffer)
    prepare = resolve_name(prepare)
    # It was off for Rota's own imports, which leave next to no garbage.
    gc.freeze()
    gc.enable()

    def announce(module: str) -> None:
        connection.sendall(f"{module}\n".encode())

    perform = prepare(*arguments, fatal=fatal, announce=announce)
    announce("")
    # A handler's module may have changed either.
    connection.setblocking(True)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    adopt_orphans()
    _Forker(connection, perform, allowance).serve()
    os._exit(0)


class _Forker:
    """The server's own side: it forks and ends children as the worker asks."""

    def __init__(self, connection: socket.socket, perform: Perform, allowance: Allowance) -> None:
        self._connection = connection
        self._perform = perform
        self._allowance = allowance
        # Each stays unreaped until the worker has done with it, so its pid is never another's.
        self._children: set[int] = set()
        # What the handlers' modules started on import, and what would not die.
        self._spared = children_of(os.getpid())

    def serve(self) -> None:
        with suppress(ConnectionError):
            while self._answer():
                pass
        for pid in self._children:
            kill_tree(pid)
        for pid in self._children:
            self._reap(pid)
        self._spared.clear()
        self._end_strays()

    def _answer(self) -> bool:
        """False once the worker has hung up."""
        most = len(ChildDescriptors._fields)
        request, sent, *_ = socket.recv_fds(self._connection, _LONGEST_REQUEST, most)
        if request:
            (number,) = _NUMBER.unpack_from(request)
            self._share(request[_NUMBER.size :].decode().split())
            reply = self._fork(ChildDescriptors(*sent)) if number == _FORK else self._end(number)
            self._connection.sendall(_NUMBER.pack(reply))
        return bool(request)

    def _share(self, modules: Sequence[str]) -> None:
        for name in modules:
            if name not in sys.modules:
                before = memory()
                # The run that needs it will say what is wrong.
                with suppress(Exception):
                    import_module(name)
                # A child inherits this, which must not count against its handler.
                self._allowance = self._allowance.plus(memory() - before)

    def _fork(self, descriptors: ChildDescriptors) -> int:
        # Keeps the collector from touching, and so copying, these pages in each child.
        gc.freeze()
        try:
            if (pid := os.fork()) == 0:
                self._be_child(descriptors)
        except OSError as error:
            return -(error.errno or 1)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._children.add(pid)
        return pid

    def _be_child(self, descriptors: ChildDescriptors) -> NoReturn:
        try:
            self._connection.close()
            serve_jobs(descriptors, self._perform, self._allowance)
            os._exit(0)
        except OSError:
            # The worker has hung up and is about to do the same, so it always sees one ending.
            os.kill(os.getpid(), signal.SIGKILL)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _end(self, pid: int) -> int:
        if pid not in self._children:
            return _UNKNOWN
        kill_tree(pid)
        exit_code = self._reap(pid)
        self._children.remove(pid)
        self._end_strays()
        return exit_code

    def _end_strays(self) -> None:
        """Kill what dead children have left behind, and then whatever that leaves."""
        while strays := children_of(os.getpid()) - self._children - self._spared:
            for pid in strays:
                kill_tree(pid)
            for pid in strays:
                self._reap(pid)

    def _reap(self, pid: int) -> int:
        deadline = time.monotonic() + _DYING_SECONDS
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                self._spared.add(pid)
                return _UNKNOWN
            time.sleep(0.001)
        return os.waitstatus_to_exitcode(ended[1])
