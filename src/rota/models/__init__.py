"""Calls of language models: paying for each, asking, and making sense of what comes back."""
