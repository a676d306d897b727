"""Grants: making and revoking them, each action's own, and whether one lets an action run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from rota.core.edits.submission import requested_time
from rota.core.entities.action import Action
from rota.core.entities.grant import Grant, check_grant, narrowest_scope
from rota.core.entities.masking import masked_sentence
from rota.core.errors import Conflict, GrantRefused, Invalid, NotFound
from rota.core.ids import Caller, timed_id
from rota.ports.store import Write
from rota.storage import keys
from rota.storage.actions import deletion
from rota.storage.records import Records
from rota.storage.users import Users

if TYPE_CHECKING:
    from rota.contract.stack import CreateGrant


@dataclass
class Grants:
    records: Records
    users: Users

    def create(self, caller: Caller, request: "CreateGrant") -> tuple[Grant, bool]:
        """The grant, and whether it is new. Asking again returns it, even revoked or expired."""
        records, now = self.records, self.records.clock.now()

        def expiry(asked_at: datetime) -> datetime | None:
            when = request.expires_at
            return None if when is None else requested_time("expiresAt", str(when), asked_at)

        grant = Grant(
            id=request.id or f"g-{timed_id(now, records.new_token())}",
            scopes=list(request.scopes),
            description=request.description or "",
            expires_at=expiry(now),
            created_at=now,
        )
        key = keys.grant(caller.user, grant.id)

        def decide() -> tuple[tuple[Grant, bool], list[Write]]:
            stored = records.read(key, Grant)
            if (old := stored.value) is None:
                if grant.status_at(now) == "expired":
                    raise Invalid.at("expiresAt", "is in the past")
                room = self.users.claim_item_quota(caller, keys.GRANT, grant.id)
                self.users.register(caller.user)
                return (grant, True), [records.put(key, grant, stored.expect), *room]
            # When it is sent again, "in 3 days" means what it meant the first time.
            if (set(old.scopes), old.expires_at) != (set(grant.scopes), expiry(old.created_at)):
                message = f"grant {grant.id!r} exists, with other terms"
                raise Conflict(message, field="id", code="grant_exists")
            return (old, False), []

        return records.update(decide)

    def own_grant(self, action: Action) -> list[Write]:
        """The narrowest grant, to be written with a new action that names none."""
        if action.named_grant:
            return []
        grant = Grant(
            id=action.own_grant_id,
            scopes=[narrowest_scope(action.definition.handler, action.id)],
            description=f"Made with action {action.id}",
            created_at=action.created_at,
        )
        return [self.records.put(keys.grant(action.user, grant.id), grant)]

    def rescoped(self, action: Action, handler: str) -> list[Write]:
        """An action's own grant follows a change of handler, and stays revoked if it was."""
        if handler == action.definition.handler:
            return []
        key = keys.grant(action.user, action.own_grant_id)
        stored = self.records.read(key, Grant)
        if stored.value is None:
            return []
        grant = stored.value.model_copy(update={"scopes": [narrowest_scope(handler, action.id)]})
        return [self.records.put(key, grant, stored.expect)]

    def get(self, user: str, grant_id: str) -> Grant:
        grant = self.records.value(keys.grant(user, grant_id), Grant)
        if grant is None:
            raise NotFound("grant", grant_id)
        return grant

    def all(self, user: str, after: str | None = None) -> Iterator[Grant]:
        items = self.records.items(keys.user_partition(user), keys.GRANT, low=after or "")
        return self.records.values(items, Grant)

    def revoke(self, caller: Caller, grant_id: str) -> Grant:
        records, key = self.records, keys.grant(caller.user, grant_id)

        def decide() -> tuple[Grant, list[Write]]:
            stored = records.read(key, Grant)
            if stored.value is None:
                raise NotFound("grant", grant_id)
            if stored.value.revoked_at is not None:
                return stored.value, []
            revocation = {"revoked_at": records.clock.now(), "revoked_by": caller.name}
            revoked = stored.value.model_copy(update=revocation)
            return revoked, [records.put(key, revoked, stored.expect)]

        return records.update(decide)

    def delete(self, user: str, grant_id: str) -> None:
        item = self.records.item(keys.grant(user, grant_id))
        if item is None:
            raise NotFound("grant", grant_id)
        self.records.save(deletion(item))

    def require(self, user: str, grant_id: str, handler: str, action_id: str) -> None:
        """Raise unless that grant would let that action run now."""
        grant = self.records.value(keys.grant(user, grant_id), Grant)
        if refusal := check_grant(grant_id, grant, handler, action_id, self.records.clock.now()):
            raise GrantRefused(
                masked_sentence(refusal.detail, user), field="grantId", code=refusal.reason
            )
