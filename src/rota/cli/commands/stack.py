"""For the operators of a stack: its health, and its pools."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session, as_page, confirm
from rota.cli.show import gist, local, relative, remarks, status, when
from rota.cli.terminal import Styled, Terminal
from rota.client.errors import ApiError
from rota.core.errors import Misconfigured
from rota.core.payloads import given
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.contract.runs import Failure
    from rota.contract.stack import PoolStatus

commands = group()
pools = group("Show and set the pools that limit runs at once.", lists_by_default=True)

PoolId = Annotated[str, argument("ID", "The pool.")]

_SHOWN_IN_A_LIST = 10


@command(commands)
def health(session: Session) -> None:
    """Say whether the executor is ticking; exit 1 if not.

    It also names the first few of your actions that need someone, and have no channel to say so.
    """
    from rota.timing import format_time

    reply = session.api.health()
    last = f"last ticked {when(reply.last_tick_at)}" if reply.last_tick_at else "has never ticked"
    if reply.ahead_until:
        last = (
            f"has ticked with its clock at {format_time(reply.ahead_until)}, which used up the "
            "slots until then. Once the clock is right, `rota rewind` gives them back"
        )
    untold = list(session.api.actions.list(untold=True, limit=_SHOWN_IN_A_LIST))

    def tell(out: Terminal, _: object) -> None:
        out.say(f"{reply.status}: the executor of {session.api.target} {last}.")
        for action in untold:
            out.say(f"warning: action {action.id}: {remarks(action)}", "yellow")

    session.show(reply.written() | {"untold": [action.id for action in untold]}, tell)
    if reply.status != "ok":
        raise typer.Exit(1)


@command(commands)
def rewind(session: Session, dry_run: inputs.DryRun = False) -> None:
    """Give back the slots that a wrong clock used up."""
    from rota.contract.actions import ActionView
    from rota.operations.recovery import rewind_all

    if session.url is not None:
        raise Misconfigured("rewind works on the store itself: give --db, or set ROTA_TABLE")
    store = session.open(creates=False)
    actions = rewind_all(store.app.operations, store.caller.name, dry_run=dry_run)
    items = [
        ActionView.of(action, store.app.clock.now(), store.app.public_url) for action in actions
    ]

    def tell(out: Terminal, _: object) -> None:
        out.say(f"{'Would rewind' if dry_run else 'Rewound'} {counted(len(items), 'action')}.")
        rows = [(each.user_id, each.id, when(each.next_run_at) or "none") for each in items]
        out.table(("user", "action", "next run"), rows)

    session.show(as_page(items), tell)
    session.note_missing_database()


@command(commands)
def failures(session: Session, limit: inputs.Limit = None) -> None:
    """List the recent failed runs of all users."""
    listing = session.api.runs.failures(limit=session.limit(limit))
    session.show_list(listing, _show_failures, "No run has failed in the last two weeks.")


def _show_failures(out: Terminal, runs: Sequence["Failure"]) -> None:
    rows = [
        (local(run.finished_at), run.user_id, run.action_id, status(run.status)) for run in runs
    ]
    out.table(("ended", "user", "action", "status"), rows, notes=[gist(run) for run in runs])


@command(pools, "list")
def list_pools(session: Session) -> None:
    """List the pools, with who holds their permits and who waits."""
    session.show_list(session.api.pools.list(), _show_pools, "No pools.")


@command(pools, "show")
def show_pool(session: Session, pool_id: PoolId) -> None:
    """Show a pool, with more of its line."""
    session.show(session.api.pools.get(pool_id), _show_pool)


@command(pools, "set")
def set_pool(
    session: Session,
    pool_id: PoolId,
    concurrency: Annotated[int | None, option("N", "The most runs at once.")] = None,
    rate: Annotated[str | None, option("RATE", "The most starts, such as 100/m.")] = None,
    users: Annotated[
        list[str] | None, option("USER", "Serve only this user. Repeat it for more.", "--serve")
    ] = None,
    serve_all: Annotated[bool, flag("--serve-all", "Serve every user.")] = False,
    description: inputs.Description = None,
) -> None:
    """Create a pool, or change what is given."""
    if users and serve_all:
        raise typer.BadParameter("give --serve or --serve-all, not both")
    pools = session.connect(creates=True).pools
    changes = given(
        concurrency=concurrency, rate=rate, users=users or None, description=description
    )
    try:
        pool = pools.update(pool_id, **changes | ({"users": None} if serve_all else {}))
    except ApiError as error:
        if error.code != "pool_not_found":
            raise
        if concurrency is None and rate is None:
            raise typer.BadParameter("a new pool needs --concurrency or --rate") from None
        pool = pools.create(pool_id, **changes)
    session.show(pool, lambda out, reply: out.say(f"Pool {pool_id}: {_pool_text(reply)}."))


@command(pools, "delete")
def delete_pool(session: Session, pool_id: PoolId, yes: inputs.Yes = False) -> None:
    """Delete a pool that no action names."""
    confirm(f"Delete the pool {pool_id}?", yes=yes)
    session.show(session.api.pools.delete(pool_id), f"Deleted pool {pool_id}.")


def _pool_text(pool: "PoolStatus") -> str:
    taken = f"of {counted(pool.concurrency, 'permit')} taken" if pool.concurrency else "running"
    text = f"{pool.running:,} {taken}, {pool.waiting:,} waiting"
    text += f"; starts at most {pool.rate}" if pool.rate else ""
    users = pool.users
    return text if users is None else f"{text}; serves {', '.join(users) or 'nobody'}"


def _show_pools(out: Terminal, pools: Sequence["PoolStatus"]) -> None:
    for number, pool in enumerate(pools):
        if number:
            out.line()
        _show_pool(out, pool, _SHOWN_IN_A_LIST)


def _show_pool(out: Terminal, pool: "PoolStatus", most: int | None = None) -> None:
    out.line(Styled(pool.id, "bold"), f"  {_pool_text(pool)}")
    if pool.description:
        out.say(pool.description, "dim", indent=2)
    holders, waiters = pool.holders[:most], pool.waiters[:most]
    runs = [("running", run, "") for run in holders]
    runs += [("waiting", run, run.priority or "") for run in waiters]
    rows = [
        (status(state), run.user_id, priority, relative(run.since), run.action_id)
        for state, run, priority in runs
    ]
    notes = [f"run {run.run_id}" for _, run, _ in runs]
    out.table(("State", "User", "Priority", "Since", "Action"), rows, notes=notes, indent=2)
    left_out = {
        "running": pool.running - len(holders),
        "waiting": pool.waiting - len(waiters),
    }
    if more := [f"{count:,} more {state}" for state, count in left_out.items() if count]:
        out.say(f"and {' and '.join(more)}", "dim", indent=2)
