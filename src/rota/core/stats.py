"""Runs summed up."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from rota.core.run import FAILURES, Run, Usage
from rota.core.values import Model

ON_TIME_SECONDS = 2


class Percentiles(Model):
    p50: float
    p90: float
    p99: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self | None:
        """By nearest rank, so each is a value that occurred."""
        if not values:
            return None
        ordered = sorted(values)
        p50, p90, p99 = (ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 90, 99))
        return cls(p50=p50, p90=p90, p99=p99)


class Summary(Model):
    runs: int = Field(description="Runs that started, and have ended.")
    succeeded: int
    failed: int = Field(description="Failed or timed out.")
    success_rate: float | None = Field(description="Of the runs that succeeded or failed.")
    on_time_rate: float | None = Field(description="Scheduled runs that started within 2 s.")
    delay_seconds: Percentiles | None
    duration_seconds: Percentiles | None
    skipped: dict[str, int] = Field(description="Slots, by reason.")
    usage: Usage


def summarize(rows: Sequence[Run]) -> Summary:
    """Previews count only toward usage."""
    runs = [row for row in rows if row.attempts and not row.dry_run and row.status != "skipped"]
    succeeded = sum(run.status == "succeeded" for run in runs)
    failed = sum(run.status in FAILURES for run in runs)
    scheduled = (run.delay_seconds for run in runs if run.trigger == "schedule")
    delays = [delay for delay in scheduled if delay is not None]
    durations = [run.duration_seconds for run in runs if run.duration_seconds is not None]
    skipped: Counter[str] = Counter()
    for row in rows:
        if row.reason:
            skipped[row.reason] += row.count
    return Summary(
        runs=len(runs),
        succeeded=succeeded,
        failed=failed,
        success_rate=_rate(succeeded, succeeded + failed),
        on_time_rate=_rate(sum(delay <= ON_TIME_SECONDS for delay in delays), len(delays)),
        delay_seconds=Percentiles.of(delays),
        duration_seconds=Percentiles.of(durations),
        skipped=dict(skipped),
        usage=sum((row.usage for row in rows), Usage()),
    )


def _rate(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None
