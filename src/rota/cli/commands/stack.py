"""For the operators of a stack: its health, users, pools and data."""

from pathlib import Path
from typing import Annotated

import typer

from rota.cli.session import DryRun, Limit, Session, Yes, command, confirm, group
from rota.cli.show.actions import pool_text, show_pool, show_pools
from rota.cli.show.runs import show_failures
from rota.cli.terminal import Terminal, when
from rota.client.errors import ApiError
from rota.client.requests import given
from rota.core.errors import Conflict, Misconfigured
from rota.core.payloads import JsonObject
from rota.core.text import counted

commands = group()
users = group("List, limit and delete users.")

UserId = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]

pools = group("Show and set the pools that limit runs at once.", lists_by_default=True)

PoolId = Annotated[str, typer.Argument(metavar="ID", help="The pool.")]

File = Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines.")]
Force = Annotated[bool, typer.Option("--force", help="Replace any other file.")]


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
    from rota.contract.actions import ActionView
    from rota.operations.assembly import rewind_all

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


@command(users, "delete")
def delete_user(session: Session, user_id: UserId, yes: Yes = False) -> None:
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


@command(pools, "list")
def list_pools(session: Session) -> None:
    """List the pools, with who holds their places and who waits."""
    session.show_list(session.api.pools.list(), show_pools, "No pools.")


@command(pools)
def show(session: Session, pool_id: PoolId) -> None:
    """Show a pool, with more of its line."""
    session.show(session.api.pools.get(pool_id), show_pool)


@command(pools, "set")
def set_pool(
    session: Session,
    pool_id: PoolId,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="The most runs at once.")
    ] = None,
    users: Annotated[
        list[str] | None,
        typer.Option("--serve", metavar="USER", help="Serve only this user. Repeat it for more."),
    ] = None,
    serve_all: Annotated[bool, typer.Option("--serve-all", help="Serve every user.")] = False,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For people to read.")
    ] = None,
) -> None:
    """Create a pool, or change what is given."""
    if users and serve_all:
        raise typer.BadParameter("give --serve or --serve-all, not both")
    pools = session.connect(creates=True).pools
    changes = given(concurrency=concurrency, users=users or None, description=description)
    try:
        pool = pools.update(pool_id, **changes | ({"users": None} if serve_all else {}))
    except ApiError as error:
        if error.code != "pool_not_found":
            raise
        if concurrency is None:
            raise typer.BadParameter("a new pool needs one", param_hint="--concurrency") from None
        pool = pools.create(pool_id, concurrency, users=users or None, description=description)
    session.show(pool, lambda out, reply: out.say(f"Pool {pool_id}: {pool_text(reply)}."))


@command(pools, "delete")
def delete_pool(session: Session, pool_id: PoolId, yes: Yes = False) -> None:
    """Delete a pool that no action names."""
    confirm(f"Delete the pool {pool_id}?", yes=yes)
    session.show(session.api.pools.delete(pool_id), f"Deleted pool {pool_id}.")


@command(commands)
def export(
    session: Session,
    file: File,
    force: Force = False,
) -> None:
    """Write every user's data to a file."""
    from rota.cli import archive

    api = session.api
    if session.local and session.local.is_missing:
        raise Misconfigured(f"there is no database at {api.target}; see --db and --url")
    if not (force or archive.may_replace(file)):
        raise Conflict(f"{file} is there already, and is not an export; --force replaces it")
    with session.err.progress("Exporting") as advance:
        items = (item.written() for item in api.export_items())
        count = archive.write(file, items, lambda done: advance(done, None))
    told = f"Exported {counted(count, 'item')} from {api.target} to {file}."
    session.show({"file": str(file), "items": count}, told)


@command(commands)
def backup(
    session: Session,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to put the copy.")],
    force: Force = False,
) -> None:
    """Copy the SQLite store, even while it is in use."""
    from rota.adapters import sqlite
    from rota.adapters.files import SIDE_FILES
    from rota.cli.archive import whole_file

    if session.url is not None or session.settings.deployed:
        raise Misconfigured("backup copies a SQLite file: give --db, or use `rota export`")
    database, target = Path(session.settings.database).resolve(), file.resolve()
    if not database.is_file():
        raise Misconfigured(f"there is no database at {database}; see --db")
    is_its_own = str(target).removeprefix(str(database)) in ("", *SIDE_FILES)
    if is_its_own or Path(f"{target}-wal").exists():
        raise Conflict(f"{file} is a database in use, or part of one; name another file")
    if target.is_file() and not (force or sqlite.is_backup(target)):
        raise Conflict(f"{file} is there already, and is not a backup; --force replaces it")
    with whole_file(target) as partial:
        sqlite.copy(database, partial)
    size = target.stat().st_size
    session.show(
        {"file": str(file), "bytes": size}, f"Copied {database} to {file} ({size:,} bytes)."
    )


@command(commands, "import")
def import_file(session: Session, file: File, dry_run: DryRun = False) -> None:
    """Add an export's data, overwriting nothing.

    The whole file is checked first. If an import is cut short, run it again.
    """
    from rota.cli import archive

    total = archive.count(file)
    with session.err.progress("Checking") as advance:
        reply = archive.send(session.api, file, lambda done: advance(done, total), dry_run=True)
    if not dry_run:
        api = session.connect(creates=True)
        with session.err.progress("Importing") as advance:
            reply = archive.send(api, file, lambda done: advance(done, total), dry_run=False)
    added = f"{'Would add' if dry_run else 'Added'} {counted(reply['added'], 'item')}"
    kept = f"; {reply['kept']:,} there already, and left alone" if reply["kept"] else ""
    session.show(reply, f"{added} to {session.api.target}{kept}.")
