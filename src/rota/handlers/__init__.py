"""The built-in handlers. `rota.sdk.registry` imports each by its name, when it is first used."""
