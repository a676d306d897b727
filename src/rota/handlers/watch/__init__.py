"""The `watch` handler: says when a part of a page, or of a JSON document, has changed."""

from rota.handlers.watch.run import WatchConfig, watch

__all__ = ["WatchConfig", "watch"]
