from collections.abc import Sequence
from typing import Annotated

import typer

from rota.cli.command import command, group
from rota.cli.session import Session
from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import status, when
from rota.client.client import Json, given, path_of

commands = group("Manage permission to run.")

GrantId = Annotated[str, typer.Argument(metavar="ID", help="The grant.")]


@command(commands, "list")
def list_grants(session: Session) -> None:
    """List grants."""
    session.show_list(session.api.listing("/grants"), _show_grants, "No grants.")


@command(commands)
def show(session: Session, grant_id: GrantId) -> None:
    """Show a grant."""
    session.show(session.api.get(path_of("grants", grant_id)), _show_grant)


@command(commands)
def create(
    session: Session,
    scopes: Annotated[
        list[str],
        typer.Option(
            "--scope", metavar="SCOPE", help="run:*, run:TYPE or run:TYPE:ACTION; may be repeated."
        ),
    ],
    grant_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    expires_at: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
) -> None:
    """Create a grant. Move an action to it with `rota update --grant`."""
    body = given(id=grant_id, scopes=scopes, expiresAt=expires_at, description=description)
    grant = session.connect(creates=True).send("POST", "/grants", body)
    session.show(grant, f"Created grant {grant['id']}.")


@command(commands)
def revoke(session: Session, grant_id: GrantId) -> None:
    """Revoke a grant for good."""
    grant = session.api.send("POST", path_of("grants", grant_id, "revoke"), repeatable=True)
    session.show(grant, f"Revoked grant {grant_id}. No further attempt starts under it.")


@command(commands)
def delete(session: Session, grant_id: GrantId) -> None:
    """Delete a grant. Its actions' slots are skipped."""
    reply = session.api.send("DELETE", path_of("grants", grant_id))
    session.show(reply, f"Deleted grant {grant_id}.")


def _show_grants(out: Terminal, grants: Sequence[Json]) -> None:
    rows = [
        (each["id"], status(each["status"]), " ".join(each["scopes"]), when(each["expiresAt"]))
        for each in grants
    ]
    out.table(("grant", "status", "scopes", "expires"), rows)


def _show_grant(out: Terminal, grant: Json) -> None:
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
