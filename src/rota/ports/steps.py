"""One run's saved steps, as its handler's process reaches them."""

from typing import Protocol

from rota.core.entities.step import Step


class SavedSteps(Protocol):
    def load(self) -> dict[str, Step]:
        """All of them, by path."""

    def save(self, path: str, step: Step) -> Step:
        """What is stored afterwards. The first write wins, but for one that ends an open wait."""

    def take_signal(self, path: str, wait: Step) -> Step | None:
        """Finish a wait with the oldest signal of its name that came in time, if there is one."""

    def note_failure(self, name: str) -> None:
        """Record which step's error ended the attempt."""
