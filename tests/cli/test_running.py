import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.cli import action, create, items, rota
from tests.support.serve import serve

FEEDS = Path(__file__).parents[3] / "shared/feeds"


def test_the_starter_shows_ranked_drafts_their_digest_and_the_schedule(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rota("init", "d")
    shown = rota("tick", "d").out

    drafts = items("drafts", "list")
    scores = [draft["score"] for draft in drafts]
    assert len(drafts) == 4
    assert scores == sorted(scores, reverse=True)
    assert "Close to the goal in meaning: photovoltaic" in shown
    assert "Slidewright" not in shown
    (digest,) = items("documents", "list", "--type", "digest")
    markdown = rota("documents", "show", digest["id"]).out
    assert all(draft["url"] in shown and draft["url"] in markdown for draft in drafts)
    assert digest["title"] in shown
    assert "NEXT RUN" in shown
    assert [line for line in shown.splitlines() if len(line) > 80 and "rota.db" not in line] == []
    assert [each["lastRunStatus"] for each in items("list")] == ["succeeded"] * 4

    assert "Nothing is due. The next run is" in rota("tick", "d").out
    assert "Rejected" in rota("drafts", "review", drafts[0]["id"], "--score", 2, "--note", "no").out
    assert "2  no" in rota("drafts", "show", drafts[0]["id"]).out


def test_init_overwrites_nothing():
    Path("scout.yaml").write_text("mine")
    assert "scout.yaml" in rota("init", ".", status=1).err
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"scout.yaml": "mine"}


@pytest.mark.skipif(not FEEDS.is_dir(), reason="the real feeds are not part of the project")
def test_real_feeds_give_their_entries_once():
    expected = json.loads((FEEDS / "expected.json").read_text())
    shutil.copytree(FEEDS, "d/feeds")
    config = {"sources": [f"feeds/{name}" for name in expected], "max_drafts": 100, "min_score": 0}
    Path("d/all.yaml").write_text(
        "{kind: agent, id: a, goal: Read the news}\n---\n"
        f"{{kind: action, id: x, agent: a, type: discovery, schedule: daily, config: {config}}}"
    )
    (first,) = items("tick", "d", "--now", "2026-01-05T09:00Z")
    assert first["result"]["errors"] == []
    found = sorted((draft["title"], draft["url"]) for draft in items("drafts", "list"))
    assert found == sorted((e["title"], e["url"]) for feed in expected.values() for e in feed)

    second = rota("tick", "d", "--now", "2026-01-05T09:05Z", "--json").json
    assert second == {"items": [], "next": None, "nextRunAt": "2026-01-06T09:00:00Z"}
    (next_day,) = items("tick", "d", "--now", "2026-01-06T09:00Z")
    assert next_day["result"]["draftIds"] == []


def test_a_slot_at_exactly_now_runs_and_a_failure_is_shown_as_text(handlers):
    Path("a.yaml").write_text('{kind: action, id: a, type: cli-broken, schedule: "0 9 * * *"}')
    ran = rota("tick", ".", "--now", "2099-01-05T09:00Z")
    assert "uses up the real slots" in ran.err
    assert "oops" not in ran.err
    (run,) = items("history", "a")
    assert (run["slot"], run["status"]) == ("2099-01-05T09:00:00Z", "failed")
    for shown in (ran.out, rota("history", "a", "--run", run["id"]).out, rota("show", "a").out):
        assert r"[2J [bold]oops\u202e" in shown
        assert set(shown).isdisjoint("\x1b\x07\u202e")


def test_a_store_that_fails_exits_1():
    Path("bad.db").write_text("This is not a database, though it is long enough to look like one.")
    assert "bad.db" in rota("tick", "--db", "bad.db", status=1).err


@pytest.mark.parametrize(("signals", "status"), [(1, "succeeded"), (2, "pending")])
def test_one_signal_drains_and_a_second_abandons(handlers, tmp_path, signals, status):
    os.mkfifo(gate := tmp_path / "gate")
    create(action("a", {"every": "1h", "input": {"gate": str(gate)}}, "cli-gated"))
    with serve(".rota/rota.db") as server:
        with gate.open("w"):
            server.process.send_signal(signal.SIGTERM)
            server.wait_for("Stopping")
            if signals == 2:
                server.process.send_signal(signal.SIGINT)
                server.wait_for("shut down")
        assert server.process.wait(30) == 0
    assert [run["status"] for run in items("history", "a")] == [status]


def flaky(action_id, retry_delay):
    schedule = {"cron": "0 9 * * *", "retryDelay": retry_delay}
    return action(action_id, schedule, "cli-flaky")


def test_a_tick_sees_triggers_and_backfills_through_their_retries(handlers):
    create(flaky("triggered", "1s"), flaky("backfilled", "1s"), flaky("distant", "10m"))
    rota("trigger", "triggered", "distant")
    days = ("--from", "2026-01-05", "--to", "2026-01-06", "--force")
    assert rota("backfill", "backfilled", *days, "--dry-run", "--json").json["dryRun"]
    rota("backfill", "backfilled", *days)
    assert sorted((each["actionId"], each["status"]) for each in items("tick")) == [
        ("backfilled", "succeeded"),
        ("backfilled", "succeeded"),
        ("distant", "pending"),
        ("triggered", "succeeded"),
    ]
    assert [each["id"] for each in items("list", "--status", "succeeded")] == [
        "backfilled",
        "triggered",
    ]


def test_a_tick_leaves_the_retry_of_a_slot_to_the_next(handlers):
    create(flaky("a", "30s"))
    (run,) = items("tick", "--now", "2099-01-05T09:00Z")
    assert run["status"] == "pending"


def test_a_tick_in_the_distant_past_leaves_its_history():
    rota("init", "d")
    rota("tick", "d", "--now", "2020-01-05")
    assert [run["slot"] for run in items("history", "cleanup")] == ["2020-01-05T00:00:00Z"]


def test_slots_that_a_future_tick_has_passed_can_be_backfilled():
    Path("a.yaml").write_text("{kind: action, id: a, type: cleanup, schedule: 0 * * * *}")
    rota("tick", "a.yaml", "--now", "2099-01-04T09:10Z")
    span = ("--from", "2099-01-04T07:00Z", "--to", "2099-01-04T12:00Z")
    assert rota("backfill", "a", *span, "--json").json["total"] == 3


def test_a_fault_of_rotas_own_is_not_called_unreadable(monkeypatch):
    def lose(*_):
        raise RuntimeError("the write was lost")

    create(action("a", "daily"))
    monkeypatch.setattr("rota.engine.attempt.Attempt.finish", lose)
    assert "a error RuntimeError: the write was lost" in " ".join(rota("tick").out.split())
