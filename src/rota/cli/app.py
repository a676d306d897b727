"""The tree of commands, and the options that all of them take."""

from typing import Annotated

import typer

from rota.cli.commands import (
    actions,
    agents,
    controls,
    deploy,
    drafts,
    durable,
    folders,
    grants,
    history,
    local,
    mcp,
    memory,
    pools,
    runs,
    secrets,
    stack,
    timeline,
    transfer,
)
from rota.cli.tree import Jobs, root_of

JOBS: Jobs = {
    "Run Rota": [local.commands, deploy.commands, mcp.commands],
    "Define actions": [folders.commands, actions.commands],
    "Control them": [controls.commands, runs.commands],
    "See what ran, and what will": [timeline.commands, history.commands, memory.commands],
    "Look inside a run, and answer it": [durable.commands],
    "Look after agents": [
        ("agents", agents.commands),
        ("drafts", drafts.drafts),
        ("documents", drafts.documents),
    ],
    "Give access": [
        ("grants", grants.commands),
        ("secrets", secrets.commands),
        ("users", stack.users),
    ],
    "Operate a stack": [stack.commands, ("pools", pools.commands), transfer.commands],
}

app = typer.Typer(
    cls=root_of(JOBS),
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"rota {version('agent-rota')}")
        raise typer.Exit


@app.callback()
def rota(
    as_json: Annotated[bool, typer.Option("--json", help="Print the API's JSON only.")] = False,
    db: Annotated[
        str | None, typer.Option("--db", metavar="FILE", help="The SQLite file. [$ROTA_DB]")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A Rota API instead. [$ROTA_URL]")
    ] = None,
    token: Annotated[
        str | None, typer.Option("--token", metavar="TEXT", help="Bearer token. [$ROTA_TOKEN]")
    ] = None,
    region: Annotated[
        str | None, typer.Option("--region", metavar="NAME", help="Sign for this AWS region.")
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="ID", help="The user to act for. [$ROTA_USER]")
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run AI agents' recurring work on a schedule.

    To try it: rota init demo && rota tick demo
    """
