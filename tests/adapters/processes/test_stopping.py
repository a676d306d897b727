"""A handler stuck in a blocking call really dies, with its children."""

import pytest

from tests.support.journal import is_alive, until, wait_for_death


@pytest.fixture
def rig(make_rig):
    # With room for one run only, the wake-up that ends it must not wait for room.
    rig = make_rig(concurrency=1)
    with rig.serving():
        yield rig


def ask_by_next_slot(rig):
    rig.advance("1m")


def ask_by_hand(rig):
    rig.call("POST", f"/actions/a/runs/{rig.runs()[0]['id']}/cancel")


def test_a_timeout_kills(rig):
    rig.add("a", "stick", timeout="30s", maxAttempts=1)
    pids = rig.journal.first_of("a").pids
    rig.advance("30s")
    run = rig.wait_for("a", "timed_out")
    assert (run["error"], run["log"]) == ("timed out after 30s", "INFO about to block\n")
    wait_for_death(*pids)


@pytest.mark.parametrize("ask", [ask_by_next_slot, ask_by_hand])
def test_a_cancel_kills_after_ten_seconds(rig, ask):
    rig.add("a", "stick", overlapPolicy="cancel")
    pids = rig.journal.first_of("a").pids
    ask(rig)
    until(lambda: rig.live_runs("a")[0].stop_requested_at, "the request to stop")
    assert all(map(is_alive, pids))
    rig.advance("10s")
    assert rig.wait_for("a", "cancelled")["log"] == "INFO about to block\n"
    wait_for_death(*pids)


@pytest.mark.parametrize(("ask", "runs"), [(ask_by_next_slot, 2), (ask_by_hand, 1)])
def test_a_cooperative_handler_sees_the_request_and_tidies_up(rig, ask, runs):
    rig.add("a", "cooperate", overlapPolicy="cancel")
    rig.journal.first_of("a")
    ask(rig)
    assert rig.wait_for("a", "cancelled")["log"] == "INFO working\nINFO tidied up\n"
    rig.journal.wait_for(runs)


def test_terminate_kills_at_once_and_starts_the_new_slot(rig):
    rig.add("a", "stick", overlapPolicy="terminate")
    pids = rig.journal.first_of("a").pids
    rig.advance("1m")
    wait_for_death(*pids)
    assert all(map(is_alive, rig.journal.wait_for(2)[1].pids))
    assert rig.history() == ["09:00 terminated", "09:01 running"]


def test_deleting_the_action_kills(rig):
    rig.add("a", "stick")
    pids = rig.journal.first_of("a").pids
    rig.call("DELETE", "/actions/a")
    wait_for_death(*pids)


def test_abandoning_kills_and_leaves_the_run_to_be_tried_again(rig):
    rig.add("a", "stick")
    pids = rig.journal.first_of("a").pids
    rig.app.processes.abandon()
    errors = until(lambda: rig.runs()[0]["attemptErrors"], "the attempt to end")
    assert [each["error"] for each in errors] == ["the worker was shut down"]
    assert rig.runs()[0]["retryAt"]
    wait_for_death(*pids)
