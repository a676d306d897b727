"""Where secrets are kept. Each user's names lead only to that user's secrets."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, Literal, Protocol

from rota.adapters import files
from rota.core.errors import Invalid, Unavailable
from rota.core.ids import DEFAULT_USER
from rota.ports.host import SecretMissing

_SCHEMA = """CREATE TABLE IF NOT EXISTS secrets (
    user TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (user, name)) WITHOUT ROWID"""
_BUSY_SECONDS = 10

# Rota's own settings and the machine's AWS keys are no user's secrets.
_RESERVED = re.compile(r"(ROTA|AWS)_", re.IGNORECASE)
_DELETED_AT_ONCE = 10
# Every event needs its hook's secret, and many runs the model's key. Parameter Store's rate is low.
_KEPT_SECONDS = 60

Service = Literal["model", "search"]


class Secrets(Protocol):
    def of_user(self, user: str, name: str) -> str:
        """A user's secret, or `SecretMissing` saying where to put it."""

    def of_operator(self, service: Service) -> str | None:
        """The key for the stack's model, or for its search."""


class LocalSecrets:
    """Those in a file beside the store, and then the environment's.

    The file is made by the first `put`, and is open only during a call.
    """

    def __init__(self, database: str, operators_keys: Mapping[Service, str | None]) -> None:
        self._operators_keys = operators_keys
        self._store = Path(database).resolve()
        self._path = Path(f"{self._store}{files.SECRETS}")
        self._memory = _connect(database) if database == ":memory:" else None
        self._lock = threading.Lock()

    def of_user(self, user: str, name: str) -> str:
        rows = self._execute("SELECT value FROM secrets WHERE user = ? AND name = ?", user, name)
        if rows and rows[0][0]:
            return str(rows[0][0])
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
        raise _missing(name, f"export {variables[0]}")

    of_hook = of_user

    def of_operator(self, service: Service) -> str | None:
        return self._operators_keys[service]

    def put(self, user: str, name: str, value: str) -> None:
        self._execute("REPLACE INTO secrets VALUES (?, ?, ?)", user, name, value, creates=True)

    def names(self, user: str) -> list[str]:
        rows = self._execute("SELECT name FROM secrets WHERE user = ? ORDER BY name", user)
        return [name for (name,) in rows]

    def delete(self, user: str, *names: str) -> int:
        found = set(self.names(user)).intersection(names)
        for name in found:
            self._execute("DELETE FROM secrets WHERE user = ? AND name = ?", user, name)
        return len(found)

    def _execute(self, statement: str, *values: str, creates: bool = False) -> list[Any]:
        try:
            with self._lock:
                if self._memory is not None:
                    return self._memory.execute(statement, values).fetchall()
                if creates:
                    files.create(self._path)
                    files.protect_store(self._store)
                elif not self._path.exists():
                    return []
                with closing(_connect(str(self._path))) as db:
                    return db.execute(statement, values).fetchall()
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"cannot use the secrets in {self._path}: {error}") from error


def _connect(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    # A value that is replaced or deleted is overwritten, not left in a free page.
    db.execute("PRAGMA secure_delete = ON")
    db.execute(_SCHEMA)
    return db


class SsmSecrets:
    def __init__(self, client: Any, root: str) -> None:
        self._client = client
        self._root = root
        self._kept: dict[str, tuple[str | None, float]] = {}

    def of_user(self, user: str, name: str) -> str:
        path = f"{self._folder(user)}/{name}"
        value = self._read(path)
        if value is None:
            raise _missing(name, f"create the SSM parameter {path}")
        return value

    def of_operator(self, service: Service) -> str | None:
        return self._recent(f"{self._root}/operator/{service}-key")

    def of_hook(self, user: str, name: str) -> str:
        return self._recent(f"{self._folder(user)}/{name}") or self.of_user(user, name)

    def put(self, user: str, name: str, value: str) -> None:
        if re.search(r"\{\{.*\}\}", value):
            raise Invalid.at("value", "has {{...}}, which Parameter Store does not take")
        with _failures():
            self._client.put_parameter(
                Name=f"{self._folder(user)}/{name}",
                Value=value,
                Type="SecureString",
                Overwrite=True,
            )

    def names(self, user: str) -> list[str]:
        # DescribeParameters would need a permission on every parameter of the account.
        paginator = self._client.get_paginator("get_parameters_by_path")
        with _failures():
            pages = paginator.paginate(Path=self._folder(user), WithDecryption=False)
            return sorted(path.rpartition("/")[2] for path in pages.search("Parameters[].Name"))

    def delete(self, user: str, *names: str) -> int:
        paths, deleted = [f"{self._folder(user)}/{name}" for name in names], 0
        for start in range(0, len(paths), _DELETED_AT_ONCE):
            with _failures():
                reply = self._client.delete_parameters(Names=paths[start:][:_DELETED_AT_ONCE])
            deleted += len(reply.get("DeletedParameters", ()))
        return deleted

    def _folder(self, user: str) -> str:
        return f"{self._root}/users/{path_name(user)}"

    def _recent(self, path: str) -> str | None:
        value, kept_until = self._kept.get(path, (None, 0.0))
        if time.monotonic() >= kept_until:
            value = self._read(path)
            self._kept[path] = value, time.monotonic() + _KEPT_SECONDS
        return value

    def _read(self, path: str) -> str | None:
        with _failures():
            try:
                reply = self._client.get_parameter(Name=path, WithDecryption=True)
            except self._client.exceptions.ParameterNotFound:
                return None
        return str(reply["Parameter"]["Value"])


def path_name(user: str) -> str:
    """A user's id in letters, digits and hyphens, with `_` and hex for each other byte."""
    return re.sub(
        r"[^A-Za-z0-9-]",
        lambda match: "".join(f"_{byte:02x}" for byte in match[0].encode()),
        user,
    )


def _missing(name: str, other_way: str) -> SecretMissing:
    return SecretMissing(f"secret {name!r} is not set: `rota secrets put {name}`, or {other_way}")


def _failures() -> AbstractContextManager[None]:
    # On one machine, this module is used without boto3.
    from rota.adapters.aws.clients import failures_of

    return failures_of("SSM")
