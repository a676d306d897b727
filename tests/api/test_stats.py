import pytest

from rota.operations import history
from tests.support.world import FAILED, SUCCEEDED


def test_runs_are_summed_up_for_each_action_and_agent(world):
    world.call("POST", "/agents", {"id": "s"})
    world.create(body={"agentId": "s"})
    for late, takes, outcome in [(0, 1, SUCCEEDED), (10, 2, FAILED), (1, 130, SUCCEEDED)]:
        world.advance(f"{late}s")
        (claim,) = world.claims()
        world.advance(f"{takes}s")
        world.finish(claim, outcome)
        world.advance(f"{60 - world.clock.now().second}s")
    world.create("idle")
    stats = world.call("GET", "/stats")
    expected = {
        "runs": 3,
        "succeeded": 2,
        "failed": 1,
        "successRate": 0.6667,
        "onTimeRate": 0.6667,
        "delaySeconds": {"p50": 1, "p90": 10, "p99": 10},
        "durationSeconds": {"p50": 2, "p90": 130, "p99": 130},
        "skipped": {"overlap": 2},
    }
    for summary in (stats["total"], stats["agents"][0], stats["actions"][0]):
        assert summary.items() >= expected.items()
    assert stats["actions"][1]["successRate"] is None
    assert world.call("GET", "/stats", since="3m", agent="s")["total"]["runs"] == 1
    assert world.refused("GET", "/stats", action="none")["code"] == "action_not_found"


def test_stats_say_when_they_leave_runs_out(world, monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS_IN_STATS", 2)
    world.create()
    seen = []
    for _ in range(2):
        world.run_for("1m")
        stats = world.call("GET", "/stats")
        seen.append((stats["total"]["runs"], stats["truncated"]))
    assert seen == [(2, False), (2, True)]


def test_idle_actions_take_no_room_from_a_busy_one(world):
    for number in range(499):
        world.create(f"idle-{number}", "0 0 1 7 *")
    world.create("busy")
    world.runner.script = [FAILED] * 51 + [SUCCEEDED] * 149
    world.run_for("199m")
    stats = world.call("GET", "/stats")
    assert (stats["total"]["runs"], stats["total"]["failed"]) == (200, 51)
    assert (len(stats["actions"]), stats["truncated"]) == (500, False)


@pytest.mark.parametrize(
    ("limit", "counted"), [(32, [20, 2, 10, 0]), (31, [19, 2, 10, 0]), (14, [6, 2, 6, 0])]
)
def test_stats_are_exact_up_to_the_limit_and_fair_past_it(world, monkeypatch, limit, counted):
    monkeypatch.setattr(history, "MAX_ROWS_IN_STATS", limit)
    for name, cron in zip("abcd", ["*", "*/10", "*/2", "59"], strict=True):
        world.create(name, f"{cron} * * * *")
    world.run_for("19m")
    stats = world.call("GET", "/stats")
    assert [each["runs"] for each in stats["actions"]] == counted
    assert stats["truncated"] == (limit < 32)
