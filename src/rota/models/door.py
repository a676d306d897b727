"""A request to a model by code that knows nothing of Rota: paid for, passed on, saved, replayed.

The hook and the gateway both bring their requests here, each with its own way of sending one.
"""

import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rota.core.entities.budget import TokenCounts
from rota.core.entities.step import Step
from rota.core.entities.transcript import CallRecord, Usage, unsaved_tools
from rota.core.errors import OverBudget
from rota.core.limits import MAX_CHARACTERS_OF_CALLS, MAX_MODEL_BODY_BYTES, MAX_SAVED_CALLS
from rota.core.payloads import JsonObject, json_or_none
from rota.core.secrets import hide, pattern_of
from rota.core.values import replace
from rota.durable.endings import NoAnswer
from rota.durable.failures import is_cancellation
from rota.durable.results import UNTYPED, causes_of
from rota.durable.scopes import StepCall, thread_or_task
from rota.models.meter import Meter, MeteredBlock, ModelCall, enclosing_block
from rota.models.prices import longest_reply
from rota.models.wire import paths
from rota.models.wire.protocols import Responses, Undecodable, Unknown, recognise
from rota.models.wire.reports import SPEND_CAP, at, dollars, failure_in, is_spend_cap
from rota.models.wire.request import Wire
from rota.models.wire.response import Incoming, replayed
from rota.ports.loopback import Outgoing, Streamed, refusal

_STEP, _POLLS_STEP = "model call", "background reply"
# Some providers take no lower limit.
_LEAST_REPLY_TOKENS = 16
_MOST_ERROR_CHARACTERS = 8000
# By this much of a message's start, an error is known to quote it.
_QUOTED_CHARACTERS = 30
_NOT_KEPT = json.dumps({"error": {"message": "[not kept: the error quotes the prompt]"}})

# On a failed call's response, by which an SDK's error is traced to that call.
_MARK = "x-rota-call"
# In the clients' words, the errors of a request that never left.
_UNSENT = re.compile(
    "Connect(ion)?Timeout|ConnectError|ProxyError|PoolTimeout|ClientConnector|NameResolution"
    "|(New|Endpoint|Proxy)ConnectionError|Connection refused|does not resolve|not a public address"
)
_UNREAD = ConnectionAbortedError("the reply was not read to its end")

log = logging.getLogger("rota.run")


class CallFailed(Exception):
    """A provider's error, which its caller gets as the response that it was."""

    def __str__(self) -> str:
        return f"HTTP {self.args[0]['status']}: {self.args[0].get('body', 'the stream broke off')}"


class Door:
    """For one invocation of a handler."""

    def __init__(self, meter: Meter) -> None:
        self.meter, self.steps = meter, meter.steps
        self.open: set[Exchange] = set()
        # By the path of each call, whether a program made it.
        self.made: dict[str, bool] = {}
        saved = dict(self.steps.saved)
        calls = ((path, call) for path, step in saved.items() for call in step.calls)
        self._unsaved_tools = unsaved_tools(calls, self.steps.past.names)
        self._told: set[str] = set()
        self._is_full = False
        self.steps.failures.blamed = self._blamed

    def exchange(self, request: Outgoing) -> "Exchange | None":
        """None for a request that is to pass untouched."""
        polled, earlier = paths.polled(request.url) or "", self.meter.recorder.earlier
        if held := earlier.held.get(polled):
            return _Poll(self, request, held)
        if polled in earlier.replies:
            # A replay has to meet the step that paid for it.
            self.steps.call("step", _POLLS_STEP, polled)
        if request.is_a_programs and len(request.content) > MAX_MODEL_BODY_BYTES:
            # The gateway has not kept all of it.
            return Exchange(self, request, Unknown(request.url, {}, ""))
        if (wire := recognise(request)) and wire.is_unbounded:
            # `ctx.spend` has been told its cost.
            is_told = (block := enclosing_block()) and block.call
            if is_told or not (wire.body or self.objection(wire)):
                return None
        return Exchange(self, request, wire) if wire else None

    def objection(self, wire: Wire) -> str | None:
        """Why the budgets cannot allow a call, whatever they have left."""
        budgets, path = self.steps.host.budgets, paths.path_of(wire.url)
        if isinstance(wire, Undecodable) and budgets.are_set:
            return (
                f"a request to {path} cannot be read, so a budget cannot allow it: compress it "
                f"with gzip or not at all, and keep it within {MAX_MODEL_BODY_BYTES:,} bytes"
            )
        if wire.is_unbounded and budgets.count_dollars:
            return (
                f"the cost of a call to {path} cannot be bounded, so a budget in dollars cannot "
                "allow it: make it inside ctx.spend, with its worst case"
            )
        return None

    def close(self) -> None:
        for exchange in list(self.open):
            exchange.lose(None)

    def has_room(self) -> bool:
        """To save one more call. Without it the call is made all the same."""
        saved = self.steps.of_models
        has_room = saved.count < MAX_SAVED_CALLS and saved.size < MAX_CHARACTERS_OF_CALLS
        if not (has_room or self._is_full):
            self._is_full = True
            log.warning("A run saves no more model calls than these. A replay pays for the rest.")
        return has_room

    def tell_of_tools(self, place: StepCall) -> None:
        """In the log, and as a step of its own."""
        steps = self.steps
        for tool in sorted(self._unsaved_tools.get(place.path, set()) - self._told):
            self._told.add(tool)
            words = f"The tool {tool} has run before in this run. It is no step, so it runs again."
            log.warning("%s", words)
            if not steps.has_past(call := steps.call("step", f"{tool[:100]} runs again")):
                with steps.inside(call, step := steps.begin(call, is_own=False)):
                    steps.finish(call, step, words, UNTYPED)

    def _blamed(self, error: BaseException, failed: set[str]) -> Iterator[str]:
        """The calls that an SDK's error names, or after which the handler got no further."""
        if not (failed := {path for path in failed if path in self.made}):
            return
        named, saved = set(map(_mark_on, causes_of(error).values())), dict(self.steps.saved)
        finished = [(step.order, step.started_at) for step in saved.values() if step.finished_at]
        order, began = max(finished, default=(0, self.steps.job.started_at))
        for path in failed:
            if (step := saved.get(path)) and not step.finished_at:
                is_survived = order > step.order and began >= step.calls[-1].at
                if path in named or self.made[path] or not is_survived:
                    yield path


class Exchange:
    """One request and its response. A response that is no stream has a list of chunks."""

    def __init__(self, door: Door, request: Outgoing, wire: Wire) -> None:
        self._door, self._meter, self._steps = door, door.meter, door.steps
        self._request, self._wire = request, wire
        self._block, self._scope = enclosing_block(), door.steps.scope
        self._is_step = not (self._block and self._block.is_saved)
        self._step: tuple[StepCall, Step] | None = None
        self._sets_limit = False
        self._keeps_prompt = not (agent := door.steps.job.agent) or agent.keep_prompts
        self._response = Incoming(wire, keeps_prompt=self._keeps_prompt)
        self._reply = self._response.reply

    def send(self, upstream: Callable[[bytes], Streamed]) -> Streamed:
        answer = self._send(upstream)
        return again.send(upstream) if (again := self._without_asking(answer)) else answer

    async def send_async(self, upstream: Callable[[bytes], Awaitable[Streamed]]) -> Streamed:
        answer = await self._send_async(upstream)
        again = self._without_asking(answer)
        return await again.send_async(upstream) if again else answer

    def _without_asking(self, answer: Streamed) -> "Exchange | None":
        """The call anew, if its server has refused to be asked for a stream's usage."""
        is_refused = answer.status in (400, 422) and self._wire.usage_request()
        if not (is_refused and re.search(b"stream_options|include_usage", b"".join(answer.chunks))):
            return None
        self._wire.may_ask_usage = False
        return Exchange(self._door, self._request, self._wire)

    def _send(self, upstream: Callable[[bytes], Streamed]) -> Streamed:
        try:
            if saved := self._begin(self._place()):
                return saved
            if self in self._door.open:
                self._call.__enter__()
            with self._under_way(), MeteredBlock(is_paid=True).entered():
                response = upstream(self._content())
            passed = self._passed_on(response, self._relayed(response))
            return passed if self._response.framing else replace(passed, chunks=list(passed.chunks))
        except (OverBudget, NoAnswer) as error:
            return self._refused(error)

    async def _send_async(self, upstream: Callable[[bytes], Awaitable[Streamed]]) -> Streamed:
        async def exchange() -> Streamed:
            if self in self._door.open:
                await self._call.__aenter__()
            with self._under_way(), MeteredBlock(is_paid=True).entered():
                response = await upstream(self._content())
            passed = self._passed_on(response, self._relayed_async(response))
            if self._response.framing:
                return passed
            return replace(passed, chunks=[chunk async for chunk in passed.chunks])

        try:
            if place := self._place():
                await self._steps.failures.cancelled_again(place)
            return self._begin(place) or await self._steps.as_task(exchange, self._scope)
        except (OverBudget, NoAnswer) as error:
            return self._refused(error)

    def lose(self, error: BaseException | None) -> None:
        """No whole reply has come. Only the first ending of a call counts."""
        if error and _UNSENT.search(repr(error)):
            self._call.unused()
        if not self._settle():
            return
        # Whatever cancels a stream may have been reading it.
        if isinstance(error, Exception) or (is_cancellation(error) and not self._response.framing):
            self._save(None, error)
        elif not self._step:
            self._save(None, _UNREAD)
        elif self._door.has_room():
            # Its caller broke it off, so a replay has nothing to give, and makes the call again.
            place, step = self._step
            calls = (*step.calls, self._meter.record(self._call, _UNREAD))
            self._steps.save(place, replace(step, calls=calls, error=str(_UNREAD)))

    def _place(self) -> StepCall | None:
        """Among the run's steps, if it is one and may be made at all."""
        steps, block = self._steps, self._block
        if len(self._request.content) > MAX_MODEL_BODY_BYTES:
            raise _too_large("request")
        if objection := self._door.objection(self._wire):
            raise NoAnswer(objection)
        if block and block.refusal:
            raise block.refusal
        if block and block.call:
            block.call.timing.discard()
            self._meter.settle(block.call, Usage())
        if not self._is_step:
            return None
        place = steps.call("step", _STEP, self._wire.identity)
        self._door.made[place.path] = self._request.is_a_programs
        return place

    def _begin(self, place: StepCall | None) -> Streamed | None:
        """The saved response; else the call is made ready."""
        if place:
            if self._steps.has_past(place):
                return self._replayed(place)
            self._step = place, self._steps.begin(place, is_own=False)
        self._call = self._worst_case()
        self._door.open.add(self)
        return None

    def _worst_case(self) -> ModelCall:
        wire, meter, block = self._wire, self._meter, self._block
        is_strict, earlier = self._steps.host.budgets.are_set, meter.recorder.earlier
        can_change = bool(wire.LIMITS) and not self._request.is_signed
        is_lowered = not (block and block.keeps_limit and wire.limit)
        self._sets_limit = can_change and (is_strict or bool(block))
        caller = thread_or_task() if self._is_step else block
        holds = (each.hold.most for each in list(earlier.held.values()) if each.hold)
        return self._model_call(
            wire.worst_case(earlier, is_strict=is_strict),
            least=wire.thinking + _LEAST_REPLY_TOKENS if self._sets_limit and is_lowered else None,
            copies=wire.copies,
            shares=wire.limit is None,
            has_default=bool(block),
            can_suspend=not self._request.is_a_programs,
            caller=caller,
            beside=sum(holds, meter.held_by(caller)),
            prompt=wire.prompt.said,
        )

    def _model_call(self, wanted: TokenCounts, **fields: Any) -> ModelCall:
        name, block = self._wire.model, self._block or MeteredBlock()
        pricing = (
            block.pricing
            or self._steps.host.pricing(name, self._wire.url, block.providers.get(name))
            or (block.call.pricing if block.call else None)
        )
        notes = {"is_step": self._is_step, "own_tools": self._wire.own_tools}
        fields |= {"operation": self._wire.OPERATION, "provider": self._wire.PROVIDER}
        return ModelCall(self._meter, name, wanted, pricing, notes=notes, **fields)

    @property
    def _own_limit(self) -> int | None:
        """The limit of the reply, if it is Rota's and not the caller's."""
        limit = self._call.output_tokens
        return limit if self._sets_limit and limit != self._wire.limit else None

    def _content(self) -> bytes:
        wire, request = self._wire, self._request
        if request.is_signed:
            return request.content
        body = wire.bounded(self._own_limit) if self._sets_limit else wire.body
        body = body | wire.usage_request()
        return request.content if body == wire.body else request.encoded(json.dumps(body).encode())

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.lose(error)
            raise

    def _passed_on(self, response: Streamed, chunks: object) -> Streamed:
        self._response.begin(response)

        def close() -> Any:
            self.lose(None)
            return response.close()

        return Streamed(response.status, self._response.headers, chunks, close)

    def _relayed(self, response: Streamed) -> Iterator[bytes]:
        try:
            with self._under_way():
                for chunk in response.chunks:
                    yield from self._feed(chunk)
        finally:
            response.close()
        yield self._end()

    async def _relayed_async(self, response: Streamed) -> AsyncIterator[bytes]:
        try:
            with self._under_way():
                async for chunk in response.chunks:
                    for ready in self._feed(chunk):
                        yield ready
        finally:
            await response.close()
        yield self._end()

    def _feed(self, chunk: bytes) -> Iterator[bytes]:
        yield from self._response.feed(chunk)
        if self._response.size > MAX_MODEL_BODY_BYTES:
            raise self._refuse(_too_large("reply"))

    def _end(self) -> bytes:
        """Settle and save the call, and give what is left to pass on."""
        self._response.end()
        if failure := self._failure():
            if self._settle():
                self._save(None, failure)
            return bytes(self._response.kept)
        self._take_report()
        is_cut = self._reply.is_cut_short and self._is_cut_by_rota()
        refused = self._cut_short() if is_cut else None
        if self._hold() or self._settle():
            self._save(self._stored(), refused)
        if refused:
            self._meter.cut_short(self._call)
            raise self._refuse(refused)
        return bytes(self._response.kept)

    def _failure(self) -> CallFailed | None:
        if (response := self._response).framing:
            is_whole = self._reply.has_ended and not self._reply.has_failed
            return None if is_whole else CallFailed(self._stored())
        content = json_or_none(bytes(response.kept))
        failure = failure_in(response.status, content)
        is_reply = isinstance(content, dict | list) and (failure.has_output or not failure.error)
        if response.status < 300 and is_reply:
            self._wire.read(content, self._reply)
            return None
        if not failure.may_be_billed:
            self._call.unused()
        # Some servers quote the key that they refuse.
        keys = [key for key in paths.keys_in(self._request.headers) if len(key) > 10]
        text = hide(response.kept.decode(errors="replace"), keys)
        if is_spend_cap(text):
            text = re.sub('"message": ?"', rf"\g<0>{SPEND_CAP}: ", text, count=1)
            response.headers["x-should-retry"] = "false"
        response.kept = bytearray(text.encode())
        text = text[:_MOST_ERROR_CHARACTERS]
        starts = [each.text[:_QUOTED_CHARACTERS] for each in self._call.prompt]
        if not self._keeps_prompt and hide(text, starts) != text:
            text = _NOT_KEPT
        return CallFailed(self._stored() | {"body": text})

    def _take_report(self) -> None:
        call, reply, report = self._call, self._reply, self._wire.report(self._reply)
        billed = dollars(self._response.headers.get("x-litellm-response-cost")) or report.billed
        call.reported(replace(report, billed=billed))
        call.notes |= {"reply": reply.said, "reply_id": reply.id, "item_ids": reply.items}
        if report.input_tokens and call.prompt:
            call.notes["measured"] = self._wire.prompt.digests

    def _is_cut_by_rota(self) -> bool:
        return self._own_limit not in (None, longest_reply(self._wire.model))

    def _cut_short(self) -> OverBudget:
        limit, wanted = self._call.output_tokens, self._call.wanted.output
        why = "the room in a budget" if limit < wanted else "a request that sets no max_tokens"
        return OverBudget(f"over the limit of {why}: a reply was cut short at {limit:,} tokens")

    def _hold(self) -> bool:
        """A response that is still being written keeps its room, and costs nothing until then."""
        if self._reply.has_ended or not self._reply.id or not self._wire.body.get("background"):
            return False
        if hold := self._meter.keep(self._call):
            limit = self._own_limit if self._is_cut_by_rota() else None
            self._call.usage = Usage()
            self._call.notes |= {"hold": replace(hold, limit=limit), "reply": None}
        return hold is not None

    def _settle(self) -> bool:
        self._door.open.discard(self)
        return self._meter.settle(self._call, self._call.usage)

    def _stored(self) -> JsonObject:
        return self._response.stored(pattern_of(list(self._steps.host.revealed.values())))

    def _save(self, result: JsonObject | None, error: BaseException | None) -> None:
        steps, record = self._steps, self._meter.record(self._call, error)
        if not self._step:
            self._scope.calls.append(record)
        if not (self._step and self._door.has_room()):
            return
        if isinstance(error, CallFailed):
            self._response.headers[_MARK] = self._step[0].path
        with suppress(*[type(error)] if error else []), steps.inside(*self._step) as timing:
            # The call has had a span of its own.
            timing.discard()
            steps.scope.calls.append(record)
            if error:
                raise error
            steps.finish(*self._step, result, UNTYPED)

    def _replayed(self, place: StepCall) -> Streamed:
        try:
            saved, headers = self._steps.replay(place, UNTYPED), {}
            self._door.tell_of_tools(place)
        except CallFailed as failure:
            # The wait before the SDK's retry has been made already.
            headers = {_MARK: place.path, "retry-after-ms": "1"}
            saved = failure.args[0]
        return replayed(saved, headers)

    def _refuse(self, error: Exception) -> Exception:
        """The block raises it at its end; else the run does, whatever the caller makes of it."""
        if self._block:
            self._block.refusal = self._block.refusal or error
            return error
        # A program has done some work by now, so its run is not skipped, and cannot wait.
        self._steps.refuse(
            NoAnswer(str(error)) if self._request.is_a_programs else error, self._scope
        )
        return error

    def _refused(self, error: Exception) -> Streamed:
        self._door.open.discard(self)
        status = 413 if isinstance(error, _TooLarge) else 402
        return refusal(status, str(self._refuse(error)))


class _Poll(Exchange):
    """A look at a background response. It is free, and the one that finds its end pays for it."""

    def __init__(self, door: Door, request: Outgoing, held: CallRecord) -> None:
        super().__init__(door, request, Responses(request.url, {}, held.model))
        assert held.hold
        self._held = held.hold

    def _place(self) -> None:
        return None

    def _begin(self, place: StepCall | None) -> None:
        most = self._held.most
        self._call = self._model_call(TokenCounts(most.input_tokens, most.output_tokens))

    def _failure(self) -> None:
        if not self._response.framing and self._response.status == 200:
            self._wire.read(json_or_none(bytes(self._response.kept)), self._reply)

    def _is_cut_by_rota(self) -> bool:
        return self._held.limit is not None

    def _settle(self) -> bool:
        if not (self._reply.has_ended and self._call.usage) or self._call.is_over:
            return False
        steps, self._call.is_over = self._steps, True
        steps.host.budgets.release(self._held, self._call.usage)
        if self._is_step and not steps.refusal:
            place = steps.call("step", _POLLS_STEP, self._reply.id)
            self._step = place, steps.begin(place, is_own=False)
        return True


class _TooLarge(NoAnswer):
    pass


def _too_large(what: str) -> _TooLarge:
    return _TooLarge(f"a model's {what} is larger than the limit of {MAX_MODEL_BODY_BYTES:,} bytes")


def _mark_on(error: BaseException) -> object:
    response = getattr(error, "response", error)
    headers = getattr(response, "headers", at(response, "ResponseMetadata", "HTTPHeaders"))
    return headers.get(_MARK) if headers is not None and hasattr(headers, "get") else None
