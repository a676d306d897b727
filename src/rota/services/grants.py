from collections.abc import Iterator
from datetime import datetime

from rota.core.errors import Conflict, GrantRefused, Invalid, NotFound
from rota.core.grant import Grant, check_grant
from rota.core.ids import timed_id
from rota.ports.store import Delete, Key, Write
from rota.services import keys
from rota.services.caller import Caller
from rota.services.records import Records
from rota.services.users import Users


def grant_key(user: str, grant_id: str) -> Key:
    return keys.of_user(user, keys.GRANT, grant_id)


class Grants:
    def __init__(self, records: Records, users: Users) -> None:
        self._records = records
        self._users = users

    def create(
        self,
        caller: Caller,
        grant_id: str | None,
        scopes: list[str],
        expires_at: datetime | None,
        description: str,
    ) -> Grant:
        """Create a grant. Asking again for the same one returns it, revoked or not."""
        records, now = self._records, self._records.clock.now()
        if expires_at is not None and expires_at <= now:
            raise Invalid.at("expiresAt", "is in the past")
        grant = Grant(
            id=grant_id or f"g-{timed_id(now, records.new_token())}",
            scopes=scopes,
            description=description,
            expires_at=expires_at,
            created_at=now,
        )
        key = grant_key(caller.user, grant.id)

        def decide() -> tuple[Grant, list[Write]]:
            stored = records.read(key, Grant)
            if stored.value is None:
                return grant, [records.put(key, grant, stored.expect)]
            if (stored.value.scopes, stored.value.expires_at) != (scopes, expires_at):
                raise Conflict(f"grant {grant.id!r} exists, with other terms", code="grant_exists")
            return stored.value, []

        self._users.register(caller.user)
        return records.update(decide)

    def get(self, user: str, grant_id: str) -> Grant:
        grant = self._records.read(grant_key(user, grant_id), Grant).value
        if grant is None:
            raise NotFound("grant", grant_id)
        return grant

    def all(self, user: str, after: str | None = None) -> Iterator[Grant]:
        items = self._records.items(keys.user_partition(user), keys.GRANT, low=after or "")
        return self._records.values(items, Grant)

    def revoke(self, caller: Caller, grant_id: str) -> Grant:
        records, key = self._records, grant_key(caller.user, grant_id)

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
        self.get(user, grant_id)
        self._records.save(Delete(grant_key(user, grant_id)))

    def require(self, user: str, grant_id: str, handler: str, action_id: str) -> None:
        """Raise unless that grant would let that action run now."""
        grant = self._records.read(grant_key(user, grant_id), Grant).value
        if refusal := check_grant(grant_id, grant, handler, action_id, self._records.clock.now()):
            raise GrantRefused(refusal.detail, field="grantId", code=refusal.reason)
