"""The HTTP API: the verbs of `rota.contract`, answered by `rota.operations`."""
