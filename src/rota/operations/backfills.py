"""Running the past slots of a range that have no successful run."""

from dataclasses import dataclass
from datetime import datetime

from rota.core import plan as plans
from rota.core.edits.times import requested_time
from rota.core.entities.action import Action, Backfill, Span
from rota.core.entities.caller import Caller
from rota.core.errors import Invalid, NotFound
from rota.core.ids import timed_id
from rota.core.limits import MAX_BACKFILL_SLOTS
from rota.storage.backfills import slots_to_run
from rota.storage.ledger import Decision, Ledger
from rota.timing import format_time


@dataclass(frozen=True)
class Survey:
    """A backfill that could be started, and what it would do."""

    backfill: Backfill
    slots_in_range: int
    to_run: list[datetime]


class Backfills:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._records = ledger.records

    def preview(self, caller: Caller, action_id: str, start: str, end: str, force: bool) -> Survey:
        action = self._ledger.load(caller.ref(action_id)).action
        return self._survey(action, start, end, force)

    def start(
        self, caller: Caller, action_id: str, start: str, end: str, force: bool
    ) -> tuple[Action, Survey]:
        loaded = self._ledger.load(caller.ref(action_id))
        survey = self._survey(loaded.action, start, end, force)
        backfill = survey.backfill
        detail = f"{format_time(backfill.start)} to {format_time(backfill.end)}"

        def decide(action: Action, now: datetime) -> Decision:
            if action.incarnation != loaded.action.incarnation:
                raise NotFound("action", action_id)
            plan = plans.start_backfill(action, backfill, now)
            record = self._ledger.change_record(caller, action_id, "backfilled", detail)
            return Decision(plan, [record] if plan.action.backfill == backfill else [])

        return self._ledger.change(caller.ref(action_id), decide).plan.action, survey

    def cancel(self, caller: Caller, action_id: str) -> Action:
        def decide(action: Action, now: datetime) -> Decision:
            if action.backfill is None:
                raise NotFound("backfill", action_id)
            record = self._ledger.change_record(caller, action_id, "cancelled", "the backfill")
            writes = [record] if plans.is_backfilling(action) else []
            return Decision(plans.cancel_backfill(action, caller.name, now), writes)

        return self._ledger.change(caller.ref(action_id), decide).plan.action

    def _survey(self, action: Action, start: str, end: str, force: bool) -> Survey:
        now, zone = self._records.clock.now(), action.schedule.rule.timezone
        begins = requested_time("from", start, now, zone, looking_back=True)
        ends = requested_time("to", end, now, zone, end_of_day=True, looking_back=True)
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


def _past_slots(action: Action, begins: datetime, ends: datetime, now: datetime) -> Span | None:
    timetable, ends = action.timetable, min(ends, action.reached(now))
    first, last = timetable.first_from(begins), timetable.last_until(ends)
    # A slot still inside its jitter is not past: it is about to run.
    if last is not None and action.next_slot is not None:
        is_undecided = last >= action.next_slot and action.due_at(last) > now
        last = timetable.last_before(last) if is_undecided else last
    return action.span(first, last) if first and last and first <= last else None
