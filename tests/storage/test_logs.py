"""A long log keeps its start and its end however a run stops, and says what it leaves out."""

import re

import pytest

from rota.core.entities.run import Outcome
from rota.core.ids import ActionRef
from rota.core.limits import KB, MAX_LOG_END_BYTES, MAX_LOG_START_BYTES
from rota.storage.logs import AttemptLog, log_pieces
from tests.support.world import FAILED, SUCCEEDED, TIMED_OUT, TRY_AGAIN

FLOOD = "é" * 99 + "x\n"
GAP = re.compile(r"\n\[([\d,]+) bytes left out\]\n")
REF = ActionRef("default", "a")


def accounted_for(text):
    gaps = sum(int(each.replace(",", "")) for each in GAP.findall(text))
    return gaps + len(GAP.sub("", text).encode())


def printing(world, text, outcome, meanwhile=None):
    """Run `a` once, and return the run's id."""
    ran = []

    def run(job, supervisor):
        ran.append(job.run_id)
        supervisor.printed(text)
        if meanwhile:
            meanwhile(job.run_id)
            supervisor.check()
        return outcome

    world.create(overlap_policy="terminate")
    world.runner.run = run
    world.finish(world.claims()[0])
    return ran[0]


def log_of(world, run_id, **query):
    return "".join(each["text"] for each in world.items(f"/actions/a/runs/{run_id}/logs", **query))


@pytest.mark.parametrize("outcome", [Outcome("suspended"), SUCCEEDED, FAILED, TRY_AGAIN, TIMED_OUT])
def test_the_end_is_kept_at_any_outcome(world, outcome):
    printed = FLOOD * 6000 + "last\n"
    run_id = printing(world, printed, outcome)
    text = log_of(world, run_id)
    assert text.endswith("x\nlast\n")
    assert (len(GAP.findall(text)), accounted_for(text)) == (1, len(printed.encode()))
    assert log_of(world, run_id, limit=1) == text


@pytest.mark.parametrize("lines", [0, 6000])
@pytest.mark.parametrize("stop", ["cancel", "terminate", "delete"])
def test_the_end_is_kept_when_a_run_is_stopped(world, stop, lines):
    stops = {
        "cancel": lambda run_id: world.call("POST", f"/actions/a/runs/{run_id}/cancel"),
        "terminate": lambda _: (world.advance("1m"), world.claims()),
        "delete": lambda _: world.call("DELETE", "/actions/a"),
    }
    run_id = printing(world, FLOOD * lines + "last\n", FAILED, stops[stop])
    assert log_of(world, run_id).endswith("last\n")


def test_a_short_log_is_kept_though_the_delete_went_unnoticed(world, monkeypatch):
    monkeypatch.setattr("rota.engine.attempt.AttemptSupervisor.check", lambda _: None)
    run_id = printing(world, "last\n", SUCCEEDED, lambda _: world.call("DELETE", "/actions/a"))
    assert log_of(world, run_id) == "last\n"


def test_a_deleted_user_gets_no_log_back(world):
    run_id = printing(world, "last\n", FAILED, lambda _: world.call("DELETE", "/users/default"))
    assert not list(log_pieces(world.app.operations.ledger.records, REF, run_id))


def store(world, text, size=0, attempt=1):
    ledger = world.app.operations.ledger
    log = AttemptLog(ledger.records, REF, "r", attempt, size)
    log.add(text)
    log.store(world.clock.now() + ledger.history)
    return log.size


def read(world, after=""):
    pieces = dict(log_pieces(world.app.operations.ledger.records, REF, "r", after))
    return "".join(each["text"] for each in pieces.values()), max(pieces)


def test_many_waits_keep_one_end_and_a_follower_misses_nothing_unmarked(world):
    size, total, followed, after = 0, 0, "", ""
    for wait in range(1000):
        printed = FLOOD * {0: 6000, 500: 1000}.get(wait, 2) + f"wait {wait}\n"
        size, total = store(world, printed, size), total + len(printed.encode())
        new, after = read(world, after)
        followed += new
    text, _ = read(world)
    assert text.endswith("wait 999\n")
    assert len(text.encode()) < MAX_LOG_START_BYTES + MAX_LOG_END_BYTES + KB
    assert [len(GAP.findall(each)) for each in (text, followed)] == [1, 2]
    assert accounted_for(text) == accounted_for(followed) == total


def test_a_piece_that_was_never_stored_is_marked(world):
    store(world, "third\n", size=store(world, "first\n") + 7)
    assert read(world)[0] == "first\n\n[7 bytes left out]\nthird\n"


def test_hundreds_of_attempts_stay_in_order(world):
    attempts = [9, 10, 98, 99, 100, 1000]
    for attempt in attempts:
        store(world, f"{attempt} ", attempt=attempt)
    assert list(map(int, read(world)[0].split())) == attempts
