"""The root command. It lists its commands by job, and builds only the one that is run."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import typer
from typer.core import TyperGroup
from typer.main import get_command_name, get_group

# A group with a name is one command with verbs. The commands of any other stand alone.
Jobs = Mapping[str, Sequence[typer.Typer | tuple[str, typer.Typer]]]


class _Entry(NamedTuple):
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


def _entries(jobs: Jobs) -> Iterator[tuple[str, _Entry]]:
    for job, groups in jobs.items():
        for group in groups:
            if isinstance(group, tuple):
                yield group[0], _Entry(job, group[1].info.help or "", group[1], has_verbs=True)
                continue
            for command in group.registered_commands:
                function: Any = command.callback
                summary = (inspect.getdoc(function) or "").partition("\n")[0]
                name = command.name or get_command_name(function.__name__)
                yield name, _Entry(job, summary, group, has_verbs=False)


def root_of(jobs: Jobs) -> type[TyperGroup]:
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
