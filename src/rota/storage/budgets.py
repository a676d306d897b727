"""Reserving and settling, and telling the owner once that a budget runs low."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cache, cached_property, partial
from typing import Literal, TypeVar

from rota.core.entities.action import Action
from rota.core.entities.agent import Agent
from rota.core.entities.budget import (
    Budget,
    BudgetLeft,
    Limit,
    Markup,
    Quota,
    Room,
    agent_limits,
    quota_limits,
    run_limits,
)
from rota.core.entities.definition import fingerprint
from rota.core.entities.job import Job
from rota.core.entities.run import Usage
from rota.core.entities.transcript import Hold
from rota.core.errors import (
    OVER_RUN_BUDGET,
    Conflict,
    OverBudget,
    RotaError,
    Unavailable,
    Unreadable,
)
from rota.core.ids import ActionRef, digest
from rota.core.limits import LEASE_GRACE
from rota.core.plan import Plan
from rota.core.plan import budgets as plans
from rota.core.plan.attempts import settle
from rota.core.plan.budgets import Balance, Reservations, Shortfall, Spender
from rota.core.plan.notices import owners_channels
from rota.core.spending import UNKNOWN
from rota.core.text import short_line
from rota.ports.host import RoomReserved, RoomSpent
from rota.ports.store import Add, Expect, Key, Write
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.ledger import Decision, Ledger
from rota.storage.records import Records
from rota.storage.users import KEPT, Quotas

log = logging.getLogger("rota")

T = TypeVar("T")

_RETRY_AFTER = (0, 1, 2)
_LONGEST_NAME = 120


@dataclass(frozen=True, slots=True)
class BudgetNotice:
    limit: Limit
    state: Literal["nearly spent", "spent"]
    text: str


class BudgetNotices:
    """Queues them on the running action at once, since its run may go on for hours, or crash."""

    def __init__(self, ledger: Ledger, job: Job) -> None:
        self._ledger = ledger
        self._job = job
        self._told: set[tuple[Limit, str]] = set()

    def tell(self, notice: BudgetNotice) -> None:
        if (notice.limit, notice.state) in self._told:
            return
        try:
            self._ledger.change(self._job.ref, partial(self._decide, notice))
        except RotaError as error:
            # The next call against this budget tries again.
            log.warning("the owner was not told of a budget: %s", error.message)
        else:
            self._told.add((notice.limit, notice.state))

    def _decide(self, notice: BudgetNotice, action: Action, now: datetime) -> Decision:
        records, limit = self._ledger.records, notice.limit
        # Every run has a budget of its own, so of those an action tells once a day.
        period = f"{action.id}#{now.date()}" if limit.period == "run" else limit.counter
        channels = sorted(map(fingerprint, owners_channels(action, self._job.agent)))
        name = digest(period, str(limit), notice.state, *channels)
        key = keys.of_user(action.user, keys.TALLY, f"told#{name}")
        if not channels or records.store.get([key]):
            return Decision(Plan(action))
        planner = settle(action, now)
        whose = f"of agent {action.definition.agent_id} " if action.definition.agent_id else ""
        planner.notify(
            f"{whose}{'is' if notice.state == 'spent' else 'has'} {notice.text}",
            headline=f"has {notice.state} its budget",
            data={"budget": notice.state.replace(" ", "_"), "runId": self._job.run_id},
        )
        mark = records.put(key, {}, Expect.ABSENT, expires_at=now + KEPT)
        return Decision(planner.plan(), writes=[mark])


@dataclass(frozen=True, slots=True)
class _Read:
    balance: Balance
    expect: str | Expect


@dataclass(frozen=True, slots=True)
class _Reserved:
    settle: Callable[[Usage | None], None]
    keep: Callable[[], Hold]

    def __call__(self, used: Usage | None) -> None:
        self.settle(used)


def has_lease(records: Records, user: str, spender: Spender) -> bool:
    try:
        item = records.item(keys.action(ActionRef(user, spender.action_id)))
        return item is not None and spender.has_lease(action_of(item), records.clock.now())
    except Unreadable:
        return True


def balances(records: Records, user: str, limits: Sequence[Limit]) -> list[Balance]:
    now, has_ended = records.clock.now(), cache(lambda by: not has_lease(records, user, by))
    return [plans.as_of(each.balance, now, has_ended) for each in _read(records, user, limits)]


def budget_left(records: Records, user: str, agent: Agent) -> BudgetLeft:
    limits = agent_limits(agent.id, agent.budget, records.clock.now().date())
    return plans.left_of(balances(records, user, limits) if limits else ())


def recorded_usage(records: Records, job: Job, *, at_least: Usage) -> Usage:
    """All that a run has used, with the calls of attempts whose worker was lost."""
    found = _read(records, job.user, _run_limits(job))
    usages = (each.balance.reservations.usage for each in found)
    # A budget that was set in mid-run has not seen every call.
    return max(*usages, at_least, key=lambda usage: usage.model_calls)


class RunBudgets:
    def __init__(
        self,
        records: Records,
        job: Job,
        quotas: Quotas,
        history: timedelta,
        *,
        report: Callable[[Usage], None],
        tell: Callable[[BudgetNotice], None],
        has_lease: Callable[[Spender], bool],
    ) -> None:
        self._records = records
        self._job = job
        self._quotas = quotas
        self._report = report
        self._tell = tell
        self._has_lease = has_lease
        self._history = history
        self._spender = Spender(job.holder.id, job.run_id, job.attempt, job.deadline + LEASE_GRACE)

    @cached_property
    def count_dollars(self) -> bool:
        return any(limit.unit == "usd" for limit in self._limits(self._quotas.user))

    @cached_property
    def are_set(self) -> bool:
        limits = self._limits(self._users_quota(Usage(usd=1)), has_default=False)
        return any(limit.binds for limit in limits)

    def reserve(
        self,
        most: Usage,
        fit: Callable[[Room], Usage] | None = None,
        *,
        has_default: bool = True,
        model: str = "",
        can_wait: bool = False,
    ) -> "_Reserved":
        # Fixed for the call, so that one across midnight settles where it reserved.
        day, name = self._records.clock.now().date(), self._records.new_token()
        limits = self._limits(self._users_quota(most), day, has_default=has_default)
        job, model = self._job, short_line(model, _LONGEST_NAME) or UNKNOWN
        when_spent = job.agent.budget.when_spent if job.agent and can_wait else "fail"

        def decide(read: list[_Read]) -> tuple[Shortfall | None, list[Write]]:
            nonlocal most
            if read[0].balance.holds(name):
                return None, []
            now = self._records.clock.now()
            current = [plans.as_of(each.balance, now, self._spender.has_outlived) for each in read]
            most = fit(plans.room_in(current)) if fit else most
            current = [self._without_the_dead(each, most) for each in current]
            most = fit(plans.room_in(current)) if fit else most
            if spent := plans.shortfall(current, most, when_spent, day, job.ends_by):
                # Writing the list proves that it did not change while the counter was read.
                return spent, [*self._writes(read[current.index(spent.balance)], spent.balance)]
            if short := [each for each in current if not each.fits(most)]:
                raise RoomReserved(str(short[0].limit))
            most, purpose = most.as_part(f"{day} {model}"), f"{model} for {job.action_id}"
            after = (plans.reserve(e, name, self._spender, most, now, purpose) for e in current)
            return None, self._all_writes(read, after)

        try:
            spent = self._update(limits, decide)
        except Conflict:
            raise RoomReserved("a budget that many runs are using at once") from None
        if spent:
            limit = spent.balance.limit
            if spent.remedy != "ask":
                self._tell(BudgetNotice(limit, "spent", spent.refusal))
            if spent.remedy != "fail":
                raise RoomSpent(spent)
            raise OverBudget(spent.refusal, code=OVER_RUN_BUDGET if limit.period == "run" else None)
        # Reported now, so that the run shows a call in which its process was killed.
        self._report(most)
        settle = partial(self._settle, limits, name, most)
        return _Reserved(settle, partial(self._keep, limits, Hold(name, day, most, has_default)))

    def release(self, hold: Hold, used: Usage | None) -> None:
        limits = self._limits(self._users_quota(hold.most), hold.day, has_default=hold.has_default)
        if _read(self._records, self._job.user, limits[:1])[0].balance.holds(hold.name):
            self._settle(limits, hold.name, hold.most, used)

    def markup(self, model: str) -> Markup:
        return self._records.value(self._markup_key(model), Markup) or Markup()

    def note_markup(self, model: str, markup: Markup) -> None:
        until = self._records.clock.now() + KEPT
        with suppress(Conflict, Unavailable):
            self._records.save(self._records.put(self._markup_key(model), markup, expires_at=until))

    def _markup_key(self, model: str) -> Key:
        name = digest(self._job.agent and self._job.agent.id, model)
        return keys.of_user(self._job.user, keys.TALLY, f"markup#{name}")

    def _keep(self, limits: list[Limit], hold: Hold) -> Hold:
        run = replace(self._spender, attempt=0, until=self._job.ends_by)

        def decide(read: list[_Read]) -> tuple[Hold, list[Write]]:
            after = (plans.handed_to(each.balance, hold.name, run) for each in read)
            return hold, self._all_writes(read, after)

        return self._update(limits, decide)

    def _settle(self, limits: list[Limit], name: str, most: Usage, used: Usage | None) -> None:
        if used and most.parts:
            used = used.as_part(*most.parts)

        def decide(read: list[_Read]) -> tuple[list[Balance], list[Write]]:
            after = [plans.settle(each.balance, name, most, used) for each in read]
            now = self._records.clock.now()
            return [plans.as_of(each, now) for each in after], self._all_writes(read, after)

        self._report((used or most) - most)
        try:
            settled = self._update(limits, decide)
        except (Conflict, Unavailable) as error:
            # The reply has been paid for, and is worth more than the refund.
            log.warning("a model call's reservation will count as spent: %s", error.message)
            return
        for each in settled:
            if each.is_nearly_spent:
                text = f"{each.limit.words(each.left)} left of {each.limit}"
                self._tell(BudgetNotice(each.limit, "nearly spent", text))

    def _users_quota(self, most: Usage) -> Quota:
        model = self._job.agent.model if self._job.agent else None
        if model and (model.url or model.api_key):
            return self._quotas.user
        return self._quotas.on_stacks_model(is_priced=most.usd > 0)

    def _limits(
        self, of_user: Quota, day: date | None = None, *, has_default: bool = True
    ) -> list[Limit]:
        job, quotas, day = self._job, self._quotas, day or self._records.clock.now().date()
        return [
            *_run_limits(job, has_default=has_default),
            *(agent_limits(job.agent.id, job.agent.budget, day) if job.agent else ()),
            *quota_limits(of_user, job.project, quotas.project, day),
        ]

    def _without_the_dead(self, balance: Balance, most: Usage) -> Balance:
        now = self._records.clock.now()
        if balance.fits(most) or not balance.could_fit(most):
            return balance
        # Only a call that would have to wait pays for looking up those who hold its room.
        holders = balance.doubtful_holders(now) - {self._spender}
        ended = {each for each in holders if not self._has_lease(each)}
        return plans.as_of(balance, now, ended.__contains__)

    def _update(
        self, limits: list[Limit], decide: Callable[[list[_Read]], tuple[T, list[Write]]]
    ) -> T:
        """A commit that failed may have landed, so `decide` looks for its own reservation."""
        records = self._records
        update = partial(records.update, lambda: decide(_read(records, self._job.user, limits)))
        return records.patiently(update, _RETRY_AFTER)

    def _all_writes(self, read: list[_Read], after: Iterable[Balance]) -> list[Write]:
        changed = (pair for pair in zip(read, after, strict=True) if pair[1] is not pair[0].balance)
        return [write for pair in changed for write in self._writes(*pair)]

    def _writes(self, read: _Read, after: Balance) -> Iterator[Write]:
        user, limit = self._job.user, after.limit
        until = self._kept_until(limit)
        key = _list_key(user, limit)
        yield self._records.put(key, after.reservations, read.expect, expires_at=until)
        if amount := after.counted - read.balance.counted:
            yield Add(keys.of_user(user, keys.TALLY, limit.counter), amount, None, until)

    def _kept_until(self, limit: Limit) -> datetime:
        if limit.period == "run":
            return self._job.ends_by + self._history
        return self._records.clock.now() + KEPT


def _run_limits(job: Job, *, has_default: bool = True) -> list[Limit]:
    budget = job.agent.budget if job.agent else Budget()
    return run_limits(job.budget_key or job.idempotency_key, budget, has_default=has_default)


def _list_key(user: str, limit: Limit) -> Key:
    return keys.of_user(user, keys.TALLY, f"reserved#{limit.counter}")


def _read(records: Records, user: str, limits: Sequence[Limit]) -> list[_Read]:
    """The lists come first: a counter can then be newer than its list, but never older."""
    pairs = [
        (_list_key(user, each), keys.of_user(user, keys.TALLY, each.counter)) for each in limits
    ]
    lists = records.store.get([key for key, _ in pairs])
    top_ups = {each: keys.top_ups(user, each.counter) for each in limits if each.asks}
    counters = records.store.get([*(key for _, key in pairs), *top_ups.values()])
    read = []
    for limit, (list_key, counter_key) in zip(limits, pairs, strict=True):
        stored, counter = (
            records.stored(lists.get(list_key), Reservations),
            counters.get(counter_key),
        )
        added = counters.get(top_ups[limit]) if limit.asks else None
        counted, topped_up = (each.tally if each else 0 for each in (counter, added))
        balance = Balance(limit, counted, stored.value or Reservations(), topped_up)
        read.append(_Read(balance, stored.expect))
    return read
