"""Telling a reading of the clock from data: it is a time within the run's own span."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from rota.core.entities.job import Job
from rota.ports.clock import Clock
from rota.timing import load_zone

TIME_IN_TEXT = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|(?<!\d)\d{8}[-_T ]?\d{6}(?!\d)"
    r"|(?<![\d.])\d{10}(?:\d{3})?(?:\.\d+)?(?!\d)"
)
_STAMP = re.compile(r"(\d{4})(\d\d)(\d\d)[-_T ]?(\d\d)(\d\d)(\d\d)")
_MOMENT, _MINUTE, _DAY = 0.001, 60, 86_400


class ClockReadings:
    """Of Rota's clock, which a test can move, and of the machine's."""

    def __init__(self, job: Job, clock: Clock) -> None:
        self._clock, self._timezone = clock, job.timezone
        self._began, self._monotonic = self._now(), time.monotonic()
        self._age = max(0, self._began[0] - job.started_at.timestamp())

    def is_one(self, value: str | float) -> bool:
        return self._is_monotonic(value) or any(
            began - self._age < end and start <= now
            for began, now in zip(self._began, self._now(), strict=True)
            for start, end in self._meanings(value)
        )

    def is_fresh(self, value: str | float) -> bool:
        """Whether the clock has shown it since the handler was called, and not as the run began."""
        return self._is_monotonic(value) or any(
            began < end and began - self._age < start <= now
            for began, now in zip(self._began, self._now(), strict=True)
            for start, end in self._meanings(value)
        )

    def _now(self) -> tuple[float, float]:
        return self._clock.now().timestamp(), time.time()

    def _is_monotonic(self, value: object) -> bool:
        seconds = value / 10**9 if isinstance(value, int) else value
        return isinstance(seconds, float) and self._monotonic <= seconds <= time.monotonic()

    def _meanings(self, value: str | float) -> Iterator[tuple[float, float]]:
        """The start and end, in epoch seconds, of each time that it may stand for."""
        if isinstance(value, str) and (stamp := _STAMP.fullmatch(value)):
            value = "{}-{}-{}T{}:{}:{}".format(*stamp.groups())
        if isinstance(value, str) and "-" in value:
            with suppress(ValueError, OverflowError):
                moment = datetime.fromisoformat(value)
                length = _MOMENT if moment.microsecond else 1 if moment.second else _MINUTE
                for zone in (None, UTC, load_zone(self._timezone)):
                    start = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
                    yield start, start + (length if ":" in value else _DAY)
        elif isinstance(value, str) or 10**9 < value < 10**19:
            for unit in (1, 10**3, 10**6, 10**9):
                start = float(value) / unit
                yield start, start + (_MOMENT if start % 1 else 1)
