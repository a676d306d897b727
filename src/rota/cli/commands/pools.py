from typing import Annotated

import typer

from rota.cli.command import Yes, command, confirm, group
from rota.cli.session import Session
from rota.cli.show.pools import pool_text, show_pool, show_pools
from rota.client.errors import ApiError
from rota.client.requests import given

commands = group("Show and set the pools that limit runs at once.", lists_by_default=True)

PoolId = Annotated[str, typer.Argument(metavar="ID", help="The pool.")]


@command(commands, "list")
def list_pools(session: Session) -> None:
    """List the pools, with who holds their places and who waits."""
    session.show_list(session.api.pools.list(), show_pools, "No pools.")


@command(commands)
def show(session: Session, pool_id: PoolId) -> None:
    """Show a pool, with more of its line."""
    session.show(session.api.pools.get(pool_id), show_pool)


@command(commands, "set")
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


@command(commands)
def delete(session: Session, pool_id: PoolId, yes: Yes = False) -> None:
    """Delete a pool that no action names."""
    confirm(f"Delete the pool {pool_id}?", yes=yes)
    session.show(session.api.pools.delete(pool_id), f"Deleted pool {pool_id}.")
