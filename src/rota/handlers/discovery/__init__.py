"""The `discovery` handler: read sources, rank what is new, and save the best as drafts."""

from rota.handlers.discovery.run import discover
from rota.handlers.discovery.sources import DiscoveryConfig

__all__ = ["DiscoveryConfig", "discover"]
