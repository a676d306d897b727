"""Durable execution: the steps, waits and memory by which a handler is replayed as it went."""
