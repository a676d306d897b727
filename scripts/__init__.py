"""Tools for working on Rota. Each runs as `python -m scripts.NAME`, usually through make."""
