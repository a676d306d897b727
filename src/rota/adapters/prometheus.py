"""Metrics kept in this process, for Prometheus to scrape from `rota serve`.

They are plain numbers until the first scrape, since the library costs a server 3 MB.
"""

import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

# A rule can see a counter's first step only if the counter was there at zero.
_COUNTERS = {
    "RunsStarted": "Runs that began their first attempt.",
    "RunsSucceeded": "Runs that succeeded.",
    "RunsFailed": "Runs that failed or timed out, with no attempts left.",
    "NoticesUntold": "Notices that had no channel, or that a channel never took.",
    "SlotsSkipped": "Slots skipped for any reason.",
    "SlotsMissed": "Slots skipped because nothing ran them in time.",
    "OutputLinesDropped": "Lines of output that could not be written.",
}
_DELAY_BUCKETS = (0.01, 0.1, 0.5, 1, 2, 5, 15, 60, 300, 3600, float("inf"))


class PrometheusMetrics:
    content_type = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, float] = dict.fromkeys(_COUNTERS, 0)
        self._delays, self._total_delay = [0] * len(_DELAY_BUCKETS), 0.0
        self._gauges: list[tuple[str, str, Callable[[], float]]] = []

    def record(self, values: Mapping[str, float]) -> None:
        with self._lock:
            for name, value in values.items():
                if name == "RunDelaySeconds":
                    self._delays[bisect_left(_DELAY_BUCKETS, value)] += 1
                    self._total_delay += value
                else:
                    self._counts[name] = self._counts.get(name, 0) + value

    def watch(self, name: str, about: str, read: Callable[[], float]) -> None:
        """Add a gauge that is read at each scrape."""
        self._gauges.append((name, about, read))

    def text(self) -> str:
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        return generate_latest(registry).decode()

    def collect(self) -> Iterator[Any]:
        from prometheus_client import core, utils

        with self._lock:
            counts, delays, total = dict(self._counts), list(self._delays), self._total_delay
        for name, count in counts.items():
            yield core.CounterMetricFamily(_own(name), _COUNTERS.get(name, name), count)
        bounds = map(utils.floatToGoString, _DELAY_BUCKETS)
        buckets = list(zip(bounds, accumulate(delays), strict=True))
        about = "How late scheduled runs started."
        yield core.HistogramMetricFamily("rota_run_delay_seconds", about, buckets, total)
        for name, about, read in self._gauges:
            yield core.GaugeMetricFamily(_own(name), about, read())


def _own(name: str) -> str:
    return "rota" + re.sub("([A-Z])", r"_\1", name).lower()
