"""Users: who there is, their quotas, and the counts that their parallel runs share."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rota.core.entities.budget import (
    END_USER_ACTIONS,
    END_USER_SEARCHES,
    END_USER_TOKENS,
    END_USER_USD,
    Quota,
)
from rota.core.errors import OverQuota
from rota.core.ids import Caller
from rota.ports.store import Add, Item, Key, Write
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.records import Records

# Longer than the longest period, a month.
KEPT = timedelta(days=35)

# Agents, grants and projects. Actions have a quota of their own.
MAX_OF_A_KIND = 200
_KINDS = {
    keys.AGENT: "agents",
    keys.GRANT: "grants, beside one for each action",
    keys.PROJECT: "projects with a quota",
}
_NO_QUOTA = Quota()
_END_USERS_QUOTA = Quota(max_actions=END_USER_ACTIONS, max_searches_per_day=END_USER_SEARCHES)


@dataclass(frozen=True)
class UsageCounter:
    key: Key
    ceiling: int
    # As in "over {ceiling} {what}".
    what: str

    @property
    def refusal(self) -> str:
        return f"over the limit of {self.ceiling:,} {self.what}"

    def one_more(self, now: datetime) -> Add:
        return Add(self.key, 1, self.ceiling, now + KEPT)


def counters(user: str, *wanted: tuple[str, int | None, str]) -> list[UsageCounter]:
    """The counters, of those given as (name, ceiling, what), that have a ceiling."""
    return [
        UsageCounter(keys.of_user(user, keys.TALLY, name), ceiling, what)
        for name, ceiling, what in wanted
        if ceiling is not None
    ]


def first_full(records: Records, wanted: Sequence[UsageCounter]) -> UsageCounter | None:
    items = records.store.get([each.key for each in wanted]) if wanted else {}
    tallies = {key: item.tally for key, item in items.items()}
    return next((each for each in wanted if tallies.get(each.key, 0) >= each.ceiling), None)


def consume(records: Records, wanted: Sequence[UsageCounter]) -> None:
    """Add one to all of the counters, or to none and raise `OverQuota`."""

    def decide() -> tuple[None, list[Add]]:
        if full := first_full(records, wanted):
            raise OverQuota(full.refusal)
        return None, [each.one_more(records.clock.now()) for each in wanted]

    records.update(decide)


@dataclass(frozen=True, slots=True)
class Quotas:
    """The two quotas that bind an action."""

    user: Quota
    project: Quota
    is_end_user: bool = False

    def on_stacks_model(self, *, is_priced: bool) -> Quota:
        """The user's quota for calls that the operator pays for."""
        if not self.is_end_user:
            return self.user
        tokens = None if is_priced else END_USER_TOKENS
        return self.user.over(Quota(max_usd_per_day=END_USER_USD, max_tokens_per_day=tokens))

    @property
    def min_interval(self) -> timedelta | None:
        return max(filter(None, (self.user.min_interval, self.project.min_interval)), default=None)

    @property
    def weight(self) -> float:
        return self.user.weight or 1

    def run_counters(self, user: str, project: str | None, now: datetime) -> list[UsageCounter]:
        day = now.date()
        return counters(
            user,
            (f"runs#{day}", self.user.max_runs_per_day, "runs a day for the user"),
            (f"runs#{day}#{project}", self.project.max_runs_per_day, "runs a day for the project"),
        )

    def search_counters(self, user: str, project: str | None, now: datetime) -> list[UsageCounter]:
        name, what = f"searches#{now.date()}", "searches a day for the"
        return counters(
            user,
            (name, self.user.max_searches_per_day, f"{what} user"),
            (f"{name}#{project}", self.project.max_searches_per_day, f"{what} project"),
        )


class _Account(Quota):
    """The limits that an operator gave a user, and whether the user acts with a token."""

    has_token: bool = False


@dataclass
class Census:
    """A user's actions as last counted, which lets a batch of claims count them once.

    While the stored census has this revision no rival has added one, so no count is too low.
    """

    revision: str | None = None
    actions: int = 0
    enabled_in: Counter[str | None] = field(default_factory=Counter)

    def refusal(self, of_user: int | None, project: str | None, of_project: int | None) -> str:
        if of_user is not None and self.actions >= of_user:
            return f"the user's quota of actions is {of_user}, and is used up"
        if of_project is not None and self.enabled_in[project] >= of_project:
            return f"project {project}'s quota of actions is {of_project}, and is used up"
        return ""


class Users:
    def __init__(
        self,
        records: Records,
        stack_quota: Quota,
        trusts: Callable[[str], bool],
        model_lacks_price: Callable[[], bool],
    ) -> None:
        self._records = records
        self._stack_quota = stack_quota.over(Quota(weight=1))
        self._trusts = trusts
        self._model_lacks_price = model_lacks_price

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
        own_key, *project_keys = self.quota_keys(user, project)
        account = self._records.stored(items.get(own_key), _Account).value
        of_project = (self._records.stored(items.get(key), Quota).value for key in project_keys)
        return self._in_force(user, account, next(filter(None, of_project), _NO_QUOTA))

    def quotas(self, user: str, project: str | None = None) -> Quotas:
        items = self._records.store.get(self.quota_keys(user, project))
        return self.quotas_in(items, user, project)

    def limits(self, user: str, *, has_token: bool = False) -> Quota:
        """All of a user's limits that are in force, with those on the stack's model."""
        account = self._records.value(keys.user_quota(user), _Account) or _Account()
        account = account.model_copy(update={"has_token": has_token or account.has_token})
        quotas = self._in_force(user, account, _NO_QUOTA)
        lacks_price = quotas.is_end_user and self._model_lacks_price()
        return quotas.on_stacks_model(is_priced=not lacks_price)

    def is_end_user(self, caller: Caller) -> bool:
        return not (caller.is_operator or self._trusts(caller.user))

    def note_token(self, user: str, *, may_create: bool) -> None:
        """From now on the user's runs are an end user's, whoever created their actions.

        Someone who has nothing stored, and creates nothing, leaves no trace.
        """
        if self.quotas(user).is_end_user:
            return
        if may_create or self._records.store.get([keys.user(user)]):
            self._change_account(user, {"has_token": True})

    def set_quota(self, user: str, quota: Quota, *, keep_others: bool = False) -> Quota:
        """Set the user's own limits, and give those in force: an unset one is the stack's."""
        names = quota.model_fields_set if keep_others else Quota.model_fields
        self._change_account(user, {name: getattr(quota, name) for name in names})
        return self.limits(user)

    def _change_account(self, user: str, changes: Mapping[str, object]) -> None:
        records, key = self._records, keys.user_quota(user)

        def decide() -> tuple[None, list[Write]]:
            stored = records.read(key, _Account)
            account = (stored.value or _Account()).model_copy(update=changes)
            return None, [records.put(key, account, stored.expect)]

        self.register(user)
        records.update(decide)

    def _in_force(self, user: str, account: _Account | None, of_project: Quota) -> Quotas:
        if account is None:
            return Quotas(self._stack_quota, of_project)
        is_end_user = account.has_token and not self._trusts(user)
        defaults = self._stack_quota.over(_END_USERS_QUOTA if is_end_user else _NO_QUOTA)
        return Quotas(account.over(defaults), of_project, is_end_user)

    def set_project_quota(self, caller: Caller, project: str, quota: Quota) -> None:
        put = self._records.put(keys.of_user(caller.user, keys.PROJECT, project), quota)
        self.register(caller.user)
        self._records.update(
            lambda: (None, [put, *self.claim_item_quota(caller, keys.PROJECT, project)])
        )

    def claim_item_quota(self, caller: Caller, kind: str, *names: str) -> list[Write]:
        """Refuse an end user new items of a kind past the limit. An operator has no limit.

        The write that this gives makes rivals for the last of the quota count again.
        """
        if caller.is_operator or not names:
            return []
        records, user = self._records, caller.user
        census = records.read(keys.census(user), dict)
        items = records.items(keys.user_partition(user), kind)
        held = {item.key.sort.removeprefix(kind) for item in items}
        actions = ActionReader(records).entries(user) if kind == keys.GRANT else ()
        if len(held.union(names)) > max(len(held), MAX_OF_A_KIND + sum(1 for _ in actions)):
            raise OverQuota(f"an end user can have at most {MAX_OF_A_KIND} {_KINDS[kind]}")
        return [records.put(keys.census(user), {}, census.expect)]

    def claim_action_quota(
        self,
        user: str,
        action_id: str,
        quotas: Quotas,
        joined: str | None,
        census: Census,
        *,
        is_new: bool,
    ) -> list[Write]:
        """Refuse an action that is new, or joins a project's enabled ones, past either quota.

        The write that this gives makes rivals for the last of the quota count again.
        """
        of_user = quotas.user.max_actions if is_new else None
        of_project = quotas.project.max_actions if joined else None
        if of_user is None and of_project is None:
            return []
        stored = self._records.read(keys.census(user), dict)
        if stored.expect != census.revision or census.refusal(of_user, joined, of_project):
            # A rival that has just made this same action has not used up its quota.
            entries = ActionReader(self._records).entries(user)
            others = [each for each in entries if each.id != action_id]
            census.actions = len(others)
            census.enabled_in = Counter(each.origin.project for each in others if each.enabled)
            if refusal := census.refusal(of_user, joined, of_project):
                raise OverQuota(refusal)
        claim = self._records.put(keys.census(user), {}, stored.expect)
        census.revision = claim.item.revision
        census.actions += 1
        census.enabled_in[joined] += 1
        return [claim]
