"""Other schedulers' definitions, turned into Rota's YAML. Pure."""
