"""What an action keeps between runs to save work. Losing it loses no entry.

It is not in `ctx.memory`, which drops the changes of a run that fails: a host's pause and a
verdict that was paid for must outlast that.
"""

from datetime import timedelta

from rota.core.ids import digest
from rota.core.payloads import JsonObject, size_of
from rota.sdk.context import Context

KEPT_FOR = timedelta(days=90)
MAX_CACHE_BYTES = 200_000


class Cache:
    """Values that hold only while their `basis` does. The first are the last to be dropped."""

    def __init__(self, ctx: Context, name: str, *basis: object) -> None:
        self._ctx = ctx
        self._name = f"discovery {name} {ctx.action_id}"
        self._basis = digest(*basis)
        note = ctx.workspace.note(self._name) or {}
        self.values: JsonObject = note["values"] if note.get("basis") == self._basis else {}
        self._was_empty = not note.get("values")
        self._is_recent = note.get("at", 0) > (ctx.now() - KEPT_FOR / 3).timestamp()

    def save(self, values: JsonObject) -> None:
        is_saved = (values == self.values and self._is_recent) if values else self._was_empty
        if self._ctx.dry_run or is_saved:
            return
        kept, room = {}, MAX_CACHE_BYTES
        for key, value in values.items():
            if (room := room - size_of((key, value))) < 0:
                break
            kept[key] = value
        note = {"basis": self._basis, "values": kept, "at": self._ctx.now().timestamp()}
        self._ctx.workspace.save_note(self._name, note, until=self._ctx.now() + KEPT_FOR)
