"""Sending the verbs of `rota.contract` to Rota, in this process or over HTTP."""
