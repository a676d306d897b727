"""Grants, secrets and users."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

import typer

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session, confirm
from rota.cli.show import status, when
from rota.cli.terminal import Styled, Terminal
from rota.core.errors import Invalid

if TYPE_CHECKING:
    from rota.contract.stack import GrantView
    from rota.core.entities.budget import Quota

grants = group("Manage permission to run.")
secrets = group("Store keys that only runs can read.")
users = group("List, limit and delete users.")

GrantId = Annotated[str, argument("ID", "The grant.")]
Name = Annotated[str, argument("NAME", "As in {secret: NAME}.")]
UserId = Annotated[str, argument("USER", "The user's id.")]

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


@command(users, "list")
def list_users(session: Session, limit: inputs.Limit = None) -> None:
    """List the users who have anything stored."""
    session.show_list(
        session.api.users.list(limit=limit),
        lambda out, found: out.table((), [(each.id,) for each in found]),
        "No users.",
    )


class _LimitOptions(TypedDict, total=False):
    max_actions: Annotated[int | None, option("N", "Past it, a create is refused.", min=0)]
    max_runs_per_day: Annotated[int | None, option("N", "Past it, runs are skipped.", min=0)]
    max_tokens_per_day: Annotated[str | None, option("N", "Works as a budget does.")]
    max_usd_per_day: Annotated[str | None, option("DOLLARS", "Works as a budget does.")]
    max_searches_per_day: Annotated[
        int | None, option("N", "Requests to the stack's search.", min=0)
    ]
    min_interval: Annotated[str | None, option("DURATION", "The shortest gap between slots.")]
    max_concurrent_runs: Annotated[int | None, option("N", "Past it, runs must wait.", min=0)]
    weight: Annotated[float | None, option("N", "Their share of a full pool; by default 1.")]


@command(users)
def limits(
    session: Session,
    user_id: UserId,
    *,
    reset: Annotated[bool, flag("--reset", "Those not given go back to the stack's.")] = False,
    **wanted: Unpack[_LimitOptions],
) -> None:
    """Show a user's limits, or change those given."""
    if not (wanted or reset):
        session.show(session.api.users.limits(user_id), _show_limits)
        return
    api = session.connect(creates=True).users
    change = api.replace_limits if reset else api.update_limits
    session.show(change(user_id, **inputs.as_patch(wanted)), _show_limits)


@command(users, "delete")
def delete_user(session: Session, user_id: UserId, yes: inputs.Yes = False) -> None:
    """Delete a user with all their data."""
    confirm(f"Delete {user_id}, with all their actions, agents and history?", yes=yes)
    session.show(session.api.users.delete(user_id), f"Deleted user {user_id}.")


def _show_limits(out: Terminal, quota: "Quota") -> None:
    limits = {
        "Actions": quota.max_actions,
        "Runs a day": quota.max_runs_per_day,
        "Tokens a day": quota.max_tokens_per_day,
        "Dollars a day": quota.max_usd_per_day,
        "Searches a day": quota.max_searches_per_day,
        "Shortest interval": quota.written()["minInterval"],
        "Runs at once": quota.max_concurrent_runs,
        "Weight": f"{quota.weight or 1:g}",
    }
    out.facts({name: "no limit" if each is None else str(each) for name, each in limits.items()})
