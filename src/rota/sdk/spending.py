"""Paying for a model call: its worst case is reserved first, and what it used is settled after."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Thread

from rota.core.entities.budget import Pricing, TokenCounts, cost_of, most_cost
from rota.core.entities.run import Usage, Wait, WaitingFor
from rota.core.entities.step import ancestors_of
from rota.core.plan.budgets import next_look
from rota.ports.host import RoomReserved, Settle
from rota.sdk.endings import NoAnswer
from rota.sdk.scopes import strand
from rota.sdk.steps import Steps

MAX_CALL_TOKENS = 10**9
_SECONDS_BETWEEN_LOOKS = 1
_PARTS = 16

log = logging.getLogger("rota.run")


class Call:
    """A model call for which room is reserved. It costs all of that unless it is told otherwise."""

    def __init__(self, pricing: Pricing | None) -> None:
        self._pricing = pricing
        self.usage: Usage | None = None

    def used(
        self,
        *,
        input_tokens: int,
        output_tokens: int,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> None:
        """Record what the provider reported. `input_tokens` includes the cached ones."""
        _check(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
        )
        tokens = TokenCounts(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)
        usd = cost_of(tokens, self._pricing) if self._pricing else 0
        self.usage = (self.usage or Usage()) + Usage(input_tokens, output_tokens, 1, usd)

    def unused(self) -> None:
        """Record that the provider turned the request away, and charges nothing for it."""
        self.usage = self.usage or Usage()


def _worst_case(input_tokens: int, output_tokens: int, pricing: Pricing | None) -> Usage:
    usd = most_cost(input_tokens, output_tokens, pricing) if pricing else 0
    return Usage(input_tokens, output_tokens, 1, usd)


class Spending:
    """One stretch's model calls."""

    def __init__(self, steps: Steps) -> None:
        # What the model's reasoning last proved to need, so that it is not cut off at every turn.
        self.reasoning_room = 0
        self._steps = steps
        self._host = steps.host
        self._scopes_paid_in: set[str] = set()

    @contextmanager
    def spend(
        self, input_tokens: int, output_tokens: int, pricing: Pricing | None
    ) -> Iterator[Call]:
        """Raises `OverBudget` if the room is spent, and waits while it is only reserved."""
        _check(input_tokens=input_tokens, output_tokens=output_tokens)
        if pricing is None and self._host.budgets.count_dollars:
            raise NoAnswer(
                "the model has no known price, so a budget in dollars cannot allow it: give it a "
                "`price`, or for the stack's model set ROTA_MODEL_PRICE"
            )
        most, call = _worst_case(input_tokens, output_tokens, pricing), Call(pricing)
        settle = self._reserve(most)
        self._scopes_paid_in.add(self._steps.scope.path)
        try:
            yield call
            call.usage = call.usage or most
        finally:
            settle(call.usage)
        if call.usage.tokens > most.tokens:
            log.warning(
                "A model call used %d tokens, though %d were reserved, so it may pass a budget.",
                call.usage.tokens,
                most.tokens,
            )

    def affordable(
        self, input_tokens: int, wanted: int, pricing: Pricing | None, *, least: int, tried: int
    ) -> int:
        """A limit for a reply: the one wanted or, where the budget has less left, what there is.

        If nothing from `least` and above `tried` fits, it is the one wanted, which `spend` refuses.
        """
        if wanted <= least:
            return wanted
        limits = (wanted - (wanted - least) * parts // _PARTS for parts in range(_PARTS + 1))
        for limit in limits:
            if limit > tried and self._host.budgets.could_fit(
                _worst_case(input_tokens, limit, pricing)
            ):
                return limit
        return wanted

    def _reserve(self, most: Usage) -> Settle:
        steps, clock = self._steps, self._host.clock
        keeps_worker_until = clock.now() + self._patience()
        while True:
            try:
                return self._host.budgets.reserve(most)
            except RoomReserved as budget:
                if clock.now() >= keeps_worker_until or self._host.stop_requested():
                    until = next_look(steps.job.started_at, clock.now())
                    steps.wait(Wait(shown=WaitingFor(kind="budget", name=str(budget), until=until)))
            clock.sleep(_SECONDS_BETWEEN_LOOKS)

    def _patience(self) -> timedelta:
        """None, unless a replay would pay again for a call that no step has saved yet."""
        path = self._steps.scope.path
        # Sleeping in a task would stall the other tasks, whose calls may hold the room.
        is_thread = isinstance(strand(), Thread)
        if is_thread and self._scopes_paid_in & {"", path, *ancestors_of(path)}:
            return (self._steps.job.deadline - self._host.clock.now()) / 2
        return timedelta(0)


def _check(**counts: object) -> None:
    for name, count in counts.items():
        if (
            isinstance(count, bool)
            or not isinstance(count, int)
            or not 0 <= count <= MAX_CALL_TOKENS
        ):
            limit = f"a whole number from 0 to {MAX_CALL_TOKENS:,}"
            raise ValueError(f"{name} should be {limit}, not {count!r}")
