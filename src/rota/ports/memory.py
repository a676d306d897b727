"""Memory as one run's handler reads it. Its changes go back with its outcome."""

from typing import Protocol

from rota.core.entities.memory import Whose
from rota.core.payloads import JsonObject


class Recall(Protocol):
    def read(self, whose: Whose) -> JsonObject:
        """What the run has pinned; else the memory as it is now."""

    def pin(self) -> None:
        """Have the run's later stretches read what this one has, whatever changes meanwhile."""
