"""What discovery remembers from run to run. It holds only while its `basis` is the same."""

from datetime import timedelta

from rota.core.ids import digest
from rota.core.payloads import JsonObject, size_of
from rota.sdk.context import Context
from rota.sdk.runtime import Runtime

KEPT_FOR = timedelta(days=90)
MAX_CACHE_BYTES = 200_000
# Two of them fit in an action's memory.
MAX_MEMO_BYTES = 128_000


class Memo:
    """In `ctx.memory`, so it is kept only by a run that succeeds."""

    def __init__(self, ctx: Context, runtime: Runtime, name: str, *basis: object) -> None:
        self._memory, self._name = ctx.memory, name
        self._basis = digest(runtime.agent.id, *basis)
        self.values: JsonObject = {}
        match ctx.memory.get(name):
            case {"basis": self._basis, "values": dict(values)}:
                self.values = values
            case None:
                # Where formats 1 and 2 kept it.
                self.values = Cache(runtime, name, *basis).values

    def save(self, values: JsonObject) -> None:
        self._memory[self._name] = {"basis": self._basis, "values": _first(values, MAX_MEMO_BYTES)}


class Cache:
    """For what must outlast a run that fails: a host's pause, or a verdict that was paid for."""

    def __init__(self, runtime: Runtime, name: str, *basis: object) -> None:
        self._runtime = runtime
        self._name = f"discovery {name} {runtime.job.action_id}"
        self._basis = digest(*basis)
        note = runtime.workspace.note(self._name) or {}
        self.values: JsonObject = note["values"] if note.get("basis") == self._basis else {}
        self._was_empty = not note.get("values")
        self._is_recent = note.get("at", 0) > (runtime.host.clock.now() - KEPT_FOR / 3).timestamp()

    def save(self, values: JsonObject) -> None:
        runtime, now = self._runtime, self._runtime.host.clock.now()
        is_saved = (values == self.values and self._is_recent) if values else self._was_empty
        if not (runtime.job.dry_run or is_saved):
            note = {"basis": self._basis, "values": _first(values, MAX_CACHE_BYTES)}
            runtime.workspace.save_note(
                self._name, note | {"at": now.timestamp()}, until=now + KEPT_FOR
            )


def _first(values: JsonObject, room: int) -> JsonObject:
    """As many as fit in so many bytes."""
    kept = {}
    for key, value in values.items():
        if (room := room - size_of((key, value))) < 0:
            break
        kept[key] = value
    return kept
