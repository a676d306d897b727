"""Putting a folder on AWS."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rota.cli.command import Yes, command, group
from rota.cli.session import Session

commands = group()


@command(commands)
def deploy(
    session: Session,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="YAML, and your handlers.")],
    stack: Annotated[str, typer.Option(metavar="NAME", help="The CloudFormation stack.")] = "rota",
    parameter: Annotated[
        list[str] | None,
        typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="Set one of the stack's."),
    ] = None,
    architecture: Annotated[
        Literal["arm64", "x86_64"], typer.Option(help="Lambda's processor.")
    ] = "arm64",
    build_only: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Only write the template and its code; needs no AWS."),
    ] = None,
    yes: Yes = False,
) -> None:
    """Build a folder, deploy it to AWS and apply it."""
    if session.options.url or session.options.db:
        raise typer.BadParameter("deploy takes --stack and --region, not --url or --db")
    from rota.cli.tasks import deploying

    release = deploying.prepare(session, folder, parameter or [], architecture)
    if build_only is None:
        deploying.deploy(session, release, stack, yes=yes)
    else:
        deploying.build_only(session, release, build_only)
