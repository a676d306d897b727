"""Reserving and settling, and telling the owner once that a budget runs low."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple, TypeVar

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
from rota.core.entities.run import Job, Usage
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
from rota.core.plan import budgets as plans
from rota.core.plan.attempts import settle
from rota.core.plan.budgets import Balance, Reservations, Shortfall, Spender
from rota.core.plan.notices import owners_channels
from rota.core.plan.planner import Plan
from rota.core.spending import UNKNOWN
from rota.core.text import short_line
from rota.ports.host import RoomReserved, RoomSpent
from rota.ports.store import Add, Expect, Key, Write
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.ledger import Decision, Ledger
from rota.storage.records import Records, busy
from rota.storage.users import KEPT, Quotas

log = logging.getLogger("rota")

T = TypeVar("T")
# From the stored balances: a result, and the balances again, of which any new one is written.
_Change = Callable[[list[Balance]], tuple[T, list[Balance]]]

_RETRY_AFTER = (0, 1, 2)
_LONGEST_NAME = 120


@dataclass(frozen=True, slots=True)
class BudgetNotice:
    limit: Limit
    state: Literal["nearly spent", "spent"]
    text: str


@dataclass
class BudgetNotices:
    """Queues them on the running action at once, since its run may go on for hours, or crash."""

    ledger: Ledger
    job: Job
    _told: set[tuple[Limit, str]] = field(default_factory=set)

    def tell(self, notice: BudgetNotice) -> None:
        if (notice.limit, notice.state) in self._told:
            return
        try:
            self.ledger.change(self.job.ref, partial(self._decide, notice))
        except RotaError as error:
            # The next call against this budget tries again.
            log.warning("the owner was not told of a budget: %s", error.message)
        else:
            self._told.add((notice.limit, notice.state))

    def _decide(self, notice: BudgetNotice, action: Action, now: datetime) -> Decision:
        records, limit = self.ledger.records, notice.limit
        # Every run has a budget of its own, so of those an action tells once a day.
        period = f"{action.id}#{now.date()}" if limit.period == "run" else limit.counter
        channels = sorted(map(fingerprint, owners_channels(action, self.job.agent)))
        name = digest(period, str(limit), notice.state, *channels)
        key = keys.of_user(action.user, keys.TALLY, f"told#{name}")
        if not channels or records.store.get([key]):
            return Decision(Plan(action))
        planner = settle(action, now)
        whose = f"of agent {action.definition.agent_id} " if action.definition.agent_id else ""
        planner.notify(
            f"{whose}{'is' if notice.state == 'spent' else 'has'} {notice.text}",
            headline=f"has {notice.state} its budget",
            data={"budget": notice.state.replace(" ", "_"), "runId": self.job.run_id},
        )
        mark = records.put(key, {}, Expect.ABSENT, expires_at=now + KEPT)
        return Decision(planner.plan(), writes=[mark])


class _Read(NamedTuple):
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


@dataclass(eq=False)
class RunBudgets:
    records: Records
    job: Job
    quotas: Quotas
    history: timedelta
    report: Callable[[Usage], None]
    tell: Callable[[BudgetNotice], None]
    has_lease: Callable[[Spender], bool]

    def __post_init__(self) -> None:
        job = self.job
        self._spender = Spender(job.holder.id, job.run_id, job.attempt, job.deadline + LEASE_GRACE)
        # The balances as its last commit left them, unless it has met another run's.
        self._left: list[_Read] = []
        self._is_alone = True
        self._limits = cache(self._limits_of_a_call)

    @cached_property
    def count_dollars(self) -> bool:
        limits = self._limits_under(self.quotas.user, self.records.clock.now().date())
        return any(limit.unit == "usd" for limit in limits)

    @cached_property
    def are_set(self) -> bool:
        limits = self._limits(self.records.clock.now().date(), is_priced=True, has_default=False)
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
        day, name = self.records.clock.now().date(), self.records.new_token()
        limits = self._limits(day, is_priced=most.usd > 0, has_default=has_default)
        job, model = self.job, short_line(model, _LONGEST_NAME) or UNKNOWN
        when_spent = job.agent.budget.when_spent if job.agent and can_wait else "fail"

        def change(stored: list[Balance]) -> tuple[Shortfall | None, list[Balance]]:
            nonlocal most
            if stored[0].holds(name):
                return None, stored
            now = self.records.clock.now()
            current = [plans.as_of(each, now, self._spender.has_outlived) for each in stored]
            most = fit(plans.room_in(current)) if fit else most
            current = [self._without_the_dead(each, most) for each in current]
            most = fit(plans.room_in(current)) if fit else most
            if spent := plans.shortfall(current, most, when_spent, day, job.ends_by):
                # Writing the list proves that it did not change while the counter was read.
                short = replace(spent.balance)
                return spent, [short if each.limit == short.limit else each for each in stored]
            if full := [each for each in current if not each.fits(most)]:
                raise RoomReserved(str(full[0].limit))
            most, purpose = most.as_part(f"{day} {model}"), f"{model} for {job.action_id}"
            return None, [
                plans.reserve(e, name, self._spender, most, now, purpose) for e in current
            ]

        try:
            spent = self._update(limits, change)
        except Conflict:
            raise RoomReserved("a budget that many runs are using at once") from None
        if spent:
            limit = spent.balance.limit
            if spent.remedy != "ask":
                self.tell(BudgetNotice(limit, "spent", spent.refusal))
            if spent.remedy != "fail":
                raise RoomSpent(spent)
            raise OverBudget(spent.refusal, code=OVER_RUN_BUDGET if limit.period == "run" else None)
        # Reported now, so that the run shows a call in which its process was killed.
        self.report(most)
        settle = partial(self._settle, limits, name, most)
        return _Reserved(settle, partial(self._keep, limits, Hold(name, day, most, has_default)))

    def release(self, hold: Hold, used: Usage | None) -> None:
        limits = self._limits(hold.day, is_priced=hold.most.usd > 0, has_default=hold.has_default)
        if _read(self.records, self.job.user, limits[:1])[0].balance.holds(hold.name):
            self._settle(limits, hold.name, hold.most, used)

    def markup(self, model: str) -> Markup:
        return self.records.value(self._markup_key(model), Markup) or Markup()

    def note_markup(self, model: str, markup: Markup) -> None:
        until = self.records.clock.now() + KEPT
        with suppress(Conflict, Unavailable):
            self.records.save(self.records.put(self._markup_key(model), markup, expires_at=until))

    def _markup_key(self, model: str) -> Key:
        name = digest(self.job.agent and self.job.agent.id, model)
        return keys.of_user(self.job.user, keys.TALLY, f"markup#{name}")

    def _keep(self, limits: list[Limit], hold: Hold) -> Hold:
        run = replace(self._spender, attempt=0, until=self.job.ends_by)
        return self._update(
            limits,
            lambda stored: (hold, [plans.handed_to(each, hold.name, run) for each in stored]),
        )

    def _settle(self, limits: list[Limit], name: str, most: Usage, used: Usage | None) -> None:
        if used and most.parts:
            used = used.as_part(*most.parts)

        def change(stored: list[Balance]) -> tuple[list[Balance], list[Balance]]:
            after = [plans.settle(each, name, most, used) for each in stored]
            return [plans.as_of(each, self.records.clock.now()) for each in after], after

        self.report((used or most) - most)
        try:
            settled = self._update(limits, change)
        except (Conflict, Unavailable) as error:
            # The reply has been paid for, and is worth more than the refund.
            log.warning("a model call's reservation will count as spent: %s", error.message)
            return
        for each in settled:
            if each.is_nearly_spent:
                text = f"{each.limit.words(each.left)} left of {each.limit}"
                self.tell(BudgetNotice(each.limit, "nearly spent", text))

    def _limits_of_a_call(self, day: date, *, is_priced: bool, has_default: bool) -> list[Limit]:
        model = self.job.agent.model if self.job.agent else None
        is_own = model and (model.url or model.api_key)
        of_user = self.quotas.user if is_own else self.quotas.on_stacks_model(is_priced=is_priced)
        return self._limits_under(of_user, day, has_default=has_default)

    def _limits_under(self, of_user: Quota, day: date, *, has_default: bool = True) -> list[Limit]:
        job, quotas = self.job, self.quotas
        budget = job.agent.budget if job.agent else Budget()
        return [
            *run_limits(job.budget_key or job.idempotency_key, budget, has_default=has_default),
            *(agent_limits(job.agent.id, job.agent.budget, day) if job.agent else ()),
            *quota_limits(of_user, job.project, quotas.project, day),
        ]

    def _without_the_dead(self, balance: Balance, most: Usage) -> Balance:
        now = self.records.clock.now()
        if balance.fits(most) or not balance.could_fit(most):
            return balance
        # Only a call that would have to wait pays for looking up those who hold its room.
        holders = balance.doubtful_holders(now) - {self._spender}
        ended = {each for each in holders if not self.has_lease(each)}
        return plans.as_of(balance, now, ended.__contains__)

    def _update(self, limits: list[Limit], change: _Change[T]) -> T:
        """A commit that failed may have landed, so `change` looks for its own reservation."""
        return self.records.patiently(partial(self._try, limits, change), _RETRY_AFTER)

    def _try(self, limits: list[Limit], change: _Change[T]) -> T:
        """While no other run uses the budgets, they are as this one left them, and are not read."""
        left, self._left = self._left, []
        if [each.balance.limit for each in left] == limits:
            with suppress(RoomReserved, OverBudget):
                result, after = change([each.balance for each in left])
                # Only writing them all shows that none has changed.
                is_proof = all(new is not old.balance for old, new in zip(left, after, strict=True))
                if is_proof and self._commit(left, after):
                    return result
            self._is_alone = False
        for _ in self.records.races():
            read = _read(self.records, self.job.user, limits)
            result, after = change([each.balance for each in read])
            if self._commit(read, after):
                return result
        raise busy()

    def _commit(self, read: list[_Read], after: list[Balance]) -> bool:
        records, user = self.records, self.job.user
        writes: list[Write] = []
        left = []
        for (old, expect), new in zip(read, after, strict=True):
            if new is old:
                continue
            limit, is_runs = new.limit, new.limit.period == "run"
            until = self.job.ends_by + self.history if is_runs else records.clock.now() + KEPT
            put = records.put(
                keys.reservations(user, limit.counter), new.reservations, expect, expires_at=until
            )
            writes.append(put)
            if amount := new.counted - old.counted:
                writes.append(Add(_counter_key(user, limit), amount, None, until))
            # An owner's yes raises a limit without writing its list.
            if self._is_alone and not limit.asks:
                left.append(_Read(new, put.item.revision))
        if writes and not records.store.commit(writes):
            return False
        self._left = left
        return True


def _counter_key(user: str, limit: Limit) -> Key:
    return keys.of_user(user, keys.TALLY, limit.counter)


def _read(records: Records, user: str, limits: Sequence[Limit]) -> list[_Read]:
    """The lists come first: a counter can then be newer than its list, but never older."""
    lists = records.store.get([keys.reservations(user, each.counter) for each in limits])
    top_ups = {each.counter: keys.top_ups(user, each.counter) for each in limits if each.asks}
    found = records.store.get([*(_counter_key(user, each) for each in limits), *top_ups.values()])
    tallies: dict[Key | None, int] = {key: item.tally for key, item in found.items()}

    def read(limit: Limit) -> _Read:
        stored = records.stored(lists.get(keys.reservations(user, limit.counter)), Reservations)
        counted = tallies.get(_counter_key(user, limit), 0)
        topped_up = tallies.get(top_ups.get(limit.counter), 0)
        return _Read(
            Balance(limit, counted, stored.value or Reservations(), topped_up), stored.expect
        )

    return list(map(read, limits))
