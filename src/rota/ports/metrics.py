from collections.abc import Mapping
from typing import Protocol


class Metrics(Protocol):
    def record(self, values: Mapping[str, float]) -> None:
        """Publish measurements by name. They carry no ids, which would be charged one by one."""


class NoMetrics:
    def record(self, values: Mapping[str, float]) -> None:
        """On one machine, `rota stats` takes the place of metrics."""
