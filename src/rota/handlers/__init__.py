"""What a run does: the registry, the context and the built-in handlers."""
