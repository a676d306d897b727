"""One handler, `act`, which behaves or misbehaves as its config's `do` says."""

import asyncio
import ctypes
import fcntl
import logging
import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from rota import TryAgain, handler
from rota.core.entities.run import Usage
from rota.sdk.context import runtime_of
from tests.support.journal import Journal

SLEEPER = ["sleep", "600"]
KEPT = []


@handler("act")
def act(ctx, config):
    ctx.config = config
    return globals()[config["do"]](ctx)


def _note(ctx, event, *others):
    Journal(ctx.config["journal"]).write(ctx, event, others)


def _fork_sleeper(*, detach=False):
    """A copy of this process that sleeps; detached, it leaves the group and loses its parent."""
    reader, writer = os.pipe()
    if (first := os.fork()) == 0:
        if detach:
            os.setsid()
            if os.fork():
                os._exit(0)
        os.write(writer, str(os.getpid()).encode())
        time.sleep(600)
        os._exit(0)
    if detach:
        os.waitpid(first, 0)
    return int(os.read(reader, 20))


def _children(ctx):
    in_group = [subprocess.Popen(SLEEPER).pid, _fork_sleeper()]
    if not (ctx.config.get("detach", True) and sys.platform == "linux"):
        return in_group
    own_session = subprocess.Popen(SLEEPER, start_new_session=True).pid
    return [*in_group, own_session, _fork_sleeper(detach=True)]


def pid(ctx):
    return os.getpid()


def speak(ctx):
    _note(ctx, "began")
    print(f"{ctx.action_id} says é" * ctx.config.get("times", 1), end="")
    return os.getpid()


def speak_into_a_large_pipe(ctx):
    fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 2**20)
    return speak(ctx)


def move(ctx):
    _note(ctx, "began")
    os.chdir("/")


def work(ctx):
    """The chaos run's job: a side effect, a while with a child, and another."""
    with subprocess.Popen(SLEEPER) as child:
        _note(ctx, "began", child.pid)
        time.sleep(ctx.config["seconds"])
        child.kill()
    _note(ctx, "ended")
    return {"attempt": ctx.attempt}


def wait_for_gate(ctx):
    _note(ctx, "began")
    while not Path(ctx.config["journal"] + ".open").exists():
        time.sleep(0.02)
    return "through"


def stick(ctx):
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGIO):
        signal.signal(each, signal.SIG_IGN)
    ctx.log("about to block")
    _note(ctx, "began", *_children(ctx))
    # In C, and holding the GIL: no thread and no signal handler of Python's can run.
    ctypes.PyDLL(None).sleep(600)


def cooperate(ctx):
    ctx.log("working")
    _note(ctx, "began")
    while not ctx.cancelled:
        time.sleep(0.01)
    ctx.log("tidied up")


def stop_itself(ctx):
    _note(ctx, "began")
    os.kill(os.getpid(), signal.SIGSTOP)


def flood(ctx):
    print("x" * 100_000)
    _note(ctx, "began")
    while True:
        print("x" * 1000)


def exit_zero(ctx):
    os._exit(0)


def exit_leaving_children(ctx):
    print("last words")
    _note(ctx, "began", *_children(ctx))
    os._exit(3)


def return_leaving_children(ctx):
    _note(ctx, "began", *_children(ctx))


def sys_exit(ctx):
    sys.exit(2)


def interrupt(ctx):
    raise KeyboardInterrupt


def segfault(ctx):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def kill_own_group(ctx):
    os.killpg(0, signal.SIGTERM)


def close_descriptors(ctx):
    os.closerange(0, 4096)


def eat_memory(ctx):
    hoard = []
    # Twice the tests' limit, in case that is not enforced.
    while len(hoard) < 64:
        hoard.append(bytes(16 * 2**20))


def recurse(ctx):
    recurse(ctx)


def return_huge(ctx):
    return "x" * 20_000_000


def return_largest(ctx):
    return "\x7f" * (256 * 1024 - 2)


def return_deep(ctx):
    value = []
    for _ in range(5000):
        value = [value]
    return value


def return_circular(ctx):
    value = {}
    value["a"] = value["b"] = value
    return value


def return_set(ctx):
    return {"ids": {1, 2}}


def return_nan(ctx):
    return [float("nan")]


def return_tuple_key(ctx):
    return {(1, 2): 3}


def return_surrogate(ctx):
    return "\ud800"


class UnprintableError(Exception):
    def __str__(self):
        raise SystemExit


def raise_unprintable(ctx):
    raise UnprintableError


def raise_huge(ctx):
    raise ValueError("\ud800" + "x" * 20_000_000)


def raise_with_streams_closed(ctx):
    sys.stdout.close()
    sys.stderr.close()
    raise ValueError("no way to say so")


def try_again(ctx):
    raise TryAgain("busy", after=10**400)


def fork_and_return_twice(ctx):
    if (copy := os.fork()) == 0:
        return "the copy"
    os.waitpid(copy, 0)
    return "the original"


def use_multiprocessing(ctx):
    with multiprocessing.get_context(ctx.config["method"]).Pool(1) as pool:
        return pool.map(abs, [-1, -2])


async def use_asyncio(ctx):
    child = await asyncio.create_subprocess_exec("true")
    return await asyncio.gather(asyncio.to_thread(abs, -1), child.wait())


def read_input(ctx):
    return sys.stdin.read()


def read_python_path(ctx):
    return os.environ.get("PYTHONPATH")


def move_and_read_store(ctx):
    os.chdir(ctx.config["folder"])
    return {"previous": ctx.previous_result}


SPOILERS = {
    "directory": lambda: os.chdir("/"),
    "environment": lambda: os.environ.update(LEFT="behind"),
    "thread": lambda: threading.Thread(target=time.sleep, args=[600]).start(),
    "alarm": lambda: signal.alarm(600),
    "umask": lambda: os.umask(0o777),
    "closed stream": lambda: sys.stdout.close(),
    "missing stream": lambda: setattr(sys, "stdout", None),
    "closed descriptor": lambda: os.close(1),
    "logging": logging.disable,
    "a lock": lambda: fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_SH),
    "a deleted file": lambda: KEPT.append(tempfile.TemporaryFile()),  # noqa: SIM115
    "a pipe": os.pipe,
    "nine open files": lambda: [os.open(__file__, os.O_RDONLY) for _ in range(9)],
    "every open file": lambda: _open_all(),
    "a port": lambda: KEPT.append(socket.create_server(("127.0.0.1", 0))),
    "connections": lambda: KEPT.extend(socket.socketpair() for _ in range(5)),
    "memory": lambda: KEPT.append(bytes(200 * 2**20)),
    "limit": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    "recursion limit": lambda: sys.setrecursionlimit(100),
    "blocked signal": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]),
}


def _open_all():
    with suppress(OSError):
        for _ in range(5000):
            os.open(__file__, os.O_RDONLY)


def keep_file(ctx):
    os.open(__file__, os.O_RDONLY)
    return os.getpid()


def keep_memory(ctx):
    KEPT.append(bytes(ctx.config["megabytes"] * 2**20))
    return os.getpid()


def find_room(ctx):
    """The most megabytes that can be had, up to a thousand."""
    for megabytes in range(1000, 0, -1):
        with suppress(MemoryError):
            bytes(megabytes * 2**20)
            return {"pid": os.getpid(), "megabytes": megabytes}
    return None


def use_store(ctx):
    return ctx.previous_result or os.getpid()


def leave_orphan(ctx):
    started = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
    _note(ctx, "began", int(started))


def spoil(ctx):
    SPOILERS[ctx.config["what"]]()
    return os.getpid()


def leak(ctx):
    print("the token is", ctx.config["token"])
    if ctx.config["by"] == "error":
        raise ValueError(f"refused {ctx.config['token']!r}")
    if ctx.config["by"] == "death":
        os._exit(1)
    if ctx.config["by"] == "flood":
        sys.stdout.write(ctx.config["token"] * 1000)
    return {ctx.config["token"]: [ctx.config["token"]] * ctx.config.get("copies", 1)}


def spend_and_die(ctx):
    runtime_of(ctx).host._reporter.report_usage(Usage(7, 3, 1))
    os._exit(1)
