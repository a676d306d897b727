from collections.abc import Sequence
from typing import Annotated

import typer

from rota.cli.command import Yes, command, confirm, group
from rota.cli.session import Session
from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import status, when
from rota.core.payloads import JsonObject

commands = group("Manage permission to run.")

GrantId = Annotated[str, typer.Argument(metavar="ID", help="The grant.")]


@command(commands, "list")
def list_grants(session: Session) -> None:
    """List grants."""
    session.show_list(session.api.grants.list(), _show_grants, "No grants.")


@command(commands)
def show(session: Session, grant_id: GrantId) -> None:
    """Show a grant."""
    session.show(session.api.grants.get(grant_id), _show_grant)


@command(commands)
def create(
    session: Session,
    scopes: Annotated[
        list[str],
        typer.Option(
            "--scope", metavar="SCOPE", help="run:*, run:TYPE or run:TYPE:ACTION; may be repeated."
        ),
    ],
    grant_id: Annotated[
        str | None, typer.Argument(metavar="ID", help="By default, Rota makes one.")
    ] = None,
    expires_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 30d; by default, never.")
    ] = None,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For people to read.")
    ] = None,
) -> None:
    """Create a grant. Move an action to it with `rota update --grant`."""
    grant = session.connect(creates=True).grants.create(
        grant_id, scopes=scopes, expires_at=expires_at, description=description
    )
    session.show(grant, f"Created grant {grant.id}.")


@command(commands)
def revoke(session: Session, grant_id: GrantId) -> None:
    """Revoke a grant for good."""
    grant = session.api.grants.revoke(grant_id)
    session.show(grant, f"Revoked grant {grant_id}. No further attempt starts under it.")


@command(commands)
def delete(session: Session, grant_id: GrantId, yes: Yes = False) -> None:
    """Delete a grant. Its actions' slots are skipped."""
    confirm(f"Delete the grant {grant_id}, and skip its actions' slots?", yes=yes)
    session.show(session.api.grants.delete(grant_id), f"Deleted grant {grant_id}.")


def _show_grants(out: Terminal, grants: Sequence[JsonObject]) -> None:
    rows = [
        (each["id"], status(each["status"]), " ".join(each["scopes"]), when(each["expiresAt"]))
        for each in grants
    ]
    out.table(("grant", "status", "scopes", "expires"), rows)


def _show_grant(out: Terminal, grant: JsonObject) -> None:
    out.facts(
        {
            "Grant": Styled(grant["id"], "bold"),
            "About": grant["description"],
            "Status": status(grant["status"]),
            "Scopes": " ".join(grant["scopes"]),
            "Created": when(grant["createdAt"]),
            "Expires": when(grant["expiresAt"]),
            "Revoked": when(grant["revokedAt"]),
        }
    )
