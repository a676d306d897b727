import pickle
import random
import re
from datetime import UTC, datetime, timedelta

import pytest

from rota.timing import (
    Timetable,
    TimingError,
    format_duration,
    parse_duration,
    parse_rule,
    parse_time,
    zone_name,
)

SAME = {
    "\u201c0\u00a09 * * 1\u20145\u201d": "0 9 * * 1-5",
    "cron(0 9 ? * 2-6 *)": "0 9 * * 1-5",
    "cron(0 9 ? * 6L *)": "0 9 * * FRIL",
    "cron(0 9 ? * 3#2 *)": "0 9 * * 2#2",
    "cron(0 9 ? * L *)": "0 9 * * 6",
    "cron(0 9 ? * 7-1 *)": "0 9 * * 0,6",
    "0 9 * * MON-SUN": "0 9 * * *",
    "0 22-4/3 * july wed": "0 1,4,22 * 7 3",
    "TZ='utc' @ANNUALLY": "0 0 1 1 *",
    "Monday to Friday at 12 a.m.": "0 0 * * 1-5",
    "at 12pm on tues & thurs": "0 12 * * 2,4",
    "9am daily": "0 9 * * *",
    "every weekday 08:30": "30 8 * * 1-5",
    "weekly on sunday at 17": "0 17 * * 0",
    "monthly on the 1st and 15th at 9:00": "0 9 1,15 * *",
    "every last day of the month at noon": "0 12 L * *",
    "first and third monday of every month at 9am": "0 9 * * 1#1,1#3",
    "every 4th of july at 9pm": "0 21 4 7 *",
    "every hour": "rate(1 hour)",
    "every 1 hour and 30 minutes": "90m",
    "every 1.5h": "every PT1H30M",
    "at(2027-03-01T09:00:00)": "2027-03-01 10:00+01:00",
    "once on 2027-03-01 at 9:00": "2027-03-01T08:59:59.2Z",
}
REFUSED = {
    "invalid_cron": [
        "",
        "not a cron",
        "2 days of the month at 9am",
        "*/0 * * * *",
        "0 24 * * *",
        "0 9 * * 8",
        "0 9 1,,2 * *",
        "0 9 * * L",
        "0 9 * * 1#6",
        "0 9 31 4,6 *",
        "0 9 L-30 2 *",
        "0 9 28-3/2 * *",
        "\u0663 9 * * *",
        "cron(0 9 * * 1)",
        "cron(0 9 ? * 0 *)",
        "cron(0 9 1 * 2 *)",
        "every other weekday at 9am",
        "daily at 9am except sundays",
        "every second day of the month at 9am",
        "TZ=America/New_York */20 2 8-14 3 */7",
    ],
    "invalid_schedule": [
        "every 59s",
        "every 1M",
        "every 1h30",
        "every -5m",
        "rate(1 month)",
        "every 2 hours at 9am",
        "daily at 13pm",
        "daily at 24:00",
        "daily at 5:30 and 6:30pm",
        "daily at 9:00,15",
        "at 9am",
    ],
    "invalid_time": ["at 2027-02-30T09:00", "at 9999-12-31T23:59", "0001-01-01T00:00+14:00"],
    "invalid_timezone": ["TZ=CET @daily", "TZ=../UTC @daily", "TZ=+05:30 @daily"],
}


@pytest.mark.parametrize(("text", "plain"), SAME.items())
def test_spellings_of_one_rule_are_equal(text, plain):
    assert {parse_rule(text)} == {parse_rule(plain)}


@pytest.mark.parametrize(("code", "text"), [(c, t) for c, texts in REFUSED.items() for t in texts])
def test_refusal(code, text):
    with pytest.raises(TimingError) as refusal:
        parse_rule(text)
    assert pickle.loads(pickle.dumps(refusal.value)).code == code


def test_a_prefix_must_agree_with_the_timezone():
    assert parse_rule("TZ=Asia/Tokyo @daily", "asia/tokyo").timezone == "Asia/Tokyo"
    with pytest.raises(TimingError, match="Keep one"):
        parse_rule("TZ=Asia/Tokyo @daily", "UTC")


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("berlin", "Europe/Berlin"),
        ("Pacific Standard Time", "America/Los_Angeles"),
        ("GMT-5", "Etc/GMT+5"),
    ],
)
def test_a_refused_zone_names_one_that_works(text, zone):
    with pytest.raises(TimingError, match=re.escape(zone_name(zone))):
        zone_name(text)


@pytest.mark.parametrize(
    ("value", "short"),
    [
        ("90m", "1h30m"),
        ("5 minutes", "5m"),
        ("1w", "7d"),
        ("P1DT5S", "1d5s"),
        ("0", "0s"),
        (0.0, "0s"),
    ],
)
def test_durations_round_trip(value, short):
    assert format_duration(parse_duration(value)) == short
    assert parse_duration(short) == parse_duration(value)


@pytest.mark.parametrize(
    "value",
    [
        30,
        "30",
        True,
        float("nan"),
        pytest.param(10**5000, id="huge"),
        "P1M",
        "1y",
        "0.5s",
        "5ms",
        "1m1m",
        "P",
        "99999w",
    ],
)
def test_bad_durations(value):
    with pytest.raises(TimingError) as refusal:
        parse_duration(value)
    assert refusal.value.code == "invalid_duration"


@pytest.mark.parametrize(
    ("text", "end_of_day", "utc"),
    [
        ("2027-03-14T02:30:00.5", False, "2027-03-14T07:00"),
        ("2027-11-07 01:30", False, "2027-11-07T05:30"),
        ("2027-11-07", False, "2027-11-07T04:00"),
        ("2027-11-07", True, "2027-11-08T04:59:59"),
        ("2027-01-01T09:00:00.25", True, "2027-01-01T14:00:00.25"),
        ("2027-01-01t09:00z", True, "2027-01-01T09:00"),
        ("2027-03-14T03:00:00.5", False, "2027-03-14T07:00:00.5"),
    ],
)
def test_times_in_new_york(text, end_of_day, utc):
    parsed = parse_time(text, "America/New_York", end_of_day=end_of_day)
    assert (parsed, parsed.tzinfo) == (datetime.fromisoformat(f"{utc}Z"), UTC)


def test_junk_raises_only_timing_errors():
    rng, now = random.Random(1), datetime(2027, 1, 1, tzinfo=UTC)
    seeds = [*SAME, *SAME.values(), *(t for texts in REFUSED.values() for t in texts)]
    scraps = [
        *"\0\u00b2\u0663\ud800\u0130\u017f*/-,#LW?:.() 019",
        "",
        "9" * 400,
        " at ",
        " and ",
        "last",
    ]
    outcomes = set()
    for _ in range(4000):
        parts = re.findall(r"\w+|.", rng.choice(seeds))
        for _ in range(rng.randint(1, 2)):
            place = rng.randint(0, len(parts))
            parts[place : place + rng.randint(0, 1)] = [rng.choice(scraps)]
        for parse in (parse_rule, parse_duration, parse_time, *[zone_name] * (rng.random() < 0.05)):
            try:
                value = parse("".join(parts))
            except TimingError as error:
                outcomes.add(error.code)
            else:
                outcomes.add("accepted")
                if parse is parse_rule:
                    assert Timetable(value, now).describe()
                    assert Timetable(value, now).first_from(now - timedelta(days=20000))
    assert outcomes == {*REFUSED, "invalid_duration", "accepted"}
