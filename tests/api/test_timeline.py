"""Runs and coming slots across actions, and the actions that are stale or cannot run."""

import pytest

from rota.core.ids import Caller
from tests.support.world import FAILED, World


def told(runs):
    return [f"{run['slot'][11:16]} {run['actionId']}" for run in runs]


@pytest.fixture
def busy(world):
    world.call("POST", "/agents", {"id": "scout"})
    world.create("a", "*/2 * * * *", body={"agentId": "scout"})
    world.create("b", "*/3 * * * *", config={"raise": "no"})
    world.run_for("6m")
    return world


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_runs_come_newest_first_and_once_each_whatever_the_page(busy, limit):
    busy.advance("10s")
    for name in "ab":
        busy.call("POST", f"/actions/{name}/trigger")
    runs = busy.items("/runs", limit=limit)
    each = [run for name in "ab" for run in busy.runs(name)]
    assert runs == sorted(each, key=lambda run: (run["id"], run["actionId"]), reverse=True)
    assert len(runs) == 9


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"status": "failed"}, ["09:06 b", "09:03 b", "09:00 b"]),
        ({"agent": "scout", "since": "2m"}, ["09:06 a", "09:04 a"]),
        ({"since": "2027-01-04T09:02Z", "until": "3m"}, ["09:03 b", "09:02 a"]),
        ({"action": "b", "until": "2027-01-04 18:00", "timezone": "Asia/Tokyo"}, ["09:00 b"]),
        ({"trigger": "manual"}, []),
    ],
)
def test_runs_are_filtered(busy, query, expected):
    assert told(busy.items("/runs", limit=2, **query)) == expected


def test_another_user_sees_none_and_cannot_use_the_cursor(busy):
    other = Caller(user="u", name="u", is_operator=False)
    assert busy.items("/runs", caller=other) == busy.items("/agenda", caller=other) == []
    cursor = busy.call("GET", "/runs", limit=1)["next"]
    assert busy.refused("GET", "/runs", cursor=cursor, caller=other)["code"] == "invalid_cursor"


@pytest.mark.parametrize(
    ("path", "query", "field"),
    [
        ("/runs", {"since": "whenever"}, "since"),
        ("/runs", {"since": "1d", "timezone": "Mars"}, "timezone"),
        ("/agenda", {"until": "whenever"}, "until"),
        ("/agenda", {"action": "nope"}, None),
    ],
)
def test_a_bad_filter_is_named(world, path, query, field):
    assert world.refused("GET", path, **query)["field"] == field


def test_skipped_slots_that_reach_into_the_period_count(world):
    world.create()
    world.call("POST", "/actions/a/pause")
    world.run_for("10m")
    assert [run["reason"] for run in world.items("/runs", since="2m")] == ["paused"]


def rows_read(world, monkeypatch, **query):
    read, page = [], world.store.page
    with monkeypatch.context() as patch:
        patch.setattr(world.store, "page", lambda *a, **k: read.append(page(*a, **k)) or read[-1])
        reply = world.call("GET", "/runs", **query)
    return sum(item.key.sort.startswith("run#") for each in read for item in each), reply


def test_a_page_reads_the_same_however_long_the_history_or_deep_the_page(monkeypatch):
    world = World()
    for name in "abcd":
        world.create(name)
    world.run_for("10m")
    few, _ = rows_read(world, monkeypatch, limit=8)
    world.run_for("60m")
    many, first = rows_read(world, monkeypatch, limit=8)
    assert few == many <= 2 * 8
    assert rows_read(world, monkeypatch, limit=8, cursor=first["next"])[0] <= 2 * 8
    world.call("POST", "/actions/a/trigger")
    count, live = rows_read(world, monkeypatch, status="pending")
    assert (count, len(live["items"])) == (0, 1)


def test_too_many_actions_are_refused_until_narrowed(busy, monkeypatch):
    monkeypatch.setattr("rota.operations.history.MAX_ACTIONS_MERGED", 1)
    assert "narrow it" in busy.refused("GET", "/runs")["message"]
    assert busy.items("/runs", agent="scout")


@pytest.mark.parametrize("limit", [1, 100])
def test_the_agenda_has_the_slots_that_then_run(world, limit):
    world.advance("1s")
    world.create("a", cron="*/10 * * * *", jitter="5m")
    world.create("b", "*/20 * * * *")
    world.create("off", enabled=False)
    world.call(
        "POST", "/actions/a/pause", {"from": "2027-01-04 09:18", "until": "2027-01-04 09:38"}
    )
    agenda = world.items("/agenda", until="40m", limit=limit)
    assert told(agenda) == ["09:10 a", "09:20 b", "09:40 a", "09:40 b"]
    world.run_for("45m")
    ran = world.items("/runs", status="succeeded")
    assert {(run["actionId"], run["startedAt"]) for run in ran} == {
        (each["actionId"], each["runAt"]) for each in agenda
    }


def test_an_action_that_cannot_run_says_why_but_not_which_operator(world):
    user = Caller(user="u", name="u", is_operator=False)
    world.call("POST", "/agents", {"id": "scout", "status": "paused", "userId": "u"})
    world.create("a", body={"agentId": "scout", "userId": "u"})
    grant = world.create("b", body={"userId": "u"})["grantId"]
    world.create("c", body={"userId": "u"})
    world.call("POST", f"/grants/{grant}/revoke", userId="u")
    expected = [
        "agent scout is paused",
        f"grant {grant} was revoked by operator at 2027-01-04T09:00:00Z",
        None,
    ]
    for found in (world.items("/actions", caller=user), world.items("/agenda", caller=user)[:3]):
        assert [each["obstacle"] for each in found] == expected
    action = world.call("GET", "/actions/b", caller=user)
    assert action["obstacle"] == expected[1]
    assert world.call("PATCH", "/actions/b", action | {"title": "T"}, caller=user)["title"] == "T"


def test_stale_actions_are_those_overdue_and_not_running(world):
    def stale():
        return {each["id"]: each["staleSince"] for each in world.items("/actions", stale="true")}

    world.create("running", timeout="1h")
    (claim,) = world.claims()
    for name in ("overdue", "paused"):
        world.create(name, "2 * * * *")
    world.create("later", "0 12 * * *")
    world.call("POST", "/actions/paused/pause")
    world.advance("5m")
    assert stale() == {}
    world.advance("1s")
    assert stale() == {"overdue": "2027-01-04T09:02:00Z"}
    world.finish(claim, FAILED)
    world.tick()
    assert stale() == {}
