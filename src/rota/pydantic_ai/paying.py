"""Reserving and settling the model requests of one pydantic-ai run."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai.durable_exec import ModelCompactMessagesParams, ModelRequestParams
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from rota.core.entities.price import Pricing
from rota.pydantic_ai.errors import may_be_billed, unmasked
from rota.pydantic_ai.prompt_size import Prompt
from rota.sdk.context import Context
from rota.sdk.spending import Call

# A reply needs a limit to have a worst case. Without the user's, each of these is tried in turn.
REPLY_TOKENS = (4096, 16_384)
LEAST_REPLY_TOKENS = 256


class Payer:
    # The one that the next request goes to.
    model: Model

    def __init__(self, rota: Context, pricing: Pricing | None) -> None:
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

        async def within(limit: int) -> Any:
            limited = replace(params, model_settings={**settings, "max_tokens": limit})
            return await self._pay(partial(send, limited), models, taken, limit)

        own_limits = [(each.settings or {}).get("max_tokens") or 0 for each in models]
        if limit := settings.get("max_tokens") or max(own_limits):
            return await within(limit)
        spending, pricing = self._rota.spending, self._pricing(models)
        for wanted in REPLY_TOKENS:
            limit = spending.affordable(
                taken, wanted, pricing, least=LEAST_REPLY_TOKENS, tried=limit
            )
            result = await within(limit)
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
        return await self._pay(partial(send, params), models, taken, REPLY_TOKENS[0])

    async def _pay(
        self, send: Callable[[], Awaitable[Any]], models: list[Model], taken: int, limit: int
    ) -> Any:
        for model in models:
            # A provider's SDK would retry under one reservation. The run is tried again instead.
            client: Any = getattr(model, "client", None)
            if hasattr(client, "max_retries"):
                client.max_retries = 0
        with self._rota.spending.spend(taken, limit, self._pricing(models)) as call:
            try:
                result = await send()
            except Exception as raised:
                if not may_be_billed(error := unmasked(raised)):
                    call.unused()
                raise error from error.__cause__
            _record(call, _response(result))
        return result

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


def _record(call: Call, response: ModelResponse) -> None:
    usage = response.usage
    if usage.input_tokens or usage.output_tokens:
        call.used(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
    elif response.state == "suspended":
        # The provider is still at work, and the request that gets the answer reports its usage.
        call.unused()
