"""Keeping hold of all that a process starts. Process groups work anywhere; the rest is Linux's."""

import ctypes
import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def kill_tree(pid: int) -> None:
    """Kill a process group's leader, its group, and descendants that have left the group."""
    doomed = [pid]
    for each in doomed:
        doomed += children_of(each)
    for each in doomed:
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(each, signal.SIGKILL)


def children_of(pid: int) -> set[int]:
    children: set[int] = set()
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children.update(map(int, (thread / "children").read_bytes().split()))
    return children


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that a daemon stays in sight."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def die_with(lifeline: int) -> None:
    """Have the kernel kill this process's group when the pipe's other end is closed.

    Unlike a watching thread, this works in a process that is stopped or holds the GIL.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
