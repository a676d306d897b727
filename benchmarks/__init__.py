"""Rota's benchmarks. Each measure's docstring is its method in docs/reference/figures.md."""
