"""Starting handlers' processes, and leaving none behind whoever is killed."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.journal import PATIENCE, Journal, is_alive, wait_for_death
from tests.support.rig import HANDLERS

# It has no `__main__` guard, so a child that imported it again would run it again.
SCRIPT = """
import pathlib, sys
sys.path.append({root!r})
from tests.support.rig import Rig
rig = Rig(pathlib.Path({folder!r}))
rig.add("a", {do!r}, {config!r})
rig.drain()
print(rig.history())
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's lifeline")


def script(folder, do, **config):
    root, path = str(Path(__file__).parents[3]), folder / "script.py"
    path.write_text(SCRIPT.format(root=root, folder=str(folder), do=do, config=config))
    return [sys.executable, path]


def test_a_script_needs_no_main_guard_and_no_tidying(tmp_path):
    Journal(tmp_path / "journal").open_gate()
    command = script(tmp_path, "wait_for_gate")
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("['09:00 succeeded']\n", "")
    [entry] = Journal(tmp_path / "journal").entries()
    wait_for_death(entry.server, *entry.pids)


@pytest.mark.parametrize("with_server", [False, pytest.param(True, marks=on_linux)])
def test_a_killed_worker_leaves_no_process(tmp_path, with_server):
    with subprocess.Popen(script(tmp_path, "stick", detach=not with_server)) as worker:
        try:
            entry = Journal(tmp_path / "journal").first_of("a")
            if with_server:
                os.kill(entry.server, signal.SIGKILL)
                wait_for_death(entry.server)
        finally:
            worker.kill()
    wait_for_death(entry.server, *entry.pids)


def test_a_killed_fork_server_costs_no_run(rig):
    rig.add("stuck", "stick", timeout="30s", maxAttempts=1)
    rig.add("waiting", "wait_for_gate")
    with rig.serving():
        rig.journal.wait_for(2)
        stuck = rig.journal.first_of("stuck")
        os.kill(stuck.server, signal.SIGKILL)
        wait_for_death(stuck.server)
        rig.add("later", "pid")
        assert rig.wait_for("later", "succeeded")["attempts"] == 1
        rig.journal.open_gate()
        assert rig.wait_for("waiting", "succeeded")["attempts"] == 1
        assert all(map(is_alive, stuck.pids))
        rig.advance("30s")
        wait_for_death(*stuck.pids)


@pytest.fixture
def rig_with_modules(make_rig, tmp_path, monkeypatch):
    def make(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return make_rig(handlers=(*sources, HANDLERS))

    return make


def test_broken_modules_fail_only_their_own_actions(rig_with_modules):
    rig = rig_with_modules(typo="def f(:", quitter="raise SystemExit(1)")
    rig.add("a", "pid")
    # The tests' own process knows `echo`, and the fork server does not.
    rig.create("b", type="echo")
    rig.drain()
    assert rig.history("a") == ["09:00 succeeded"]
    error = rig.runs("b")[0]["error"]
    assert "cannot import 'typo': SyntaxError" in error
    assert "cannot import 'quitter'" in error


def test_a_module_is_not_blamed_for_one_death(rig_with_modules, monkeypatch, tmp_path):
    monkeypatch.setattr("rota.wiring.engine.fatal", fatal := {})
    (omen := tmp_path / "omen").touch()
    dies_once = (
        f"import os\nif os.path.exists({str(omen)!r}): os.remove({str(omen)!r}), os._exit(9)"
    )
    rig = rig_with_modules(unlucky=dies_once)
    rig.add("a", "pid")
    rig.drain()
    assert (rig.history(), fatal, omen.exists()) == (["09:00 succeeded"], {}, False)


def test_modules_that_hang_or_kill_the_interpreter_fail_only_their_own(
    rig_with_modules, monkeypatch
):
    monkeypatch.setattr("rota.wiring.engine.fatal", {})
    heard, receive = bytearray(), socket.SocketIO.readinto

    def time_out_once_stuck(stream, buffer):
        if heard == b"stuck\n":
            heard.extend(b"...")
            raise TimeoutError
        heard.extend(buffer[: (size := receive(stream, buffer))])
        return size

    monkeypatch.setattr(socket.SocketIO, "readinto", time_out_once_stuck)
    rig = rig_with_modules(stuck="import signal; signal.pause()", deadly="import os; os._exit(0)")
    rig.add("a", "pid")
    rig.create("b", type="echo")
    rig.drain()
    assert (rig.history("a"), rig.history("b")) == (["09:00 succeeded"], ["09:00 failed"])
    error = rig.runs("b")[0]["error"]
    assert "cannot import 'stuck': ImportError: it was still loading after 25 s" in error
    assert "cannot import 'deadly': ImportError: its process exited with code 0" in error


def test_a_fork_that_fails_is_tried_again_and_spares_the_server(rig_with_modules):
    source = """import errno, os
real = os.fork
def fail_once():
    os.fork = real
    raise OSError(errno.EAGAIN, "")
os.fork = fail_once"""
    rig = rig_with_modules(crowded=source)
    rig.add("a", "pid", retryDelay="10s")
    rig.drain()
    rig.advance("10s")
    rig.drain()
    [run] = rig.runs()
    assert run["status"] == "succeeded"
    assert "Resource temporarily unavailable" in run["attemptErrors"][0]["error"]


def test_a_handler_that_changes_directory_still_finds_the_database(make_rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    rig = make_rig(database="relative.db")
    rig.add("a", "move_and_read_store", {"folder": str(elsewhere)})
    rig.drain()
    assert rig.runs()[0]["result"] == {"previous": None}
    assert not list(elsewhere.iterdir())
