"""A sandbox such as Lambda's may refuse process control. Runs go on, and timeouts still kill."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.journal import is_alive, wait_for_death
from tests.support.rig import HANDLERS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="imitates Linux's sandboxes")

# The fork server imports this as it would a module of handlers.
SANDBOX = """
import ctypes, fcntl, io, os, resource, types
def refuse(*args, **options):
    raise PermissionError(1, "Operation not permitted")
def without_proc(real):
    return lambda path=".", *a, **k: (refuse if str(path).startswith("/proc") else real)(path, *a, **k)
"""  # noqa: E501
REFUSALS = {
    "prctl": "ctypes.CDLL = lambda _: types.SimpleNamespace(prctl=lambda *_: -1)",
    "setpgid": "os.setpgid = refuse",
    "setsid": "os.setsid = refuse",
    "limits": "resource.setrlimit = resource.getrlimit = resource.getrusage = refuse",
    "fcntl": "fcntl.fcntl = refuse",
    "proc": "io.open, os.listdir = without_proc(io.open), without_proc(os.listdir)",
}


@pytest.fixture
def refusing(make_rig, tmp_path, monkeypatch):
    def make(*calls):
        (tmp_path / "sandbox.py").write_text("\n".join([SANDBOX, *map(REFUSALS.get, calls)]))
        monkeypatch.syspath_prepend(tmp_path)
        return make_rig(handlers=(HANDLERS, "sandbox"))

    return make


@pytest.mark.parametrize(
    "calls", [["prctl", "setpgid"], ["setpgid", "setsid"], REFUSALS], ids=" ".join
)
def test_a_timeout_kills_its_own_handler_and_no_other(refusing, calls):
    rig = refusing(*calls)
    rig.add("stuck", "stick", {"detach": False}, timeout="30s", maxAttempts=1)
    rig.add("waiting", "wait_for_gate")
    with rig.serving():
        rig.journal.wait_for(2)
        stuck = rig.journal.first_of("stuck")
        rig.add("leaky", "spoil", {"what": "a lock"})
        assert not is_alive(rig.wait_for("leaky", "succeeded")["result"])
        try:
            rig.advance("30s")
            rig.wait_for("stuck", "timed_out")
            wait_for_death(*stuck.pids)
        finally:
            for pid in filter(is_alive, stuck.pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        rig.journal.open_gate()
        assert rig.wait_for("waiting", "succeeded")["attempts"] == 1
        assert is_alive(stuck.server)


def test_without_adoption_an_orphan_still_ends_with_its_run(refusing):
    rig = refusing("prctl", "proc")
    with rig.serving():
        rig.add("clean", "pid")
        assert is_alive(rig.wait_for("clean", "succeeded")["result"])
        rig.add("a", "leave_orphan")
        wait_for_death(*rig.journal.first_of("a").pids)


def test_the_worker_needs_no_new_session_and_no_limits(make_rig, monkeypatch):
    start = subprocess.Popen.__init__

    def refuse(*_):
        raise PermissionError

    def start_in_this_session(self, *args, start_new_session=False, **options):
        return refuse() if start_new_session else start(self, *args, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", start_in_this_session)
    monkeypatch.setattr(resource, "getrlimit", refuse)
    rig = make_rig()
    rig.add("a", "pid")
    rig.drain()
    assert rig.history() == ["09:00 succeeded"]
