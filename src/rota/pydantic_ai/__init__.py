"""Durable and budgeted pydantic-ai agents. `RotaDurability` is public."""

from importlib.util import find_spec

if find_spec("pydantic_ai") is None:
    raise ImportError("rota.pydantic_ai needs an extra: pip install 'agent-rota[agent]'")

from rota.pydantic_ai.durability import RotaDurability

__all__ = ["RotaDurability"]
