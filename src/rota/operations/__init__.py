"""What a caller can ask for: each operation reads, lets `core` decide, and commits.

A worker loads these too, and answers no request, so they import `rota.contract` only for types.
"""
