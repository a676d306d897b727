"""Reading what happened and what will: runs, changes, failures, statistics and coming slots.

There is no index of a user's runs, since every run would pay a write for it. Each action's rows
are in order already, so a page merges them, reading little more from each than it uses.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from functools import partial
from heapq import merge
from itertools import chain, dropwhile, islice
from typing import TYPE_CHECKING

from rota.core import plan as plans
from rota.core.edits.submission import requested_time
from rota.core.entities.action import Action, Change, Entry
from rota.core.entities.agent import Agent
from rota.core.entities.grant import Refusal
from rota.core.entities.masking import masked
from rota.core.entities.run import Run
from rota.core.errors import Invalid, NotFound, TooLarge
from rota.core.explain import TOLD_CHANGES, Evidence, Explanation, explain, explain_run
from rota.core.ids import ActionRef, Caller, parent_run, slot_prefix
from rota.core.limits import REQUEST_BUDGET
from rota.core.plan.children import ORPHANED
from rota.core.spending import Month, Spending, month_needs
from rota.core.summaries import Stats, Upcoming, coming, stats_of
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.budgets import budget_left
from rota.storage.children import ChildItems
from rota.storage.heartbeat import Heartbeat
from rota.storage.ledger import Ledger
from rota.storage.steps import RunItems
from rota.timing import format_time

if TYPE_CHECKING:
    from rota.contract.runs import AcrossActions, ExplainSlot, GetStats, ListAgenda, ListAllRuns

# How far `why` looks back, past manual runs and backfills, for a slot's own row.
_ROWS_SEARCHED = 1000
# And how far past that row, for a run that it waited for.
_ROWS_BEYOND = 10
_CHANGES_SEARCHED = 2000

MAX_ACTIONS_IN_STATS = 1000
MAX_ROWS_IN_STATS = 50_000
_USUAL_PERIOD = timedelta(days=30)
_LONGEST_PERIOD = timedelta(days=3661)

MAX_ACTIONS_MERGED = 5000
_READERS = 8
# Sorts before every character of an id, so a bound with this at its end takes that id in.
_AND_ITSELF = "!"
_PAST_EVERY_ID = "~"


class History:
    def __init__(self, ledger: Ledger, heartbeat: Heartbeat) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._reader = ActionReader(ledger.records)
        self._heartbeat = heartbeat

    def runs(
        self, ref: ActionRef, *, before: str | None = None, even_if_deleted: bool = False
    ) -> Iterator[Run]:
        """Newest slot first: the stored rows, and the runs that live in the action as yet."""
        loaded = self._ledger.find(ref)
        if loaded is None and not (even_if_deleted and any(self.changes(ref))):
            raise NotFound("action", ref.id)
        return self._reader.runs(ref, loaded.action if loaded else None, before or keys.END)

    def run(self, ref: ActionRef, run_id: str) -> Run:
        if parent := parent_run(run_id):
            for row, lane in ChildItems(self._records, ref).find([run_id]):
                return self._child(ref, row, lane, partial(self.run, ref, parent))
        # In this order, a run that ends between the two reads is still found.
        loaded = self._ledger.find(ref)
        live = self._reader.unwritten(loaded.action) if loaded else []
        run = next((each for each in live if each.id == run_id), None) or self.row(ref, run_id)
        if run is None:
            raise NotFound("run", run_id) if loaded else NotFound("action", ref.id)
        return run

    def row(self, ref: ActionRef, run_id: str) -> Run | None:
        return self._records.value(keys.run(ref, run_id), Run)

    def children(self, ref: ActionRef, run_id: str, after: str | None) -> Iterator[Run]:
        """In the order of their steps and items, from past the one with the id `after`."""
        parent, saved = self.run(ref, run_id), RunItems(self._records, ref, run_id).steps()
        steps = sorted((step for _, step, _ in saved), key=lambda step: step.order)
        batches = (step.batch for step in steps if step.batch and step.batch.run_id == run_id)
        ids: Iterator[str] = chain.from_iterable(batch.ids() for batch in batches)
        if after:
            ids = islice(dropwhile(after.__ne__, ids), 1, None)
        for row, lane in ChildItems(self._records, ref).find(ids):
            yield self._child(ref, row, lane, lambda: parent)

    def changes(self, ref: ActionRef, before: str | None = None) -> Iterator[tuple[str, Change]]:
        """Newest first, each with its name."""
        partition = keys.action_partition(ref)
        items = self._records.items(partition, keys.CHANGE, high=before or keys.END, backwards=True)
        for item in items:
            for change in self._records.values([item], Change):
                yield item.key.sort.removeprefix(keys.CHANGE), change

    def failures(self, before: str | None = None) -> Iterator[tuple[str, str, Run]]:
        """Failed runs of all users, the latest first, as (name, user, run)."""
        shards = (
            self._records.items(
                keys.failure_partition(n), "", high=before or keys.END, backwards=True
            )
            for n in range(keys.FAILURE_SHARDS)
        )
        for item in merge(*shards, key=lambda item: item.key.sort, reverse=True):
            for pointer in self._records.values([item], dict):
                ref = ActionRef(pointer["user"], pointer["action"])
                if run := self.row(ref, pointer["run"]):
                    yield item.key.sort, ref.user, run

    def stats(self, user: str, request: "GetStats") -> Stats:
        """Of as many actions and rows as fit in a request, which the actions share fairly."""
        clock, now = self._records.clock, self._records.clock.now()
        since = requested_time("since", str(request.since), now, looking_back=True)
        if not now - _LONGEST_PERIOD <= since < now:
            raise Invalid.at("since", "should be in the last ten years")
        # A short period is not made to pay for reading a month.
        has_months = not request.action and (request.by or now - since >= _USUAL_PERIOD)
        agents_since = min(since, month_needs(now)) if has_months else since
        chosen = list(islice(self._entries(user, request), MAX_ACTIONS_IN_STATS + 1))
        starts = {entry.id: agents_since if entry.agent_id else since for entry in chosen}
        stop_at, room = clock.now() + REQUEST_BUDGET, MAX_ROWS_IN_STATS
        counted: dict[str, list[Run]] = {}
        # Slots that are skipped behind a waiting run may have no stored row yet.
        actions = {each.id: each for each in self._reader.readable_actions(user, chosen)}
        # In each round, the actions that have more rows divide the room that the others left.
        unfinished = deque(entry.id for entry in chosen[:MAX_ACTIONS_IN_STATS])
        while unfinished and room and clock.now() <= stop_at:
            share = max(1, room // len(unfinished))
            for _ in range(len(unfinished)):
                rows = counted.setdefault(name := unfinished.popleft(), [])
                before, last = rows[-1].id if rows else keys.END, len(rows) + min(share, room)
                for row in _rows_since(
                    self._reader.runs(ActionRef(user, name), actions.get(name), before),
                    starts[name],
                ):
                    if len(rows) == last or clock.now() > stop_at:
                        unfinished.append(name)
                        break
                    rows.append(row)
                    room -= 1
                if clock.now() > stop_at:
                    break
        found = [(entry, counted[entry.id]) for entry in chosen if entry.id in counted]
        stats = stats_of(
            found, since, now, request.by, truncated=bool(unfinished) or len(found) < len(chosen)
        )
        months = self._months(user, found, now.date()) if has_months else ()
        return stats.model_copy(update={"months": list(months)})

    def why(self, caller: Caller, request: "ExplainSlot") -> Explanation:
        """What became of the slot at, or last before, a time; by default, of the latest slot."""
        ref = caller.ref(request.id)
        loaded, now = self._ledger.find(ref), self._records.clock.now()
        searched = islice(self.changes(ref), _CHANGES_SEARCHED)
        changes = [change for _, change in searched if change.kind in TOLD_CHANGES]
        if loaded is None:
            last = next((change for change in changes if change.kind == "deleted"), None)
            last = last if caller.is_operator else masked(last, ref.user)
            cause = f"{last.by} deleted it at {format_time(last.at)}" if last else ""
            raise NotFound("action", ref.id, cause)
        action = plans.as_of(loaded.action, now).action
        asked, zone = action.reached(now), action.schedule.rule.timezone
        if at := request.at:
            asked = requested_time("at", str(at), now, zone, end_of_day=True, looking_back=True)
        earlier, rows = self._reader.runs(ref, loaded.action, slot_prefix(asked) + keys.END), []
        for row in islice(earlier, _ROWS_SEARCHED):
            rows.append(row)
            if row.trigger == "schedule":
                break
        evidence = Evidence(
            action=action,
            rows=[*rows, *islice(earlier, _ROWS_BEYOND)],
            changes=changes,
            silences=list(self._heartbeat.silences(rows[-1].slot if rows else action.created_at)),
            obstacle=self._obstacle(action),
            last_tick=self._heartbeat.read().ticked_at,
            kept_since=now - self._ledger.history,
            now=now,
        )
        evidence = evidence if caller.is_operator else masked(evidence, ref.user)
        if request.run is None:
            return explain(evidence, asked)
        run = self.run(ref, request.run)
        return explain_run(evidence, run if caller.is_operator else masked(run, ref.user))

    def all_runs(
        self, user: str, request: "ListAllRuns", after: tuple[str, str] | None
    ) -> Iterator[Run]:
        """Newest slot first, from past `after`, which is a run's id and its action's."""
        entries, now = self._entries(user, request), self._records.clock.now()
        past = partial(requested_time, now=now, timezone=str(request.timezone), looking_back=True)
        since = past("since", str(request.since)) if request.since else None
        until = past("until", str(request.until), end_of_day=True) if request.until else None
        actions = self._actions(user, entries)
        share = (request.limit or 0) // (len(actions) or 1) + 2
        latest = slot_prefix(until) + keys.END if until else keys.END

        def opened(action: Action) -> Iterator[Run]:
            before = latest
            if after is not None:
                before = min(before, after[0] + _AND_ITSELF * (action.id < after[1]))
            if request.status in ("pending", "running"):
                rows = iter([run for run in self._reader.unwritten(action) if run.id < before])
            else:
                rows = self._reader.runs(ActionRef(user, action.id), action, before, share)
            rows = _reaching(rows, since) if since else rows
            return chain(list(islice(rows, 1)), rows)

        # Deployed, each action's first rows are a round trip.
        with ThreadPoolExecutor(_READERS) as readers:
            each = list(readers.map(opened, actions))
        yield from merge(*each, key=lambda run: (run.id, run.action_id), reverse=True)

    def agenda(
        self, user: str, request: "ListAgenda", after: tuple[datetime, str] | None
    ) -> Iterator[Upcoming]:
        """Soonest slot first, from past `after`, which is a slot and its action's id."""
        now, zone = self._records.clock.now(), str(request.timezone)
        if after is None and request.after:
            after = requested_time("after", str(request.after), now, zone), _PAST_EVERY_ID
        until = requested_time("until", str(request.until), now, zone, end_of_day=True)
        actions = self._actions(user, (e for e in self._entries(user, request) if e.enabled))
        refusals = self._reader.refusals(actions)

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

        yield from merge(*map(of, actions, refusals), key=lambda each: (each.slot, each.action_id))

    def _child(
        self, ref: ActionRef, row: Run, lane: ActionRef | None, parent: Callable[[], Run]
    ) -> Run:
        """As it is now. One that is still queued will never start once its parent has ended."""
        if lane:
            loaded = self._ledger.find(lane)
            live = self._reader.unwritten(loaded.action) if loaded else []
            return next((r for r in live if r.id == row.id), None) or self.row(ref, row.id) or row
        ended_at = None if row.finished_at else parent().finished_at
        return row.cancelled(ORPHANED, ended_at) if ended_at else row

    def _months(
        self, user: str, counted: Iterable[tuple[Entry, list[Run]]], today: date
    ) -> Iterator[Month]:
        spending: dict[str | None, Spending] = defaultdict(Spending)
        for row in (row for _, rows in counted for row in rows if row.usage.model_calls):
            spending[row.agent_id].add(row)
        items = self._records.items(keys.user_partition(user), keys.AGENT) if spending else ()
        for agent in self._records.values(items, Agent):
            if agent.id in spending:
                left = budget_left(self._records, user, agent)
                yield spending[agent.id].month(agent, today, left)

    def _obstacle(self, action: Action) -> str | None:
        (refusal,) = self._reader.refusals([action])
        if refusal is None or not refusal.reason.startswith("grant"):
            return refusal.detail if refusal else None
        return f"{refusal.detail}. Move it to a live grant that covers it"

    def _entries(self, user: str, request: "AcrossActions") -> Iterator[Entry]:
        if request.action is None:
            return filter(request.matches, self._reader.entries(user))
        return filter(request.matches, [self._reader.entry(ActionRef(user, request.action))])

    def _actions(self, user: str, entries: Iterable[Entry]) -> list[Action]:
        chosen = list(islice(entries, MAX_ACTIONS_MERGED + 1))
        if len(chosen) > MAX_ACTIONS_MERGED:
            raise TooLarge(
                f"this spans more than {MAX_ACTIONS_MERGED:,} actions; "
                "narrow it to an agent, a project or an action"
            )
        return list(self._reader.readable_actions(user, chosen))


def _rows_since(rows: Iterator[Run], since: datetime) -> Iterator[Run]:
    """Those with a slot from `since` on, without their bulk."""
    for row in rows:
        if (row.last_slot or row.slot) >= since:
            yield row.model_copy(update={"result": None, "input": None, "log": ""})
        elif row.trigger == "schedule":
            return


def _reaching(rows: Iterator[Run], since: datetime) -> Iterator[Run]:
    passed = 0
    for row in rows:
        if (row.last_slot or row.slot) >= since:
            yield row
        elif row.trigger == "schedule" or (passed := passed + 1) == _ROWS_BEYOND:
            return
