"""The `webhook` handler: starts work elsewhere with a POST, and can follow it to its end."""

from rota.handlers.webhook.run import webhook

__all__ = ["webhook"]
