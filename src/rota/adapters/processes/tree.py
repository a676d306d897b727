"""Keeping hold of all that a process starts. Process groups work anywhere; the rest is Linux's.

A sandbox such as Lambda's may refuse any of these calls, so none of them is needed for a run.
"""

import ctypes
import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
# None but in a handler's own process. Any other has children, and a group, that are no run's.
_adopts_orphans: bool | None = None


def kill_tree(pid: int) -> None:
    """Kill a process group's leader, its group, and descendants that have left the group."""
    for each in _family_of(pid):
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(each, signal.SIGKILL)


def ask_descendants_to_end() -> None:
    """Send each one SIGTERM. This process gets it too, and must have a handler for it."""
    if _adopts_orphans is None:
        return
    leads_group = os.getpgrp() == os.getpid()
    for each in _family_of(os.getpid())[1:]:
        with suppress(OSError):
            if not (leads_group and os.getpgid(each) == os.getpid()):
                os.kill(each, signal.SIGTERM)
    if leads_group:
        os.killpg(0, signal.SIGTERM)


def _family_of(pid: int) -> list[int]:
    """A process and its descendants, each before its own."""
    family = [pid]
    for each in family:
        family += children_of(each)
    return family


def children_of(pid: int) -> set[int]:
    children: set[int] = set()
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children.update(map(int, (thread / "children").read_bytes().split()))
    return children


def lead_group() -> None:
    with suppress(OSError):
        os.setpgid(0, 0)
        return
    with suppress(OSError):
        os.setsid()


def adopt_orphans() -> bool:
    """Become the parent of any descendant that loses its own, so that a daemon stays in sight."""
    with suppress(OSError, AttributeError):
        prctl = ctypes.CDLL(None).prctl
        return bool(prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)
    return False


def keep_hold() -> None:
    """Mark this process as a handler's, all of whose descendants are its run's."""
    global _adopts_orphans
    _adopts_orphans = adopt_orphans()


def has_descendants() -> bool:
    """Whether anything that the run started still lives. Its dead children are buried."""
    if _adopts_orphans is None:
        return False
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return not _adopts_orphans and _shares_group()


def _shares_group() -> bool:
    """Step out of this process's own group, to see whether the group is still there."""
    with suppress(OSError):
        os.setpgid(0, os.getpgid(os.getppid()))
        try:
            os.killpg(os.getpid(), 0)
            return True
        finally:
            os.setpgid(0, 0)
    return False


def die_with(lifeline: int) -> None:
    """Have the kernel kill this process's group when the pipe's other end is closed.

    Unlike a watching thread, this works in a process that is stopped or holds the GIL.
    """
    # A group that this process does not lead holds the fork server and other runs.
    owner = -os.getpid() if os.getpgrp() == os.getpid() else os.getpid()
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, owner)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
