"""What a caller can do with the inside of a run: read, answer, signal, cancel or rerun it."""

from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from datetime import datetime

from rota.contract import runs as verbs
from rota.contract.runs import AnsweredApproval, ApprovalView, CallView, LogPiece, StepView
from rota.contract.verbs import Page
from rota.core.entities.access import masked_name
from rota.core.entities.action import Action, LiveRun
from rota.core.entities.run import Run, WaitingFor
from rota.core.entities.step import Answer, Approval, KeptConfig, Signal, Step, answer_of
from rota.core.errors import Conflict, Invalid, NotFound, OverQuota, refused_at
from rota.core.ids import ActionRef, digest, parent_run, root_run, run_id, timed_id
from rota.core.limits import MAX_UNREAD_SIGNALS
from rota.core.payloads import to_json
from rota.core.plan import controls as plans
from rota.core.plan.planner import Plan, live_rows
from rota.core.values import check_id
from rota.operations.calls import Call, Operations
from rota.operations.children import copy_for_rerun
from rota.operations.history import run_of
from rota.ports.store import Delete, Item
from rota.storage import keys
from rota.storage.actions import lanes_of
from rota.storage.approvals import Links, items_at, linked, place_of, step_of
from rota.storage.children import ChildItems, Lanes
from rota.storage.events import Events
from rota.storage.ledger import Decision
from rota.storage.logs import log_pieces
from rota.storage.steps import ApprovalPointer, RunItems
from rota.timing import format_time


def list_steps(call: Call, request: verbs.ListSteps) -> Page[StepView]:
    after, run = call.place(request), run_of(call, request.action_id, request.run_id)
    steps = RunItems(call.records, call.caller.ref(request.action_id), run.id).in_order(after)
    placed = ((place, StepView.of(path, step, run, call.now())) for place, path, step in steps)
    return call.page(request, placed, is_costly=True)


def list_transcript(call: Call, request: verbs.ListTranscript) -> Page[CallView]:
    after, run = call.place(request), run_of(call, request.action_id, request.run_id)
    steps = RunItems(call.records, call.caller.ref(request.action_id), run.id).in_order()
    calls = CallView.all_of(step for *_, step in steps)
    placed = ((at, each) for each in calls if (at := f"{each.number:09}") > after)
    return call.page(request, placed, is_costly=True)


def list_log(call: Call, request: verbs.ListLog) -> Page[LogPiece]:
    ref, after = call.caller.ref(request.action_id), call.place(request) or request.after or ""
    run = run_of(call, ref.id, request.run_id)
    pieces = log_pieces(call.records, ref, run.id, after)
    page = call.page_by_id(request, (LogPiece(id=name, **piece) for name, piece in pieces))
    # A short log is only in the run's row, as is all that the first release kept.
    if run.log and run.finished_at and not (page.items or after):
        only = LogPiece(id=keys.END, attempt=run.attempts, at=run.finished_at, text=run.log)
        return Page(items=[only], next=None)
    return page


def cancel_run(call: Call, request: verbs.CancelRun) -> Run:
    """One that has ended is left as it is."""
    ref, wanted, by = call.caller.ref(request.action_id), request.run_id, call.caller.name
    if (run := run_of(call, ref.id, wanted)).finished_at:
        return run

    def decide(action: Action, now: datetime) -> Decision:
        plan = plans.cancel_run(action, wanted, by, now)
        if plan.action is action:
            return Decision(plan)
        return Decision(plan, [call.ledger.change_record(call.caller, ref.id, "cancelled", wanted)])

    children = ChildItems(call.records, ref)
    if parent_run(wanted):
        children.cancel_queued(wanted, by)
    # A child's lane may have gone on, and ended, since it was looked up.
    with suppress(NotFound) if parent_run(wanted) else nullcontext():
        call.ledger.change(children.holder(wanted), decide)
    return run_of(call, ref.id, wanted)


def send_signal(call: Call, request: verbs.SendSignal) -> Run:
    """Keep a signal for a run that has not ended. The same key again sends nothing more."""
    with refused_at("name"):
        check_id(request.name)
    records, ref, wanted = call.records, call.caller.ref(request.action_id), request.run_id
    signal = Signal(name=request.name, data=to_json(request.data), at=call.now())
    items = RunItems(records, ref, wanted)
    name = digest(wanted, signal.name, request.idempotency_key or records.new_token())
    run, holder = run_of(call, ref.id, wanted), ChildItems(records, ref).holder(wanted)
    if parent_run(wanted) and holder == ref and not run.finished_at:
        message = f"run {wanted} has not started, and a child takes no signal before that"
        raise Conflict(message, code="run_not_started")

    def decide(action: Action, now: datetime) -> Decision:
        plan = plans.end_wait(action, wanted, WaitingFor(kind="signal", name=signal.name), now)
        if all(row.id != wanted for row in live_rows(plan.action)):
            raise Conflict(f"run {wanted} has ended, and takes no signal", code="run_ended")
        unread = [item for item, _ in items.signals()]
        if len(unread) >= MAX_UNREAD_SIGNALS:
            message = f"run {wanted} has {len(unread)} unread signals, which is the limit"
            raise OverQuota(message, code="too_many_signals")
        ends = [run.ends_by for run in action.active if run.ends_by]
        until = max([now + action.schedule.max_duration, *ends]) + call.ledger.history
        detail = f"{signal.name} to {wanted}"
        record = call.ledger.change_record(call.caller, ref.id, "signalled", detail)
        return Decision(plan, [items.signal_write(signal, unread, until), record])

    kept_until = signal.at + call.ledger.history
    call.ledger.change_once(holder, lambda _: name, {}, kept_until, decide)
    return run_of(call, ref.id, wanted)


def rerun(call: Call, request: verbs.Rerun) -> Run:
    start, fresh = request.from_step, request.fresh
    if fresh and start is not None:
        raise Invalid.at("", "give `from` or `fresh`, not both")
    records, ref, old_id = call.records, call.caller.ref(request.action_id), request.run_id
    old, action = run_of(call, ref.id, old_id), call.ledger.load(ref).action
    if parent_run(old_id):
        message = f"run {old_id} is a child; rerun {root_run(old_id)}, which repeats it"
        raise Conflict(message, code="child_run")
    if old.finished_at is None:
        raise Conflict(f"run {old_id} has not ended; wait, or cancel it", code="run_not_ended")
    Lanes(call.ledger).stop(lanes_of(records, ref, old_id))
    if any(lanes_of(records, ref, old_id)):
        raise Conflict(f"run {old_id} has children that are stopping", code="run_not_ended")
    now, unique = call.now(), records.new_token()
    name = digest(old_id, start, fresh, request.idempotency_key or unique)
    if sent := records.value(keys.of_action(ref, keys.RECEIPT, name), dict):
        return run_of(call, ref.id, sent["run"])
    kept = RunItems(records, ref, old_id).kept()
    run = LiveRun(
        id=run_id(old.slot, timed_id(now, unique)),
        slot=old.slot,
        trigger="manual",
        input=(kept.input if kept else old.input or action.schedule.input) or None,
        events=old.events,
        dry_run=old.dry_run,
        depth=action.depth,
        rerun_of=old_id,
    )
    # Its refusals come before anything is copied.
    plans.trigger(action, run, now)
    config = KeptConfig(
        handler=action.definition.handler,
        config=action.definition.config,
        input=run.input or {},
        max_duration=action.schedule.max_duration,
        step_keys=digest(*ref, run.id),
    )
    if run.events:
        history = call.ledger.history
        Events(records, action, history).keep(run.events, now + config.max_duration + history)
    copy_for_rerun(call.ledger, ref, None if fresh else old, run.id, config, start)

    def decide(action: Action, now: datetime) -> Decision:
        detail = f"{run.id}, to rerun {old_id}"
        record = call.ledger.change_record(call.caller, ref.id, "triggered", detail)
        return Decision(plans.trigger(action, run, now), [record])

    receipt, kept_until = {"run": run.id}, now + call.ledger.history
    stands = call.ledger.change_once(ref, lambda _: name, receipt, kept_until, decide)
    return run_of(call, ref.id, stands["run"])


def list_approvals(call: Call, request: verbs.ListApprovals) -> Page[ApprovalView]:
    records, links = call.records, Links(call.records, call.user, call.public_url)

    def placed(item: Item) -> tuple[str, ApprovalView | None]:
        name = item.key.sort.removeprefix(keys.APPROVAL)
        for place in records.values([item], ApprovalPointer):
            if request.action in (None, place.action) and (asked := _still_open(call, name, place)):
                return name, ApprovalView(**dict(asked), url=links.url(name))
        return name, None

    items = records.items(keys.user_partition(call.user), keys.APPROVAL, low=call.place(request))
    return call.page(request, map(placed, items))


def _still_open(call: Call, name: str, place: ApprovalPointer) -> Approval | None:
    records, user = call.records, call.user
    children = ChildItems(records, ActionRef(user, place.action))
    loaded = call.ledger.find(children.holder(place.run))
    step = items_at(records, user, place).step(place.path).value
    if step and loaded and _is_live(loaded.action, place.run):
        return step.approval if _is_open(step, call.now()) else None
    # An import queues a child again, and it will come back to its question.
    if not records.item(children.queued_key(place.run)):
        # Nothing else looks at a run's questions when it ends, as by a cancel.
        ended = keys.of_user(user, keys.ANSWERED, name)
        put = records.put(ended, place, expires_at=place.expires_at)
        records.save(Delete(keys.of_user(user, keys.APPROVAL, name)), put)
    return None


def approve(call: Call, request: verbs.Approve) -> AnsweredApproval:
    return _shown(call, request, answer(call, request, approved=True))


def reject(call: Call, request: verbs.Reject) -> AnsweredApproval:
    return _shown(call, request, answer(call, request, approved=False))


def _shown(call: Call, request: verbs.Answering, step: Step) -> AnsweredApproval:
    url = Links(call.records, call.user, call.public_url).url(request.id)
    return AnsweredApproval.of(step, url)


def answer(call: Call, given: verbs.Answering, *, approved: bool) -> Step:
    """The answered step. The same answer again changes nothing; the other one is refused."""
    caller, approval_id = call.caller, given.id
    place = place_of(call.records, caller.user, approval_id)
    items, answered = items_at(call.records, caller.user, place), list[Step]()
    result = Answer(approved, note=given.note, by=masked_name(caller.name, caller.user))

    def decide(action: Action, now: datetime) -> Decision:
        stored = items.step(place.path)
        if (step := stored.value) is None or step.approval is None:
            raise NotFound("approval", approval_id)
        if step.finished_at and not step.timed_out:
            if (earlier := answer_of(step)).approved != approved:
                raise _closed(approval_id, f"was {_verdict(earlier.approved)} by {earlier.by}")
            answered.append(step)
            return Decision(Plan(action))
        event = WaitingFor(kind="approval", approval_id=approval_id)
        plan = plans.end_wait(action, place.run, event, now)
        _check_open(step, step.approval, plan.action, now)
        answered.append(replace(step, finished_at=now, result=to_json(asdict(result))))
        detail = f"{_verdict(approved)} {approval_id}: {step.name}"
        writes = [
            *items.writes(place.path, answered[-1], stored.expect, place.expires_at),
            call.ledger.change_record(caller, place.action, "answered", detail),
        ]
        return Decision(plan, writes)

    holder = ChildItems(call.records, caller.ref(place.action)).holder(place.run)
    call.ledger.change(holder, decide)
    return answered[-1]


def approval_at_link(operations: Operations, token: str) -> tuple[str, Approval]:
    """The open approval that a link is for, and its user. It writes nothing."""
    user, approval_id = linked(operations.records, token)
    step = step_of(operations.records, user, approval_id)
    if step is None or step.approval is None:
        raise NotFound("approval", approval_id)
    if step.finished_at and not step.timed_out:
        raise _closed(approval_id, f"was already {_verdict(answer_of(step).approved)}")
    children = ChildItems(operations.records, ActionRef(user, step.approval.action_id))
    loaded = operations.ledger.find(children.holder(step.approval.run_id))
    now = operations.now()
    _check_open(step, step.approval, loaded.action if loaded else None, now)
    return user, step.approval


def _check_open(step: Step, approval: Approval, action: Action | None, now: datetime) -> None:
    if not _is_open(step, now):
        raise _closed(approval.id, f"timed out at {format_time(approval.until)}")
    if not (action and _is_live(action, approval.run_id)):
        raise _closed(approval.id, f"is from run {approval.run_id}, which has ended")


def _is_live(action: Action, run_id: str) -> bool:
    return any(run.id == run_id and not run.stop_requested_at for run in action.active)


def _is_open(step: Step, now: datetime) -> bool:
    return step.approval is not None and step.finished_at is None and now < step.approval.until


def _verdict(approved: bool) -> str:
    return "approved" if approved else "rejected"


def _closed(approval_id: str, why: str) -> Conflict:
    return Conflict(f"approval {approval_id} {why}", code="approval_closed")
