"""What an explanation is made from, and the questions that it asks of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.action import Action
from rota.core.entities.entry import Change, ChangeKind
from rota.core.entities.run import Run
from rota.core.limits import SILENT_EXECUTOR
from rota.timing import format_duration, format_time

TOLD_CHANGES: tuple[ChangeKind, ...] = (
    "edited",
    "disabled",
    "enabled",
    "paused",
    "resumed",
    "deleted",
)
_SLOT_FIELDS = frozenset(
    f"schedule.{key}" for key in ("cron", "every", "at", "timezone", "start_at", "end_at")
)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    action: Action
    # From the time in question back past the first scheduled row, newest first.
    rows: Sequence[Run]
    changes: Sequence[Change]  # newest first
    silences: Sequence[tuple[datetime, datetime]]
    # Why a run would be refused now, with the remedy.
    obstacle: str | None
    last_tick: datetime | None
    kept_since: datetime
    now: datetime

    def latest(self, until: datetime, *kinds: ChangeKind) -> Change | None:
        return next((c for c in self.changes if c.kind in kinds and c.at <= until), None)

    def since(self, time: datetime, *kinds: ChangeKind) -> Iterator[Change]:
        """Oldest first."""
        return (each for each in reversed(self.changes) if each.kind in kinds and each.at > time)

    def rescheduled_after(self, time: datetime) -> Change | None:
        """The last change of which times are slots, if it came after `time`."""
        later = (each for each in self.changes if each.at > time)
        return next((c for c in later if not _SLOT_FIELDS.isdisjoint(c.detail.split(", "))), None)

    def silence_within(self, start: datetime, end: datetime) -> Iterator[str]:
        for began, ended in self.silences:
            # The silence after a tick is not the cause of what that very tick found late.
            if began + SILENT_EXECUTOR < end and start < ended:
                yield f"There was no executor heartbeat {between(began, ended)}."


def told(change: Change) -> str:
    fields = f" ({change.detail})" if change.kind == "edited" else ""
    return f"{change.kind} by {change.by} at {format_time(change.at)}{fields}"


def between(start: datetime, end: datetime) -> str:
    return f"from {format_time(start)} to {format_time(end)}"


def span(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(timedelta(seconds=round(seconds)))


def sentence(text: str) -> str:
    """End text that may close with a user's or a handler's own words."""
    text = text.rstrip()
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."
