"""The timetable against two oracles that share no code with it."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from croniter import croniter

from rota.timing import Timetable, load_zone, parse_rule

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-03"),
    ("Australia/Lord_Howe", "2027-10-02"),
    ("America/Santiago", "2027-04-04"),
    ("America/Santiago", "2027-09-05"),
    ("Pacific/Chatham", "2027-04-03"),
    ("Pacific/Chatham", "2027-09-25"),
    ("Antarctica/Troll", "2027-03-28"),
    ("Antarctica/Troll", "2027-10-31"),
    ("Europe/Dublin", "2027-10-31"),
    ("America/Havana", "2027-11-07"),
    ("America/St_Johns", "2006-10-29"),  # 00:01 went back to 23:01 of the day before.
    ("Pacific/Apia", "2011-12-30"),  # A whole day was skipped.
]


def random_field(rng, low, high, stars):
    """A field's text and the values that it means."""
    if rng.random() < stars:
        step = rng.choice([1, 1, 2, 3, 5])
        return f"*/{step}".removesuffix("/1"), set(range(low, high + 1, step))
    first, last = sorted(rng.choices(range(low, high + 1), k=2))
    return rng.choice(
        [
            (f"{low},{last}", {low, last}),
            (f"{first}-{last}", set(range(first, last + 1))),
            (f"{low}-{last},{high}", {*range(low, last + 1), high}),
            (f"{first}", {first}),
        ]
    )


def walk(clock, texts, values):
    """Watch the wall clock a minute at a time, as a cron daemon does."""
    minutes, hours, dates, weekdays = values
    wild, both = (any(t.startswith("*") for t in pair) for pair in (texts[:2], texts[2:]))

    def matches(wall):
        days = (wall.day in dates, wall.isoweekday() % 7 in weekdays)
        return wall.minute in minutes and wall.hour in hours and (all if both else any)(days)

    reached = clock[0][1] - MINUTE
    for instant, wall in clock:
        due = wild and matches(wall)
        while not wild and reached < wall:
            reached += MINUTE
            due = due or matches(reached)
        if due:
            yield instant


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_agrees_with_a_walk_of_the_clock(zone, day):
    rng = random.Random(f"{zone} {day}")
    start = datetime.fromisoformat(f"{day}T00:00Z") - timedelta(days=1)
    instants = [start + n * MINUTE for n in range(3 * 1440)]
    clock = [(t, t.astimezone(load_zone(zone)).replace(tzinfo=None)) for t in instants]
    change = next(t for t, wall in clock if wall - clock[0][1] != t - start)
    for _ in range(40):
        shapes = [(0, 59, 0.3), (0, 23, 0.2), (1, 31, 0.7), (0, 6, 0.7)]
        texts, values = zip(*(random_field(rng, *shape) for shape in shapes), strict=True)
        text = "{} {} {} * {}".format(*texts)
        expected = list(walk(clock, texts, values))
        timetable = Timetable(parse_rule(text, zone), start, start, instants[-1])
        assert list(timetable.slots(start, instants[-1])) == expected, text
        for seconds in (0, -0.5, 0.5, *(rng.randint(-150, 150) * 60 for _ in range(8))):
            t = change + timedelta(seconds=seconds)
            until = [slot for slot in expected if slot <= t]
            assert timetable.next_after(t) == min(expected[len(until) :], default=None), (text, t)
            assert timetable.last_until(t) == max(until, default=None), (text, t)
            assert timetable.count(start, t) == len(until), (text, t)
            assert timetable.count(t, instants[-1]) == sum(s >= t for s in expected), (text, t)


@pytest.mark.parametrize(
    "text",
    [
        "0 9 L * *",
        "0 9 * * 5#5",
        "5 4 1,15 * 5",
        "0 22-2 * 2 *",
        "0 0 29 2 *",
        "0 9 * 11-2 1",
        "0 9 1W * *",
        "0 9 15W * *",
        "7/20 3 3 */5 *",
    ],
)
def test_agrees_with_croniter_where_no_clock_changes(text):
    moment = datetime(2027, 1, 1, tzinfo=UTC)
    timetable, oracle = (
        Timetable(parse_rule(text), moment),
        croniter(text, moment.replace(tzinfo=None)),
    )
    for _ in range(60):
        moment = timetable.next_after(moment)
        assert moment.replace(tzinfo=None) == oracle.get_next(datetime)
