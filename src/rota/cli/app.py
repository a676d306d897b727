"""The tree of commands, listed by job, and the options that all of them take."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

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
Jobs = Mapping[str, Sequence[typer.Typer | tuple[str, typer.Typer]]]


class _HelpLine(NamedTuple):
    job: str
    summary: str
    group: typer.Typer
    has_verbs: bool


class _Commands(Mapping[str, Any]):
    def __init__(self, jobs: Jobs) -> None:
        self.entries = dict(_entries(jobs))

    def __getitem__(self, name: str) -> Any:
        entry = self.entries[name]
        built = get_group(entry.group)
        return built if entry.has_verbs else built.commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def _entries(jobs: Jobs) -> Iterator[tuple[str, _HelpLine]]:
    for job, groups in jobs.items():
        for group in groups:
            if isinstance(group, tuple):
                yield group[0], _HelpLine(job, group[1].info.help or "", group[1], has_verbs=True)
                continue
            for command in group.registered_commands:
                function: Any = command.callback
                summary = (inspect.getdoc(function) or "").partition("\n")[0]
                name = command.name or get_command_name(function.__name__)
                yield name, _HelpLine(job, summary, group, has_verbs=False)


def _root_of(jobs: Jobs) -> type[TyperGroup]:
    commands = _Commands(jobs)

    class Root(TyperGroup):
        def __init__(self, **options: Any) -> None:
            options["commands"] = commands
            super().__init__(**options)

        def list_commands(self, ctx: Any) -> list[str]:
            return list(commands)

        def format_commands(self, ctx: Any, formatter: Any) -> None:
            width, entries = max(map(len, commands)), commands.entries.items()
            for job in jobs:
                with formatter.section(job):
                    rows = [(name.ljust(width), e.summary) for name, e in entries if e.job == job]
                    formatter.write_dl(rows)

    return Root


JOBS: Jobs = {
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
    "Give access": [("grants", access.grants), ("secrets", access.secrets), ("users", stack.users)],
    "Operate a stack": [stack.commands, archive.commands, ("pools", stack.pools)],
}

app = typer.Typer(
    cls=_root_of(JOBS),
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
