"""What a caller can ask for: each operation reads, lets `core` decide, and commits.

An operation is a function of a `Call` and a verb, which gives that verb's reply. What a handler can
ask for is in `actions`, `chains` and `children`, which do not import `rota.contract`.
"""
