"""Users: who there is, and their quotas."""

from collections.abc import Iterator, Mapping

from rota.core.entities.quota import Quota
from rota.core.errors import OverQuota
from rota.ports.store import Item, Key, Write
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.quotas import Quotas
from rota.storage.records import Records

_NO_QUOTA = Quota()


class Users:
    def __init__(self, records: Records, stack_quota: Quota) -> None:
        self._records = records
        self._stack_quota = stack_quota

    def register(self, user: str) -> None:
        """List a user before anything of theirs is written, so that export needs no Scan."""
        key = keys.user(user)
        if not self._records.store.get([key]):
            self._records.save(self._records.put(key, user))

    def ids(self, after: str | None = None) -> Iterator[str]:
        low = keys.user(after).sort if after else ""
        return self._records.values(self._records.items(keys.USERS, "", low=low), str)

    def quota_keys(self, user: str, project: str | None) -> list[Key]:
        of_project = [keys.of_user(user, keys.PROJECT, project)] if project else []
        return [keys.user_quota(user), *of_project]

    def quotas_in(self, items: Mapping[Key, Item], user: str, project: str | None) -> Quotas:
        """The quotas among items that were read with `quota_keys`."""
        own, *of_project = (
            self._records.stored(items.get(key), Quota).value
            for key in self.quota_keys(user, project)
        )
        return Quotas(
            own.over(self._stack_quota) if own else self._stack_quota,
            next(filter(None, of_project), _NO_QUOTA),
        )

    def quotas(self, user: str, project: str | None = None) -> Quotas:
        items = self._records.store.get(self.quota_keys(user, project))
        return self.quotas_in(items, user, project)

    def set_quota(self, user: str, quota: Quota, *, keep_others: bool = False) -> Quota:
        """Set the user's own limits, and give those in force: an unset one is the stack's."""
        records, key = self._records, keys.user_quota(user)

        def decide() -> tuple[Quota, list[Write]]:
            stored = records.read(key, Quota)
            given = {name: getattr(quota, name) for name in quota.model_fields_set}
            own = stored.value.model_copy(update=given) if stored.value and keep_others else quota
            return own, [records.put(key, own, stored.expect)]

        self.register(user)
        return records.update(decide).over(self._stack_quota)

    def set_project_quota(self, user: str, project: str, quota: Quota) -> None:
        self.register(user)
        self._records.save(self._records.put(keys.of_user(user, keys.PROJECT, project), quota))

    def claim_place(
        self, user: str, action_id: str, quotas: Quotas, joined: str | None, *, is_new: bool
    ) -> list[Write]:
        """Refuse an action that is new, or joins a project's enabled ones, past either quota.

        The write that this gives makes rivals for the last place count again.
        """
        of_user = quotas.user.max_actions if is_new else None
        of_project = quotas.project.max_actions if joined else None
        if of_user is None and of_project is None:
            return []
        census = self._records.read(keys.census(user), dict)
        # A rival that has just made this same action has not taken its place.
        others = [
            each for each in ActionReader(self._records).entries(user) if each.id != action_id
        ]
        if of_user is not None and len(others) >= of_user:
            raise OverQuota(f"the user's quota of actions is {of_user}, and is used up")
        in_project = sum(each.enabled and each.origin.project == joined for each in others)
        if of_project is not None and in_project >= of_project:
            raise OverQuota(f"project {joined}'s quota of actions is {of_project}, and is used up")
        return [self._records.put(keys.census(user), {}, census.expect)]
