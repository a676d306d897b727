"""`env` in rota.yaml: variables that are set while a folder's handlers are imported, or run."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from typing import Any, TextIO

from rota.core.errors import RotaError
from rota.core.payloads import JsonObject
from rota.core.secrets import HIDDEN, hide


def as_word(value: object) -> object:
    """YAML reads `true` and `8080` as a flag and a number."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character, which no program can be given")
    return value


def check_name(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError("is not a name that an environment variable can have")
    return name


@dataclass
class Environment:
    """With no `reveal`, or no such secret, a stand-in lets modules be imported to check actions."""

    # Each is text, or `{secret: name}`.
    variables: JsonObject = field(default_factory=dict)
    reveal: Callable[[str], str] | None = None
    revealed: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def secrets(self) -> dict[str, str]:
        """By variable, the name of its secret."""
        return {k: v["secret"] for k, v in self.variables.items() if not isinstance(v, str)}

    def read(self) -> list[RotaError]:
        """Read the secrets that it still lacks, and give the error of each that cannot be read."""
        errors = []
        for variable, name in self.secrets.items():
            try:
                if self.reveal and name not in self.revealed:
                    self.revealed[name] = self.reveal(name)
            except RotaError as error:
                errors.append(type(error)(f"{variable} in rota.yaml's env: {error}"))
        return errors

    @contextmanager
    def set(self) -> Iterator[None]:
        """For a while only, since a process serves other folders, or is the user's own program."""
        secrets = {k: self.revealed.get(name, HIDDEN) for k, name in self.secrets.items()}
        before = {name: os.environ[name] for name in self.variables if name in os.environ}
        os.environ.update(self.variables | secrets)
        try:
            yield
        finally:
            for name in self.variables:
                os.environ.pop(name, None)
            os.environ.update(before)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """What a module prints now goes to no run's log, so its secrets are struck out here."""
        self.read()
        secrets = self.revealed.values()
        out, err = (Striking(s, secrets) if secrets else s for s in (sys.stdout, sys.stderr))
        with self.set(), redirect_stdout(out), redirect_stderr(err):
            yield


@dataclass
class Striking:
    """A stream that is written to with secrets struck out."""

    stream: TextIO
    secrets: Collection[str]

    def write(self, text: str) -> int:
        return self.stream.write(hide(text, self.secrets))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
