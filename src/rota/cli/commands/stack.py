"""For the operators of a stack."""

from typing import Annotated

import typer

from rota.cli.command import DryRun, Limit, Yes, command, confirm, group
from rota.cli.session import Session
from rota.cli.show.runs import show_failures
from rota.cli.show.terminal import Terminal
from rota.cli.show.words import when
from rota.client.requests import given
from rota.core.errors import Misconfigured
from rota.core.payloads import JsonObject
from rota.core.text import counted

commands = group()
users = group("List, limit and delete users.")

UserId = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]


@command(commands)
def health(session: Session) -> None:
    """Say whether the executor is ticking; exit 1 if not."""
    reply = session.api.health().written()
    last = f"last ticked {when(reply['lastTickAt'])}" if reply["lastTickAt"] else "has never ticked"
    if until := reply.get("aheadUntil"):
        last = (
            f"has ticked with its clock at {until}, which used up the slots until then. "
            "Once the clock is right, `rota rewind` gives them back"
        )
    session.show(reply, f"{reply['status']}: the executor of {session.api.target} {last}.")
    if reply["status"] != "ok":
        raise typer.Exit(1)


@command(commands)
def rewind(session: Session, dry_run: DryRun = False) -> None:
    """Give back the slots that a wrong clock used up."""
    from rota.api.views import ActionView
    from rota.operations.rewinding import rewind_all

    if session.url is not None:
        raise Misconfigured("rewind works on the store itself: give --db, or set ROTA_TABLE")
    local = session.open(creates=False)
    actions = rewind_all(local.app.operations, local.caller.name, dry_run=dry_run)
    items = [ActionView.of(action, local.app.clock.now()).written() for action in actions]

    def show(out: Terminal, items: list[JsonObject]) -> None:
        out.say(f"{'Would rewind' if dry_run else 'Rewound'} {counted(len(items), 'action')}.")
        rows = [
            (each["userId"], each["id"], when(each["nextRunAt"]) if each["nextRunAt"] else "none")
            for each in items
        ]
        out.table(("user", "action", "next run"), rows)

    session.show({"items": items, "next": None}, lambda out, reply: show(out, reply["items"]))
    session.note_missing_database()


@command(commands)
def failures(session: Session, limit: Limit = None) -> None:
    """List the recent failed runs of all users."""
    listing = session.api.runs.failures(limit=session.limit(limit))
    session.show_list(listing, show_failures, "No run has failed in the last two weeks.")


@command(users, "list")
def list_users(session: Session, limit: Limit = None) -> None:
    """List the users who have anything stored."""
    session.show_list(
        session.api.users.list(limit=limit),
        lambda out, found: out.table((), [(each["id"],) for each in found]),
        "No users.",
    )


@command(users)
def limits(
    session: Session,
    user_id: UserId,
    max_actions: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Past it, a create is refused.")
    ] = None,
    max_runs_per_day: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Past it, runs are skipped.")
    ] = None,
    max_tokens_per_day: Annotated[
        str | None, typer.Option(metavar="N", help="Works as a budget does.")
    ] = None,
    max_usd_per_day: Annotated[
        str | None, typer.Option(metavar="DOLLARS", help="Works as a budget does.")
    ] = None,
    max_searches_per_day: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Requests to the stack's search.")
    ] = None,
    min_interval: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The shortest gap between slots.")
    ] = None,
    max_concurrent_runs: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Past it, runs wait in line.")
    ] = None,
    weight: Annotated[
        float | None, typer.Option(metavar="N", help="Their share of a full pool; by default 1.")
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Those not given go back to the stack's.")
    ] = False,
) -> None:
    """Show a user's limits, or change those given."""
    wanted = given(
        maxActions=max_actions,
        maxRunsPerDay=max_runs_per_day,
        maxTokensPerDay=max_tokens_per_day,
        maxUsdPerDay=max_usd_per_day,
        maxSearchesPerDay=max_searches_per_day,
        minInterval=min_interval,
        maxConcurrentRuns=max_concurrent_runs,
        weight=weight,
    )
    if not (wanted or reset):
        session.show(session.api.users.limits(user_id), _show_limits)
        return
    api = session.connect(creates=True).users
    change = api.replace_limits if reset else api.update_limits
    session.show(change(user_id, **wanted), _show_limits)


@command(users)
def delete(session: Session, user_id: UserId, yes: Yes = False) -> None:
    """Delete a user with all their data."""
    confirm(f"Delete {user_id}, with all their actions, agents and history?", yes=yes)
    session.show(session.api.users.delete(user_id), f"Deleted user {user_id}.")


def _show_limits(out: Terminal, quota: JsonObject) -> None:
    labels = {
        "maxActions": "Actions",
        "maxRunsPerDay": "Runs a day",
        "maxTokensPerDay": "Tokens a day",
        "maxUsdPerDay": "Dollars a day",
        "maxSearchesPerDay": "Searches a day",
        "minInterval": "Shortest interval",
        "maxConcurrentRuns": "Runs at once",
    }
    out.facts(
        {
            name: "no limit" if quota[key] is None else str(quota[key])
            for key, name in labels.items()
        }
        | {"Weight": f"{quota['weight'] or 1:g}"}
    )
