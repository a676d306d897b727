"""`Context`, which is all that a handler is given, and the way to the one that is running."""

import json
import logging
from collections.abc import (
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
)
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import islice
from typing import Any, ParamSpec, TypeVar, cast, overload

from rota.core.entities.agent import Agent, Document, Feedback
from rota.core.entities.budget import Price, TokenCounts
from rota.core.entities.event import Event
from rota.core.entities.run import Job
from rota.core.entities.step import Answer
from rota.core.errors import Invalid, refused_at
from rota.core.ids import digest
from rota.core.limits import MAX_INPUT_BYTES
from rota.core.payloads import JsonObject, check_json, to_json
from rota.durable.endings import Fail
from rota.durable.identity import Arguments
from rota.durable.results import by_name
from rota.durable.waits import Length
from rota.models.asking import ask
from rota.models.hook import ClientHook
from rota.models.meter import ModelCall, Receipt
from rota.ports.host import BuiltInHost
from rota.sdk.fetch import MAX_PAGE_BYTES, Fetched, fetch, request_for
from rota.sdk.registry import BUILT_IN
from rota.sdk.runtime import Runtime

P = ParamSpec("P")
T = TypeVar("T")

MAX_FEEDBACK = 200


class RunLog(logging.LoggerAdapter[logging.Logger]):
    """A logger whose tail is kept on the run. Calling it logs at INFO."""

    def __call__(self, message: object, *args: object) -> None:
        self.info(message, *args)


class Context:
    """One attempt at a run, from the inside."""

    def __init__(self, job: Job, host: BuiltInHost) -> None:
        self._runtime = Runtime(job, host)
        self._host, self._steps, self._waits = host, self._runtime.steps, self._runtime.waits
        self.action_id: str = job.action_id
        self.run_id: str = job.run_id
        self.user_id: str = job.user
        self.agent: Agent | None = self._runtime.agent if job.agent else None
        self.input: Any = job.input
        self.events: list[Event] = [each.event() for each in job.events]
        self.slot: datetime = job.slot
        self.attempt: int = job.attempt
        self.idempotency_key: str = job.idempotency_key
        self.deadline: datetime = job.deadline
        self.dry_run: bool = job.dry_run
        self.log = RunLog(logging.getLogger("rota.run"))

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function once in this run; a replay gets its saved result. Await an async one."""
        body = partial(function, *args, **kwargs)
        arguments = Arguments(body.args, body.keywords)
        shown = by_name(body)
        return cast(T, self._steps.run(name, arguments, body, function=body.func, shown=shown))

    @property
    def step_key(self) -> str:
        """Inside a step, an idempotency key that stays the same if the step has to run again."""
        return self._steps.key

    def sleep(self, length: Length) -> None:
        """Wait for a duration such as "3d", seconds or a timedelta; if long, with no worker."""
        self._waits.sleep(length)

    def sleep_until(self, time: datetime | str) -> None:
        """Wait for a time, such as "tomorrow at 9am", which is in the schedule's zone."""
        self._waits.sleep_until(time)

    def approval(self, question: str, data: object = None, timeout: Length | None = None) -> Answer:
        """Wait for a person's answer. It is false if they reject, or the time runs out."""
        return self._waits.approval(question, data, timeout)

    def wait_for(self, name: str, timeout: Length | None = None) -> Any:
        """The data of the next signal of that name, or None if the time runs out."""
        return self._waits.wait_for(name, timeout)

    @overload
    def poll(
        self,
        name: str,
        look: Callable[[], Awaitable[T | None]],
        every: Length | Callable[[], Length] = ...,
        timeout: Length | None = ...,
        *,
        on_cancel: Callable[[], object] | None = ...,
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def poll(
        self,
        name: str,
        look: Callable[[], T | None],
        every: Length | Callable[[], Length] = ...,
        timeout: Length | None = ...,
        *,
        on_cancel: Callable[[], object] | None = ...,
    ) -> T: ...

    def poll(
        self,
        name: str,
        look: Callable[[], Any],
        every: Length | Callable[[], Length] = "30s",
        timeout: Length | None = None,
        *,
        on_cancel: Callable[[], object] | None = None,
    ) -> Any:
        """Call `look` until it returns something other than None; else raise `TimeoutError`.

        `every` may be a function that gives the next gap. `on_cancel` is called, at least once, if
        the run is cancelled, terminated, deleted or otherwise cut short before the poll ends.
        """
        return self._waits.poll(name, look, every, timeout, on_cancel)

    def call(
        self,
        handler: str | Callable[..., Any],
        input: object = None,
        *,
        pool: str | None = None,
        config: JsonObject | None = None,
    ) -> Any:
        """Run a handler as a child run, and wait for its result; or raise `ChildFailed`.

        The child has this run's agent and run budget and, unless they are given, pool and config.
        """
        from rota.sdk.children import ChildCall

        return ChildCall(self._steps, handler, config, pool).one(input)

    def map(
        self,
        handler: str | Callable[..., Any],
        items: Iterable[object],
        *,
        concurrency: int = 10,
        allow_failures: int = 0,
        pool: str | None = None,
        config: JsonObject | None = None,
    ) -> list[Any]:
        """As `call`, with each item, as JSON, one child's input. The results are in their order.

        Every item is run. A `ChildFailed` stands in a failed one's place, and is raised if more
        have failed than `allow_failures`.
        """
        from rota.sdk.children import ChildCall

        call = ChildCall(self._steps, handler, config, pool)
        return call.many(items, concurrency, allow_failures)

    @overload
    def ask(
        self,
        prompt: str,
        data: object = None,
        schema: None = None,
        *,
        max_tokens: int = ...,
        timeout: float | None = ...,
    ) -> str: ...

    @overload
    def ask(
        self,
        prompt: str,
        data: object = None,
        *,
        schema: type[T],
        max_tokens: int = ...,
        timeout: float | None = ...,
    ) -> T: ...

    @overload
    def ask(
        self,
        prompt: str,
        data: object,
        schema: Any,
        *,
        max_tokens: int = ...,
        timeout: float | None = ...,
    ) -> Any: ...

    def ask(
        self,
        prompt: str,
        data: object = None,
        schema: Any = None,
        *,
        max_tokens: int = 2000,
        timeout: float | None = None,
    ) -> Any:
        """Ask the agent's model, as a step. The answer is text, or a value of the type `schema`.

        `timeout` is the most seconds for each request. Raises `OverBudget`, or `NoAnswer` if the
        model gives nothing usable.
        """
        return ask(self._runtime.model, prompt, data, schema, max_tokens, timeout)

    def spend(
        self,
        *,
        input_tokens: int,
        output_tokens: int,
        model: str | None = None,
        price: Mapping[str, float] | None = None,
    ) -> AbstractContextManager[Receipt]:
        """Reserve the worst case of a call by your own client, or raise `OverBudget`.

        Tell the receipt what was used. `model` defaults to the agent's, and `price` to the model's.
        """
        meter, given = self._runtime.meter, None if price is None else Price.read(price).cost
        name, most = model or self._host.model_name, TokenCounts(input_tokens, output_tokens)
        return meter.spend(ModelCall(meter, name, most, given or self._host.pricing(model)), given)

    def fetch(
        self,
        url: str,
        *,
        method: str | None = None,
        headers: Mapping[str, str] | None = None,
        body: str | bytes | None = None,
        json: object = None,
        timeout: float = 20,
        max_bytes: int = MAX_PAGE_BYTES,
        public_only: bool = False,
    ) -> Fetched:
        """Make one HTTP request, which is no step. Raises `WebError` if no response comes.

        Give `public_only` for a URL that a model or a stranger chose: private addresses are then
        refused on one machine too, as they always are in a deployed stack.
        """
        request = request_for(url, method, headers or {}, body, json)
        return fetch(
            self._runtime,
            replace(request, seconds=timeout, max_bytes=max_bytes, public_only=public_only),
        )

    @property
    def memory(self) -> MutableMapping[str, Any]:
        """The action's JSON values, as this run first read them. Only a success keeps changes."""
        return self._steps.memories.of("action")

    @property
    def agent_memory(self) -> MutableMapping[str, Any]:
        """As `memory`, but shared by all the agent's actions."""
        if self.agent is None:
            raise Fail("ctx.agent_memory needs an action that has an agent")
        return self._steps.memories.of("agent")

    def deliver(self, title: str, markdown: str) -> Document:
        """Send a message to the config's `deliver`, else the agent's, as a step for each channel.

        An agent keeps it as a document too.
        """
        from rota.sdk.deliver import deliver  # slow to import

        return deliver(self._runtime, title, markdown)

    def run_again(
        self, when: str | datetime | timedelta, input: JsonObject | None = None
    ) -> datetime:
        """Have this action run one more time, as a step, and return when. Once in a run."""
        if isinstance(when, datetime) and when.tzinfo is None:
            raise Invalid.at("when", "needs a time zone")
        if not isinstance(when, str | datetime | timedelta):
            raise Invalid.at("when", 'should be a time, such as "in 3 days"')
        if not isinstance(input, dict | None):
            raise Invalid.at("input", "should be a JSON object")
        with refused_at("input"):
            check_json(input, MAX_INPUT_BYTES)

        def schedule() -> datetime:
            time = self.now() + when if isinstance(when, timedelta) else when
            return self._host.actions.run_again(time, input, self.step_key)

        # The arguments are left out, as a time that is worked out anew differs in a replay.
        return cast(datetime, self._steps.run("run_again", None, schedule))

    @cached_property
    def feedback(self) -> list[Feedback]:
        """The owner's latest reviews of the agent's drafts, newest first."""
        return list(islice(self._runtime.workspace.feedback(), MAX_FEEDBACK)) if self.agent else []

    @cached_property
    def previous_result(self) -> Any:
        """What the action's last successful run returned, or None."""
        return self._host.actions.previous_result()

    @property
    def cancelled(self) -> bool:
        """True once the run has been asked to stop. It is killed ten seconds after that."""
        return self._host.stop_requested()

    def create_action(self, action: str | JsonObject | None = None, **keys: Any) -> str:
        """Create an action under this run's grant, and return its id.

        It takes the arguments of `client.actions.create`, or one dict as for `POST /actions`.
        """
        from rota.contract.actions import NewAction  # slow to import
        from rota.contract.verbs import encoded

        dry_run = False
        if keys or not isinstance(action, dict):
            request = NewAction(*filter(None, [cast(str, action)]), **keys)
            action, dry_run = dict(json.loads(encoded(request.body))), request.dry_run
        derived_id = digest(self.idempotency_key, to_json(action), length=16)
        return self._host.actions.create_action({"id": derived_id, **action}, dry_run)

    def trigger(self, action_id: str, input: JsonObject | None = None) -> str:
        """Trigger an action and return the run's id. The same call in a retry starts no other."""
        return self._host.actions.trigger(
            action_id, input, digest(self.idempotency_key, to_json(input))
        )

    def now(self) -> datetime:
        """The time on Rota's clock, which a test can move."""
        return self._host.clock.now()

    def seconds_left(self) -> float:
        """Until the `deadline`."""
        return self._steps.seconds_left()


def events_of(ctx: Context) -> JsonObject:
    """What goes beside the input, wherever a built-in handler passes that on."""
    return {"events": [event.written() for event in ctx.events]} if ctx.events else {}


def runtime_of(ctx: Context) -> Runtime:
    return ctx._runtime


_inherited: ContextVar[Context] = ContextVar("context")
# A thread that a handler starts inherits nothing, but its process runs one handler at a time.
_running: list[Context] = []


def current() -> Context | None:
    """The context of the handler that is running, in any thread or task; or None."""
    return _inherited.get(None) or next(reversed(_running), None)


def current_runtime() -> Runtime | None:
    return runtime_of(ctx) if (ctx := current()) else None


hook = ClientHook(current_runtime)


@contextmanager
def as_current(ctx: Context) -> Iterator[None]:
    """Steps and model calls, in any thread, then belong to its run."""
    job = (runtime := runtime_of(ctx)).job
    is_hooked = job.agent and job.handler not in BUILT_IN
    token = _inherited.set(ctx)
    _running.append(ctx)
    try:
        with hook if is_hooked else nullcontext(), runtime.doors_open():
            yield
    finally:
        _running.remove(ctx)
        _inherited.reset(token)
