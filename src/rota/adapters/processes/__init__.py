"""Handlers in child processes, which can be killed and are reused from run to run."""
