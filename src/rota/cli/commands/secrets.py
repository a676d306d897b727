import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from rota.cli.command import Yes, command, confirm, group
from rota.cli.session import Session
from rota.core.errors import Invalid

commands = group("Store keys that only runs can read.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="As in {secret: NAME}.")]

# Far past any secret, so that the API is the one to state the limit.
_MOST_BYTES_READ = 65_536


@command(commands)
def put(
    session: Session,
    name: Name,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Holds the value.")
    ] = None,
) -> None:
    """Store a secret from a prompt, a pipe or a file.

    The value is never an argument, which the shell's history and `ps` would show.
    """
    if file is None and sys.stdin.isatty():
        value = typer.prompt("Value", hide_input=True, err=True)
    else:
        value = _read(file)
    reply = session.connect(creates=True).secrets.put(name, value)
    session.show(reply, f"Stored {name}. Use it as {{secret: {name}}}.")


@command(commands, "list")
def list_secrets(session: Session) -> None:
    """List the names of the stored secrets."""
    session.show_list(
        session.api.secrets.list(),
        lambda out, found: out.table((), [(each["name"],) for each in found]),
        "No secrets.",
    )


@command(commands)
def delete(session: Session, name: Name, yes: Yes = False) -> None:
    """Delete a secret."""
    confirm(f"Delete the secret {name}?", yes=yes)
    session.show(session.api.secrets.delete(name), f"Deleted secret {name}.")


def _read(file: Path | None) -> str:
    with sys.stdin.buffer if file is None or str(file) == "-" else file.open("rb") as stream:
        data = stream.read(_MOST_BYTES_READ)
    try:
        # `echo` and editors end it with a line break.
        return data.decode(json.detect_encoding(data)).rstrip("\r\n")
    except UnicodeDecodeError:
        raise Invalid.at("value", "is not UTF-8 or UTF-16 text") from None
