"""Listing the questions that runs have put, and answering them."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime

from rota.core import plan as plans
from rota.core.entities.action import Action
from rota.core.entities.caller import Caller
from rota.core.entities.masking import masked_name
from rota.core.entities.run import WaitingFor
from rota.core.entities.step import Answer, Approval, Step, answer_of
from rota.core.errors import Conflict, NotFound
from rota.core.ids import ActionRef
from rota.core.payloads import to_json
from rota.core.plan import Plan
from rota.ports.store import Delete
from rota.storage import keys
from rota.storage.ledger import Decision, Ledger
from rota.storage.steps import ApprovalPlace, RunItems
from rota.timing import format_time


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
            for place in records.values([item], ApprovalPlace):
                if action_id not in (None, place.action):
                    continue
                loaded = self._ledger.find(ActionRef(user, place.action))
                step = self._run_items(user, place).step(place.path).value
                if step and loaded and _is_live(loaded.action, place.run):
                    approval = step.approval if _is_open(step, records.clock.now()) else None
                else:
                    # Nothing else looks at a run's questions when it ends, as by a cancel.
                    ended = keys.of_user(user, keys.ANSWERED, name)
                    put = records.put(ended, place, expires_at=place.expires_at)
                    records.save(Delete(item.key), put)
            yield name, approval

    def answer(self, caller: Caller, approval_id: str, *, approved: bool, note: str) -> Step:
        """The answered step. The same answer again changes nothing; the other one is refused."""
        place = self._place(caller.user, approval_id)
        items, answered = self._run_items(caller.user, place), list[Step]()
        answer = Answer(approved, note=note, by=masked_name(caller.name, caller.user))

        def decide(action: Action, now: datetime) -> Decision:
            stored = items.step(place.path)
            if (step := stored.value) is None or step.approval is None:
                raise NotFound("approval", approval_id)
            if step.finished_at and not step.timed_out:
                if (earlier := answer_of(step)).approved != approved:
                    raise _closed(approval_id, f"was {_verdict(earlier.approved)} by {earlier.by}")
                answered.append(step)
                return Decision(Plan(action))
            if not _is_open(step, now):
                raise _closed(approval_id, f"timed out at {format_time(step.approval.until)}")
            event = WaitingFor(kind="approval", approval_id=approval_id)
            plan = plans.end_wait(action, place.run, event, now)
            if not _is_live(plan.action, place.run):
                raise _closed(approval_id, f"is from run {place.run}, which has ended")
            answered.append(replace(step, finished_at=now, result=to_json(asdict(answer))))
            detail = f"{_verdict(approved)} {approval_id}: {step.name}"
            writes = [
                *items.writes(place.path, answered[-1], stored.expect, place.expires_at),
                self._ledger.change_record(caller, action.id, "answered", detail),
            ]
            return Decision(plan, writes)

        self._ledger.change(caller.ref(place.action), decide)
        return answered[-1]

    def _place(self, user: str, approval_id: str) -> ApprovalPlace:
        # In this order, one that is answered between the two reads is still found.
        for kind in (keys.APPROVAL, keys.ANSWERED):
            if place := self._records.value(keys.of_user(user, kind, approval_id), ApprovalPlace):
                return place
        raise NotFound("approval", approval_id)

    def _run_items(self, user: str, place: ApprovalPlace) -> RunItems:
        return RunItems(self._records, ActionRef(user, place.action), place.run)


def _is_live(action: Action, run_id: str) -> bool:
    return any(run.id == run_id and not run.stop_requested_at for run in action.active)


def _is_open(step: Step, now: datetime) -> bool:
    return step.approval is not None and step.finished_at is None and now < step.approval.until


def _verdict(approved: bool) -> str:
    return "approved" if approved else "rejected"


def _closed(approval_id: str, why: str) -> Conflict:
    return Conflict(f"approval {approval_id} {why}", code="approval_closed")
