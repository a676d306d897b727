"""Rota, a serverless scheduler for AI agents' recurring work.

These names and `rota.testing` are the whole public Python interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota.client.client import Client
    from rota.client.errors import ApiError
    from rota.core.entities.event import Event
    from rota.core.entities.step import Answer
    from rota.core.errors import OverBudget
    from rota.durable.endings import ChildFailed, NoAnswer, Rejected, StepFailed, TryAgain
    from rota.models.asking import Reply
    from rota.ports.web import WebError
    from rota.sdk.context import Context, current
    from rota.sdk.registry import handler
    from rota.sdk.step import step

__all__ = [
    "Answer",
    "ApiError",
    "ChildFailed",
    "Client",
    "Context",
    "Event",
    "NoAnswer",
    "OverBudget",
    "Rejected",
    "Reply",
    "StepFailed",
    "TryAgain",
    "WebError",
    "current",
    "handler",
    "step",
]

_HOMES = {
    "Answer": "core.entities.step",
    "ApiError": "client.errors",
    "ChildFailed": "durable.endings",
    "Client": "client.client",
    "Context": "sdk.context",
    "Event": "core.entities.event",
    "NoAnswer": "durable.endings",
    "OverBudget": "core.errors",
    "Rejected": "durable.endings",
    "Reply": "models.asking",
    "StepFailed": "durable.endings",
    "TryAgain": "durable.endings",
    "WebError": "ports.web",
    "current": "sdk.context",
    "handler": "sdk.registry",
    "step": "sdk.step",
}


def __getattr__(name: str) -> object:
    # Lazy, so that the executor's cold start and `rota --help` do not pay for pydantic.
    if name not in _HOMES:
        raise AttributeError(f"module 'rota' has no attribute {name!r}")
    return getattr(import_module(f"rota.{_HOMES[name]}"), name)
