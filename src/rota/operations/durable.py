"""What a caller can do with the inside of a run: read it, answer it, signal it and rerun it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING

from rota.core import plan as plans
from rota.core.entities.action import Action, LiveRun
from rota.core.entities.grant import Grant, check_grant
from rota.core.entities.masking import masked_name
from rota.core.entities.run import Run, WaitingFor
from rota.core.entities.step import Answer, Approval, KeptConfig, Signal, Step, answer_of
from rota.core.errors import Conflict, Invalid, NotFound, OverQuota, refused_at
from rota.core.ids import ActionRef, Caller, digest, parent_run, root_run, run_id, timed_id
from rota.core.limits import MAX_UNREAD_SIGNALS
from rota.core.payloads import JsonObject, to_json
from rota.core.plan import Plan
from rota.core.plan.controls import steps_to_keep
from rota.core.values import check_id
from rota.operations.history import History
from rota.ports.store import Delete
from rota.storage import keys
from rota.storage.actions import ActionReader, lanes_of
from rota.storage.approvals import items_at, linked, place_of, step_of
from rota.storage.children import ChildItems, Lanes
from rota.storage.events import Events
from rota.storage.ledger import Decision, Ledger
from rota.storage.logs import log_pieces
from rota.storage.memory import pin_for_rerun
from rota.storage.steps import ApprovalPointer, RunItems
from rota.timing import format_time

if TYPE_CHECKING:
    from rota.contract.runs import Answering, Rerun, SendSignal


class DurableRuns:
    def __init__(self, ledger: Ledger, history: History) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._history = history

    def steps(self, ref: ActionRef, wanted: str, after: str) -> Iterator[tuple[str, str, Step]]:
        return RunItems(self._records, ref, wanted).in_order(after)

    def log(self, ref: ActionRef, wanted: str, after: str) -> Iterator[tuple[str, JsonObject]]:
        run, is_empty = self._history.run(ref, wanted), True
        for piece in log_pieces(self._records, ref, wanted, after):
            is_empty = False
            yield piece
        # A short log is only in the run's row, as is all that the first release kept.
        if is_empty and run.log and not after:
            yield keys.END, {"attempt": run.attempts, "at": run.finished_at, "text": run.log}

    def signal(self, caller: Caller, request: "SendSignal") -> None:
        """Keep a signal for a run that has not ended. The same key again sends nothing more."""
        with refused_at("name"):
            check_id(request.name)
        records, ref, wanted = self._records, caller.ref(request.action_id), request.run_id
        signal = Signal(name=request.name, data=to_json(request.data), at=records.clock.now())
        items = RunItems(records, ref, wanted)
        name = digest(wanted, signal.name, request.idempotency_key or records.new_token())
        run, holder = self._history.run(ref, wanted), ChildItems(records, ref).holder(wanted)
        if parent_run(wanted) and holder == ref and not run.finished_at:
            message = f"run {wanted} has not started, and a child takes no signal before that"
            raise Conflict(message, code="run_not_started")

        def decide(action: Action, now: datetime) -> Decision:
            plan = plans.end_wait(action, wanted, WaitingFor(kind="signal", name=signal.name), now)
            if all(row.id != wanted for row in plans.live_rows(plan.action)):
                raise Conflict(f"run {wanted} has ended, and takes no signal", code="run_ended")
            unread = [item for item, _ in items.signals()]
            if len(unread) >= MAX_UNREAD_SIGNALS:
                message = f"run {wanted} has {len(unread)} unread signals, which is the limit"
                raise OverQuota(message, code="too_many_signals")
            ends = [run.ends_by for run in action.active if run.ends_by]
            until = max([now + action.schedule.max_duration, *ends]) + self._ledger.history
            detail = f"{signal.name} to {wanted}"
            record = self._ledger.change_record(caller, ref.id, "signalled", detail)
            return Decision(plan, [items.signal_write(signal, unread, until), record])

        kept_until = signal.at + self._ledger.history
        self._ledger.change_once(holder, lambda _: name, {}, kept_until, decide)

    def rerun(self, caller: Caller, request: "Rerun") -> str:
        """Queue a run with an ended one's slot, input and saved steps; return its id."""
        start, fresh = request.from_step, request.fresh
        if fresh and start is not None:
            raise Invalid.at("", "give `from` or `fresh`, not both")
        records, ref, old_id = self._records, caller.ref(request.action_id), request.run_id
        old, action = self._history.run(ref, old_id), self._ledger.load(ref).action
        if parent_run(old_id):
            message = f"run {old_id} is a child; rerun {root_run(old_id)}, which repeats it"
            raise Conflict(message, code="child_run")
        if old.finished_at is None:
            raise Conflict(f"run {old_id} has not ended; wait, or cancel it", code="run_not_ended")
        Lanes(self._ledger).stop(lanes_of(records, ref, old_id))
        if any(lanes_of(records, ref, old_id)):
            raise Conflict(f"run {old_id} has children that are stopping", code="run_not_ended")
        now, unique = records.clock.now(), records.new_token()
        name = digest(old_id, start, fresh, request.idempotency_key or unique)
        if sent := records.value(keys.of_action(ref, keys.RECEIPT, name), dict):
            return str(sent["run"])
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
            history = self._ledger.history
            Events(records, action, history).keep(run.events, now + config.max_duration + history)
        copy_for_rerun(self._ledger, ref, None if fresh else old, run.id, config, start)

        def decide(action: Action, now: datetime) -> Decision:
            detail = f"{run.id}, to rerun {old_id}"
            record = self._ledger.change_record(caller, ref.id, "triggered", detail)
            return Decision(plans.trigger(action, run, now), [record])

        receipt, kept_until = {"run": run.id}, now + self._ledger.history
        stands = self._ledger.change_once(ref, lambda _: name, receipt, kept_until, decide)
        return str(stands["run"])

    def refuse_waiting(self, user: str, grant_id: str, grant: Grant | None) -> None:
        """End the runs that wait under a grant that has gone, which might else wait for months."""
        reader = ActionReader(self._records)

        def decide(action: Action, now: datetime) -> Decision:
            refusal = check_grant(grant_id, grant, action.definition.handler, action.id, now)
            if refusal is None or action.grant_id != grant_id:
                return Decision(Plan(action))
            return Decision(plans.refuse_waiting(action, refusal, now))

        own = grant_id if grant_id.startswith("g-") else None
        entries = (each for each in reader.entries(user) if (each.named_grant or own) == grant_id)
        for action in reader.readable_actions(user, entries):
            if action.grant_id == grant_id and any(run.has_suspended for run in action.active):
                with suppress(NotFound):
                    self._ledger.change(action.ref, decide)


def copy_for_rerun(
    ledger: Ledger,
    ref: ActionRef,
    old: Run | None,
    new_id: str,
    config: KeptConfig,
    start: str | None = None,
) -> None:
    """Give a run that is yet to be queued its config, and what the old one saved before `start`."""
    records, steps, signals = ledger.records, {}, []
    until = (now := records.clock.now()) + config.max_duration + ledger.history
    if old:
        kept = (source := RunItems(records, ref, old.id)).kept()
        saved = {path: step for path, step, _ in source.steps()}
        steps = steps_to_keep(
            saved, start, kept.failed_step if kept else None, old.finished_at or now
        )
        signals = [signal for _, signal in source.signals()]
        if not start:
            config = replace(config, step_keys=kept.step_keys if kept else digest(*ref, old.id))
        pin_for_rerun(records, ref, old.id, new_id, until)
    RunItems(records, ref, new_id).begin_with(config, steps, signals, until)


class Approvals:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._records = ledger.records

    def open(
        self, user: str, action_id: str | None, after: str | None
    ) -> Iterator[tuple[str, Approval | None]]:
        """Oldest first, by id; with None for one that is not the action's, or no longer open."""
        records = self._records
        for item in records.items(keys.user_partition(user), keys.APPROVAL, low=after or ""):
            name, approval = item.key.sort.removeprefix(keys.APPROVAL), None
            for place in records.values([item], ApprovalPointer):
                if action_id not in (None, place.action):
                    continue
                children = ChildItems(records, ActionRef(user, place.action))
                loaded = self._ledger.find(children.holder(place.run))
                step = items_at(records, user, place).step(place.path).value
                if step and loaded and _is_live(loaded.action, place.run):
                    approval = step.approval if _is_open(step, records.clock.now()) else None
                # An import queues a child again, and it will come back to its question.
                elif not records.item(children.queued_key(place.run)):
                    # Nothing else looks at a run's questions when it ends, as by a cancel.
                    ended = keys.of_user(user, keys.ANSWERED, name)
                    put = records.put(ended, place, expires_at=place.expires_at)
                    records.save(Delete(item.key), put)
            yield name, approval

    def answer(self, caller: Caller, request: "Answering") -> Step:
        """The answered step. The same answer again changes nothing; the other one is refused."""
        approval_id, approved = request.id, request.approves
        place = place_of(self._records, caller.user, approval_id)
        items, answered = items_at(self._records, caller.user, place), list[Step]()
        answer = Answer(approved, note=request.note, by=masked_name(caller.name, caller.user))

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
            answered.append(replace(step, finished_at=now, result=to_json(asdict(answer))))
            detail = f"{_verdict(approved)} {approval_id}: {step.name}"
            writes = [
                *items.writes(place.path, answered[-1], stored.expect, place.expires_at),
                self._ledger.change_record(caller, place.action, "answered", detail),
            ]
            return Decision(plan, writes)

        holder = ChildItems(self._records, caller.ref(place.action)).holder(place.run)
        self._ledger.change(holder, decide)
        return answered[-1]

    def at_link(self, token: str) -> tuple[str, Approval]:
        """The open approval that a link is for, and its user. It writes nothing."""
        user, approval_id = linked(self._records, token)
        step = step_of(self._records, user, approval_id)
        if step is None or step.approval is None:
            raise NotFound("approval", approval_id)
        if step.finished_at and not step.timed_out:
            raise _closed(approval_id, f"was already {_verdict(answer_of(step).approved)}")
        children = ChildItems(self._records, ActionRef(user, step.approval.action_id))
        loaded = self._ledger.find(children.holder(step.approval.run_id))
        now = self._records.clock.now()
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
