"""Exports, imports and backups.

An export has a header, one item a line, and a closing count that shows it is whole.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, flag
from rota.cli.session import Session
from rota.client.errors import ApiError
from rota.core.errors import Conflict, Invalid, Misconfigured
from rota.core.payloads import JsonObject, json_or_none
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.client.client import Client

commands = group()

File = Annotated[Path, argument("FILE", "JSON Lines.")]
Force = Annotated[bool, flag("--force", "Replace any other file.")]

VERSION = 1
MAX_LINE_BYTES = 3 * 1024 * 1024
# Few enough to be written well within API Gateway's 30 seconds, and its body limit.
BATCH_ITEMS = 250
BATCH_BYTES = 1024 * 1024

_HEADER = b'{"rotaExport"'


@command(commands)
def export(session: Session, file: File, force: Force = False) -> None:
    """Write every user's data to a file."""
    api = session.api
    if session.local and session.local.is_missing:
        raise Misconfigured(f"there is no database at {api.target}; see --db and --url")
    if not (force or _may_replace(file)):
        raise Conflict(f"{file} is there already, and is not an export; --force replaces it")
    with session.err.progress("Exporting") as advance:
        items = (item.written() for item in api.export_items())
        total = write(file, items, lambda done: advance(done, None))
    told = f"Exported {counted(total, 'item')} from {api.target} to {file}."
    session.show({"file": str(file), "items": total}, told)


@command(commands)
def backup(
    session: Session,
    file: Annotated[Path, argument("FILE", "Where to put the copy.")],
    force: Force = False,
) -> None:
    """Copy the SQLite store, even while it is in use."""
    from rota.adapters import sqlite
    from rota.adapters.files import SIDE_FILES

    if session.url is not None or session.settings.deployed:
        raise Misconfigured("backup copies a SQLite file: give --db, or use `rota export`")
    database, target = Path(session.settings.database).resolve(), file.resolve()
    if not database.is_file():
        raise Misconfigured(f"there is no database at {database}; see --db")
    is_its_own = str(target).removeprefix(str(database)) in ("", *SIDE_FILES)
    if is_its_own or Path(f"{target}-wal").exists():
        raise Conflict(f"{file} is a database in use, or part of one; name another file")
    if target.is_file() and not (force or sqlite.is_backup(target)):
        raise Conflict(f"{file} is there already, and is not a backup; --force replaces it")
    with _whole_file(target) as unfinished:
        sqlite.copy(database, unfinished)
    size = target.stat().st_size
    session.show(
        {"file": str(file), "bytes": size}, f"Copied {database} to {file} ({size:,} bytes)."
    )


@command(commands, "import")
def import_file(session: Session, file: File, dry_run: inputs.DryRun = False) -> None:
    """Add an export's data, overwriting nothing.

    The whole file is checked first. If an import is cut short, run it again.
    """
    total = _count(file)
    with session.err.progress("Checking") as advance:
        reply = _send(session.api, file, lambda done: advance(done, total), dry_run=True)
    if not dry_run:
        api = session.connect(creates=True)
        with session.err.progress("Importing") as advance:
            reply = _send(api, file, lambda done: advance(done, total), dry_run=False)
    added = f"{'Would add' if dry_run else 'Added'} {counted(reply['added'], 'item')}"
    kept = f"; {reply['kept']:,} there already, and left alone" if reply["kept"] else ""
    session.show(reply, f"{added} to {session.api.target}{kept}.")


@contextmanager
def _whole_file(file: Path) -> Iterator[Path]:
    """An empty file to fill, which then becomes `file`, whole, private and ignored by git."""
    from rota.adapters import files

    file = file.resolve()
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise Invalid.at("", f"{file} should be a plain file, in a folder that exists")
    with files.replacing(file) as unfinished:
        yield unfinished
        files.exclude_from_checkout(file.parent, [file.name])


def _may_replace(file: Path) -> bool:
    if not file.exists():
        return True
    with file.open("rb") as stream:
        return stream.read(len(_HEADER)) in (_HEADER, b"")


def write(file: Path, items: Iterable[JsonObject], advance: Callable[[int], None]) -> int:
    written = 0
    with _whole_file(file) as unfinished, unfinished.open("w", encoding="ascii") as stream:
        print(json.dumps({"rotaExport": VERSION}), file=stream)
        for written, item in enumerate(items, 1):
            print(json.dumps(item), file=stream)
            advance(written)
        print(json.dumps({"count": written}), file=stream)
    return written


def _count(file: Path) -> int:
    """How many items the file has, if it is whole."""
    if file.exists() and not file.is_file():
        raise Invalid.at("", f"{file} should be a plain file, since it is read more than once")
    return sum(1 for _ in _items(file))


def _send(
    api: "Client", file: Path, advance: Callable[[int], None], *, dry_run: bool
) -> JsonObject:
    totals = {"added": 0, "kept": 0}
    for batch in _batches(file):
        try:
            reply = api.import_items(list(batch.values()), dry_run=dry_run)
        except ApiError as refusal:
            raise _located(refusal, file, list(batch)) from None
        totals = {"added": totals["added"] + reply.added, "kept": totals["kept"] + reply.kept}
        advance(sum(totals.values()))
    return totals


def _batches(file: Path) -> Iterator[dict[int, JsonObject]]:
    batch: dict[int, JsonObject] = {}
    batch_bytes = 0
    for number, size, item in _items(file):
        if batch and (len(batch) == BATCH_ITEMS or batch_bytes + size > BATCH_BYTES):
            yield batch
            batch, batch_bytes = {}, 0
        batch[number] = item
        batch_bytes += size
    if batch:
        yield batch


def _items(file: Path) -> Iterator[tuple[int, int, JsonObject]]:
    """Each item's line, size and value."""
    lines, seen = _lines(file), 0
    _, _, header = next(lines, (1, 0, {}))
    if "rotaExport" not in header:
        raise _bad(file, 1, "is not the start of a file from `rota export`")
    if header["rotaExport"] != VERSION:
        raise _bad(file, 1, "comes from a newer Rota; upgrade this one")
    for number, size, value in lines:
        if value.keys() == {"count"}:
            if value["count"] != seen:
                raise _bad(file, number, f"counts {value['count']} items, but there are {seen}")
            if after := next(lines, None):
                raise _bad(file, after[0], "comes after the closing count")
            return
        if "partition" not in value:
            raise _bad(file, number, "is not an item of an export")
        seen += 1
        yield number, size, value
    raise _bad(file, seen + 1, "is the last line, with no closing count: the file was cut short")


def _lines(file: Path) -> Iterator[tuple[int, int, JsonObject]]:
    with file.open("rb") as stream:
        for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES), b""), 1):
            if not line.strip():
                continue
            if not isinstance(value := json_or_none(line), dict):
                raise _bad(file, number, "is not a line of an export: damaged, or cut short")
            yield number, len(line), value


def _bad(file: Path, line: int, message: str) -> Invalid:
    return Invalid.at("", f"{file}:{line}: {message}", "invalid_export")


def _located(refusal: ApiError, file: Path, lines: list[int]) -> Exception:
    match refusal.error.get("problems"):
        case [{"path": ["items", int(index), *keys], "message": message, "code": code}, *_]:
            where = ": ".join([f"{file}:{lines[index]}", *map(str, keys)])
            return Invalid.at("", f"{where}: {message}", code)
    return refusal
