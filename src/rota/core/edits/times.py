"""Times in a request, which may be in words and so count from the moment of the request."""

from datetime import datetime

from rota.core.entities.schedule import Schedule
from rota.core.errors import Invalid, refused_at
from rota.core.payloads import JsonObject
from rota.timing import TimingError, fix_time, is_relative, read_time

_BOUNDS = ("start_at", "startAt", "end_at", "endAt")


def requested_time(
    field: str,
    text: str,
    now: datetime,
    timezone: str = "UTC",
    *,
    end_of_day: bool = False,
    looking_back: bool = False,
) -> datetime:
    """As `read_time`, with a refusal that names the field."""
    with refused_at(field):
        return read_time(text, now, timezone, end_of_day=end_of_day, looking_back=looking_back)


def fixed_schedule(written: object, now: datetime) -> object:
    """A schedule with each time in words replaced by the time that it means now."""
    if isinstance(written, str):
        return _fixed("", written, now, "UTC") if is_relative(written) else written
    if not isinstance(written, dict):
        return written
    block: JsonObject = dict(written)
    texts = {key: value for key, value in block.items() if isinstance(value, str)}
    for key in texts.keys() & {"at", "cron"}:
        if key == "at" or is_relative(texts[key]):
            block[key] = _fixed(key, texts[key], now, texts.get("timezone", "UTC"))
    if bounds := [key for key in _BOUNDS if key in texts]:
        # The rule may name its own zone.
        zone = Schedule.read(block | dict.fromkeys(bounds)).rule.timezone
        block |= {key: _fixed(key, texts[key], now, zone) for key in bounds}
    return block


def _fixed(key: str, text: str, now: datetime, zone: str) -> str:
    try:
        return fix_time(text, now, zone)
    except TimingError as error:
        field = "timezone" if error.code == "invalid_timezone" else key
        raise Invalid.at(field, str(error), error.code) from None
