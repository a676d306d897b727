"""Every route. Importing a module here registers its own."""

from rota.api.routes import (
    actions,
    agents,
    controls,
    durable,
    grants,
    memory,
    pools,
    projects,
    runs,
    secrets,
    stack,
    timeline,
)
from rota.api.routing import ROUTES as ALL

__all__ = [
    "ALL",
    "actions",
    "agents",
    "controls",
    "durable",
    "grants",
    "memory",
    "pools",
    "projects",
    "runs",
    "secrets",
    "stack",
    "timeline",
]
