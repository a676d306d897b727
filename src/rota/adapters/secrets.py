"""Where secrets are read from. Each user's names lead only to that user's secrets."""

import os
import re
from typing import Any, Protocol

from rota.core.entities.caller import DEFAULT_USER
from rota.ports.host import SecretMissing

# Rota's own settings and the machine's AWS keys are no user's secrets.
_RESERVED = re.compile(r"(ROTA|AWS)_", re.IGNORECASE)


class Secrets(Protocol):
    def of_user(self, user: str, name: str) -> str:
        """A user's secret, or `SecretMissing` saying where to put it."""

    def model_key(self) -> str | None:
        """The operator's key for the stack's model."""


def path_name(user: str) -> str:
    """A user's id in letters, digits and hyphens, with `_` and hex for each other byte."""
    return re.sub(
        r"[^A-Za-z0-9-]",
        lambda match: "".join(f"_{byte:02x}" for byte in match[0].encode()),
        user,
    )


class EnvironmentSecrets:
    def __init__(self, model_key: str | None) -> None:
        self._model_key = model_key

    def of_user(self, user: str, name: str) -> str:
        upper = re.sub(r"[.-]", "_", name).upper()
        if user != DEFAULT_USER:
            variables = [f"ROTA_USER_SECRET_{path_name(user)}__{upper}"]
        elif _RESERVED.match(upper):
            variables = [f"ROTA_SECRET_{upper}"]
        else:
            variables = [upper, name, f"ROTA_SECRET_{upper}"]
        for variable in variables:
            if value := os.environ.get(variable):
                return value
        raise SecretMissing(f"secret {name!r} is not set: export {variables[0]}")

    def model_key(self) -> str | None:
        return self._model_key


class SsmSecrets:
    def __init__(self, client: Any, root: str) -> None:
        self._client = client
        self._root = root

    def of_user(self, user: str, name: str) -> str:
        path = f"{self._root}/users/{path_name(user)}/{name}"
        value = self._read(path)
        if value is None:
            raise SecretMissing(f"secret {name!r} is not set: create the SSM parameter {path}")
        return value

    def model_key(self) -> str | None:
        return self._read(f"{self._root}/operator/model-key")

    def _read(self, path: str) -> str | None:
        from rota.adapters.aws import failures_of

        with failures_of("SSM"):
            try:
                reply = self._client.get_parameter(Name=path, WithDecryption=True)
            except self._client.exceptions.ParameterNotFound:
                return None
        return str(reply["Parameter"]["Value"])
