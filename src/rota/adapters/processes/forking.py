"""Inside the fork server: import the handlers once, then fork and bury children on request."""

import gc
import os
import pickle
import signal
import socket
import struct
import sys
import time
import traceback
from contextlib import suppress
from typing import NoReturn

from rota.adapters.processes.child import ChildDescriptors, Perform, serve_jobs
from rota.adapters.processes.leaks import Allowance
from rota.adapters.processes.tree import adopt_orphans, children_of, kill_tree

# A request is FORK with a child's descriptors, answered by a pid or a negated errno; or it is a pid
# to end, answered by an exit code or UNKNOWN.
NUMBER = struct.Struct("i")
FORK = 0
UNKNOWN = 1000
# A process stuck in the kernel outlasts SIGKILL, and must not hold up every other run's start.
_DYING_SECONDS = 2


def main() -> NoReturn:
    line = socket.socket(fileno=int(sys.argv[1]))
    line.set_inheritable(False)
    prepare, allowance = pickle.load(sys.stdin.buffer)
    perform = prepare()
    # A handler's module may have changed either.
    line.setblocking(True)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    adopt_orphans()
    # Keeps the collector from touching, and so copying, these pages in each child.
    gc.freeze()
    _Server(line, perform, allowance).serve()
    os._exit(0)


class _Server:
    def __init__(self, line: socket.socket, perform: Perform, allowance: Allowance) -> None:
        self._line = line
        self._perform = perform
        self._allowance = allowance
        # Each stays unreaped until the worker has done with it, so its pid is never another's.
        self._children: set[int] = set()
        # What the handlers' modules started on import, and what would not die.
        self._spared = children_of(os.getpid())

    def serve(self) -> None:
        with suppress(ConnectionError):
            while (
                request := socket.recv_fds(self._line, NUMBER.size, len(ChildDescriptors._fields))
            )[0]:
                (number,) = NUMBER.unpack(request[0])
                reply = (
                    self._fork(ChildDescriptors(*request[1]))
                    if number == FORK
                    else self._end(number)
                )
                self._line.sendall(NUMBER.pack(reply))
        for pid in self._children:
            kill_tree(pid)
        for pid in self._children:
            self._reap(pid)
        self._spared.clear()
        self._end_strays()

    def _fork(self, descriptors: ChildDescriptors) -> int:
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
            self._line.close()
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
            return UNKNOWN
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
                return UNKNOWN
            time.sleep(0.001)
        return os.waitstatus_to_exitcode(ended[1])
