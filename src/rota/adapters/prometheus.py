"""Metrics kept in this process, for Prometheus to scrape from `rota serve`."""

import re
import threading
from collections.abc import Callable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

# A rule can see a counter's first step only if the counter was there at zero.
_COUNTERS = {
    "RunsStarted": "Runs that began their first attempt.",
    "RunsSucceeded": "Runs that succeeded.",
    "RunsFailed": "Runs that failed or timed out, with no attempts left.",
    "SlotsSkipped": "Slots skipped for any reason.",
    "SlotsMissed": "Slots skipped because nothing ran them in time.",
    "OutputLinesDropped": "Lines of output that could not be written.",
}
_DELAY_BUCKETS = (0.01, 0.1, 0.5, 1, 2, 5, 15, 60, 300, 3600)


class PrometheusMetrics:
    content_type = CONTENT_TYPE_PLAIN_0_0_4

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._lock = threading.Lock()
        about = "How late scheduled runs started."
        delay = Histogram(
            "rota_run_delay_seconds", about, buckets=_DELAY_BUCKETS, registry=self._registry
        )
        self._recorders: dict[str, Callable[[float], None]] = {"RunDelaySeconds": delay.observe}
        self.record(dict.fromkeys(_COUNTERS, 0))

    def record(self, values: Mapping[str, float]) -> None:
        with self._lock:
            for name, value in values.items():
                if name not in self._recorders:
                    about = _COUNTERS.get(name, name)
                    self._recorders[name] = Counter(_own(name), about, registry=self._registry).inc
                self._recorders[name](value)

    def watch(self, name: str, about: str, read: Callable[[], float]) -> None:
        """Add a gauge that is read at each scrape."""
        Gauge(_own(name), about, registry=self._registry).set_function(read)

    def text(self) -> str:
        return generate_latest(self._registry).decode()


def _own(name: str) -> str:
    return "rota" + re.sub("([A-Z])", r"_\1", name).lower()
