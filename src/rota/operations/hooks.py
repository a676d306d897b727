"""Taking in what is sent to an action's hook, and giving a hook a new URL."""

import logging
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import islice

from rota.contract.actions import EventView, GetHook, HookView, RotateHook
from rota.core.entities.action import Action
from rota.core.entities.event import Hook, StoredEvent, delivery_id, is_same, verify
from rota.core.entities.run import RunStatus
from rota.core.errors import NotFound, OverQuota, Unavailable
from rota.core.expressions import TooCostly, holds
from rota.core.ids import ActionRef
from rota.core.payloads import clip
from rota.core.plan.planner import Plan
from rota.core.plan.starts import ring
from rota.core.values import SecretRef, check_id, check_user_id
from rota.operations.actions import with_hook_key
from rota.operations.calls import Call, Operations
from rota.operations.history import run_of
from rota.ports.host import SecretMissing
from rota.ports.store import Delete
from rota.storage.events import Events
from rota.storage.ledger import Decision, names

_LONGEST_ID = 200
_EVENTS_SHOWN = 20

log = logging.getLogger("rota")


def receive(
    operations: Operations, token: str, headers: Mapping[str, str], body: bytes
) -> dict[str, str]:
    """What to tell the sender. An event is stored, and sure to be run, before this returns."""
    records = operations.records
    action, hook = _find(operations, token)
    _verify(operations, action, hook, headers, body)
    event = StoredEvent.of(records.new_token()[-8:], headers, body, operations.now())
    content = event.event().body
    match hook.verify, content:
        case "slack", {"type": "url_verification", "challenge": str(challenge)}:
            return {"challenge": challenge}
    delivery = delivery_id(hook.verify, headers, content)
    event = replace(
        event,
        delivery_id=delivery and clip(delivery, _LONGEST_ID),
        is_filtered=not _is_wanted(hook, content),
    )
    try:
        made = _events(operations, action).add(event, delivery or records.new_token())
    except OverQuota:
        # The look that this asks for mends a count that is too high.
        _ring(operations, action)
        raise
    try:
        # A repeat rings too, as its first delivery may have been cut short.
        _ring(operations, action, only_check=event.is_filtered)
    except NotFound:
        # If its user is gone too, nothing could find these again.
        records.save(*map(Delete, made))
        raise _no_hook() from None
    status = "filtered" if event.is_filtered else "accepted"
    return {"status": status if made else "repeated"}


def get_hook(call: Call, request: GetHook) -> HookView:
    action = call.ledger.load(call.caller.ref(request.id)).action
    if (url := action.hook_url(call.public_url)) is None:
        raise NotFound("hook", action.id, "the action has no `hook`")

    @cache
    def status_of(run_id: str) -> RunStatus | None:
        with suppress(NotFound):
            return run_of(call, action.id, run_id).status
        return None

    events = [
        EventView(
            id=each.delivery_id or each.id,
            key=each.id,
            received_at=each.received_at,
            bytes=each.size,
            status="filtered" if each.is_filtered else "taken" if each.run_id else "waiting",
            run_id=each.run_id,
            run_status=status_of(each.run_id) if each.run_id else None,
        )
        for each in islice(_events(call, action).latest(), _EVENTS_SHOWN)
    ]
    return HookView(hook_url=url, events=events)


def rotate_hook(call: Call, request: RotateHook) -> HookView:
    def decide(action: Action, now: datetime) -> Decision:
        if action.definition.hook is None:
            return Decision(Plan(action))
        rotated = with_hook_key(replace(action, hook_key=None), call.records.new_token)
        record = call.ledger.change_record(call.caller, action.id, "edited", "hookUrl")
        return Decision(Plan(rotated), [record])

    call.ledger.change(call.caller.ref(request.id), decide)
    return get_hook(call, GetHook(request.id))


def _events(operations: Operations, action: Action) -> Events:
    return Events(operations.records, action, operations.ledger.history)


def _find(operations: Operations, token: str) -> tuple[Action, Hook]:
    with suppress(ValueError):
        name = urlsafe_b64decode(token.partition(".")[0] + "==").decode()
        action_id, _, user = name.partition(" ")
        loaded = operations.ledger.find(ActionRef(check_user_id(user), check_id(action_id)))
        if loaded and is_same(token, loaded.action.hook_token or ""):
            assert loaded.action.definition.hook is not None
            return loaded.action, loaded.action.definition.hook
    raise _no_hook()


def _verify(
    operations: Operations, action: Action, hook: Hook, headers: Mapping[str, str], body: bytes
) -> None:
    if (secret := hook.secret) is None:
        return
    try:
        if isinstance(secret, SecretRef):
            secret = operations.secrets().of_hook(action.user, secret.secret)
        verify(hook.verify, secret, headers, body, operations.now())
    except (SecretMissing, ValueError) as error:
        log.error("a hook's secret is unusable", extra={**names(action), "error": str(error)})
        raise Unavailable("the hook's secret is not set, or is not of its scheme") from None


def _ring(operations: Operations, found: Action, *, only_check: bool = False) -> None:
    def decide(action: Action, now: datetime) -> Decision:
        if action.incarnation != found.incarnation:
            raise _no_hook()
        return Decision(Plan(action) if only_check else ring(action, now))

    operations.ledger.change(found.ref, decide)


def _is_wanted(hook: Hook, content: object) -> bool:
    with suppress(TooCostly):
        return hook.only_if is None or holds(hook.only_if, content)
    return True


def _no_hook() -> NotFound:
    return NotFound("hook", "at this URL")
