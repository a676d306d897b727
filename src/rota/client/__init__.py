"""Calling Rota's routes, in this process or over HTTP."""
