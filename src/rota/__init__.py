"""Rota, a serverless scheduler for AI agents' recurring work.

These three names and `rota.testing` are the whole public Python interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota.sdk.context import Context
    from rota.sdk.registry import handler
    from rota.sdk.signals import TryAgain

__all__ = ["Context", "TryAgain", "handler"]

_HOMES = {"Context": "context", "TryAgain": "signals", "handler": "registry"}


def __getattr__(name: str) -> object:
    # Lazy, so that the executor's cold start and `rota --help` do not pay for pydantic.
    if name not in _HOMES:
        raise AttributeError(f"module 'rota' has no attribute {name!r}")
    return getattr(import_module(f"rota.sdk.{_HOMES[name]}"), name)
