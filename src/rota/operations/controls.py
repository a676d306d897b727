"""Pausing, resuming, triggering and cancelling."""

from collections.abc import Callable
from datetime import datetime, timedelta

from rota.core import plan as plans
from rota.core.edits.times import requested_time
from rota.core.entities.action import Action, LiveRun, Pause
from rota.core.entities.caller import Caller
from rota.core.entities.entry import ChangeKind
from rota.core.errors import Conflict, Invalid
from rota.core.ids import digest, run_id, timed_id
from rota.core.payloads import JsonObject, canonical_json
from rota.core.plan import Plan
from rota.sdk import registry
from rota.storage.ledger import Decide, Decision, Ledger
from rota.timing import format_time

# Long enough for a request to recognise its own commit.
_KEYLESS_TRIGGER_KEPT = timedelta(hours=1)


class Controls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._records = ledger.records

    def pause(
        self,
        caller: Caller,
        action_id: str,
        *,
        reason: str = "",
        start: str | None = None,
        until: str | None = None,
        group: str | None = None,
        dry_run: bool = False,
    ) -> Action:
        """Pause now or from `start`. Bare times are in the schedule's zone."""

        def decide(action: Action, now: datetime) -> Decision:
            zone = action.schedule.rule.timezone
            begins = max(now, requested_time("from", start, now, zone)) if start else now
            ends = requested_time("until", until, now, zone) if until else None
            if ends is not None and ends <= begins:
                raise Invalid.at("until", "should be in the future, and after `from`")
            pause = Pause(start=begins, until=ends, reason=reason, by=caller.name, group=group)
            window = [f"from {format_time(begins)}"] * (begins > now)
            window += [f"until {format_time(ends)}"] if ends else []
            detail = ": ".join(filter(None, (" ".join(window), reason)))
            return self._recorded(caller, plans.pause(action, pause, now), "paused", detail)

        return self._change(caller, action_id, decide, dry_run)

    def resume(
        self,
        caller: Caller,
        action_id: str,
        group: str | None = None,
        reason: str = "",
        *,
        dry_run: bool = False,
    ) -> Action:
        def decide(action: Action, now: datetime) -> Decision:
            plan = plans.resume(action, group, now)
            if plan.action.pauses == action.pauses:
                return Decision(plan)
            return self._recorded(caller, plan, "resumed", reason)

        return self._change(caller, action_id, decide, dry_run)

    def trigger(
        self,
        caller: Caller,
        action_id: str,
        *,
        run_input: JsonObject | None = None,
        key: str | None = None,
        dry_run: bool = False,
        depth: int = 0,
        before_new: Callable[[], None] = lambda: None,
    ) -> str:
        """Queue a run and return its id. The same key again returns the same id."""
        asked_at, unique = self._records.clock.now(), self._records.new_token()
        slot = asked_at.replace(microsecond=0)
        run = LiveRun(
            id=run_id(slot, timed_id(asked_at, unique)),
            slot=slot,
            trigger="manual",
            input=run_input or None,
            dry_run=dry_run,
            depth=depth,
        )
        request = digest(canonical_json([run.input, dry_run]))

        def decide(action: Action, now: datetime) -> Decision:
            if dry_run and not registry.find(action.definition.handler).previews:
                raise Invalid.at(
                    "dryRun", f"the {action.definition.handler} handler has no preview"
                )
            before_new()
            return self._recorded(caller, plans.trigger(action, run, now), "triggered", run.id)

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

        self._change(caller, action_id, decide)

    def _change(
        self, caller: Caller, action_id: str, decide: Decide, dry_run: bool = False
    ) -> Action:
        return self._ledger.change(caller.ref(action_id), decide, dry_run=dry_run).plan.action

    def _recorded(self, caller: Caller, plan: Plan, kind: ChangeKind, detail: str = "") -> Decision:
        return Decision(plan, [self._ledger.change_record(caller, plan.action.id, kind, detail)])
