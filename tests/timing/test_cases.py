import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from rota.timing import Timetable, TimingError, format_time, parse_rule


def rows(name):
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


def upcoming(text, row, count):
    moment = datetime.fromisoformat(row["after"])
    timetable = Timetable(parse_rule(text, row.get("timezone")), moment)
    return [moment := timetable.next_after(moment) for _ in range(count)]


@pytest.mark.parametrize("row", rows("cron-cases.jsonl"), ids=lambda row: row["id"])
def test_cron_case(row):
    if row.get("may_reject"):
        with pytest.raises(TimingError):
            parse_rule(row["cron"], row["timezone"])
    else:
        assert [format_time(t) for t in upcoming(row["cron"], row, len(row["next"]))] == row["next"]


@pytest.mark.parametrize("row", rows("schedule-spellings.jsonl"), ids=lambda row: row["why"])
def test_spelling(row):
    if "refuse" in row:
        with pytest.raises(TimingError) as refusal:
            parse_rule(row["schedule"], row.get("timezone"))
        assert any(word in str(refusal.value) for word in row["refuse"])
    elif "next" in row:
        assert [format_time(t) for t in upcoming(row["schedule"], row, 3)] == row["next"]
    else:
        first, second = upcoming(row["schedule"], row, 2)
        assert second - first == timedelta(seconds=row["gapSeconds"])
