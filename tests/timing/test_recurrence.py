from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from rota.core.entities.definition import Definition, Schedule
from rota.core.plan import controls
from rota.core.submission import ActionSpec, InitialState, new_action
from rota.core.summaries import preview
from rota.timing import Timetable, TimingError, parse_rule

WEDNESDAY = datetime(2027, 2, 24, 12, 34, 56, tzinfo=UTC)


def coming(schedule, zone=None, count=3):
    found = preview(schedule, zone, None, count, WEDNESDAY)
    return [f"{slot.astimezone(ZoneInfo(found.timezone)):%y-%m-%d %H:%M}" for slot in found.next]


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=DAILY;INTERVAL=10;COUNT=5",
        "FREQ=DAILY;UNTIL=20270120T000000Z;BYHOUR=9,17;BYMINUTE=0,30",
        "FREQ=WEEKLY;INTERVAL=2",
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO",
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,SU;WKST=SU",
        "FREQ=WEEKLY;INTERVAL=3;BYDAY=TU,SU",
        "FREQ=MONTHLY;INTERVAL=5",
        "FREQ=MONTHLY;INTERVAL=2;BYDAY=1SU,-2MO",
        "FREQ=MONTHLY;BYMONTHDAY=31,-3",
        "FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13",
        "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
        "FREQ=YEARLY;BYMONTH=6,7",
        "FREQ=YEARLY;BYDAY=20MO,-53FR",
        "FREQ=YEARLY;BYWEEKNO=1,20;BYDAY=MO",
        "FREQ=YEARLY;INTERVAL=3;BYYEARDAY=1,-100",
        "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=29",
        "FREQ=HOURLY;INTERVAL=6;BYDAY=SA",
        "FREQ=MINUTELY;INTERVAL=20;BYHOUR=9,10;BYSECOND=30",
        "FREQ=DAILY;COUNT=5\nEXDATE:20270105T091500Z,20270107T091500Z\nEXDATE:20270108T000000Z",
        "FREQ=WEEKLY;COUNT=2\nRDATE:20260301T080000Z,20270112T091500Z,20290101T000000Z",
        "FREQ=WEEKLY\nRDATE:20270106T080000Z,20270107T080000Z\nEXDATE:20270106T080000Z",
    ],
)
def test_an_rrule_has_the_slots_that_dateutil_steps_to(rule):
    text = f"DTSTART:20270105T091500Z\nRRULE:{rule}"
    expected = list(islice(rrulestr(text), 12))
    timetable = Timetable(parse_rule(text), WEDNESDAY)
    early, late = datetime(2026, 1, 1, tzinfo=UTC), expected[-1]
    assert list(timetable.slots(early, late)) == expected
    assert timetable.count(early, late) == len(expected)
    assert [timetable.last_before(slot) for slot in expected] == [None, *expected[:-1]]
    assert timetable.next_after(late) == rrulestr(text).after(late)
    assert "UTC" in timetable.describe()


@pytest.mark.parametrize(
    "schedule",
    [
        "every other tuesday at 9:00",
        "Every other Tue at 9am",
        "at 9am every other tuesday",
        "every 2 weeks on tuesday at 9:00",
        "every two weeks on tuesdays at 9:00",
        "every other week on tuesday at 9:00",
        "fortnightly on tuesday at 9:00",
        "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9",
        "freq=weekly;interval=2;byday=tu;byhour=09;byminute=00;",
        "DTSTART;TZID=America/New_York:20270216T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2",
        {"every": "other tuesday at 9:00"},
        {"cron": "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", "start_at": "2027-02-25T09:00"},
    ],
)
def test_every_other_tuesday_starts_with_the_next_and_keeps_its_hour_in_summer(schedule):
    assert coming(schedule, "America/New_York") == [
        "27-03-02 09:00",
        "27-03-16 09:00",
        "27-03-30 09:00",
    ]


@pytest.mark.parametrize(
    ("schedule", "slots"),
    [
        ("every other tuesday", ["27-03-02 00:00", "27-03-16 00:00"]),
        ("every other day at 9:00", ["27-02-25 09:00", "27-02-27 09:00"]),
        ("every other day", ["27-02-26 12:34", "27-02-28 12:34"]),
        ("every other month on the 1st", ["27-03-01 00:00", "27-05-01 00:00"]),
        ("every 2 years on jan 1 at 9:00", ["28-01-01 09:00", "30-01-01 09:00"]),
        ("monthly on the last friday at 9:00", ["27-02-26 09:00", "27-03-26 09:00"]),
        ("RRULE:FREQ=WEEKLY", ["27-03-03 00:00", "27-03-10 00:00"]),
        ("RRULE:FREQ=DAILY;COUNT=1;BYHOUR=9", ["27-02-25 09:00"]),
        ("RRULE:FREQ=HOURLY;INTERVAL=5", ["27-02-24 17:34", "27-02-24 22:34"]),
        ("FREQ=MINUTELY EXDATE;VALUE=DATE:20270224,20270225", ["27-02-26 00:00", "27-02-26 00:01"]),
        ("FREQ=WEEKLY;BYHOUR=9 RDATE;VALUE=DATE:20270226", ["27-02-26 09:00", "27-03-03 09:00"]),
        (
            "DTSTART;TZID=Asia/Tokyo:20270225T090000 RRULE:FREQ=DAILY "
            "EXDATE;TZID=Asia/Tokyo:20270226T090000",
            ["27-02-25 09:00", "27-02-27 09:00"],
        ),
        ("DTSTART:19700101T000000Z RRULE:FREQ=MINUTELY", ["27-02-24 12:35", "27-02-24 12:36"]),
    ],
)
def test_the_first_slots(schedule, slots):
    assert coming(schedule, count=2) == slots


def test_a_time_that_the_clock_jumps_over_runs_once_after_the_jump():
    assert coming("every other sunday at 2:30", "America/New_York") == [
        "27-02-28 02:30",
        "27-03-14 03:00",
        "27-03-28 02:30",
    ]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("FREQ=SECONDLY", "FREQ=SECONDLY, which should be one of"),
        ("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", "never"),
        ("FREQ=HOURLY;INTERVAL=2;BYHOUR=9", "never"),
        ("FREQ=MINUTELY;BYSETPOS=2", "BYSETPOS only"),
        ("FREQ=MINUTELY;INTERVAL=7;BYHOUR=9", "too long"),
        ("FREQ=YEARLY;INTERVAL=100", "too long"),
        ("FREQ=DAILY;COUNT=999999999", "1 to 1000"),
        ("FREQ=DAILY;INTERVAL=0", "1 to 1000"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY=0"),
        ("FREQ=MONTHLY;BYDAY=9MO", "up to 5"),
        ("FREQ=MONTHLY;BYDAY=MO,1TU", "counts them all"),
        ("FREQ=DAILY;BYSECOND=0,30", "one number"),
        ("FREQ=DAILY;UNTIL=20270230", "does not exist"),
        ("FREQ=DAILY;UNTIL=20270101;COUNT=2", "Keep one"),
        ("FREQ=DAILY EXRULE:FREQ=WEEKLY", "takes only"),
        ("FREQ=DAILY EXDATE:tomorrow", "should be a time"),
        ("FREQ=DAILY RDATE:20270101T000030", "less than a minute"),
        ("FREQ=DAILY;COUNT=1 DTSTART:20270101 EXDATE:20270101", "never"),
        ("FREQ=DAILY RRULE:FREQ=WEEKLY", "twice"),
        ("BYDAY=TU", "needs a FREQ"),
    ],
)
def test_refusal(rule, words):
    with pytest.raises(TimingError, match=words):
        parse_rule(f"RRULE:{rule}")


@pytest.mark.parametrize(
    ("change", "next_slot"),
    [
        ({"max_attempts": 1}, "03-16 09:00"),
        ({"cron": "every other tuesday at 7:00"}, "03-16 07:00"),
        ({"cron": "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TH;BYHOUR=9"}, "03-04 09:00"),
        ({"cron": "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9 EXDATE:20270316"}, "03-30 09:00"),
        ({"timezone": "Pacific/Auckland"}, "03-15 20:00"),
        ({"start_at": "2027-03-08"}, "03-09 09:00"),
        ({"cron": "every 3 weeks on tuesday at 9:00"}, "03-09 09:00"),
    ],
)
def test_an_edit_keeps_the_weeks_unless_it_names_others(change, next_slot):
    def definition(**keys):
        schedule = Schedule.read({"cron": "every other tuesday at 9:00"} | keys)
        return Definition(handler="cleanup", schedule=schedule)

    made = new_action("u", "a", "i", ActionSpec(definition=definition()), InitialState(), WEDNESDAY)
    action = controls.create(made, WEDNESDAY).action
    edit = controls.edit(
        action, definition(**change), action.origin, None, WEDNESDAY + timedelta(7)
    )
    assert f"{edit.action.next_slot:%m-%d %H:%M}" == next_slot
