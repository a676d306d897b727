"""Asking Claude for an amount of reasoning, which each generation spells in its own way."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rota.adapters.models.endpoint import Rejected
from rota.core.entities.agent import REASONING_TOKENS, Reasoning
from rota.core.payloads import JsonObject

T = TypeVar("T")

_LEAST_BUDGET = 1024


def claude_spellings(reasoning: Reasoning | None, max_tokens: int) -> list[JsonObject]:
    if reasoning is None:
        return []
    if reasoning == "none":
        return [{"thinking": {"type": "disabled"}}, {"thinking": {"type": "between_tools"}}]
    adaptive = {"thinking": {"type": "adaptive"}, "output_config": {"effort": reasoning}}
    budget = min(REASONING_TOKENS[reasoning], max_tokens * 3 // 4)
    older = {"thinking": {"type": "enabled", "budget_tokens": budget}}
    return [adaptive, older] if budget >= _LEAST_BUDGET else [adaptive]


def first_accepted(spellings: Sequence[JsonObject], send: Callable[[JsonObject], T]) -> T:
    """A model that knows none of the spellings is left to reason as it will."""
    for fields in spellings:
        try:
            return send(fields)
        except Rejected as rejection:
            if not rejection.mentions("thinking", "effort", "output_config", "outputconfig"):
                raise
    return send({})
