"""Times, amounts and statuses in a few words."""

import json
from datetime import UTC, datetime, timedelta

from rota.cli.show.terminal import Styled
from rota.core.payloads import JsonObject
from rota.core.summaries.waits import waits_text
from rota.core.text import format_dollars, shorten

_NEAR = timedelta(days=120)
_UNITS = (("d", 86_400, 2), ("h", 3600, 2), ("m", 60, 1))
_STYLES = {
    "green": ("succeeded", "scheduled", "active", "accepted", "ok", "done", "finished"),
    "red": ("failed", "timed_out", "revoked", "expired", "failing", "no_grant", "silent"),
    "yellow": ("skipped", "paused", "cancelled", "terminated", "missing_slots"),
    "cyan": ("running", "pending", "waiting"),
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}


def status(word: str, text: str | None = None) -> Styled:
    return Styled(text or word, _STYLE_OF.get(word, "dim"))


def short(text: str, characters: int) -> str:
    """In ASCII, which any terminal can show."""
    return shorten(text, characters, "...")


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def seconds(amount: float | None) -> str:
    if amount is None:
        return ""
    if amount < 1:
        return f"{amount * 1000:.0f}ms"
    return f"{amount:.1f}s" if amount < 60 else _roughly(amount)


def local(time: str | None, now: datetime | None = None, *, exact: bool = False) -> str:
    """In this machine's zone, with the year only if it could be in doubt."""
    if time is None:
        return ""
    moment = datetime.fromisoformat(time)
    try:
        moment = moment.astimezone()
    except (OverflowError, ValueError):
        return time
    year = "" if abs(moment - (now or datetime.now(UTC))) < _NEAR else f" {moment.year}"
    return f"{moment.day} {moment:%b}{year} {moment:{'%H:%M:%S' if exact else '%H:%M'} %Z}"


def relative(time: str, now: datetime | None = None) -> str:
    ahead = (datetime.fromisoformat(time) - (now or datetime.now(UTC))).total_seconds()
    if abs(ahead) < 1:
        return "now"
    return f"in {_roughly(ahead)}" if ahead > 0 else f"{_roughly(-ahead)} ago"


def when(time: str | None, now: datetime | None = None) -> str:
    return f"{local(time, now)}, {relative(time, now)}" if time else ""


def waiting(wait: JsonObject | None, now: datetime | None = None) -> str:
    return waits_text(wait, lambda time: when(time, now)) if wait else ""


def _roughly(amount: float) -> str:
    for unit, size, least in _UNITS:
        if amount >= size * least:
            return f"{round(amount / size)}{unit}"
    return f"{amount:.0f}s"


def dollars(usage: JsonObject) -> str | None:
    return format_dollars(usage["usd"]) if usage.get("usd") else None
