"""The `discovery` handler: read sources, rank what is new, and save the best as drafts."""

from rota.handlers.discovery.config import DiscoveryConfig
from rota.handlers.discovery.run import discover

__all__ = ["DiscoveryConfig", "discover"]
