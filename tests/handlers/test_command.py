"""The `command` handler, with real programs."""

import json
import sys
from pathlib import Path

import pytest

from rota.handlers.command import MAX_OUTPUT_CHARACTERS
from tests.support.journal import until, wait_for_death
from tests.support.world import World


def run_of(config, *, world=None, user="default", **block):
    world, headers = world or World(allow_commands=True), {"x-rota-user": user}
    task = {"scheduledType": "command", "schedule": {"every": "1d", **block}, **config}
    world.call("POST", "/actions", {"id": "a", "taskConfig": task}, headers=headers)
    world.tick()
    (run,) = world.items("/actions/a/runs", headers=headers)
    return run


@pytest.mark.parametrize(
    ("settings", "user", "told"),
    [
        ({}, "default", "ROTA_ALLOW_COMMANDS=1"),
        ({"trusted_users": ("acme",)}, "acme", "ROTA_ALLOW_COMMANDS=1"),
        ({"allow_commands": True, "trusted_users": ("acme",)}, "eve", "ROTA_TRUSTED_USERS"),
    ],
)
def test_it_is_off_until_allowed(settings, user, told, tmp_path):
    run = run_of({"run": ["touch", str(tmp_path / "ran")]}, world=World(**settings), user=user)
    assert (run["status"], run["attempts"]) == ("failed", 1)
    assert told in run["error"]
    assert not (tmp_path / "ran").exists()


def test_a_user_whom_the_operator_names_may_use_it():
    world = World(allow_commands=True, trusted_users=("acme",))
    assert run_of({"run": True}, world=world, user="acme")["result"] == {
        "exitCode": 0,
        "output": "",
    }


def test_input_is_data_and_never_shell_text(tmp_path):
    run_input = {"q": "$(touch a); `touch b` '\"\n%s é", "PATH": "x"}
    run = run_of(
        {"run": 'cat; echo; printf %s "$ROTA_INPUT"', "cwd": str(tmp_path)}, input=run_input
    )
    assert list(map(json.loads, run["result"]["output"].split("\n"))) == [run_input] * 2
    assert list(tmp_path.iterdir()) == []


def test_a_list_meets_no_shell():
    assert run_of({"run": ["echo", "$HOME; *", 1]})["result"]["output"] == "$HOME; * 1\n"


def test_rotas_own_variables_are_withheld_and_a_secret_is_struck_out(monkeypatch):
    monkeypatch.setenv("ROTA_USER_SECRET_acme__KEY", "acmes")
    monkeypatch.setenv("ROTA_SECRET_MINE", "hunter2")
    config = {
        "run": "echo $ROTA_USER_SECRET_acme__KEY $K $N $ROTA_ACTION_ID",
        "env": {"K": {"secret": "mine"}, "N": 3},
    }
    assert run_of(config)["result"]["output"] == "[secret] 3 a\n"


def test_long_output_keeps_its_end_and_no_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("ROTA_SECRET_MINE", "z" * 50 + "q")
    program = "import os; print(os.environ['K'] * 9999 + chr(1) * 1000, end='end')"
    run = run_of({"run": [sys.executable, "-Sc", program], "env": {"K": {"secret": "mine"}}})
    output = run["result"]["output"]
    assert output.endswith("\x01end")
    assert len(output) <= MAX_OUTPUT_CHARACTERS
    assert "q" not in output


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"run": "echo one; echo two >&2; exit 3"}, "the command exited with code 3: two"),
        ({"run": "kill -9 $$"}, "ended by signal 9"),
        ({"run": ["no-such-program"]}, "no-such-program: No such file"),
        ({"run": "true", "cwd": "no-such-folder"}, "no-such-folder: No such file"),
    ],
)
def test_a_failure_says_why_and_is_not_retried(config, error):
    run = run_of(config)
    assert (run["status"], run["attempts"]) == ("failed", 1)
    assert error in run["error"]


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"run": " "},
        {"run": []},
        {"run": [["a"]]},
        {"run": "a\0"},
        {"run": "a", "env": {"A=": 1}},
    ],
)
def test_a_config_that_cannot_run_is_refused(config):
    task = {"scheduledType": "command", "schedule": "daily", **config}
    field = World().refused("POST", "/actions", {"id": "a", "taskConfig": task})["field"]
    assert field.startswith(("taskConfig.run", "taskConfig.env"))


class TestInItsOwnProcess:
    @pytest.fixture
    def start(self, make_rig, tmp_path):
        rig = self.rig = make_rig(allow_commands=True)

        def start(line, **block):
            rig.create("a", type="command", config={"run": line, "cwd": str(tmp_path)}, **block)

        with rig.serving():
            yield start

    def pids(self, folder):
        file = Path(folder, "pids")
        until(lambda: file.exists() and file.read_text().endswith("\n"), "the command to begin")
        return map(int, file.read_text().split())

    def test_a_timeout_stops_the_whole_tree_and_keeps_the_log(self, start, tmp_path):
        children = "sleep 99 & a=$!; setsid sleep 99 & sleep .2"
        line = f"trap '' TERM; echo begun; {children}; echo $$ $a $! > pids; wait"
        start(line, timeout="30s", maxAttempts=1)
        pids = self.pids(tmp_path)
        self.rig.advance("30s")
        assert self.rig.wait_for("a", "timed_out")["log"] == "begun\n"
        wait_for_death(*pids)

    def test_a_cancel_lets_it_tidy_up(self, start, tmp_path):
        start("trap 'echo tidied; exit' TERM; sleep 99 & echo $! > pids; wait")
        pids = self.pids(tmp_path)
        self.rig.call("POST", f"/actions/a/runs/{self.rig.runs()[0]['id']}/cancel")
        assert "tidied" in self.rig.wait_for("a", "cancelled")["log"]
        wait_for_death(*pids)

    def test_a_child_in_the_background_ends_with_the_command(self, start, tmp_path):
        start("sleep 99 & echo $! > pids")
        self.rig.wait_for("a", "succeeded")
        wait_for_death(*self.pids(tmp_path))

    def test_a_script_may_signal_its_own_group(self, start):
        start("trap '' TERM; kill 0; echo alive")
        run = self.rig.wait_for("a", "succeeded")
        assert (run["attempts"], run["log"]) == (1, "alive\n")
