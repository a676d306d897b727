"""A user's past runs and coming slots, across actions.

There is no index of a user's runs, since every run would pay a write for it. Each action's rows
are in order already, so a page merges them, reading little more from each than it uses.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from heapq import merge
from itertools import chain, islice

from rota.core.entities.action import Action
from rota.core.entities.entry import Entry
from rota.core.entities.grant import Refusal
from rota.core.entities.run import Run
from rota.core.errors import TooLarge
from rota.core.ids import ActionRef, slot_prefix
from rota.core.summaries.agenda import Upcoming, coming
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.records import Records

MAX_ACTIONS_MERGED = 5000
_READERS = 8
# How far past a period's start to look, over manual runs, for skipped slots that reach into it.
_ROWS_BEYOND = 10
# Sorts before every character of an id, so a bound with this at its end takes that id in.
_AND_ITSELF = "!"


class Timeline:
    def __init__(self, records: Records) -> None:
        self._clock = records.clock
        self._reader = ActionReader(records)

    def runs(
        self,
        user: str,
        entries: Iterable[Entry],
        *,
        since: datetime | None,
        until: datetime | None,
        after: tuple[str, str] | None,
        wanted: int,
        only_live: bool,
    ) -> Iterator[Run]:
        """Newest slot first, from past `after`, which is a run's id and its action's."""
        actions = self._actions(user, entries)
        share = wanted // (len(actions) or 1) + 2
        latest = slot_prefix(until) + keys.END if until else keys.END

        def opened(action: Action) -> Iterator[Run]:
            before = latest
            if after is not None:
                before = min(before, after[0] + _AND_ITSELF * (action.id < after[1]))
            if only_live:
                rows = iter([run for run in self._reader.unwritten(action) if run.id < before])
            else:
                rows = self._reader.runs(ActionRef(user, action.id), action, before, share)
            rows = _reaching(rows, since) if since else rows
            return chain(list(islice(rows, 1)), rows)

        # Deployed, each action's first rows are a round trip.
        with ThreadPoolExecutor(_READERS) as readers:
            each = list(readers.map(opened, actions))
        return merge(*each, key=lambda run: (run.id, run.action_id), reverse=True)

    def agenda(
        self,
        user: str,
        entries: Iterable[Entry],
        *,
        until: datetime,
        after: tuple[datetime, str] | None,
    ) -> Iterator[Upcoming]:
        """Soonest slot first, from past `after`, which is a slot and its action's id."""
        actions = self._actions(user, (entry for entry in entries if entry.enabled))
        refusals, now = self._reader.refusals(actions), self._clock.now()

        def of(action: Action, refusal: Refusal | None) -> Iterator[Upcoming]:
            # A slot inside its jitter is past, and has yet to run.
            earliest = now - action.schedule.jitter
            place = after or (earliest, "")
            for slot, run_at in coming(action, max(earliest, place[0]), until):
                if (slot, action.id) > place and run_at >= now:
                    yield Upcoming(
                        action_id=action.id,
                        agent_id=action.definition.agent_id,
                        title=action.definition.title,
                        slot=slot,
                        run_at=run_at,
                        obstacle=refusal.detail if refusal else None,
                    )

        return merge(*map(of, actions, refusals), key=lambda each: (each.slot, each.action_id))

    def _actions(self, user: str, entries: Iterable[Entry]) -> list[Action]:
        chosen = list(islice(entries, MAX_ACTIONS_MERGED + 1))
        if len(chosen) > MAX_ACTIONS_MERGED:
            raise TooLarge(
                f"this spans more than {MAX_ACTIONS_MERGED:,} actions; "
                "narrow it to an agent, a project or an action"
            )
        return list(self._reader.readable_actions(user, chosen))


def _reaching(rows: Iterator[Run], since: datetime) -> Iterator[Run]:
    passed = 0
    for row in rows:
        if (row.last_slot or row.slot) >= since:
            yield row
        elif row.trigger == "schedule" or (passed := passed + 1) == _ROWS_BEYOND:
            return
