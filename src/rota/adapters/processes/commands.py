"""Running a program from a handler's process.

The program stays in that process's group, so whatever ends an attempt ends all that it started.
"""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile

from rota.adapters.processes.tree import ask_tree_to_end
from rota.core.limits import KB
from rota.ports.targets import Command

_CHECK_SECONDS = 0.1
# As much as a pipe can be made to hold.
_CHUNK = 1024 * KB


class LocalCommands:
    def run(
        self, command: Command, on_output: Callable[[bytes], None], should_stop: Callable[[], bool]
    ) -> int:
        with _outliving_the_group(), _start(command) as process:
            assert process.stdout is not None
            output, is_stopping = [process.stdout.fileno()], False
            while True:
                # Its own end counts, not the pipe's, which a child in the background may keep open.
                exit_code = process.poll()
                wait = _CHECK_SECONDS if exit_code is None else 0
                if select.select(output, [], [], wait if output else wait / 10)[0]:
                    if chunk := os.read(output[0], _CHUNK):
                        on_output(chunk)
                    else:
                        output.clear()
                if exit_code is not None:
                    return exit_code
                if not is_stopping and (is_stopping := should_stop()):
                    ask_tree_to_end(process.pid)


def _start(command: Command) -> "subprocess.Popen[bytes]":
    # Rota's own variables hold its token and other users' secrets.
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("ROTA_")}
    # A pipe would fill up before a program that reads its input late, or never.
    with TemporaryFile() as stdin:
        stdin.write(command.stdin)
        stdin.seek(0)
        return subprocess.Popen(
            command.arguments,
            env={**inherited, **command.env},
            cwd=command.cwd,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )


@contextmanager
def _outliving_the_group() -> Iterator[None]:
    """Scripts tidy up with `kill 0`. If that ended the handler too, the run would be retried."""
    # Unlike SIG_IGN, a function is not inherited by the program.
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
