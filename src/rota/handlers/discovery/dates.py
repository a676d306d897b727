"""Dates as publishers write them, in their own languages too."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from threading import Lock
from typing import Any

MAX_DATE_CHARACTERS = 100
# Each takes as long as trying every language, so a feed's odd dates are given up after this many.
MAX_UNREADABLE_DATES = 20

# Loading all 200 that the library knows takes ten seconds. A feed may declare any other.
_LANGUAGES = """en de fr es pt it nl pl cs sk sv da nb fi hu ro tr el ru uk bg hr id vi ja zh ko
    ar he hi th"""
_ZONE = r"(?:[+-]\d{4}|GMT|UTC?|Z|[ECMP][SD]T)"
# The standard library would pass over a `PM`, or a zone that it does not know.
_RFC_822 = re.compile(
    rf"(?:\w{{3}},? )?(?:\d\d? \w{{3}} \d{{4}} [\d:]+ {_ZONE}|\w{{3}} \d\d? [\d:]+ {_ZONE} \d{{4}})"
)
_FULL_YEAR = re.compile(r"(?:19|20)\d\d")
_DAY_FIRST = re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}|^en-(au|gb|ie|in|nz|uk|za)")
# The library's caches are shared by the threads that read feeds.
_lock = Lock()


class Dates:
    """Reads the dates of one feed. One with no zone is in UTC."""

    def __init__(self, language: str = "") -> None:
        self._language = language.strip().lower().replace("_", "-")
        self._unreadable = 0
        self._parser = cache(self._new_parser)

    def read(self, *texts: str) -> datetime | None:
        """The first of these that is a date."""
        times = (self._read(" ".join(text.split())) for text in texts)
        # Feeds write year 1 or 1970 where they mean no date.
        return next((time for time in times if time and time.year > 1970), None)

    def _read(self, text: str) -> datetime | None:
        if not 0 < len(text) <= MAX_DATE_CHARACTERS:
            return None
        # The two standard forms, which nearly all feeds use, are read a thousand times faster.
        standard = parsedate_to_datetime if _RFC_822.fullmatch(text) else datetime.fromisoformat
        with suppress(ValueError, OverflowError):
            time = standard(text)
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
        return self._read_any_form(text)

    def _read_any_form(self, text: str) -> datetime | None:
        if self._unreadable >= MAX_UNREADABLE_DATES:
            return None
        is_day_first = bool(_DAY_FIRST.search(f"{self._language} {text}"))
        has_full_year = bool(_FULL_YEAR.search(text))
        with _lock, suppress(ValueError, OverflowError):
            parser = self._parser(is_day_first, has_full_year)
            time: datetime | None = parser.get_date_data(text).date_obj
            if time:
                return time.astimezone(UTC)
        self._unreadable += 1
        return None

    def _new_parser(self, is_day_first: bool, has_full_year: bool) -> Any:
        from dateparser.data import language_order  # slow to import
        from dateparser.date import DateDataParser

        declared = {self._language.partition("-")[0]}.intersection(language_order)
        settings = {
            "TIMEZONE": "UTC",
            "RETURN_AS_TIMEZONE_AWARE": True,
            # Nothing may depend on today, or an entry's date would change with each fetch.
            "PARSERS": ["timestamp", "absolute-time"],
            # Or "15 Dec" would be a month of 2015.
            "REQUIRE_PARTS": ["year"] if has_full_year else ["day", "month", "year"],
            "PREFER_DAY_OF_MONTH": "first",
            "PREFER_MONTH_OF_YEAR": "first",
            **({"DATE_ORDER": "DMY"} if is_day_first else {}),
        }
        languages = list(dict.fromkeys([*declared, *_LANGUAGES.split()]))
        return DateDataParser(languages, use_given_order=True, settings=settings)
