"""Points in time, read and written."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from rota.timing.dates import iso_date
from rota.timing.durations import DAY
from rota.timing.errors import TimingError
from rota.timing.offsets import instant_of
from rota.timing.pasted import tidy
from rota.timing.zones import zone_name

FIRST_YEAR, LAST_YEAR = 1970, 2999
SECOND = timedelta(seconds=1)
EPOCH = datetime(FIRST_YEAR, 1, 1, tzinfo=UTC)
LAST_INSTANT = (datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC) - EPOCH) // SECOND - 1

_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)"
    r"(?:[T ](?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<offset>Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_FORMS = "Write 2027-03-01, 1 Mar 2027 at 9am or 2027-03-01T09:00:00Z."


@lru_cache(maxsize=4096)
def parse_time(
    text: str, timezone: str = "UTC", *, end_of_day: bool = False, advice: str = _FORMS
) -> datetime:
    """Read a date or date-time. One with no offset is a wall time in `timezone`."""
    zone, text = zone_name(timezone), tidy(as_iso(text), "invalid_time")
    if not (match := _ISO.fullmatch(text.upper())):
        raise TimingError("invalid_time", f"{text!r} is not a date or time. {advice}")
    clock = re.sub("^(?=.:)", "0", match["clock"] or "00:00")
    offset = (match["offset"] or "Z").replace("UTC", "Z")
    try:
        written = datetime.fromisoformat(f"{match['date']}T{clock}{offset}")
    except ValueError as error:
        raise TimingError("invalid_time", f"{text!r} does not exist: {error}. {_FORMS}") from None
    instant = _in_range(floor_seconds(written), text)
    if match["offset"]:
        return written.astimezone(UTC)
    if end_of_day and not match["clock"]:
        return from_seconds(_in_range(instant_of(zone, instant + DAY) - 1, text))
    wall, instant = instant, _in_range(instant_of(zone, instant), text)
    swallowed = instant_of(zone, wall + 1) == instant
    return from_seconds(instant).replace(microsecond=0 if swallowed else written.microsecond)


def as_iso(text: str) -> str:
    """A date in any spelling as ISO text. Text that is ISO already, or no date, stays as it is."""
    tidied = tidy(text, "invalid_time")
    return text if _ISO.fullmatch(tidied.upper()) else iso_date(tidied) or text


def format_time(moment: datetime) -> str:
    """The time in UTC to the second, as "2027-01-04T14:00:00Z"."""
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def floor_seconds(moment: datetime) -> int:
    since = moment - EPOCH
    return since.days * DAY + since.seconds


def ceil_seconds(moment: datetime) -> int:
    return floor_seconds(moment) + (moment.microsecond > 0)


def from_seconds(instant: int) -> datetime:
    return EPOCH + timedelta(0, instant)


def _in_range(instant: int, text: str) -> int:
    if not 0 <= instant <= LAST_INSTANT:
        raise TimingError(
            "invalid_time", f"{text!r} is outside the years {FIRST_YEAR} to {LAST_YEAR} (UTC)."
        )
    return instant
