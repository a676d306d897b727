"""The commands that look inside a run, and that answer it."""

import json

import pytest

from tests.support.cli import action, create, items, rota

pytestmark = pytest.mark.usefixtures("handlers")


def start(handler, run_input=None, **schedule):
    create(action("a", {"cron": "0 0 29 2 *", **schedule}, handler))
    return trigger(run_input)


def trigger(run_input=None):
    rota("trigger", "a", "--input", json.dumps(run_input or {}))
    return rota("tick")


def test_an_approval_is_shown_everywhere_and_answered_by_its_action(monkeypatch):
    # Two outputs are compared, and a second may pass between them.
    monkeypatch.setattr("rota.cli.show.relative", lambda *_: "lately")
    ticked = start("cli-asks", {"topic": "storage"})
    (approval,) = items("approvals")
    assert (approval["question"], approval["data"]) == ("Send these?", ["storage"])
    for command in ("list", "show a", "history a", "runs", "why a"):
        assert f"waits for approval {approval['id']} until " in rota(*command.split()).out
    assert f"rota approve {approval['id']}" in ticked.out
    assert '{"topic": "storage"}' in rota("history", "a").out
    assert '"storage"' in rota("approvals", approval["id"]).out
    assert rota("approvals", "a").out == rota("approvals", approval["id"]).out

    assert "Approved" in rota("approve", "a", "--note", "fine").out
    rota("tick")
    assert items("history", "a")[0]["result"] == [True, "fine"]
    assert [step["name"] for step in items("steps", "a")] == ["search", "Send these?"]
    assert ": fine" in rota("steps", "a").out
    assert "no approval waiting" in rota("approve", "a", status=1).err
    assert "was approved by" in rota("reject", approval["id"], status=1).err


def test_an_approval_that_nobody_is_told_of_is_warned_of_once():
    assert "no `notify`" in start("cli-asks").err
    rota("signal", "a", "other")
    assert rota("tick").err == ""
    for command in ("list", "health"):
        assert "nobody is told" in " ".join(rota(command, status=None).out.split())
    (approval,) = items("approvals")
    assert approval["url"] in rota("approvals").out
    assert approval["url"] in rota("approvals", "a").out


def test_of_two_approvals_one_must_be_named():
    start("cli-asks", overlapPolicy="allow")
    rota("trigger", "a")
    rota("tick")
    first, second = items("approvals")
    assert f"{first['id']}, {second['id']}" in rota("approve", "a", status=1).err
    reply = rota("reject", "a", "--run", first["runId"], "--json").json
    assert (reply["id"], reply["approved"]) == (first["id"], False)


def test_a_signal_carries_any_json():
    assert "waits for the signal reply" in start("cli-listens").out
    rota("signal", "a", "reply", "--data", "false")
    assert items("tick")[0]["result"] is False
    assert "letters" in rota("signal", "a", "no good", "--run", "x", status=1).err
    assert "no run under way" in rota("signal", "a", "reply", status=1).err


def test_a_sleep_is_left_by_a_tick_and_says_until_when():
    create(action("a", "0 0 29 2 *", "cli-sleeps"))
    rota("trigger", "a", "--input", '{"for": "3d"}')
    (result,) = items("tick")
    assert (result["status"], result["waitingFor"]["kind"]) == ("pending", "sleep")
    assert "waiting" in rota("list").out
    assert "sleeps until" in rota("why", "a").out
    assert "in 3d" in rota("steps", "a").out
    rota("delete", "a", "--yes")
    assert "unfinished" in rota("steps", "a").out


def test_waiting_for_a_run_says_what_the_run_waits_for():
    create(action("a", "0 0 29 2 *", "cli-sleeps"))
    ran = rota("trigger", "a", "--input", '{"for": 1.5}', "--wait")
    assert ran.err.count("sleeps until") == 1
    assert "succeeded" in ran.out


def test_a_rerun_keeps_the_steps_before_the_one_named():
    start("cli-counts")

    def again(*options):
        return rota("rerun", "a", *options, "--wait", "--json").json["result"]

    assert again() == [1, 2]
    assert again("--from", "second") == [1, 3]
    assert again("--fresh") == [4, 5]
    assert [step["result"] for step in items("steps", "a")] == [4, 5]
    assert "first" in rota("rerun", "a", "--from", "third", status=1).err
    rota("rerun", "a", "--from", "first", "--fresh", status=2)


def test_a_log_has_every_attempt_and_stays_text():
    start("cli-flaky", maxAttempts=2, retryDelay="1s")
    printed = rota("logs", "a").out
    assert printed.count("trying \\x1b[2J") == printed.count(" ---\n") == 2
    assert "attempt 1 ended: not yet\n--- attempt 2 ---" in printed
    assert rota("logs", "a", "-f").out == printed
    followed = rota("logs", "a", "-f", "--json").out.splitlines()
    assert list(map(json.loads, followed)) == items("logs", "a")


def test_only_a_log_that_prints_nothing_is_said_to_be_empty(monkeypatch):
    start("cli-counts")
    assert "has logged nothing" in rota("logs", "a").err
    monkeypatch.setenv("ROTA_ALLOW_COMMANDS", "1")
    schedule = {"at": "manual", "maxAttempts": 1}
    create({"id": "b", "type": "command", "schedule": schedule, "config": {"run": "exit 3"}})
    rota("trigger", "b", "--wait", status=1)
    ran = rota("logs", "b")
    assert ran.out.startswith("--- attempt 1 ended: ")
    assert not ran.err


def test_a_logged_message_forges_no_entry():
    start("cli-logs", {"text": "Pay?\nERROR one\u2028ERROR two"})
    assert rota("logs", "a").out.endswith("INFO Asking Pay?\n    ERROR one\n    ERROR two\n")


@pytest.mark.parametrize("command", ["steps", "logs", "rerun"])
def test_an_action_that_has_not_run_says_so(command):
    create(action("a"))
    assert rota(command, "a", "--json", status=1).json["error"]["code"] == "run_not_found"
    assert rota(command, "b", "--json", status=1).json["error"]["code"] == "action_not_found"
