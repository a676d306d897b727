"""Every command, from its own help."""

import inspect
from collections.abc import Iterator
from typing import Any

from typer.main import get_command, get_group

from rota.cli.app import JOBS, app
from scripts.reference.markdown import code, codes, table


def blocks() -> Iterator[str]:
    yield "# Commands"
    yield (
        "[The command line and the API](interfaces.md#the-command-line) says what all commands "
        "share. These options go before or after any of them."
    )
    yield _options([each for each in get_command(app).params if "completion" not in str(each.name)])
    for job, groups in JOBS.items():
        yield f"## {job}"
        for each in groups:
            words, group = ([each[0]], each[1]) if isinstance(each, tuple) else ([], each)
            for name, command in get_group(group).commands.items():
                yield from _command(" ".join(["rota", *words, name]), command)


def _command(words: str, command: Any) -> Iterator[str]:
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    yield f"### {words}"
    yield inspect.cleandoc(command.help)
    if shown:
        yield _options(shown)


def _options(parameters: list[Any]) -> str:
    return table(("Takes", "Default", "Meaning"), map(_row, parameters))


def _row(parameter: Any) -> tuple[str, str, str]:
    if parameter.param_type_name == "argument":
        name = parameter.metavar if parameter.required else f"[{parameter.metavar}]"
        written = code(name + "..." * (parameter.nargs < 0))
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
        written = codes(name + value for name in (*parameter.opts, *parameter.secondary_opts))
    default = "required" if parameter.required else code(parameter.default or None)
    return written, default, parameter.help
