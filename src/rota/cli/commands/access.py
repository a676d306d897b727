"""Grants and secrets."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, option
from rota.cli.session import Session, confirm
from rota.cli.show import (
    status,
    when,
)
from rota.cli.terminal import Styled, Terminal
from rota.core.errors import Invalid

if TYPE_CHECKING:
    from rota.contract.stack import GrantView

grants = group("Manage permission to run.")
secrets = group("Store keys that only runs can read.")

GrantId = Annotated[str, argument("ID", "The grant.")]
Name = Annotated[str, argument("NAME", "As in {secret: NAME}.")]

# Far past any secret, so that the API is the one to state the limit.
_MOST_BYTES_READ = 65_536


@command(grants, "list")
def list_grants(session: Session) -> None:
    """List grants."""
    session.show_list(session.api.grants.list(), _show_grants, "No grants.")


@command(grants, "show")
def show_grant(session: Session, grant_id: GrantId) -> None:
    """Show a grant."""
    session.show(session.api.grants.get(grant_id), _show_grant)


@command(grants)
def create(
    session: Session,
    scopes: Annotated[
        list[str],
        option("SCOPE", "run:*, run:TYPE or run:TYPE:ACTION; may be repeated.", "--scope"),
    ],
    grant_id: Annotated[str | None, argument("ID", "By default, Rota makes one.")] = None,
    expires_at: Annotated[str | None, option("TIME", "Such as 30d; by default, never.")] = None,
    description: inputs.Description = None,
) -> None:
    """Create a grant. Move an action to it with `rota update --grant`."""
    grant = session.connect(creates=True).grants.create(
        grant_id, scopes=scopes, expires_at=expires_at, description=description
    )
    session.show(grant, f"Created grant {grant.id}.")


@command(grants)
def revoke(session: Session, grant_id: GrantId) -> None:
    """Revoke a grant for good."""
    grant = session.api.grants.revoke(grant_id)
    session.show(grant, f"Revoked grant {grant_id}. No further attempt starts under it.")


@command(grants, "delete")
def delete_grant(session: Session, grant_id: GrantId, yes: inputs.Yes = False) -> None:
    """Delete a grant. Its actions' slots are skipped."""
    confirm(f"Delete the grant {grant_id}, and skip its actions' slots?", yes=yes)
    session.show(session.api.grants.delete(grant_id), f"Deleted grant {grant_id}.")


def _show_grants(out: Terminal, grants: Sequence["GrantView"]) -> None:
    rows = [
        (each.id, status(each.status), " ".join(each.scopes), when(each.expires_at))
        for each in grants
    ]
    out.table(("grant", "status", "scopes", "expires"), rows)


def _show_grant(out: Terminal, grant: "GrantView") -> None:
    out.facts(
        {
            "Grant": Styled(grant.id, "bold"),
            "About": grant.description,
            "Status": status(grant.status),
            "Scopes": " ".join(grant.scopes),
            "Created": when(grant.created_at),
            "Expires": when(grant.expires_at),
            "Revoked": when(grant.revoked_at),
        }
    )


@command(secrets)
def put(
    session: Session,
    name: Name,
    file: Annotated[Path | None, option("FILE", "Holds the value.", "--file", "-f")] = None,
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


@command(secrets, "list")
def list_secrets(session: Session) -> None:
    """List the names of the stored secrets."""
    session.show_list(
        session.api.secrets.list(),
        lambda out, found: out.table((), [(each.name,) for each in found]),
        "No secrets.",
    )


@command(secrets, "delete")
def delete_secret(session: Session, name: Name, yes: inputs.Yes = False) -> None:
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
