"""The `command` handler, with real programs."""

import json
import os
import pwd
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


def environment(**config):
    run = run_of({"run": ["env"], **config})
    return dict(line.split("=", 1) for line in run["result"]["output"].splitlines())


def test_it_gets_crons_variables_the_runs_and_its_own(monkeypatch):
    for name in ("OPENAI_API_KEY", "HTTPS_PROXY", "LD_LIBRARY_PATH", "ROTA_TOKEN", "SHELL"):
        monkeypatch.setenv(name, "the-workers")
    env = environment(env={"MINE": "1"})
    of_run = ("INPUT", "ACTION_ID", "RUN_ID", "SLOT", "ATTEMPT", "IDEMPOTENCY_KEY")
    assert env.keys() - {"LANG", "TZ"} == {
        *("HOME", "LOGNAME", "USER", "PATH", "SHELL", "MINE"),
        *(f"ROTA_{name}" for name in of_run),
    }
    assert (env["SHELL"], env["PATH"]) == ("/bin/sh", os.environ["PATH"])


def test_on_lambda_its_programs_find_their_libraries(monkeypatch):
    monkeypatch.setenv("LAMBDA_TASK_ROOT", "/var/task")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/var/lang/lib")
    env = environment()
    assert env["LD_LIBRARY_PATH"] == "/var/lang/lib"
    assert not [name for name in env if name.startswith("AWS_")]


@pytest.fixture
def aws_profile(monkeypatch, tmp_path):
    """The worker has its keys from a file, and none in its environment."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(file := tmp_path / "aws"))
    file.write_text(
        "[default]\nregion=eu-west-1\naws_access_key_id=dummy-id\n"
        "aws_secret_access_key=dummy/key\naws_session_token=dummy-token\n"
    )
    return file


def test_aws_credentials_come_with_their_region_and_are_struck_out(aws_profile):
    env = environment(aws_credentials=True)
    assert {name: value for name, value in env.items() if name.startswith("AWS_")} == {
        "AWS_ACCESS_KEY_ID": "[secret]",
        "AWS_SECRET_ACCESS_KEY": "[secret]",
        "AWS_SESSION_TOKEN": "[secret]",
        "AWS_REGION": "eu-west-1",
        "AWS_DEFAULT_REGION": "eu-west-1",
    }


def test_it_does_not_start_without_the_credentials_that_it_asks_for(aws_profile):
    aws_profile.write_text("")
    assert "the worker has none" in run_of({"run": "true", "aws_credentials": True})["error"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_it_runs_as_its_user():
    run = run_of({"run": "id -un; id -G; echo $LOGNAME $HOME", "user": "nobody", "cwd": "/"})
    nobody = pwd.getpwnam("nobody")
    assert run["result"]["output"] == f"nobody\n{nobody.pw_gid}\nnobody {nobody.pw_dir}\n"


def test_it_never_runs_as_another_user_than_it_names(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert "must run as that user or root" in run_of({"run": "true", "user": "root"})["error"]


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
        ({"run": "true", "user": "no-such-user"}, "no-such-user, has no account"),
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

    @pytest.mark.parametrize("launch", ["sh work &", "setsid sh work >/dev/null 2>&1 &"])
    def test_the_run_waits_for_work_in_the_background(self, start, tmp_path, launch):
        work = "while kill -0 $FIRST; do sleep .02; done; sleep .2; echo done > out"
        (tmp_path / "work").write_text(work)
        start(f"export FIRST=$$; {launch}")
        self.rig.wait_for("a", "succeeded")
        assert (tmp_path / "out").read_text() == "done\n"

    def left_behind(self, start, folder):
        start("sleep 99 >/dev/null 2>&1 & echo $$ $! > pids", timeout="30s", maxAttempts=1)
        shell, work = self.pids(folder)
        wait_for_death(shell)
        return work

    def test_work_in_the_background_that_is_killed_is_no_success(self, start, tmp_path):
        work = self.left_behind(start, tmp_path)
        self.rig.advance("30s")
        self.rig.wait_for("a", "timed_out")
        wait_for_death(work)

    def test_a_cancel_reaches_work_in_the_background(self, start, tmp_path):
        work = self.left_behind(start, tmp_path)
        self.rig.call("POST", f"/actions/a/runs/{self.rig.runs()[0]['id']}/cancel")
        self.rig.wait_for("a", "cancelled")
        wait_for_death(work)

    def test_it_inherits_none_of_the_workers_descriptors(self, start):
        start("for n in $(seq 3 99); do [ -e /dev/fd/$n ] && echo $n; done; true")
        assert self.rig.wait_for("a", "succeeded")["result"]["output"] == ""

    def test_a_script_may_signal_its_own_group(self, start):
        start("trap '' TERM; kill 0; echo alive")
        run = self.rig.wait_for("a", "succeeded")
        assert (run["attempts"], run["log"]) == (1, "alive\n")


def test_aws_keys_are_stored_nowhere_even_if_printed_in_parts(aws_profile, make_rig):
    rig = make_rig(allow_commands=True)
    in_parts = "printf %.5s $AWS_SESSION_TOKEN; sleep .1; printf %s ${AWS_SESSION_TOKEN#?????}"
    with rig.serving():
        config = {"run": f"env; {in_parts}; exit 1", "aws_credentials": True}
        rig.create("a", type="command", config=config)
        run = rig.wait_for("a", "failed")
    assert run["error"].endswith("code 1: [secret]")
    assert "AWS_SECRET_ACCESS_KEY=[secret]" in run["log"]
    assert "dummy" not in json.dumps(run)
