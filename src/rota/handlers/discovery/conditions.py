"""Conditional requests, and how long a server's "not modified" is believed."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TypedDict

# Some servers' validators never change, so after either of these a feed is read whole.
TRUSTED_FOR = timedelta(hours=60)
TRUSTED_TIMES = 24
MAX_VALIDATOR_CHARACTERS = 500

_HEADERS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


class Condition(TypedDict):
    """As it is stored."""

    headers: dict[str, str]
    until: float
    times: int


def condition_of(headers: Mapping[str, str], now: datetime) -> Condition | None:
    """What the next request may ask, given the headers of a whole response."""
    given = {header: headers.get(name, "") for name, header in _HEADERS.items()}
    usable = {
        header: value
        for header, value in given.items()
        if 0 < len(value) <= MAX_VALIDATOR_CHARACTERS and value.isprintable()
    }
    until = (now + TRUSTED_FOR).timestamp()
    return Condition(headers=usable, until=until, times=TRUSTED_TIMES) if usable else None


def used(condition: Condition | None, now: datetime) -> Condition | None:
    """The condition once one more request has used it; None if it is too old to use."""
    if condition is None or condition["times"] <= 0 or condition["until"] <= now.timestamp():
        return None
    return {**condition, "times": condition["times"] - 1}
