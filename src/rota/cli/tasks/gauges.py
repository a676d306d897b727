"""`GET /metrics`: what this process has counted, and what the store says at each scrape."""

from collections.abc import Callable
from datetime import timedelta
from itertools import islice

from rota.adapters.prometheus import PrometheusMetrics
from rota.api.http import Response
from rota.wiring.infrastructure import Infrastructure

MAX_OVERDUE_COUNTED = 10_000
_OVERDUE = timedelta(minutes=1)


def metrics_page(app: Infrastructure, metrics: PrometheusMetrics) -> Callable[[], Response]:
    def is_healthy() -> bool:
        return app.heartbeat.health(app.clock.now()).status == "ok"

    def last_tick() -> float:
        ticked_at = app.heartbeat.read().ticked_at
        return ticked_at.timestamp() if ticked_at else 0

    def overdue() -> int:
        store, until = app.store, app.clock.now() - _OVERDUE
        entries = (due for shard in range(store.shards) for due in store.due(shard, None, until))
        return sum(1 for _ in islice(entries, MAX_OVERDUE_COUNTED))

    metrics.watch("Healthy", "1 if `rota health` says ok, and otherwise 0.", is_healthy)
    metrics.watch("LastTickTimestampSeconds", "When the last tick began.", last_tick)
    metrics.watch("OverdueActions", "Actions more than a minute past their wake-up.", overdue)
    return lambda: Response(200, metrics.text(), {"Content-Type": metrics.content_type})
