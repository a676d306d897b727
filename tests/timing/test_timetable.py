from datetime import UTC, datetime, timedelta

import pytest

from rota.timing import Timetable, format_time, parse_duration, parse_rule
from rota.timing import parse_time as at

NOON = at("2027-01-05T12:00")
SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)


def timetable(text, zone=None, **bounds):
    return Timetable(parse_rule(text, zone), NOON, **bounds)


@pytest.mark.parametrize("text", ["hourly", "0 * * * *"])
def test_edges_and_bounds_are_exact(text):
    table = timetable(text, start_at=NOON - HOUR, end_at=NOON + HOUR)
    assert table.first_from(NOON) == table.last_until(NOON) == NOON
    assert table.next_after(NOON) == table.first_from(NOON + SECOND / 2) == NOON + HOUR
    assert table.last_before(NOON) == NOON - HOUR
    assert table.last_before(NOON + SECOND / 2) == NOON
    assert table.next_after(NOON + HOUR) is table.last_before(NOON - HOUR) is None
    assert table.count(NOON - 9 * HOUR, NOON + 9 * HOUR) == 3
    assert table.count(NOON + SECOND, NOON - SECOND) == 0


@pytest.mark.parametrize("text", ["daily", "0 9 * * *", "at 2027-03-01T09:00"])
def test_the_ends_of_time_do_not_overflow(text):
    table = timetable(text, "Pacific/Kiritimati")
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    assert table.next_after(last) is table.last_before(first) is None
    assert table.next_after(first) <= table.last_until(last)


def test_once_has_one_slot():
    table = timetable("at 2027-03-01T09:00", "Europe/Berlin")
    assert list(table.slots(at("1970-01-01"), at("2999-01-01"))) == [at("2027-03-01T08:00")]
    assert table.shortest_gap() is None


@pytest.mark.parametrize(
    ("text", "slots"), [("* * * * *", 525600), ("30 2 * * *", 365), ("0-59 0-23 * * *", 525540)]
)
def test_counts_a_year(text, slots):
    assert timetable(text, "America/New_York").count(NOON, at("2028-01-05T11:59")) == slots


@pytest.mark.parametrize(
    ("text", "slot"),
    [
        ("0 0 LW * *", "2027-01-29"),
        ("0 0 L-2 2 *", "2027-02-26"),
        ("0 0 1W 5 *", "2027-05-03"),
        ("0 0 31W * *", "2027-01-29"),
        ("0 0 * 2 5L", "2027-02-26"),
        ("0 0 30-2 2 *", "2027-02-01"),
    ],
)
def test_special_days(text, slot):
    assert format_time(timetable(text).next_after(NOON)) == f"{slot}T00:00:00Z"


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        ("*/45 * * * *", "15m"),
        ("0 1,23 * * *", "2h"),
        ("0 1,23 * * 1", "22h"),
        ("@monthly", "28d"),
        ("0 0 29 2 *", "1461d"),
        ("0 0 13 * 5", "1d"),
        ("every 90m", "90m"),
    ],
)
def test_shortest_gap(text, gap):
    assert timetable(text).shortest_gap() == parse_duration(gap)


@pytest.mark.parametrize(("jitter", "room"), [("5m", "5m"), ("1d", "15m")])
def test_delays_are_spread_under_the_jitter_and_the_gap(jitter, room):
    table, slot = timetable("*/45 * * * *"), at("2027-01-05T12:45")
    shares = [
        table.delay(f"a{n}", slot, parse_duration(jitter)) / parse_duration(room)
        for n in range(300)
    ]
    assert {int(share * 10) for share in shares} == set(range(10))


def test_a_delay_depends_on_the_seed_and_slot_alone():
    delay = timetable("daily").delay("a", NOON, HOUR)
    assert delay == timetable("0 12 * * *", end_at=NOON).delay("a", NOON, HOUR)
    assert delay != timetable("daily").delay("a", NOON + 24 * HOUR, HOUR)
    assert timetable("daily").delay("a", NOON, timedelta(0)) == timedelta(0)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("* * * * *", "Every minute"),
        ("*/5 * * * 1-5", "Every 5 minutes on weekdays"),
        ("0 9 1-31 * MON", "Every day at 9:00 AM"),
        ("0 9 * 1-3 *", "Every day in January through March at 9:00 AM"),
        ("0 */2 * * *", "Every 2 hours from 12:00 AM to 10:00 PM"),
        ("0 */7 * * *", "Every day at 12:00 AM, 7:00 AM, 2:00 PM and 9:00 PM"),
        ("*/45 9-17 * * *", "Every day at :00 and :45 in the hours starting 9 AM through 5 PM"),
        ("0 9 1 6 1", "On the 1st of June, and also on Mondays in June, at 9:00 AM"),
    ],
)
def test_description(text, meaning):
    assert timetable(text, "Asia/Tokyo").describe() == f"{meaning}, Asia/Tokyo"


def test_description_gives_the_bounds_in_the_zone():
    assert timetable("hourly", "Asia/Tokyo", start_at=NOON, end_at=NOON + 3 * HOUR).describe() == (
        "Every hour, from January 5, 2027 at 9:00 PM, until January 6, 2027 at 12:00 AM, Asia/Tokyo"
    )
