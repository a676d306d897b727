"""The tree of commands, listed by job, and the options that all of them take."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command_name, get_group

from rota.cli.commands import (
    access,
    actions,
    agents,
    archive,
    controls,
    durable,
    history,
    local,
    stack,
)
from rota.cli.inputs import flag, option

# A group with a name is one command with verbs. The commands of any other stand alone.
JOBS: Mapping[str, Sequence[typer.Typer | tuple[str, typer.Typer]]] = {
    "Run Rota": [local.commands],
    "Define actions": [actions.commands],
    "Control them": [controls.commands],
    "See what ran, and what will": [history.commands],
    "Look inside a run, and answer it": [durable.commands],
    "Look after agents": [
        ("agents", agents.commands),
        ("drafts", agents.drafts),
        ("documents", agents.documents),
    ],
    "Give access": [
        ("grants", access.grants),
        ("secrets", access.secrets),
        ("users", access.users),
    ],
    "Operate a stack": [stack.commands, archive.commands, ("pools", stack.pools)],
}


def _summaries(job: str) -> Iterator[tuple[str, str, typer.Typer]]:
    """Each of a job's commands: its name, its line of help and its group."""
    for group in JOBS[job]:
        if isinstance(group, tuple):
            yield group[0], group[1].info.help or "", group[1]
            continue
        for command in group.registered_commands:
            function: Any = command.callback
            summary = (inspect.getdoc(function) or "").partition("\n")[0]
            yield command.name or get_command_name(function.__name__), summary, group


class _Commands(Mapping[str, Any]):
    """Builds only the group of the command that is asked for, so that it starts sooner."""

    def __init__(self) -> None:
        self._groups = {name: group for job in JOBS for name, _, group in _summaries(job)}

    def __getitem__(self, name: str) -> Any:
        built = get_group(self._groups[name])
        return built.commands.get(name, built)

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        options["commands"] = _Commands()
        super().__init__(**options)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job in JOBS:
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), line) for name, line, _ in _summaries(job)])


app = typer.Typer(
    cls=_Root,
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
    as_json: Annotated[bool, flag("--json", "Print the API's JSON only.")] = False,
    db: Annotated[str | None, option("FILE", "The SQLite file. [$ROTA_DB]", "--db")] = None,
    url: Annotated[str | None, option("URL", "A Rota API instead. [$ROTA_URL]", "--url")] = None,
    token: Annotated[str | None, option("TEXT", "Bearer token. [$ROTA_TOKEN]", "--token")] = None,
    region: Annotated[str | None, option("NAME", "Sign for this AWS region.", "--region")] = None,
    user: Annotated[str | None, option("ID", "The user to act for. [$ROTA_USER]", "--user")] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run AI agents' recurring work on a schedule.

    To try it: rota init demo && rota tick demo
    """
