"""The meter, which pays for every model call: it reserves the worst case, and settles after.

It sends nothing itself, so a caller may be sync or async, in any thread:

    with ModelCall(meter, "gpt-4o", TokenCounts(input_tokens, 4096), pricing, least=256) as call:
        reply = send(max_tokens=call.output_tokens)
        call.reported(Report(...))

The step in which a call is made keeps a record of it.
"""

import logging
import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Self

from rota.core.entities.budget import (
    MAX_CALL_TOKENS,
    Markup,
    Pricing,
    Room,
    TokenCounts,
    cost_of,
    most_cost,
    rounded_up,
)
from rota.core.entities.run import Usage, Wait, WaitingFor
from rota.core.entities.step import ancestors_of
from rota.core.entities.transcript import CallRecord, Hold, Said
from rota.core.errors import OverBudget, Unavailable
from rota.core.limits import MAX_CALLS_AT_ONCE
from rota.core.plan.budgets import Shortfall, next_look
from rota.core.values import replace
from rota.durable.endings import NoAnswer, Suspend
from rota.durable.results import summary_of
from rota.durable.scopes import paying_block, thread_or_task
from rota.durable.steps import Steps
from rota.durable.waits import Waits
from rota.ports.host import Reserved, RoomReserved, RoomSpent
from rota.ports.model import Report
from rota.ports.runner import Timing

if TYPE_CHECKING:
    from rota.models.recorder import Recorder

# A call that set no limit leaves half of the room to others, but not to get less than this.
_LEAST_SHARED_LIMIT = 4096
_SECONDS_BETWEEN_TRIES = 1

log = logging.getLogger("rota.run")


@dataclass(eq=False, kw_only=True)
class MeteredBlock:
    """Code that answers for the model calls inside it, so that each is paid for once."""

    # The meter has been paid already, so the door is to let them be.
    is_paid: bool = False
    # The step around it keeps the reply.
    is_saved: bool = False
    # Its owner has chosen the limit of the reply, which is then not lowered.
    keeps_limit: bool = False
    # The price that its owner gave; else, by a model's name, whose price it has.
    pricing: Pricing | None = None
    providers: Mapping[str, str] = field(default_factory=dict)
    # Reserved for a call that the door may never see. The door's own reservation takes its place.
    call: "ModelCall | None" = None
    # Raised at its end, in place of whatever an SDK has made of that.
    refusal: Exception | None = None
    is_open: bool = True

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = paying_block.set(self)
        try:
            yield
        except Exception:
            if not self.refusal:
                raise
        finally:
            self.is_open = False
            paying_block.reset(token)
        if self.refusal:
            raise self.refusal


def enclosing_block() -> MeteredBlock | None:
    block = paying_block.get()
    return block if isinstance(block, MeteredBlock) and block.is_open else None


@dataclass(eq=False)
class ModelCall:
    """One request to a model. It costs all that was reserved unless it is told otherwise."""

    meter: "Meter"
    model: str
    # The most that it can take, and the limit that is wanted for each of its replies.
    wanted: TokenCounts
    pricing: Pricing | None
    # The limit is lowered to fit the budgets, as far as this.
    least: int | None = None
    copies: int = 1
    # Its caller set no limit, so the one wanted is far more than it is likely to use.
    shares: bool = False
    # Whether the default limit of an agent with no budget covers it.
    has_default: bool = True
    # False for a program's call, since the program would start again from its top.
    can_suspend: bool = True
    caller: object = field(default_factory=thread_or_task)
    # Room that its own caller holds, as for a stream that is unread, so that no wait would free it.
    beside: Usage = field(default_factory=Usage)
    # For its record: what was asked, and other fields by name.
    prompt: Sequence[Said] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    # For its span, as OpenTelemetry names them. The provider is by default the agent's.
    operation: str = "chat"
    provider: str = ""

    def __post_init__(self) -> None:
        _check(input_tokens=self.wanted.input, output_tokens=self.wanted.output)
        self.output_tokens = self.wanted.output
        self.usage: Usage | None = None
        self.is_over = False
        self.timing = Timing()
        self.scope = self.meter.steps.scope
        self._costs: dict[int, Usage] = {}

    @property
    def most(self) -> Usage:
        return self.most_for(self.output_tokens)

    def reported(self, report: Report) -> None:
        tokens = report.tokens(replace(self.wanted, output=self.most.output_tokens))
        usd = cost_of(tokens, self.pricing) if self.pricing else 0
        if report.billed is not None:
            self.meter.learn(self.model, usd, report.billed)
            usd = rounded_up(report.billed)
        self.usage = (self.usage or Usage()) + Usage(tokens.input, tokens.output, 1, usd)

    def unused(self) -> None:
        self.usage = self.usage or Usage()

    def fit(self, whole: Room) -> Usage:
        """Choose the limit of the reply. If none fits, it is the least, which will be refused."""
        room, wanted = whole.without(self.beside), self.wanted.output
        least = wanted if self.least is None else min(self.least, wanted)

        def longest(share: float) -> int:
            if room.holds(self.most_for(wanted), share):
                return wanted
            more = range(least + 1, wanted)
            return least + bisect_left(
                more, 1, key=lambda n: not room.holds(self.most_for(n), share)
            )

        limit = longest(0.5 if self.shares else 1)
        if self.shares and limit < _LEAST_SHARED_LIMIT:
            limit = min(longest(1), max(least, _LEAST_SHARED_LIMIT))
        self.output_tokens = limit
        if whole.holds(self.most) and not room.holds(self.most):
            raise OverBudget("over the limit of a budget: the run's unread replies hold the rest")
        return self.most

    def most_for(self, limit: int) -> Usage:
        if limit not in self._costs:
            taken, given, usd = self.wanted.input, limit * self.copies, 0.0
            if self.pricing:
                usd = most_cost(taken, given, self.pricing, self.wanted)
                usd = self.meter.markup(self.model).on(usd)
            self._costs[limit] = Usage(taken, given, 1, usd)
        return self._costs[limit]

    def __enter__(self) -> Self:
        """Raises `OverBudget` if the room is spent, and waits while it is only reserved."""
        # Blocking a task would stall the other tasks, whose calls may hold the room.
        with closing(self.meter.turns(self, can_wait=_is_in_a_thread())) as turns:
            for turn, seconds in turns:
                wait([turn], seconds)
        return self

    async def __aenter__(self) -> Self:
        import asyncio

        with closing(self.meter.turns(self, can_wait=True)) as turns:
            for turn, seconds in turns:
                await asyncio.wait([asyncio.wrap_future(turn)], timeout=seconds)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        used = self.usage or (None if error else self.most)
        # The handler's own body is never saved.
        if self.meter.settle(self, used) and self.scope.path:
            self.scope.calls.append(self.meter.record(self, error))

    async def __aexit__(self, *ending: Any) -> None:
        self.__exit__(*ending)


class Receipt:
    """What a model call used. It costs all that was reserved unless this is told otherwise."""

    def __init__(self, call: ModelCall) -> None:
        self._call = call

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
        report = Report(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)
        self._call.reported(report)

    def unused(self) -> None:
        """Record that the provider turned the request away, and charges nothing for it."""
        self._call.unused()


class Meter:
    """The model calls of one invocation of a handler, against all the budgets of its run."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._host = steps.host
        # Collecting an unread stream settles its call, which may happen at any point.
        self._lock = threading.RLock()
        self._open: dict[ModelCall, Reserved] = {}
        # Those that wait for room. Only the first asks the store, so a crowd costs no more each.
        self._line: OrderedDict[ModelCall, Future[None]] = OrderedDict()
        self._scopes_paid_in: set[str] = set()
        self._has_waited = False
        self._asking = threading.Lock()
        # By model: what earlier runs have seen, and what this invocation has.
        self._markups: dict[str, Markup] = {}
        self._learnt: dict[str, Markup] = {}

    def calls(
        self, model: str, taken: int, limits: Iterable[int], pricing: Pricing | None, *, least: int
    ) -> Iterator[ModelCall]:
        """A call for each limit of the reply in turn, for as long as the caller wants more room."""
        for wanted in limits:
            yield (call := ModelCall(self, model, TokenCounts(taken, wanted), pricing, least))
            least = call.output_tokens + 1

    @contextmanager
    def spend(self, call: ModelCall, given: Pricing | None) -> Iterator[Receipt]:
        """Pay for what a block sends, unless the door sees that and pays for it."""
        with call, MeteredBlock(pricing=given, call=call).entered():
            yield Receipt(call)

    def turns(
        self, call: ModelCall, *, can_wait: bool
    ) -> Generator[tuple[Future[None], float], None, None]:
        """Reserve room. Until that is done, it yields what to wait for, and for how long."""
        if call.pricing is None and self._host.budgets.count_dollars:
            raise NoAnswer(
                f"the model {call.model!r} has no known price, so a budget in dollars cannot allow "
                "it: give the agent a `model` of that name with a `price`, or name it in "
                "ROTA_MODEL and set ROTA_MODEL_PRICE"
            )
        seconds = self.steps.seconds_left() / 2
        try:
            while True:
                with self._lock:
                    turn = self._line[call] = Future()
                    is_next = next(iter(self._line)) is call
                    has_company = any(each.caller is not call.caller for each in self._open)
                    is_next &= len(self._open) < MAX_CALLS_AT_ONCE or not has_company
                if (is_next or not can_wait) and self._reserve(call, can_wait and has_company):
                    return
                yield turn, seconds
                if not turn.done() and call.can_suspend:
                    self._suspend("the run's other calls")
        finally:
            with self._lock:
                del self._line[call]
                self._wake_next()

    def held_by(self, caller: object) -> Usage:
        with self._lock:
            return sum((each.most for each in self._open if each.caller is caller), Usage())

    def settle(self, call: ModelCall, used: Usage | None) -> bool:
        """None is a call that was lost. Any thread may do this, and only the first time counts."""
        with self._closing(call) as reserved:
            if reserved:
                call.timing.end(_traced(used))
                reserved(used)
        if reserved and used and used.tokens > call.most.tokens:
            log.warning(
                "A model call used %d tokens, though %d were reserved, so it may pass a budget.",
                used.tokens,
                call.most.tokens,
            )
        return reserved is not None

    def cut_short(self, call: ModelCall) -> None:
        """After a reply that lacked room: wait or ask, if the agent says so, for twice as much."""
        agent, longer = self.steps.job.agent, min(2 * call.output_tokens, call.wanted.output)
        if agent and agent.budget.when_spent != "fail" and longer > call.output_tokens:
            with suppress(OverBudget, RoomReserved):
                self._room_for(call, call.most_for(longer))(Usage())

    def keep(self, call: ModelCall) -> Hold | None:
        """Leave a call's room reserved for as long as the run lasts, until it is released."""
        with self._closing(call) as reserved:
            call.timing.end({})
            return reserved.keep() if reserved else None

    def record(self, call: ModelCall, error: BaseException | None = None) -> CallRecord:
        record = CallRecord(
            model=call.model,
            at=self._host.clock.now(),
            usage=call.usage or call.most,
            error=summary_of(error) if error else None,
            **call.notes,
        )
        return self.recorder.stored(record, call.prompt)

    def markup(self, model: str) -> Markup:
        if model not in self._markups:
            budgets = self._host.budgets
            self._markups[model] = budgets.markup(model) if budgets.count_dollars else Markup()
        earlier, own = self._markups[model], self._learnt.get(model, Markup())
        return Markup(max(earlier.factor, own.factor), max(earlier.fee, own.fee))

    def learn(self, model: str, priced: float, billed: float) -> None:
        """Later runs get only what this one has seen, so a markup that has ended is forgotten."""
        known = self._learnt.get(model)
        markup = self._learnt[model] = (known or Markup()).covering(priced, billed)
        if markup != known and self.markup(model) != Markup():
            self._host.budgets.note_markup(model, markup)

    @cached_property
    def recorder(self) -> "Recorder":
        from rota.models.recorder import Recorder

        return Recorder(self.steps)

    def _reserve(self, call: ModelCall, waits_for_company: bool) -> bool:
        steps, host = self.steps, self._host
        keeps_worker_until = host.clock.now() + self._patience(call)
        while not call.is_over:
            if self._has_waited and call.can_suspend:
                steps.unwind(steps.scope)
            if steps.refusal:
                raise steps.refusal
            try:
                reserved = self._room_for(call, call.most, call.fit)
            except RoomReserved as budget:
                if waits_for_company:
                    return False
                if host.clock.now() >= keeps_worker_until or host.stop_requested():
                    if not call.can_suspend:
                        break
                    self._suspend(str(budget))
            else:
                with self._lock:
                    self._open[call] = reserved
                self._scopes_paid_in.add(call.scope.path)
                call.timing = self._span(call)
                return True
            host.clock.sleep(_SECONDS_BETWEEN_TRIES)
        raise Unavailable("the attempt ended while a model call waited for room in a budget")

    def _room_for(
        self, call: ModelCall, most: Usage, fit: Callable[[Room], Usage] | None = None
    ) -> Reserved:
        """Where a budget is spent, the run waits or asks if its agent says so."""
        can_wait = call.can_suspend and call.scope.saves and not self.steps.job.dry_run
        while True:
            try:
                return self._host.budgets.reserve(
                    most, fit, has_default=call.has_default, model=call.model, can_wait=can_wait
                )
            except RoomSpent as spent:
                self._wait_for_more(spent.shortfall)

    def _wait_for_more(self, short: Shortfall) -> None:
        """Returns only if another attempt has asked, and been given it."""
        with self._asking:
            if short.remedy == "wait" or self._has_waited:
                self._suspend(str(short.balance.limit), short.period_end)
            try:
                answer = Waits(self.steps).more_budget(short)
            except Suspend:
                self._has_waited = True
                raise
            if answer.timed_out:
                # Its period has just ended.
                self._suspend(str(short.balance.limit), short.period_end)
        if not answer:
            refusal = f"{short.refusal}; no more was approved: {answer.note}"
            raise OverBudget(refusal.removesuffix(": "))

    def _span(self, call: ModelCall) -> Timing:
        own = self._host.model_choice
        provider = call.provider or (own.provider if own.name == call.model else "unknown")
        attributes = {
            "gen_ai.operation.name": call.operation,
            "gen_ai.provider.name": "aws.bedrock" if provider == "bedrock" else provider,
            "gen_ai.request.model": call.model,
            "gen_ai.request.max_tokens": call.output_tokens,
        }
        return self._host.timing.start(f"{call.operation} {call.model}", attributes, "CLIENT")

    def _suspend(self, budget: str, until: datetime | None = None) -> NoReturn:
        """One wait serves all the calls."""
        steps, is_first, self._has_waited = self.steps, not self._has_waited, True
        if is_first:
            until = until or next_look(steps.job.started_at, self._host.clock.now())
            steps.wait(Wait(shown=WaitingFor(kind="budget", name=budget, until=until)))
        steps.unwind(steps.scope)

    def _patience(self, call: ModelCall) -> timedelta:
        """None, unless a replay would do again what no step has saved yet."""
        path, seconds = call.scope.path, self.steps.seconds_left()
        if not call.can_suspend:
            return timedelta(seconds=seconds)
        has_paid = self._scopes_paid_in & {"", path, *ancestors_of(path)}
        return timedelta(seconds=seconds / 2 if has_paid and _is_in_a_thread() else 0)

    @contextmanager
    def _closing(self, call: ModelCall) -> Iterator[Reserved | None]:
        """The call counts as open until the store has its room back."""
        with self._lock:
            reserved = None if call.is_over else self._open.get(call)
            call.is_over = True
        try:
            yield reserved
        finally:
            with self._lock:
                if reserved:
                    del self._open[call]
                self._wake_next()

    def _wake_next(self) -> None:
        turn = next(iter(self._line.values()), None)
        if turn and not turn.done():
            turn.set_result(None)


def _traced(used: Usage | None) -> dict[str, object]:
    if not (used and used.model_calls):
        return {"error.type": "turned_away" if used else "no_reply"}
    return {
        "gen_ai.usage.input_tokens": used.input_tokens,
        "gen_ai.usage.output_tokens": used.output_tokens,
        "rota.usd": float(used.usd),
    }


def _is_in_a_thread() -> bool:
    return isinstance(thread_or_task(), threading.Thread)


def _check(**counts: object) -> None:
    for name, count in counts.items():
        is_whole = isinstance(count, int) and 0 <= count <= MAX_CALL_TOKENS
        if not is_whole or isinstance(count, bool):
            limit = f"a whole number from 0 to {MAX_CALL_TOKENS:,}"
            raise ValueError(f"{name} should be {limit}, not {count!r}")
