"""Unit tests for your own handlers, with no database. `context`, `start` and `Run` are public."""

from rota.testing.host import SLOT, Outbox, StandInHost, context
from rota.testing.runs import Run, start

__all__ = ["SLOT", "Outbox", "Run", "StandInHost", "context", "start"]
