"""The tree of commands, and the options that all of them take."""

from typing import Annotated

import typer

from rota.cli.commands import (
    actions,
    agents,
    controls,
    deploy,
    drafts,
    folders,
    grants,
    history,
    operations,
    running,
    runs,
    transfer,
)

app = typer.Typer(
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


for group in (running, folders, deploy, actions, history, controls, runs, operations, transfer):
    app.add_typer(group.commands)
app.add_typer(agents.commands, name="agents")
app.add_typer(drafts.drafts, name="drafts")
app.add_typer(drafts.documents, name="documents")
app.add_typer(grants.commands, name="grants")
app.add_typer(operations.users, name="users")
