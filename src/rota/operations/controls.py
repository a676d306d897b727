"""Pausing, resuming, triggering, cancelling and backfilling."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rota.core import plan as plans
from rota.core.edits.submission import requested_time
from rota.core.entities.action import Action, Backfill, ChangeKind, LiveRun, Pause, SlotSpan
from rota.core.entities.event import StoredEvent
from rota.core.errors import Conflict, Invalid, NotFound
from rota.core.ids import Caller, digest, parent_run, run_id, timed_id
from rota.core.limits import MAX_BACKFILL_SLOTS
from rota.core.payloads import JsonObject, canonical_json
from rota.core.plan import Plan
from rota.sdk import registry
from rota.storage.actions import slots_to_run
from rota.storage.children import ChildItems
from rota.storage.events import Events
from rota.storage.ledger import Decide, Decision, Ledger
from rota.timing import format_time

if TYPE_CHECKING:
    from rota.contract.actions import PauseAction, ResumeAction, StartBackfill

# Long enough for a request to recognise its own commit.
_KEYLESS_TRIGGER_KEPT = timedelta(hours=1)


@dataclass(frozen=True)
class Survey:
    """A backfill that could be started, and what it would do."""

    backfill: Backfill
    slots_in_range: int
    to_run: list[datetime]


class Controls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._records = ledger.records

    def pause(self, caller: Caller, request: "PauseAction") -> Action:
        """Pause now or from `start`. Bare times are in the schedule's zone."""
        start, until, reason = request.start, request.until, request.reason

        def decide(action: Action, now: datetime) -> Decision:
            zone = action.schedule.rule.timezone
            begins = max(now, requested_time("from", str(start), now, zone)) if start else now
            ends = requested_time("until", str(until), now, zone) if until else None
            if ends is not None and ends <= begins:
                raise Invalid.at("until", "should be in the future, and after `from`")
            pause = Pause(
                start=begins, until=ends, reason=reason, by=caller.name, group=request.group
            )
            window = [f"from {format_time(begins)}"] * (begins > now)
            window += [f"until {format_time(ends)}"] if ends else []
            detail = ": ".join(filter(None, (" ".join(window), reason)))
            return self._recorded(caller, plans.pause(action, pause, now), "paused", detail)

        return self._change(caller, request.id, decide, request.dry_run)

    def resume(self, caller: Caller, request: "ResumeAction") -> Action:
        def decide(action: Action, now: datetime) -> Decision:
            plan = plans.resume(action, request.group, now)
            if plan.action.pauses == action.pauses:
                return Decision(plan)
            return self._recorded(caller, plan, "resumed", request.reason)

        return self._change(caller, request.id, decide, request.dry_run)

    def trigger(
        self,
        caller: Caller,
        action_id: str,
        *,
        run_input: JsonObject | None = None,
        events: Sequence[object] = (),
        key: str | None = None,
        dry_run: bool = False,
        depth: int = 0,
        before_new: Callable[[], None] = lambda: None,
    ) -> str:
        """Queue a run and return its id. The same key again returns the same id."""
        asked_at, unique = self._records.clock.now(), self._records.new_token()
        slot = asked_at.replace(microsecond=0)
        name = timed_id(asked_at, unique)
        given = [
            StoredEvent.given(f"{name}{n:02}", body, asked_at) for n, body in enumerate(events)
        ]
        run = LiveRun(
            id=run_id(slot, name),
            slot=slot,
            trigger="manual",
            input=run_input or None,
            events=tuple(event.id for event in given),
            dry_run=dry_run,
            depth=depth,
        )
        request = digest(canonical_json([run.input, dry_run, *events]))

        def decide(action: Action, now: datetime) -> Decision:
            if dry_run and not registry.find(action.definition.handler).previews:
                raise Invalid.at(
                    "dryRun", f"the {action.definition.handler} handler has no preview"
                )
            before_new()
            store = Events(self._records, action, self._ledger.history)
            until = now + action.schedule.max_duration + self._ledger.history
            writes = [store.kept(replace(event, run_id=run.id), until) for event in given]
            record = self._ledger.change_record(caller, action_id, "triggered", run.id)
            return Decision(plans.trigger(action, run, now), [record, *writes])

        receipt = self._ledger.change_once(
            caller.ref(action_id),
            lambda action: digest(action.incarnation, key or unique),
            {"run": run.id, "request": request},
            asked_at + (self._ledger.history if key else _KEYLESS_TRIGGER_KEPT),
            decide,
        )
        if receipt["request"] != request:
            message = f"this key started run {receipt['run']}, with other input"
            raise Conflict(message, field="idempotencyKey", code="idempotency_key_reused")
        return str(receipt["run"])

    def cancel(self, caller: Caller, action_id: str, wanted: str) -> None:
        """Stop a run. One that has ended is left as it is."""

        def decide(action: Action, now: datetime) -> Decision:
            plan = plans.cancel_run(action, wanted, caller.name, now)
            if plan.action is action:
                return Decision(plan)
            return self._recorded(caller, plan, "cancelled", wanted)

        children = ChildItems(self._records, caller.ref(action_id))
        if parent_run(wanted):
            children.cancel_queued(wanted, caller.name)
        # A child's lane may have gone on, and ended, since it was looked up.
        with suppress(NotFound) if parent_run(wanted) else nullcontext():
            self._ledger.change(children.holder(wanted), decide)

    def backfill(self, caller: Caller, request: "StartBackfill") -> tuple[Action, Survey]:
        found = self._ledger.load(caller.ref(request.id)).action
        survey = self._survey(found, request)
        if request.dry_run:
            return found, survey
        backfill = survey.backfill
        detail = f"{format_time(backfill.start)} to {format_time(backfill.end)}"

        def decide(action: Action, now: datetime) -> Decision:
            if action.incarnation != found.incarnation:
                raise NotFound("action", request.id)
            plan = plans.start_backfill(action, backfill, now)
            record = self._ledger.change_record(caller, request.id, "backfilled", detail)
            return Decision(plan, [record] if plan.action.backfill == backfill else [])

        return self._change(caller, request.id, decide), survey

    def cancel_backfill(self, caller: Caller, action_id: str) -> Action:
        def decide(action: Action, now: datetime) -> Decision:
            if action.backfill is None:
                raise NotFound("backfill", action_id)
            record = self._ledger.change_record(caller, action_id, "cancelled", "the backfill")
            writes = [record] if plans.is_backfilling(action) else []
            return Decision(plans.cancel_backfill(action, caller.name, now), writes)

        return self._change(caller, action_id, decide)

    def _change(
        self, caller: Caller, action_id: str, decide: Decide, dry_run: bool = False
    ) -> Action:
        return self._ledger.change(caller.ref(action_id), decide, dry_run=dry_run).plan.action

    def _recorded(self, caller: Caller, plan: Plan, kind: ChangeKind, detail: str = "") -> Decision:
        return Decision(
            plan, [self._ledger.change_record(caller, plan.action.home.id, kind, detail)]
        )

    def _survey(self, action: Action, request: "StartBackfill") -> Survey:
        now, zone, force = self._records.clock.now(), action.schedule.rule.timezone, request.force
        begins = requested_time("from", str(request.start), now, zone, looking_back=True)
        ends = requested_time("to", str(request.end), now, zone, end_of_day=True, looking_back=True)
        if ends < begins:
            raise Invalid.at("to", "is before `from`")
        if begins > action.reached(now):
            raise Invalid.at("from", "is in the future; a backfill runs past slots")
        span = _past_slots(action, begins, ends, now)
        count = span.timetable.count(span.first, span.last) if span else 0
        if count > MAX_BACKFILL_SLOTS:
            message = f"the range has {count:,} slots; a backfill takes {MAX_BACKFILL_SLOTS:,}"
            raise Invalid.at("to", message, "range_too_large")
        if span and not force and span.first < now - self._ledger.history:
            message = (
                f"is older than the {self._ledger.history.days} days of history, so it is unknown "
                "which slots ran; use force to run them all"
            )
            raise Invalid.at("from", message, "force_required")
        to_run = list(slots_to_run(self._records, action, span, force)) if span else []
        backfill = Backfill(
            id=timed_id(now, self._records.new_token()),
            start=begins,
            end=ends,
            force=force,
            remaining=action.span(to_run[0], to_run[-1]) if to_run else None,
            total=len(to_run),
        )
        return Survey(backfill, count, to_run)


def _past_slots(action: Action, begins: datetime, ends: datetime, now: datetime) -> SlotSpan | None:
    timetable, ends = action.timetable, min(ends, action.reached(now))
    first, last = timetable.first_from(begins), timetable.last_until(ends)
    # A slot still inside its jitter is not past: it is about to run.
    if last is not None and action.next_slot is not None:
        is_undecided = last >= action.next_slot and action.due_at(last) > now
        last = timetable.last_before(last) if is_undecided else last
    return action.span(first, last) if first and last and first <= last else None
