"""The verbs of an action: defining and reading it, pausing, triggering and backfilling."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rota.contract import actions as verbs
from rota.contract.actions import ActionPage, ActionView, BackfillView
from rota.contract.verbs import Deleted
from rota.core.entities.access import Refusal
from rota.core.entities.action import Action, Backfill, Pause, SlotSpan
from rota.core.errors import Invalid, NotFound, Unreadable
from rota.core.ids import timed_id
from rota.core.limits import MAX_BACKFILL_SLOTS
from rota.core.plan import controls as plans
from rota.core.submission import requested_time, without_echoes
from rota.core.summaries import Preview, preview
from rota.operations.calls import Call
from rota.operations.history import run_of
from rota.storage.actions import slots_to_run
from rota.storage.ledger import Decide, Decision
from rota.timing import format_time


def create_action(call: Call, request: verbs.CreateAction) -> ActionView:
    action, is_new = call.actions.submit(call.caller, request.body, dry_run=request.dry_run)
    call.status = 201 if is_new else 200
    return _view(call, action, warnings=call.actions.warnings(action))


def list_actions(call: Call, request: verbs.ListActions) -> ActionPage:
    entries = filter(request.matches, call.reader.entries(call.user, call.place(request)))
    unreadable = []

    def placed() -> Iterator[tuple[str, ActionView | None]]:
        for action, refusal in call.reader.with_refusals(call.user, entries):
            if isinstance(action, Unreadable):
                name = action.field or ""
                unreadable.append(verbs.UnreadableAction(id=name, message=action.message))
                yield name, None
            else:
                yield action.id, _view(call, action, refusal)

    found = call.page(request, placed())
    return ActionPage(items=found.items, next=found.next, unreadable=unreadable)


def get_action(call: Call, request: verbs.GetAction) -> ActionView:
    action = _load(call, request.id)
    return _view(call, action, *call.reader.refusals([action]))


def patch_action(call: Call, request: verbs.PatchAction) -> ActionView:
    get = verbs.GetAction(request.id)
    patch = without_echoes(request.body, lambda: get_action(call, get).written())
    action = call.actions.patch(call.caller, request.id, patch, dry_run=request.dry_run)
    return _view(call, action, warnings=call.actions.warnings(action))


def delete_action(call: Call, request: verbs.DeleteAction) -> Deleted:
    call.actions.delete(call.caller, request.id)
    return Deleted(id=request.id)


def preview_schedule(call: Call, request: verbs.PreviewSchedule) -> Preview:
    written = request.schedule if isinstance(request.schedule, dict) else str(request.schedule)
    return preview(written, request.timezone, str(request.after or ""), request.count, call.now())


def pause(call: Call, request: verbs.PauseAction) -> ActionView:
    """Bare times are in the schedule's zone."""
    start, until, reason = request.start, request.until, request.reason

    def decide(action: Action, now: datetime) -> Decision:
        zone = action.schedule.rule.timezone
        begins = max(now, requested_time("from", str(start), now, zone)) if start else now
        ends = requested_time("until", str(until), now, zone) if until else None
        if ends is not None and ends <= begins:
            raise Invalid.at("until", "should be in the future, and after `from`")
        new = Pause(
            start=begins, until=ends, reason=reason, by=call.caller.name, group=request.group
        )
        window = [f"from {format_time(begins)}"] * (begins > now)
        window += [f"until {format_time(ends)}"] if ends else []
        detail = ": ".join(filter(None, (" ".join(window), reason)))
        record = call.ledger.change_record(call.caller, action.id, "paused", detail)
        return Decision(plans.pause(action, new, now), [record])

    return _view(call, _change(call, request.id, decide, request.dry_run))


def resume(call: Call, request: verbs.ResumeAction) -> ActionView:
    def decide(action: Action, now: datetime) -> Decision:
        plan = plans.resume(action, request.group, now)
        if plan.action.pauses == action.pauses:
            return Decision(plan)
        record = call.ledger.change_record(call.caller, action.id, "resumed", request.reason)
        return Decision(plan, [record])

    return _view(call, _change(call, request.id, decide, request.dry_run))


def trigger(call: Call, request: verbs.TriggerAction) -> verbs.Triggered:
    run_id = call.actions.trigger(
        call.caller,
        request.id,
        run_input=dict(request.input or {}),
        events=request.events or (),
        key=request.idempotency_key,
        dry_run=request.dry_run,
    )
    return verbs.Triggered(**dict(run_of(call, request.id, run_id)), run_id=run_id)


def start_backfill(call: Call, request: verbs.StartBackfill) -> verbs.BackfillReply:
    found, now = _load(call, request.id), call.now()
    zone, force = found.schedule.rule.timezone, request.force
    begins = requested_time("from", str(request.start), now, zone, looking_back=True)
    ends = requested_time("to", str(request.end), now, zone, end_of_day=True, looking_back=True)
    span = _past_slots(found, begins, ends, now)
    count = span.timetable.count(span.first, span.last) if span else 0
    if count > MAX_BACKFILL_SLOTS:
        message = f"the range has {count:,} slots; a backfill takes {MAX_BACKFILL_SLOTS:,}"
        raise Invalid.at("to", message, "range_too_large")
    if span and not force and span.first < now - call.ledger.history:
        message = (
            f"is older than the {call.ledger.history.days} days of history, so it is unknown "
            "which slots ran; use force to run them all"
        )
        raise Invalid.at("from", message, "force_required")
    to_run = list(slots_to_run(call.records, found, span, force)) if span else []
    backfill = Backfill(
        id=timed_id(now, call.records.new_token()),
        start=begins,
        end=ends,
        force=force,
        remaining=found.span(to_run[0], to_run[-1]) if to_run else None,
        total=len(to_run),
    )

    def decide(action: Action, now: datetime) -> Decision:
        if action.incarnation != found.incarnation:
            raise NotFound("action", request.id)
        plan = plans.start_backfill(action, backfill, now)
        detail = f"{format_time(begins)} to {format_time(ends)}"
        record = call.ledger.change_record(call.caller, request.id, "backfilled", detail)
        return Decision(plan, [record] if plan.action.backfill == backfill else [])

    if request.dry_run:
        call.status, view = 200, BackfillView.of(backfill, is_running=False)
    else:
        view = BackfillView.latest(_change(call, request.id, decide))
    return verbs.BackfillReply(
        **dict(view),
        dry_run=request.dry_run,
        slots_in_range=count,
        slots=to_run[: verbs.MAX_PREVIEWED_SLOTS],
    )


def _past_slots(action: Action, begins: datetime, ends: datetime, now: datetime) -> SlotSpan | None:
    if ends < begins:
        raise Invalid.at("to", "is before `from`")
    if begins > action.reached(now):
        raise Invalid.at("from", "is in the future; a backfill runs past slots")
    timetable, ends = action.timetable, min(ends, action.reached(now))
    first, last = timetable.first_from(begins), timetable.last_until(ends)
    # A slot still inside its jitter is not past: it is about to run.
    if last is not None and action.next_slot is not None:
        is_undecided = last >= action.next_slot and action.due_at(last) > now
        last = timetable.last_before(last) if is_undecided else last
    return action.span(first, last) if first and last and first <= last else None


def get_backfill(call: Call, request: verbs.GetBackfill) -> BackfillView:
    return BackfillView.latest(_load(call, request.id))


def cancel_backfill(call: Call, request: verbs.CancelBackfill) -> BackfillView:
    def decide(action: Action, now: datetime) -> Decision:
        if action.backfill is None:
            raise NotFound("backfill", request.id)
        record = call.ledger.change_record(call.caller, request.id, "cancelled", "the backfill")
        writes = [record] if plans.is_backfilling(action) else []
        return Decision(plans.cancel_backfill(action, call.caller.name, now), writes)

    return BackfillView.latest(_change(call, request.id, decide))


def _load(call: Call, action_id: str) -> Action:
    return call.ledger.load(call.caller.ref(action_id)).action


def _change(call: Call, action_id: str, decide: Decide, dry_run: bool = False) -> Action:
    return call.ledger.change(call.caller.ref(action_id), decide, dry_run=dry_run).plan.action


def _view(
    call: Call, action: Action, refusal: Refusal | None = None, *, warnings: Sequence[str] = ()
) -> ActionView:
    return ActionView.of(action, call.now(), call.public_url, refusal, warnings=warnings)
