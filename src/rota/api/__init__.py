"""The HTTP routes, the same behind API Gateway, `rota serve` and the command line."""
