import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.support.cli import action, create, rota


def rows(name):
    file = Path(__file__).parents[2] / "timing" / name
    return [json.loads(line) for line in file.read_text().splitlines()]


def upcoming(schedule, row, count, status=0):
    zone = ["--timezone", row["timezone"]] if "timezone" in row else []
    after = ["--after", row["after"]] if "after" in row else []
    return rota("next", schedule, *zone, *after, "-n", count, "--json", status=status)


@pytest.mark.parametrize("row", rows("cron-cases.jsonl"), ids=lambda row: row["id"])
def test_cron_case(row):
    if row.get("may_reject"):
        code = upcoming(row["cron"], row, 1, status=1).json["error"]["code"]
        assert code in ("invalid_cron", "invalid_timezone")
    else:
        assert upcoming(row["cron"], row, len(row["next"])).json["next"] == row["next"]


@pytest.mark.parametrize("row", rows("schedule-spellings.jsonl"), ids=lambda row: row["why"])
def test_spelling(row):
    if "refuse" in row:
        message = upcoming(row["schedule"], row, 1, status=1).err
        assert any(word in message for word in row["refuse"])
    elif "next" in row:
        assert upcoming(row["schedule"], row, len(row["next"])).json["next"] == row["next"]
    else:
        first, second = map(datetime.fromisoformat, upcoming(row["schedule"], row, 2).json["next"])
        assert second - first == timedelta(seconds=row["gapSeconds"])


def test_people_see_the_schedule_in_words_and_its_own_zone():
    shown = rota("next", "0 9 * * 1-5", "--timezone", "Asia/Tokyo", "--after", "2027-01-04").out
    assert shown.startswith("Weekdays at 9:00 AM, Asia/Tokyo\n")
    assert "Mon 04 Jan 2027 09:00 JST  2027-01-04T00:00:00Z" in shown


def test_an_actions_slots_leave_out_its_pauses():
    create(action("a", {"cron": "0 9 1 1 *", "timezone": "Asia/Tokyo"}))
    rota("pause", "a", "--from", "2101-06-01", "--until", "2102-06-01")
    assert rota("next", "a", "--after", "2100-01-01T09:00", "-n", 2, "--json").json == {
        "text": "On the 1st of January at 9:00 AM, Asia/Tokyo",
        "next": ["2101-01-01T00:00:00Z", "2103-01-01T00:00:00Z"],
        "timezone": "Asia/Tokyo",
    }
    assert rota("next", "a").out.count("09:00 JST") == 5
    assert rota("next", "b", "--json", status=1).json["error"]["code"] == "invalid_cron"
