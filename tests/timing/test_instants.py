"""Dates as people write them, and times that count from now."""

import random
import re
from datetime import datetime

import pytest

from rota.timing import (
    TimingError,
    from_seconds_first,
    is_relative,
    parse_rule,
    parse_time,
    read_time,
    spelt_out,
)

ZONE = "America/New_York"
# A Friday, at 22:30 in New York, where the clocks go forward on the Sunday.
NOW = datetime.fromisoformat("2027-03-13T03:30:00.7Z")

DATES = {
    "2027-01-15": [
        *("2027/01/15", "2027.1.15", "2027-1-15", "15.01.2027", "15. 1. 2027", "15/01/2027"),
        *("1/15/2027", "15-01-2027", "15 Jan 2027", "15-JAN-2027", "the 15th of January, 2027"),
        *("January 15, 2027", "Jan. 15th 2027", "Friday, January 15, 2027", "2027-Jan-15"),
    ],
    "2027-04-03": ["03.04.2027"],
    "2027-04-04": ["04/04/2027"],
    "2027-01-15T17:30": ["15 Jan 2027 at 5:30 p.m.", "2027/01/15 17:30", "2027-01-15 5:30:00 PM"],
    "2027-01-15T09:00:05Z": ["Fri, 15 Jan 2027 09:00:05 GMT", "15.01.2027, 10:00:05 +01:00"],
}
WORDS = {
    "now": "2027-03-13T03:30Z",
    "2h": "2027-03-13T05:30Z",
    "In 3 Days": "2027-03-16T03:30Z",
    "in an hour": "2027-03-13T04:30Z",
    "in 1 hour and 30 minutes": "2027-03-13T05:00Z",
    "1h 30m": "2027-03-13T05:00Z",
    "a week from now": "2027-03-20T03:30Z",
    "2h ago": "2027-03-13T01:30Z",
    "-2h": "2027-03-13T01:30Z",
    "3 months ago": "2026-12-13T03:30Z",
    "in a year": "2028-03-13T03:30Z",
    "in 1 month at 9am": "2027-04-12T09:00",
    "yesterday": "2027-03-11",
    "today at noon": "2027-03-12T12:00",
    "tomorrow at 9am": "2027-03-13T09:00",
    "tomorrow 17:30": "2027-03-13T17:30",
    "9 am tomorrow": "2027-03-13T09:00",
    "in 3 days at 9am": "2027-03-15T09:00",
    "2 days ago at 9:00": "2027-03-10T09:00",
    "next monday at 9:00": "2027-03-15T09:00",
    "next friday": "2027-03-19",
    "last friday": "2027-03-05",
    "last sunday": "2027-03-07",
    "on friday at 11pm": "2027-03-12T23:00",
    "friday at 9am": "2027-03-19T09:00",
    "this sunday at 2:30": "2027-03-14T03:00",
    "11pm": "2027-03-12T23:00",
    "at 9:00": "2027-03-13T09:00",
    "15 Jan 2027 at 9am": "2027-01-15T09:00",
}


@pytest.mark.parametrize(("text", "iso"), [(t, iso) for iso, texts in DATES.items() for t in texts])
def test_a_date_means_the_same_in_any_spelling(text, iso):
    for end_of_day in (False, True):
        wanted = parse_time(iso, ZONE, end_of_day=end_of_day)
        assert read_time(text, NOW, ZONE, end_of_day=end_of_day) == wanted
    for form in ("{}", "at {}", "TZ=UTC once on {}", "at({})"):
        assert parse_rule(form.format(text)) == parse_rule(iso)


@pytest.mark.parametrize(("text", "iso"), WORDS.items())
def test_words_count_from_now_in_the_zone(text, iso):
    assert read_time(text, NOW, ZONE) == parse_time(iso, ZONE)


def test_a_month_from_a_day_that_it_lacks_is_its_last():
    assert read_time("in 1 month", parse_time("2027-01-31")) == parse_time("2027-02-28")


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        ("1d", "2027-03-12T03:30Z"),
        ("1d ago", "2027-03-12T03:30Z"),
        ("monday", "2027-03-08"),
        ("9am", "2027-03-12T09:00"),
        ("11pm", "2027-03-11T23:00"),
        ("in 1h", "2027-03-13T04:30Z"),
    ],
)
def test_looking_back_turns_only_words_with_no_direction(text, iso):
    assert read_time(text, NOW, ZONE, looking_back=True) == parse_time(iso, ZONE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2027", "4 March 2027 or 3 April 2027. Write 2027-03-04 or 2027-04-03"),
        ("01.15.2027", "does not exist"),
        ("30 Feb 2027", "does not exist"),
        ("Monday, 15 Jan 2027", "is a Friday"),
        ("15/01/27", "not a date"),
        ("15 Jan 2027 9:00 EST", "not a date"),
        ("tomorrow at 9", "9am, 9pm"),
        ("tomorrow at 25:00", "not a time of day"),
        ("in 1.5 months", "in days"),
        ("in 2h at 9am", "not a duration"),
        ("30", "30s or 30m"),
        ("next week", "not a date or time. Write 2h ago"),
        ("36500d ago", "outside the years"),
    ],
)
def test_a_time_that_is_in_doubt_is_refused(text, cause):
    with pytest.raises(TimingError, match=cause) as refusal:
        read_time(text, NOW, ZONE)
    assert refusal.value.code == "invalid_time"


@pytest.mark.parametrize(
    "text",
    ["2h", "monday at 9am", "last friday of the month at 4pm", " at 2027-03-01 at 9:00", "Daily"],
)
def test_a_schedule_that_the_first_release_took_is_stored_as_it_was(text):
    assert parse_rule(text)
    assert (spelt_out(text), is_relative(text)) == (text, False)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("0 30 9 * * 1-5", "30 9 * * 1-5"),
        ("CRON_TZ=Asia/Tokyo  15 */5 * ? JAN MON", "CRON_TZ=Asia/Tokyo */5 * ? JAN MON +15s"),
        ("30 9 * * 1-5", "30 9 * * 1-5"),
        ("30 9 * * 1-5 +15s", "30 9 * * 1-5 +15s"),
        ("9am on mon, wed and fri", "9am on mon, wed and fri"),
    ],
)
def test_six_fields_with_the_second_first(text, rule):
    assert from_seconds_first(text) == rule


def test_junk_raises_only_timing_errors():
    rng, seeds = random.Random(1), [*WORDS, *(t for texts in DATES.values() for t in texts)]
    scraps = [*"\0\u0663\u017f:./-,+ 09", "", "9" * 400, " at ", " ago", "next ", "pm"]
    accepted = 0
    for _ in range(2000):
        parts = re.findall(r"\w+|.", rng.choice(seeds))
        place = rng.randint(0, len(parts))
        parts[place : place + rng.randint(0, 1)] = [rng.choice(scraps)]
        try:
            accepted += bool(read_time("".join(parts), NOW, ZONE))
        except TimingError:
            continue
    assert 100 < accepted < 1000
