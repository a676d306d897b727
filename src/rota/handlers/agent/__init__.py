"""The `agent` handler: a model that uses tools, durable and budgeted turn by turn."""

from rota.handlers.agent.config import AgentConfig
from rota.handlers.agent.run import agent

__all__ = ["AgentConfig", "agent"]
