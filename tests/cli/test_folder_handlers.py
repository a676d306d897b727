"""`handlers:` in rota.yaml."""

import json
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from rota.sdk import registry
from tests.support.cli import items, rota


@pytest.fixture
def name():
    """Of a module and its handler. This process never forgets either."""
    return f"h{uuid4().hex}"


def write(name, listed=None, body=""):
    Path("d").mkdir()
    Path("d/rota.yaml").write_text(f"project: p\nhandlers: {listed or [name]}\n")
    Path("d/a.yaml").write_text(f"kind: action\nid: a\ntype: {name}\nschedule: daily\n")
    code = f"from rota import handler\n{body}\nhandler({name!r})(lambda ctx: ctx.input)\n"
    Path(f"d/{name}.py").write_text(code)


def test_tick_runs_them_and_so_does_a_later_command_with_no_folder(name):
    write(name)
    assert [run["status"] for run in items("tick", "d")] == ["succeeded"]
    rota("trigger", "a", "--input", '{"n": 1}', "--wait")
    assert {"n": 1} in [run["result"] for run in items("history", "a")]


def test_a_later_process_can_create_their_actions_and_imports_them_only_then(name):
    write(name, body="print('imported')")
    rota("apply", "d")
    program = (
        "from rota import Client; actions = Client().actions; print(len(list(actions.list())));"
        f"print(actions.create('b', type={name!r}, schedule='manual').id)"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["1", "imported", "b"], ran.stderr


def test_a_dry_run_notes_nothing(name):
    write(name)
    rota("apply", "d", "--dry-run")
    assert not Path(".rota").exists()


def test_a_module_that_cannot_be_imported_is_the_one_problem(name):
    write(name, body="import not_installed")
    told = rota("validate", "d", status=1).err
    assert f"{name}.py:2: cannot import '{name}'" in told
    assert "not_installed" in told
    assert "1 problem" in told


@pytest.mark.parametrize("listed", ["[prices.py]", "[acme/jobs]", "{a: b}", "[[a]]", "a, b"])
def test_what_is_not_a_modules_name_is_refused(name, listed):
    write(name, listed)
    assert "prices for prices.py" in rota("validate", "d", status=1).err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import os; os.kill(os.getpid(), 15)", "ImportError: its process was ended by signal 15"),
    ],
)
def test_a_module_that_breaks_fails_only_its_own_actions(name, monkeypatch, fault, cause):
    write(name, f"[{name}, {name}_2]")
    Path(f"d/{name}_2.py").write_text(f"import rota\nrota.handler('{name}_2')(lambda ctx: 2)\n")
    Path("d/b.yaml").write_text(f"kind: action\nid: b\ntype: {name}_2\nschedule: daily\n")
    rota("apply", "d")
    with Path(f"d/{name}.py").open("a") as module:
        module.write(fault)
    # As in a process that starts after the edit.
    del sys.modules[name]
    del registry._users_own[name]
    monkeypatch.setattr(registry, "_failures", {})
    monkeypatch.setenv("ROTA_HANDLERS", name)

    runs = {run["actionId"]: run for run in items("tick", "d")}
    assert (runs["a"]["status"], runs["b"]["status"]) == ("failed", "succeeded")
    assert f"cannot import '{name}': {cause}" in runs["a"]["error"]
    assert len(items("history", "a")) == 1
    rota("pause", "a")
    Path("c.json").write_text(json.dumps({"type": name, "schedule": "manual"}))
    for command in (["create", "-f", "c.json"], ["validate", "d"]):
        ran = rota(*command, status=1)
        assert f"cannot import '{name}': {cause}" in ran.out + ran.err


def test_commands_that_define_nothing_import_no_module(name, monkeypatch):
    write(name)
    rota("apply", "d")
    Path("fatal.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("ROTA_HANDLERS", "fatal")
    program = "import rota; client = rota.Client(); print(client.actions.pause('a').state)"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["paused"], ran.stderr
