"""Paying for a pydantic-ai run's model requests: at the door, or here if they pass no door."""

from collections.abc import Awaitable, Callable, Sequence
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
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_jsonable_python

from rota.core.entities.budget import Pricing, TokenCounts
from rota.core.errors import is_passing
from rota.core.payloads import json_or_none
from rota.models.meter import MeteredBlock, ModelCall
from rota.models.wire.prompt import Prompt, messages_in
from rota.models.wire.reports import TIMED_OUT, failure_in, is_spend_cap
from rota.ports.model import Report
from rota.sdk.context import hook
from rota.sdk.runtime import Runtime

_TURNED_AWAY = (ModelRateLimitError, ModelUnavailableError)
_PASSING = (*_TURNED_AWAY, ModelServerError, ModelConnectionError, ModelRequestTimeout)

# These and their subclasses speak a protocol that the door knows, through a client that is hooked.
_AT_THE_DOOR = {
    *("AnthropicModel", "BedrockConverseModel", "GoogleModel", "GroqModel", "HuggingFaceModel"),
    *("MistralModel", "OpenAIChatModel", "OpenAIResponsesModel"),
}
_NOT_SENT = {"timestamp", "metadata", "outcome"}

# A reply needs a limit to have a worst case. Without the user's, each of these is tried in turn.
REPLY_TOKENS = (4096, 16_384)
LEAST_REPLY_TOKENS = 256


def unmasked(error: Exception) -> Exception:
    """A gateway's error under HTTP 200, which pydantic-ai takes for a bad reply, as what it is."""
    if isinstance(error, ModelInvalidResponseError):
        content = json_or_none(error.body) if isinstance(error.body, str) else error.body
        if (failure := failure_in(200, content)).error and not failure.has_output:
            return ModelHTTPError(failure.status, error.model_name, failure.error)
    return error


def is_transient(error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(map(is_transient, error.exceptions))
    if isinstance(error, ModelHTTPError) and not isinstance(error, ModelQuotaExceededError):
        return is_passing(error.status_code) and not is_spend_cap(error.body)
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


@dataclass
class Payer:
    rota: Runtime
    given_pricing: Pricing | None
    # The one that the next request goes to.
    model: Model | None = None

    async def request(
        self, send: Callable[[Any], Awaitable[Any]], params: ModelRequestParams
    ) -> Any:
        assert self.model
        models, settings = _without_retries(self.model), params.model_settings or {}
        own_limits = [(each.settings or {}).get("max_tokens") or 0 for each in models]
        given = settings.get("max_tokens") or max(own_limits)
        if all(map(_is_at_the_door, models)):
            return await self._at_the_door(send(params), models, keeps_limit=bool(given))
        limits, least = ((given,), given) if given else (REPLY_TOKENS, LEAST_REPLY_TOKENS)
        prompt = _prompt(name := models[0].model_name, params)
        taken, pricing = self._most_tokens(prompt), self._pricing(models)
        for call in self.rota.meter.calls(name, taken, limits, pricing, least=least):
            async with call:
                limited: Any = {**settings, "max_tokens": call.output_tokens}
                result = await _paid(call, prompt, send(replace(params, model_settings=limited)))
            if _response(result).finish_reason != "length":
                break
        return result

    async def compact(
        self, send: Callable[[Any], Awaitable[Any]], params: ModelCompactMessagesParams
    ) -> Any:
        models = _without_retries(params.request_context.model)
        if all(map(_is_at_the_door, models)):
            return await self._at_the_door(send(params), models)
        prompt = _prompt(name := models[0].model_name, params.request_context)
        most = TokenCounts(self._most_tokens(prompt), REPLY_TOKENS[0])
        async with ModelCall(self.rota.meter, name, most, self._pricing(models)) as call:
            return await _paid(call, prompt, send(params))

    async def _at_the_door(
        self, sending: Awaitable[Any], models: list[Model], *, keeps_limit: bool = False
    ) -> Any:
        providers = {each.model_name: each.system for each in models}
        block = MeteredBlock(
            is_saved=True, keeps_limit=keeps_limit, pricing=self.given_pricing, providers=providers
        )
        with hook, block.entered():
            try:
                return await sending
            except Exception as raised:
                raise (error := unmasked(raised)) from error.__cause__

    def _most_tokens(self, prompt: Prompt) -> int:
        earlier = self.rota.meter.recorder.earlier
        return prompt.most_tokens(earlier, is_strict=self.rota.host.budgets.are_set)

    def _pricing(self, models: list[Model]) -> Pricing | None:
        """Of several that may answer, the dearest."""
        find = self.rota.host.pricing
        found = [find(each.model_name, each.base_url, each.system) for each in models]
        if self.given_pricing or not all(found):
            return self.given_pricing
        return lambda tokens: max(pricing(tokens) for pricing in found if pricing)


async def _paid(call: ModelCall, prompt: Prompt, sending: Awaitable[Any]) -> Any:
    call.prompt = prompt.said
    try:
        with MeteredBlock(is_paid=True).entered():
            result = await sending
    except Exception as raised:
        if not may_be_billed(error := unmasked(raised)):
            call.unused()
        raise error from error.__cause__
    response = _response(result)
    call.notes["reply"] = next(iter(messages_in(_as_sent(response))), None)
    if (used := response.usage).input_tokens or used.output_tokens:
        cached = used.cache_read_tokens, used.cache_write_tokens
        call.reported(Report(used.input_tokens, used.output_tokens, *cached))
        call.notes["measured"] = prompt.digests if used.input_tokens else None
    return result


def _prompt(model: str, request: Any) -> Prompt:
    given = request.model_request_parameters
    requests = [each for each in request.messages if isinstance(each, ModelRequest)]
    system = [each.content for each in given.instruction_parts or ()]
    tools = [*given.function_tools, *given.output_tools, *given.native_tools, given.output_object]
    return Prompt(
        model,
        system or [each.instructions for each in requests[-1:]],
        list(map(_as_sent, request.messages)),
        {"tools": _plain([_fields_of(each) for each in tools if each])},
    )


def _as_sent(message: ModelMessage) -> object:
    return {"kind": message.kind, "parts": _plain(list(map(_fields_of, message.parts)))}


def _fields_of(value: object) -> dict[str, object]:
    return {key: each for key, each in vars(value).items() if each and key not in _NOT_SENT}


def _plain(values: Sequence[object]) -> object:
    return to_jsonable_python(values, bytes_mode="base64", inf_nan_mode="strings", fallback=str)


def _is_at_the_door(model: Model) -> bool:
    return any(kind.__name__ in _AT_THE_DOOR for kind in type(model).__mro__)


def _without_retries(model: Model) -> list[Model]:
    """Those behind it. A passing failure has the run tried again, which holds no worker."""
    for each in (models := _models_behind(model)):
        client: Any = getattr(each, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0
    return models


def _models_behind(model: Model) -> list[Model]:
    # A batch goes by another way than its model's own requests.
    if isinstance(model, WrapperModel) and type(model).__name__ != "BatchedModel":
        return _models_behind(model.wrapped)
    if isinstance(model, FallbackModel):
        return [each for inner in model.models for each in _models_behind(inner)]
    return [model]


def _response(result: Any) -> ModelResponse:
    """A streamed request's result may hold the response among other things."""
    response: ModelResponse = result if isinstance(result, ModelResponse) else result.response
    return response
