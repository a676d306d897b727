"""Reserving and settling the model requests of one pydantic-ai run."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai.durable_exec import ModelCompactMessagesParams, ModelRequestParams
from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelAPIError,
    ModelConnectionError,
    ModelHTTPError,
    ModelInvalidResponseError,
    ModelQuotaExceededError,
    ModelRateLimitError,
    ModelRequestTimeout,
    ModelServerError,
    ModelUnavailableError,
    UserError,
)
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_jsonable_python

from rota.core.entities.budget import Pricing, TokenCounts
from rota.core.errors import is_passing
from rota.core.payloads import to_json
from rota.models.failures import TIMED_OUT, error_in, has_output, status_of
from rota.models.meter import (
    TOKENS_AROUND_TURN,
    TOKENS_OF_PREAMBLE,
    TOKENS_OF_TOOL_PREAMBLE,
    ModelCall,
    Receipt,
)
from rota.sdk.runtime import Runtime

_TURNED_AWAY = (ModelRateLimitError, ModelUnavailableError)
_PASSING = (*_TURNED_AWAY, ModelServerError, ModelConnectionError, ModelRequestTimeout)

# An allowance and no bound: a file's bytes say little of its tokens, and its URL nothing.
TOKENS_OF_FILE = 5000

_FILE_KINDS = {"binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file"}
_NOT_SENT = {"timestamp", "part_kind", "metadata", "outcome"}

# A reply needs a limit to have a worst case. Without the user's, each of these is tried in turn.
REPLY_TOKENS = (4096, 16_384)
LEAST_REPLY_TOKENS = 256


def unmasked(error: Exception) -> Exception:
    """A gateway's error under HTTP 200, which pydantic-ai takes for a bad reply, as what it is."""
    if isinstance(error, ModelInvalidResponseError):
        with suppress(ValueError):
            content = json.loads(error.body) if isinstance(error.body, str) else error.body
            if (said := error_in(content)) and not has_output(content):
                return ModelHTTPError(status_of(said), error.model_name, said)
    return error


def is_transient(error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(map(is_transient, error.exceptions))
    if isinstance(error, ModelHTTPError) and not isinstance(error, ModelQuotaExceededError):
        return is_passing(error.status_code)
    return isinstance(error, _PASSING)


def may_be_billed(error: BaseException) -> bool:
    """Whether the model may have done the work all the same."""
    if isinstance(error, FallbackExceptionGroup):
        return any(map(may_be_billed, error.exceptions))
    if isinstance(error, ModelAPIError) and error.in_stream:
        return True
    if isinstance(error, ModelConnectionError):
        return error.phase not in ("pool", "connect")
    if isinstance(error, ModelHTTPError):
        return error.status_code in TIMED_OUT
    return not isinstance(error, (*_TURNED_AWAY, UserError))


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[ModelMessage]
    parameters: ModelRequestParameters

    def most_tokens(self, earlier: "Prompt | None" = None, reported: int = 0) -> int:
        """What an earlier prompt also held counts for the tokens that its call reported."""
        pieces = Counter(self._pieces())
        if earlier is None or not reported:
            return _total(pieces)
        return min(_total(pieces), reported + _total(pieces - Counter(earlier._pieces())))

    def _pieces(self) -> Iterator[tuple[str, int]]:
        """Each piece as text, with its tokens at most."""
        parameters = self.parameters
        tools = [*parameters.function_tools, *parameters.output_tools]
        yield "preamble", TOKENS_OF_PREAMBLE
        if tools or parameters.native_tools or parameters.output_object:
            yield "tool preamble", TOKENS_OF_TOOL_PREAMBLE
            yield _piece([parameters.native_tools, parameters.output_object])
        for tool in tools:
            yield _piece(
                [tool.name, tool.description, tool.parameters_json_schema, tool.return_schema]
            )
        requests = [each for each in self.messages if isinstance(each, ModelRequest)]
        instructions = [each.content for each in parameters.instruction_parts or ()]
        yield _piece(instructions or [each.instructions for each in requests[-1:]])
        for message in self.messages:
            for part in message.parts:
                yield _piece(
                    [each for key, each in vars(part).items() if each and key not in _NOT_SENT]
                )


def _total(pieces: Counter[tuple[str, int]]) -> int:
    return sum(tokens * count for (_, tokens), count in pieces.items())


def _piece(value: object) -> tuple[str, int]:
    files = 0

    def without_files(each: object) -> object:
        nonlocal files
        if isinstance(each, list):
            return list(map(without_files, each))
        if not isinstance(each, dict):
            return each
        if "media_type" in each and str(each.get("kind")) in _FILE_KINDS:
            files += 1
            return each.get("identifier")
        return {key: without_files(inner) for key, inner in each.items()}

    plain = to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    text = to_json(without_files(plain))
    return text, TOKENS_AROUND_TURN + len(text.encode(errors="replace")) + files * TOKENS_OF_FILE


class Payer:
    # The one that the next request goes to.
    model: Model

    def __init__(self, rota: Runtime, pricing: Pricing | None) -> None:
        self._rota = rota
        self._given_pricing = pricing
        self._last: tuple[Prompt | None, int] = (None, 0)

    def note_reply(self, params: ModelRequestParams, result: object) -> None:
        """Of a replayed request too, so that a resumed run reserves no more than it would have."""
        prompt = Prompt(list(params.messages), params.model_request_parameters)
        self._last = prompt, _response(result).usage.input_tokens

    async def request(
        self, send: Callable[[ModelRequestParams], Awaitable[Any]], params: ModelRequestParams
    ) -> Any:
        models, settings = _models_behind(self.model), params.model_settings or {}
        taken = Prompt(params.messages, params.model_request_parameters).most_tokens(*self._last)
        own_limits = [(each.settings or {}).get("max_tokens") or 0 for each in models]
        given = settings.get("max_tokens") or max(own_limits)
        limits, least = ((given,), given) if given else (REPLY_TOKENS, LEAST_REPLY_TOKENS)
        for call in self._rota.meter.calls(
            self.model.model_name, taken, limits, self._pricing(models), least=least
        ):
            result = await _send(
                call,
                lambda n: send(replace(params, model_settings={**settings, "max_tokens": n})),
                models,
            )
            if _response(result).finish_reason != "length":
                break
        return result

    async def compact(
        self,
        send: Callable[[ModelCompactMessagesParams], Awaitable[Any]],
        params: ModelCompactMessagesParams,
    ) -> Any:
        request = params.request_context
        taken = Prompt(request.messages, request.model_request_parameters).most_tokens(*self._last)
        models = _models_behind(request.model)
        call = ModelCall(
            self._rota.meter,
            request.model.model_name,
            TokenCounts(taken, REPLY_TOKENS[0]),
            self._pricing(models),
        )
        return await _send(call, lambda _: send(params), models)

    def _pricing(self, models: list[Model]) -> Pricing | None:
        """Of several that may answer, the dearest."""
        if self._given_pricing:
            return self._given_pricing
        find, found = self._rota.host.pricing, []
        for model in models:
            pricing = find(model.model_name) or find(f"{model.system}:{model.model_name}")
            if pricing is None:
                return None
            found.append(pricing)
        return lambda tokens: max(pricing(tokens) for pricing in found)


async def _send(call: ModelCall, send: Callable[[int], Awaitable[Any]], models: list[Model]) -> Any:
    for model in models:
        # A provider's SDK would retry under one reservation. The run is tried again instead.
        client: Any = getattr(model, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0
    async with call:
        receipt = Receipt(call)
        try:
            result = await send(call.output_tokens)
        except Exception as raised:
            if not may_be_billed(error := unmasked(raised)):
                receipt.unused()
            raise error from error.__cause__
        _record(receipt, _response(result))
    return result


def _models_behind(model: Model) -> list[Model]:
    if isinstance(model, WrapperModel):
        return _models_behind(model.wrapped)
    if isinstance(model, FallbackModel):
        return [each for inner in model.models for each in _models_behind(inner)]
    return [model]


def _response(result: Any) -> ModelResponse:
    """A streamed request's result may hold the response among other things."""
    response: ModelResponse = result if isinstance(result, ModelResponse) else result.response
    return response


def _record(receipt: Receipt, response: ModelResponse) -> None:
    usage = response.usage
    if usage.input_tokens or usage.output_tokens:
        receipt.used(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
    elif response.state == "suspended":
        # The provider is still at work, and the request that gets the answer reports its usage.
        receipt.unused()
