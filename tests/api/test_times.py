"""Times in words, in requests. It is Monday, 4 January 2027, at 09:00 UTC."""

import pytest


@pytest.mark.parametrize(
    ("schedule", "first"),
    [
        ("in 3 days", "01-07T09:00"),
        ("now", "01-04T09:00"),
        ({"at": "2h"}, "01-04T11:00"),
        ({"at": "tomorrow at 9am", "timezone": "Asia/Tokyo"}, "01-05T00:00"),
        ({"cron": "TZ=Pacific/Honolulu 0 9 * * *", "startAt": "tomorrow"}, "01-04T19:00"),
        ({"every": "1h", "start_at": "15 Jan 2027", "endAt": "16.01.2027"}, "01-15T00:00"),
        ("every monday", "01-11T00:00"),
        ({"every": "Tuesday"}, "01-05T00:00"),
    ],
)
def test_a_schedule_is_fixed_when_it_is_created_and_can_be_sent_again(world, schedule, first):
    world.clock.sleep(0.5)
    made = world.create("a", schedule)
    assert made["nextRunAt"] == f"2027-{first}:00Z"
    world.advance("2d")
    assert world.create("a", schedule)["taskConfig"] == made["taskConfig"]


def test_what_is_stored_is_spelt_as_the_first_release_reads_it(world):
    block = {"cron": "every monday", "startAt": "15 Jan 2027 9am", "endAt": "next friday"}
    assert "never run" in world.refused("POST", "/preview", {"schedule": block})["message"]
    made = world.create("a", block | {"endAt": "in 30 days"})["taskConfig"]["schedule"]
    stored = [made[key] for key in block]
    assert stored == ["every monday at 0:00", "2027-01-15T09:00", "2027-02-03T09:00:00Z"]


def test_a_one_off_runs_once_and_an_edit_counts_from_its_own_moment(world):
    world.create("a", "in 2m")
    world.run_for("5m")
    for schedule in ("in 1m", {"at": "in 1m"}):
        world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": schedule}})
        world.run_for("3m")
    assert world.history() == ["09:02 succeeded", "09:06 succeeded", "09:09 succeeded"]


@pytest.mark.parametrize(
    "schedule", ["in 3 days", {"at": "tomorrow"}, {"every": "1h", "end_at": "next monday"}]
)
def test_a_file_cannot_count_from_now(world, schedule):
    document = {"kind": "action", "id": "a", "type": "echo", "schedule": schedule}
    manifest = {"documents": [{"file": "a.yaml", "document": document}]}
    assert "counts from now" in world.refused("POST", "/apply", manifest)["message"]


def test_controls_take_words_in_the_actions_zone(world):
    world.create("a", cron="0 * * * *", timezone="Asia/Tokyo")
    (pause,) = world.call("POST", "/actions/a/pause", {"from": "2h", "until": "tomorrow"})["pauses"]
    assert (pause["from"], pause["until"]) == ("2027-01-04T11:00:00Z", "2027-01-04T15:00:00Z")
    asked = {"from": "yesterday", "to": "yesterday", "dryRun": True}
    slots = world.call("POST", "/actions/a/backfill", asked)["slots"]
    assert (slots[0], len(slots)) == ("2027-01-02T15:00:00Z", 24)


def test_a_cron_with_seconds_runs_on_them(world):
    world.create("a", "*/2 * * * * +30s")
    world.run_for("3m")
    assert [run["slot"][11:19] for run in world.runs()] == ["09:00:30", "09:02:30"]


def test_why_takes_words(world):
    world.create()
    world.run_for("5m")
    for at in ("3 minutes ago", "3m", "9:02"):
        assert world.call("GET", "/actions/a/why", at=at)["slot"] == "2027-01-04T09:02:00Z"


def test_a_grants_expiry_in_words_is_fixed_when_it_is_made(world):
    asked = {"id": "g", "scopes": ["run:*"], "expiresAt": "in 3 days"}
    for _ in range(2):
        assert world.call("POST", "/grants", asked)["expiresAt"] == "2027-01-07T09:00:00Z"
        world.advance("1d")


@pytest.mark.parametrize(
    "since", ["33h", "PT33H", "1d 9h", "33 hours ago", "yesterday", "3 Jan 2027"]
)
def test_stats_since_a_time_or_a_duration(world, since):
    assert world.call("GET", "/stats", since=since)["since"] == "2027-01-03T00:00:00Z"


def test_an_imported_last_run_may_be_in_words(world):
    made = world.create("a", "daily", body={"lastRunAt": "2h ago"})
    assert made["nextRunAt"] == "2027-01-05T07:00:00Z"


def test_a_backfill_looks_back(world):
    world.create("a", cron="0 * * * *")
    asked = {"from": "3h", "to": "8am", "dryRun": True}
    slots = world.call("POST", "/actions/a/backfill", asked)["slots"]
    assert slots == [f"2027-01-04T0{hour}:00:00Z" for hour in (6, 7, 8)]
