"""Copying everything out of a store, and into another."""

from pathlib import Path
from typing import Annotated

import typer

from rota.cli.command import DryRun, command, group
from rota.cli.session import Session
from rota.core.errors import Conflict, Misconfigured
from rota.core.text import counted

commands = group()

File = Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines.")]
Force = Annotated[bool, typer.Option("--force", help="Replace any other file.")]


@command(commands)
def export(
    session: Session,
    file: File,
    force: Force = False,
) -> None:
    """Write every user's data to a file."""
    from rota.cli.files import archive

    api = session.api
    if session.local and session.local.is_missing:
        raise Misconfigured(f"there is no database at {api.target}; see --db and --url")
    if not (force or archive.may_replace(file)):
        raise Conflict(f"{file} is there already, and is not an export; --force replaces it")
    with session.err.progress("Exporting") as advance:
        items = (item.written() for item in api.export_items())
        count = archive.write(file, items, lambda done: advance(done, None))
    told = f"Exported {counted(count, 'item')} from {api.target} to {file}."
    session.show({"file": str(file), "items": count}, told)


@command(commands)
def backup(
    session: Session,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to put the copy.")],
    force: Force = False,
) -> None:
    """Copy the SQLite store, even while it is in use."""
    from rota.adapters import sqlite_backup
    from rota.adapters.private_files import SIDE_FILES
    from rota.cli.files.writing import whole_file

    if session.url is not None or session.settings.deployed:
        raise Misconfigured("backup copies a SQLite file: give --db, or use `rota export`")
    database, target = Path(session.settings.database).resolve(), file.resolve()
    if not database.is_file():
        raise Misconfigured(f"there is no database at {database}; see --db")
    is_its_own = str(target).removeprefix(str(database)) in ("", *SIDE_FILES)
    if is_its_own or Path(f"{target}-wal").exists():
        raise Conflict(f"{file} is a database in use, or part of one; name another file")
    if target.is_file() and not (force or sqlite_backup.is_backup(target)):
        raise Conflict(f"{file} is there already, and is not a backup; --force replaces it")
    with whole_file(target) as partial:
        sqlite_backup.copy(database, partial)
    size = target.stat().st_size
    session.show(
        {"file": str(file), "bytes": size}, f"Copied {database} to {file} ({size:,} bytes)."
    )


@command(commands, "import")
def import_file(session: Session, file: File, dry_run: DryRun = False) -> None:
    """Add an export's data, overwriting nothing.

    The whole file is checked first. If an import is cut short, run it again.
    """
    from rota.cli.files import archive

    total = archive.count(file)
    with session.err.progress("Checking") as advance:
        reply = archive.send(session.api, file, lambda done: advance(done, total), dry_run=True)
    if not dry_run:
        api = session.connect(creates=True)
        with session.err.progress("Importing") as advance:
            reply = archive.send(api, file, lambda done: advance(done, total), dry_run=False)
    added = f"{'Would add' if dry_run else 'Added'} {counted(reply['added'], 'item')}"
    kept = f"; {reply['kept']:,} there already, and left alone" if reply["kept"] else ""
    session.show(reply, f"{added} to {session.api.target}{kept}.")
