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
from typing import Any

from rota.contract import runs as verbs
from rota.contract.actions import ListChanges
from rota.contract.verbs import Page, Paged
from rota.core.entities.access import Refusal, masked
from rota.core.entities.action import Action, Change, Entry
from rota.core.entities.run import Run
from rota.core.errors import Invalid, NotFound, TooLarge
from rota.core.explain import TOLD_CHANGES, Evidence, Explanation, explain, explain_run
from rota.core.ids import ActionRef, parent_run, slot_prefix
from rota.core.limits import REQUEST_BUDGET
from rota.core.plan.children import ORPHANED
from rota.core.plan.slots import as_of
from rota.core.spending import Month, Spending, month_needs
from rota.core.submission import requested_time
from rota.core.summaries import Stats, Upcoming, coming, stats_of
from rota.operations.calls import Call, foreign_cursor
from rota.storage import keys
from rota.storage.budgets import budget_left
from rota.storage.children import ChildItems
from rota.storage.ledger import Loaded
from rota.storage.steps import RunItems
from rota.timing import TimingError, format_time, parse_time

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
_SLOTS_AT_ONCE = 128
# Sorts before every character of an id, so a bound with this at its end takes that id in.
_AND_ITSELF = "!"
_PAST_EVERY_ID = "~"


def list_runs(call: Call, request: verbs.ListRuns) -> Page[Run]:
    ref, before = call.caller.ref(request.id), call.place(request) or keys.END
    loaded = call.ledger.find(ref)
    if loaded is None and not (request.deleted and any(_changes(call, ref))):
        raise NotFound("action", ref.id)
    return call.page_by_id(
        request, call.reader.runs(ref, loaded.action if loaded else None, before)
    )


def get_run(call: Call, request: verbs.GetRun) -> Run:
    return run_of(call, request.action_id, request.run_id)


def run_of(call: Call, action_id: str, run_id: str) -> Run:
    ref = call.caller.ref(action_id)
    if parent := parent_run(run_id):
        for row, lane in ChildItems(call.records, ref).find([run_id]):
            return _child(call, ref, row, lane, partial(run_of, call, action_id, parent))
    # In this order, a run that ends between the two reads is still found.
    loaded = call.ledger.find(ref)
    if run := _live_or_stored(call, ref, run_id, loaded):
        return run
    raise NotFound("run", run_id) if loaded else NotFound("action", ref.id)


def _live_or_stored(call: Call, ref: ActionRef, run_id: str, holder: Loaded | None) -> Run | None:
    live = call.reader.unwritten(holder.action) if holder else []
    run = next((each for each in live if each.id == run_id), None)
    return run or call.records.value(keys.run(ref, run_id), Run)


def list_children(call: Call, request: verbs.ListChildren) -> Page[Run]:
    ref, run_id, after = call.caller.ref(request.action_id), request.run_id, call.place(request)

    def placed() -> Iterator[tuple[str, Run]]:
        parent = run_of(call, ref.id, run_id)
        steps = (step for *_, step in RunItems(call.records, ref, run_id).in_order())
        batches = (step.batch for step in steps if step.batch and step.batch.run_id == run_id)
        ids: Iterator[str] = chain.from_iterable(batch.ids() for batch in batches)
        if after:
            ids = islice(dropwhile(after.__ne__, ids), 1, None)
        for row, lane in ChildItems(call.records, ref).find(ids):
            yield row.id, _child(call, ref, row, lane, lambda: parent)

    return call.page(request, placed(), is_costly=True)


def _child(
    call: Call, ref: ActionRef, row: Run, lane: ActionRef | None, parent: Callable[[], Run]
) -> Run:
    """As it is now. One that is still queued will never start once its parent has ended."""
    if lane:
        return _live_or_stored(call, ref, row.id, call.ledger.find(lane)) or row
    ended_at = None if row.finished_at else parent().finished_at
    return row.cancelled(ORPHANED, ended_at) if ended_at else row


def list_changes(call: Call, request: ListChanges) -> Page[Change]:
    call.ledger.load(ref := call.caller.ref(request.id))
    return call.page(request, _changes(call, ref, call.place(request)))


def _changes(call: Call, ref: ActionRef, before: str = "") -> Iterator[tuple[str, Change]]:
    """Newest first, each with its name."""
    partition = keys.action_partition(ref)
    for item in call.records.items(partition, keys.CHANGE, high=before or keys.END, backwards=True):
        for change in call.records.values([item], Change):
            yield item.key.sort.removeprefix(keys.CHANGE), change


def list_failures(call: Call, request: verbs.ListFailures) -> Page[verbs.Failure]:
    records, before = call.records, call.place(request) or keys.END
    partitions = map(keys.failure_partition, range(keys.FAILURE_SHARDS))
    shards = (records.items(each, "", high=before, backwards=True) for each in partitions)

    def placed() -> Iterator[tuple[str, verbs.Failure]]:
        for item in merge(*shards, key=lambda item: item.key.sort, reverse=True):
            for pointer in records.values([item], dict):
                ref = ActionRef(pointer["user"], pointer["action"])
                if run := records.value(keys.run(ref, pointer["run"]), Run):
                    yield item.key.sort, verbs.Failure(**dict(run), user_id=ref.user)

    return call.page(request, placed())


def stats(call: Call, request: verbs.GetStats) -> Stats:
    """Of as many actions and rows as fit in a request, which the actions share fairly."""
    user, clock, now = call.user, call.records.clock, call.now()
    since = requested_time("since", str(request.since), now, looking_back=True)
    if not now - _LONGEST_PERIOD <= since < now:
        raise Invalid.at("since", "should be in the last ten years")
    # A short period is not made to pay for reading a month.
    has_months = not request.action and (request.by or now - since >= _USUAL_PERIOD)
    agents_since = min(since, month_needs(now)) if has_months else since
    chosen = list(islice(_entries(call, request), MAX_ACTIONS_IN_STATS + 1))
    starts = {entry.id: agents_since if entry.agent_id else since for entry in chosen}
    stop_at, room = clock.now() + REQUEST_BUDGET, MAX_ROWS_IN_STATS
    counted: dict[str, list[Run]] = {}
    # Slots that are skipped behind a waiting run may have no stored row yet.
    actions = {each.id: each for each in call.reader.readable_actions(user, chosen)}
    # In each round, the actions that have more rows divide the room that the others left.
    unfinished = deque(entry.id for entry in chosen[:MAX_ACTIONS_IN_STATS])
    while unfinished and room and clock.now() <= stop_at:
        share = max(1, room // len(unfinished))
        for _ in range(len(unfinished)):
            rows = counted.setdefault(name := unfinished.popleft(), [])
            before, last = rows[-1].id if rows else keys.END, len(rows) + min(share, room)
            for row in _rows_since(
                call.reader.runs(ActionRef(user, name), actions.get(name), before),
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
    months = _months(call, found, now.date()) if has_months else ()
    return stats.model_copy(update={"months": list(months)})


def why(call: Call, request: verbs.ExplainSlot) -> Explanation:
    caller, ref = call.caller, call.caller.ref(request.id)
    loaded, now = call.ledger.find(ref), call.now()
    searched = islice(_changes(call, ref), _CHANGES_SEARCHED)
    changes = [change for _, change in searched if change.kind in TOLD_CHANGES]
    if loaded is None:
        last = next((change for change in changes if change.kind == "deleted"), None)
        last = last if caller.is_operator else masked(last, ref.user)
        cause = f"{last.by} deleted it at {format_time(last.at)}" if last else ""
        raise NotFound("action", ref.id, cause)
    action = as_of(loaded.action, now).action
    asked, zone = action.reached(now), action.schedule.rule.timezone
    if at := request.at:
        asked = requested_time("at", str(at), now, zone, end_of_day=True, looking_back=True)
    earlier, rows = call.reader.runs(ref, loaded.action, slot_prefix(asked) + keys.END), []
    for row in islice(earlier, _ROWS_SEARCHED):
        rows.append(row)
        if row.trigger == "schedule":
            break
    evidence = Evidence(
        action=action,
        rows=[*rows, *islice(earlier, _ROWS_BEYOND)],
        changes=changes,
        silences=list(call.heartbeat.silences(rows[-1].slot if rows else action.created_at)),
        obstacle=_obstacle(call, action),
        last_tick=call.heartbeat.read().ticked_at,
        kept_since=now - call.ledger.history,
        now=now,
    )
    evidence = evidence if caller.is_operator else masked(evidence, ref.user)
    if request.run is None:
        return explain(evidence, asked)
    run = run_of(call, ref.id, request.run)
    return explain_run(evidence, run if caller.is_operator else masked(run, ref.user))


def list_all_runs(call: Call, request: verbs.ListAllRuns) -> Page[Run]:
    runs = _all_runs(call, request, _place_and_action(call, request))
    return call.page(request, ((f"{run.id} {run.action_id}", run) for run in runs), is_costly=True)


def _all_runs(
    call: Call, request: verbs.ListAllRuns, after: tuple[str, str] | None
) -> Iterator[Run]:
    """Newest slot first, from past `after`, which is a run's id and its action's."""
    entries, now = _entries(call, request), call.now()
    past = partial(requested_time, now=now, timezone=str(request.timezone), looking_back=True)
    since = past("since", str(request.since)) if request.since else None
    until = past("until", str(request.until), end_of_day=True) if request.until else None
    actions = _actions(call, entries)
    share = (request.limit or 0) // (len(actions) or 1) + 2
    latest = slot_prefix(until) + keys.END if until else keys.END

    def opened(action: Action) -> Iterator[Run]:
        before = latest
        if after is not None:
            before = min(before, after[0] + _AND_ITSELF * (action.id < after[1]))
        if request.status in ("pending", "running"):
            rows = iter([run for run in call.reader.unwritten(action) if run.id < before])
        else:
            rows = call.reader.runs(action.ref, action, before, share)
        rows = _reaching(rows, since) if since else rows
        return chain(list(islice(rows, 1)), rows)

    # Deployed, each action's first rows are a round trip.
    with ThreadPoolExecutor(_READERS) as readers:
        each = list(readers.map(opened, actions))
    yield from merge(*each, key=lambda run: (run.id, run.action_id), reverse=True)


def agenda(call: Call, request: verbs.ListAgenda) -> Page[Upcoming]:
    place = _place_and_action(call, request)
    try:
        after = (parse_time(place[0]), place[1]) if place else None
    except TimingError:
        raise foreign_cursor() from None
    slots = _coming(call, request, after)
    placed = ((f"{format_time(each.slot)} {each.action_id}", each) for each in slots)
    return call.page(request, placed, is_costly=True)


def _coming(
    call: Call, request: verbs.ListAgenda, after: tuple[datetime, str] | None
) -> Iterator[Upcoming]:
    """Soonest slot first, from past `after`, which is a slot and its action's id."""
    now, zone = call.now(), str(request.timezone)
    if after is None and request.after:
        after = requested_time("after", str(request.after), now, zone), _PAST_EVERY_ID
    until = requested_time("until", str(request.until), now, zone, end_of_day=True)
    actions = _actions(call, (e for e in _entries(call, request) if e.enabled))

    def of(action: Action) -> Iterator[tuple[datetime, datetime, Action]]:
        # A slot inside its jitter is past, and has yet to run.
        earliest = now - action.schedule.jitter
        place = after or (earliest, "")
        for slot, run_at in coming(action, max(earliest, place[0]), until):
            if (slot, action.id) > place and run_at >= now:
                yield slot, run_at, action

    slots = merge(*map(of, actions), key=lambda each: (each[0], each[2].id))
    refusals: dict[str, Refusal | None] = {}
    # Grants and agents are read only for the actions that a page reaches.
    while some := list(islice(slots, _SLOTS_AT_ONCE)):
        new = {action.id: action for *_, action in some if action.id not in refusals}
        refusals.update(zip(new, call.reader.refusals(list(new.values())), strict=True))
        for slot, run_at, action in some:
            yield Upcoming(
                action_id=action.id,
                agent_id=action.definition.agent_id,
                title=action.definition.title,
                slot=slot,
                run_at=run_at,
                obstacle=refusal.detail if (refusal := refusals[action.id]) else None,
            )


def _place_and_action(call: Call, request: Paged[Any]) -> tuple[str, str] | None:
    within, _, action_id = call.place(request).partition(" ")
    return (within, action_id) if request.cursor else None


def _months(call: Call, counted: Iterable[tuple[Entry, list[Run]]], today: date) -> Iterator[Month]:
    spending: dict[str | None, Spending] = defaultdict(Spending)
    for row in (row for _, rows in counted for row in rows if row.usage.model_calls):
        spending[row.agent_id].add(row)
    for agent in call.actions.agents(call.user) if spending else ():
        if agent.id in spending:
            left = budget_left(call.records, call.user, agent)
            yield spending[agent.id].month(agent, today, left)


def _obstacle(call: Call, action: Action) -> str | None:
    (refusal,) = call.reader.refusals([action])
    if refusal is None or not refusal.reason.startswith("grant"):
        return refusal.detail if refusal else None
    return f"{refusal.detail}. Move it to a live grant that covers it"


def _entries(call: Call, request: verbs.AcrossActions) -> Iterator[Entry]:
    if request.action is None:
        return filter(request.matches, call.reader.entries(call.user))
    return filter(request.matches, [call.reader.entry(call.caller.ref(request.action))])


def _actions(call: Call, entries: Iterable[Entry]) -> list[Action]:
    chosen = list(islice(entries, MAX_ACTIONS_MERGED + 1))
    if len(chosen) > MAX_ACTIONS_MERGED:
        raise TooLarge(
            f"this spans more than {MAX_ACTIONS_MERGED:,} actions; "
            "narrow it to an agent, a project or an action"
        )
    return list(call.reader.readable_actions(call.user, chosen))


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
