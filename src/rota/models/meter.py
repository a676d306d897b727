"""The meter, which pays for every model call: it reserves the worst case, and settles after.

It sends nothing itself, so a caller may be sync or async, in any thread:

    for call in meter.calls(input_tokens, (4096, 16_384), pricing, least=256):
        with call as receipt:
            reply = send(max_tokens=call.output_tokens)
            receipt.used(input_tokens=..., output_tokens=...)
        if not reply.was_cut_short:
            break

A call that outlives a block, as a stream does, uses `reserve` and `settle` in place of `with`.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from threading import Thread

from rota.core.entities.budget import Pricing, TokenCounts, cost_of, most_cost
from rota.core.entities.run import Usage, Wait, WaitingFor
from rota.core.entities.step import ancestors_of
from rota.core.plan.budgets import next_look
from rota.durable.endings import NoAnswer
from rota.durable.scopes import thread_or_task
from rota.durable.steps import Steps
from rota.ports.host import RoomReserved, Settle

MAX_CALL_TOKENS = 10**9
# A chat template wraps each turn in markers, and may add a preamble of its own.
TOKENS_AROUND_TURN = 16
TOKENS_OF_PREAMBLE = 200
# Providers add a prompt that explains tools, and restate each one's schema in their own way.
TOKENS_OF_TOOL_PREAMBLE = 800

_SECONDS_BETWEEN_TRIES = 1
_LOWER_LIMITS_TRIED = 16

log = logging.getLogger("rota.run")


class Receipt:
    """What a model call used. It costs all that was reserved unless this is told otherwise."""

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


class ModelCall:
    """One request to a model, with the most tokens that it can take and give."""

    def __init__(
        self, meter: "Meter", input_tokens: int, output_tokens: int, pricing: Pricing | None
    ) -> None:
        _check(input_tokens=input_tokens, output_tokens=output_tokens)
        usd = most_cost(input_tokens, output_tokens, pricing) if pricing else 0
        self.output_tokens = output_tokens
        self.most = Usage(input_tokens, output_tokens, 1, usd)
        self.is_priced = pricing is not None
        self.receipt = Receipt(pricing)
        self._meter = meter
        self._settle: Settle | None = None

    def reserve(self) -> Receipt:
        """Raises `OverBudget` if the room is spent, and waits while it is only reserved."""
        self._settle = self._meter.reserve(self)
        return self.receipt

    def settle(self, *, is_lost: bool = False) -> None:
        """Pay what the receipt says. Any thread may do this, and only the first time counts."""
        settle, self._settle = self._settle, None
        if settle is None:
            return
        used = self.receipt.usage or (None if is_lost else self.most)
        settle(used)
        if used and used.tokens > self.most.tokens:
            log.warning(
                "A model call used %d tokens, though %d were reserved, so it may pass a budget.",
                used.tokens,
                self.most.tokens,
            )

    def __enter__(self) -> Receipt:
        return self.reserve()

    def __exit__(self, error_type: object, *_: object) -> None:
        self.settle(is_lost=error_type is not None)


@dataclass(eq=False)
class Meter:
    """The model calls of one invocation of a handler, against all the budgets of its run."""

    steps: Steps
    _scopes_paid_in: set[str] = field(default_factory=set, init=False)

    def call(self, input_tokens: int, output_tokens: int, pricing: Pricing | None) -> ModelCall:
        return ModelCall(self, input_tokens, output_tokens, pricing)

    def calls(
        self, input_tokens: int, limits: Iterable[int], pricing: Pricing | None, *, least: int
    ) -> Iterator[ModelCall]:
        """A call for each limit of the reply in turn, for as long as the caller wants more room.

        A limit is lowered to what the budgets have left, but not below `least`, and it stays above
        the last. If no such limit fits, the call is as it was wanted, and so will be refused.
        """
        tried = 0
        for wanted in limits:
            lowered = (
                self.call(input_tokens, limit, pricing)
                for limit in _from_down_to(wanted, least)
                if limit > tried
            )
            fitting = (each for each in lowered if self.steps.host.budgets.could_fit(each.most))
            call = next(fitting, None) or self.call(input_tokens, wanted, pricing)
            tried = call.output_tokens
            yield call

    def reserve(self, call: ModelCall) -> Settle:
        steps, host = self.steps, self.steps.host
        if not call.is_priced and host.budgets.count_dollars:
            raise NoAnswer(
                "the model has no known price, so a budget in dollars cannot allow it: give it a "
                "`price`, or for the stack's model set ROTA_MODEL_PRICE"
            )
        keeps_worker_until = host.clock.now() + self._patience()
        while True:
            try:
                settle = host.budgets.reserve(call.most)
            except RoomReserved as budget:
                if host.clock.now() >= keeps_worker_until or host.stop_requested():
                    until = next_look(steps.job.started_at, host.clock.now())
                    steps.wait(Wait(shown=WaitingFor(kind="budget", name=str(budget), until=until)))
            else:
                self._scopes_paid_in.add(steps.scope.path)
                return settle
            host.clock.sleep(_SECONDS_BETWEEN_TRIES)

    def _patience(self) -> timedelta:
        """None, unless a replay would pay again for a call that no step has saved yet."""
        path = self.steps.scope.path
        # Sleeping in a task would stall the other tasks, whose calls may hold the room.
        is_thread = isinstance(thread_or_task(), Thread)
        if is_thread and self._scopes_paid_in & {"", path, *ancestors_of(path)}:
            return timedelta(seconds=self.steps.seconds_left() / 2)
        return timedelta(0)


def _from_down_to(wanted: int, least: int) -> list[int]:
    """Empty if there is no choice to make, which then costs no read of the budgets."""
    parts = range(_LOWER_LIMITS_TRIED + 1) if wanted > least else ()
    return [wanted - (wanted - least) * part // _LOWER_LIMITS_TRIED for part in parts]


def _check(**counts: object) -> None:
    for name, count in counts.items():
        if (
            isinstance(count, bool)
            or not isinstance(count, int)
            or not 0 <= count <= MAX_CALL_TOKENS
        ):
            limit = f"a whole number from 0 to {MAX_CALL_TOKENS:,}"
            raise ValueError(f"{name} should be {limit}, not {count!r}")
