"""Users: their limits and secrets, and deleting one, or an agent, with all of their data."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain

from rota.contract import stack as verbs
from rota.contract.agents import DeleteAgent
from rota.contract.stack import SecretView, UserView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.action import Action
from rota.core.entities.budget import Quota
from rota.core.entities.run import FAILURES, Run
from rota.core.errors import Conflict, Invalid, NotFound, OverQuota
from rota.core.ids import ActionRef
from rota.core.limits import KB, REQUEST_BUDGET
from rota.core.values import SecretRef
from rota.operations.calls import Call
from rota.operations.pools import leave_pools
from rota.ports.store import Delete, Item
from rota.storage import keys
from rota.storage.actions import action_of, deletion, users_lanes
from rota.storage.children import Lanes
from rota.storage.ledger import failure_key, teardowns_of
from rota.storage.records import batches

# What Parameter Store's free tier holds in one parameter.
MAX_SECRET_BYTES = 4 * KB
# That tier has 10,000 parameters for a whole account, which no one user may use up.
MAX_SECRETS = 100

# A worker notices within this that its action is gone, and kills the handler.
_HANDLERS_END = timedelta(seconds=3)
# A teardown that is this late has no worker coming for it.
_UNATTENDED = timedelta(seconds=20)
# The items of a user's own partition through which the other partitions are found.
_LISTINGS = (keys.ENTRY, keys.AGENT, keys.FORMER_AGENT)


def list_users(call: Call, request: verbs.ListUsers) -> Page[UserView]:
    users = call.users.ids(call.place(request))
    return call.page_by_id(request, (UserView(id=user) for user in users))


def own_limits(call: Call, request: verbs.GetOwnLimits) -> Quota:
    return call.users.limits(call.user, has_token=not call.caller.is_operator)


def get_limits(call: Call, request: verbs.GetLimits) -> Quota:
    return call.users.limits(request.user)


def set_limits(call: Call, request: verbs.SetLimits) -> Quota:
    return _limit(call, request.user, request.body, keep_others=False)


def patch_limits(call: Call, request: verbs.PatchLimits) -> Quota:
    return _limit(call, request.user, request.body, keep_others=True)


def _limit(call: Call, user: str, quota: Quota, *, keep_others: bool) -> Quota:
    """Set a user's limits, and start the runs that they make room for."""
    in_force = call.users.set_quota(user, quota, keep_others=keep_others)
    call.admission.admit(user=user)
    return in_force


def put_secret(call: Call, request: verbs.PutSecret) -> SecretView:
    """No refusal repeats the value."""
    name, value = request.name, request.value
    if not _is_name(name):
        rule = "up to 100 letters and digits, in words joined by one of _ . -, such as openai-key"
        raise Invalid.at("name", f"should be {rule}")
    if not value.strip():
        raise Invalid.at("value", "is empty")
    if len(value.encode()) > MAX_SECRET_BYTES:
        raise Invalid.at("value", f"is over the limit of {MAX_SECRET_BYTES:,} bytes")
    names = call.secrets().names(call.user)
    if name not in names and len(names) >= MAX_SECRETS:
        raise OverQuota(f"a user may have {MAX_SECRETS} secrets; delete one first")
    call.users.register(call.user)
    call.secrets().put(call.user, name, value)
    return SecretView(name=name)


def list_secrets(call: Call, request: verbs.ListSecrets) -> Page[SecretView]:
    after, names = call.place(request), call.secrets().names(call.user)
    return call.page(request, ((name, SecretView(name=name)) for name in names if name > after))


def delete_secret(call: Call, request: verbs.DeleteSecret) -> Deleted:
    if not (_is_name(request.name) and call.secrets().delete(call.user, request.name)):
        raise NotFound("secret", request.name[:200])
    return Deleted(id=request.name)


def _is_name(name: str) -> bool:
    try:
        return SecretRef.read({"secret": name}).secret == name
    except Invalid:
        return False


def delete_agent(call: Call, request: DeleteAgent) -> Deleted:
    records, user, stop_at = call.records, call.user, call.now() + REQUEST_BUDGET
    partition = keys.agent_partition(user, request.id)
    if item := records.item(keys.agent(user, request.id)):
        # This leaves a mark by which its data can still be found.
        former = keys.of_user(user, keys.FORMER_AGENT, request.id)
        records.save(deletion(item), records.put(former, {}))
    elif not any(records.items(partition, "")):
        raise NotFound("agent", request.id)
    is_done = _delete_items(call, records.items(partition, ""), stop_at)
    call.status = 200 if is_done else 202
    return Deleted(id=request.id, deleted=is_done)


def delete_user(call: Call, request: verbs.DeleteUser) -> Deleted:
    as_user = replace(call, caller=replace(call.caller, user=request.user))
    is_done = _delete_all(as_user, call.now() + REQUEST_BUDGET)
    call.status = 200 if is_done else 202
    return Deleted(id=request.user, deleted=is_done)


def _delete_all(call: Call, stop_at: datetime) -> bool:
    """Whether it finished, as its parts say too. If it did not, calling it again goes on."""
    records, user = call.records, call.user
    if not records.item(keys.user(user)):
        # An operator may have made secrets for them by hand.
        if _delete_secrets(call):
            return True
        raise NotFound("user", user)
    if not (_delete_actions(call, stop_at) and _await_teardowns(call, stop_at)):
        return False
    own = keys.user_partition(user)
    for kind in _LISTINGS:
        for listing in records.items(own, kind):
            listed = records.items(_listed_by(user, kind, listing), "")
            if not all(_delete_items(call, items, stop_at) for items in (listed, [listing])):
                return False
    rest = (item for item in records.items(own, "") if not item.key.sort.startswith(_LISTINGS))
    # What the user has made in the meantime is still listed, for the next step to find.
    if not _delete_items(call, rest, stop_at) or any(records.items(own, "")):
        return False
    _delete_secrets(call)
    leave_pools(call)
    records.save(Delete(keys.user(user)))
    records.store.scrub()
    return True


def _delete_secrets(call: Call) -> int:
    return call.secrets().delete(call.user, *call.secrets().names(call.user))


def _delete_actions(call: Call, stop_at: datetime) -> bool:
    entries = list(call.reader.entries(call.user))
    # What a handler wrote after the user was gone could never be found again.
    was_running = call.actions.has_deleted_within(call.user, _HANDLERS_END) or any(
        action.active for action in call.reader.readable_actions(call.user, entries)
    )
    for entry in entries:
        if call.now() > stop_at:
            return False
        with suppress(NotFound):
            call.actions.delete(call.caller, entry.id)
    if was_running:
        call.records.clock.sleep(_HANDLERS_END.total_seconds())
    return True


def _await_teardowns(call: Call, stop_at: datetime) -> bool:
    """They need the user's steps and secrets, to stop what the deleted runs had started."""
    while left := _still_at_work(call):
        if left.wake_at and call.now() - left.wake_at > _UNATTENDED:
            raise Conflict(
                f"action {left.home.id!r} is deleted, but no worker has yet stopped what "
                "its run started; on one machine, run `rota tick`; then delete the user again",
                code="still_stopping",
            )
        if call.now() > stop_at:
            return False
        call.records.clock.sleep(1)
    return True


def _still_at_work(call: Call) -> Action | None:
    """A teardown, or a lane whose child has yet to stop."""
    records, user = call.records, call.user
    Lanes(call.ledger).stop(users_lanes(records, user))
    items = filter(None, (records.item(keys.action(ref)) for ref in users_lanes(records, user)))
    return next(chain(map(action_of, items), teardowns_of(records, user)), None)


def _delete_items(call: Call, items: Iterable[Item], stop_at: datetime) -> bool:
    records, user = call.records, call.user
    for batch in batches(items):
        if call.now() > stop_at:
            return False
        rows = records.values((each for each in batch if each.key.sort.startswith(keys.RUN)), Run)
        records.save(*(Delete(failure_key(user, row)) for row in rows if row.status in FAILURES))
        records.save(*map(deletion, batch))
    return True


def _listed_by(user: str, kind: str, listing: Item) -> str:
    name = listing.key.sort.removeprefix(kind)
    if kind == keys.ENTRY:
        return keys.action_partition(ActionRef(user, name))
    return keys.agent_partition(user, name)
