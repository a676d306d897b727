import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rota.timing import Timetable, TimingError, parse_rule

MANUAL = (Path(__file__).parents[2] / "docs/reference/schedules.md").read_text()
ACCEPTED, REFUSED = (
    re.findall(r"^\| `(.+?)` \| (.+?) \|", part, re.MULTILINE)
    for part in MANUAL.split("## What is refused")
)


def test_the_tables_are_found():
    assert ACCEPTED
    assert REFUSED


@pytest.mark.parametrize(("text", "meaning"), ACCEPTED)
def test_example_means_what_the_manual_says(text, meaning):
    assert Timetable(parse_rule(text), datetime(2027, 1, 1, tzinfo=UTC)).describe() == meaning


@pytest.mark.parametrize(("text", "words"), REFUSED)
def test_example_is_refused(text, words):
    with pytest.raises(TimingError, match=re.escape(words)):
        parse_rule(text)
