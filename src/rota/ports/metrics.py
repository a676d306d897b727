from collections.abc import Mapping
from typing import Protocol


class Metrics(Protocol):
    def record(self, values: Mapping[str, float]) -> None:
        """Publish measurements by name. They carry no ids, which would be charged one by one."""


class NoMetrics:
    def record(self, values: Mapping[str, float]) -> None:
        """For a command that ends before anything could collect them."""
