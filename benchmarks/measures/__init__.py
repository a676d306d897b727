"""One module a measure. Each has `measure(peer)`, which returns the rows of its table."""
