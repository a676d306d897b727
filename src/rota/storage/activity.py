"""What an agent's actions have done and are doing, for its digests and reports."""

from collections.abc import Iterator
from datetime import datetime

from rota.core.entities.action import Action
from rota.core.entities.entry import Entry
from rota.core.entities.masking import masked
from rota.core.entities.run import Run
from rota.core.ids import ActionRef
from rota.storage.actions import ActionReader
from rota.storage.records import Records

# Rows sort by slot, not by their end. This many in a row from before a period end the search.
_OLD_ROWS_IN_A_ROW = 50


class AgentActivity:
    def __init__(self, records: Records, user: str, agent_id: str) -> None:
        self._reader = ActionReader(records)
        self._clock = records.clock
        self._user = user
        self._agent_id = agent_id

    def runs(self, since: datetime, until: datetime) -> Iterator[Run]:
        for entry in self._entries():
            old = 0
            for run in self._reader.rows(ActionRef(self._user, entry.id)):
                finished_at = run.finished_at or run.slot
                old = old + 1 if finished_at <= since else 0
                if old == _OLD_ROWS_IN_A_ROW:
                    break
                if since < finished_at <= until and run.agent_id == self._agent_id:
                    yield masked(run, self._user) if run.error else run

    def is_discovering(self, *, or_due: bool) -> bool:
        entries = (entry for entry in self._entries() if entry.handler == "discovery")
        actions = self._reader.readable_actions(self._user, entries)
        return any(_is_working(action, self._clock.now(), or_due) for action in actions)

    def _entries(self) -> Iterator[Entry]:
        entries = self._reader.entries(self._user)
        return (entry for entry in entries if entry.agent_id == self._agent_id)


def _is_working(action: Action, now: datetime, or_due: bool) -> bool:
    due = or_due and action.wake_at is not None and action.wake_at <= now
    return due or any((run.token or run.in_line_since) and run.until > now for run in action.active)
