"""The budgets of a run, its agent, its project and its user, as one."""

from collections.abc import Callable
from typing import Protocol

from rota.core.entities.run import Usage

# Ends a reservation with what was used, or with None if that will never be known.
Settle = Callable[[Usage | None], None]


class RoomReserved(Exception):
    """Other calls hold the room for now. The message names the budget."""


class Budgets(Protocol):
    @property
    def count_dollars(self) -> bool: ...

    def could_fit(self, most: Usage) -> bool:
        """Whether a call fits in what has not been spent."""

    def reserve(self, most: Usage) -> Settle:
        """Set room aside in every budget; or in none, and raise `OverBudget` or `RoomReserved`."""
