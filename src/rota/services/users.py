"""Users: who there is, and their quotas."""

from collections.abc import Iterator, Mapping

from rota.core.errors import OverQuota
from rota.core.quota import Quota
from rota.ports.store import Item, Key, Write
from rota.services import keys
from rota.services.directory import Directory
from rota.services.records import Records
from rota.services.tallies import Quotas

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

    def set_quota(self, user: str, quota: Quota) -> Quota:
        """Replace the user's own limits. Those left unset fall back to the stack's."""
        self.register(user)
        self._records.save(self._records.put(keys.user_quota(user), quota))
        return quota.over(self._stack_quota)

    def set_project_quota(self, user: str, project: str, quota: Quota) -> None:
        self.register(user)
        self._records.save(self._records.put(keys.of_user(user, keys.PROJECT, project), quota))

    def claim_place(self, user: str, project: str | None, quotas: Quotas) -> list[Write]:
        """Refuse one more action, or give the write that makes rival creates count again."""
        of_user, of_project = quotas.user.max_actions, quotas.project.max_actions
        if of_user is None and of_project is None:
            return []
        census = self._records.read(keys.census(user), dict)
        entries = list(Directory(self._records).entries(user))
        if of_user is not None and len(entries) >= of_user:
            raise OverQuota(f"the user's quota is {of_user} actions, and all are in use")
        in_project = sum(each.enabled and each.origin.project == project for each in entries)
        if of_project is not None and in_project >= of_project:
            raise OverQuota(f"project {project}'s quota is {of_project} actions, all in use")
        return [self._records.put(keys.census(user), {}, census.expect)]
