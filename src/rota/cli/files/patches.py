"""A JSON merge patch, from a command's options."""

from pathlib import Path
from typing import Annotated

import typer

from rota.cli.files.rows import MAX_ROW_SIZE, json_object
from rota.cli.files.source import Source
from rota.core.payloads import JsonObject

PatchText = Annotated[
    str | None, typer.Option("--patch", metavar="JSON", help="A merge patch, for any other key.")
]
PatchFile = Annotated[
    Path | None,
    typer.Option("--file", "-f", metavar="FILE", help="A merge patch in JSON; - reads stdin."),
]


def patch_of(text: str | None, file: Path | None, flags: JsonObject) -> JsonObject:
    """The file's patch, then the one in `text`, then the flags; the later wins."""
    from rota.cli.tasks.creating import with_our_keys

    source = Source(file, MAX_ROW_SIZE) if file else None
    patch = with_our_keys(json_object(source.name, source.open().read())) if source else {}
    if text is not None:
        patch = _merged(patch, with_our_keys(json_object("--patch", text)))
    if not (patch := _merged(patch, flags)):
        raise typer.BadParameter("give something to change")
    return patch


def _merged(under: JsonObject, over: JsonObject) -> JsonObject:
    """Unlike applying a patch, this keeps the nulls."""
    both = {
        key: _merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | both
