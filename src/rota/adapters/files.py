"""Files on this machine: those that Rota keeps private, and those that it may read as sources."""

import os
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rota.ports.web import WebError

OWNER_ONLY = 0o600
# No umask makes SQLite give a file this mode, so its owner chose to share it.
_SHARED_WITH_GROUP = 0o660

SECRETS, TOKEN = "-secrets", "-token"
# What follows a store's name in the names of the files beside it.
SIDE_FILES = (
    *("-wal", "-shm", "-journal", "-handlers", "-serve"),
    *(SECRETS, f"{SECRETS}-journal", TOKEN),
)
TOKEN_PREFIX = "rota_"
_OWN_FOLDER = ".rota"

# How these files begin, whatever they have been named.
_FIRST_PAGE_BYTES = 4096
_BEGINNINGS = re.compile(
    rb"""SQLite\ format\ 3\0 (.{52}Rota | .*CREATE\ TABLE\ secrets\ \(\s+user\ TEXT,\ name\ TEXT)
    | \x37\x7f\x06[\x82\x83]  # a write-ahead log
    | \{"rotaExport"
    | rota_[\w-]{43}\s*\Z""",
    re.DOTALL | re.VERBOSE,
)
# Closing a file drops every lock that the process has on it, those of SQLite too.
_creating = threading.Lock()


def create(file: Path) -> None:
    """Make an empty file if there is none. SQLite gives a database's side files the same mode."""
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        file.touch(OWNER_ONLY, exist_ok=False)
        file.chmod(OWNER_ONLY)


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """An empty file to fill, which then becomes `file`, whole and readable only by its owner."""
    descriptor, name = tempfile.mkstemp(".partial", f".{file.name}.", file.parent)
    try:
        os.fchmod(descriptor, OWNER_ONLY)
        yield Path(name)
        os.fsync(descriptor)
        Path(name).replace(file)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)


def protect_store(store: Path) -> None:
    """Done at every opening, since a store may be older than this rule, or moved or restored."""
    names = [store.name + suffix for suffix in ("", *SIDE_FILES)]
    for file in map(store.with_name, names):
        # It is not there, or is another owner's to change.
        with suppress(OSError):
            if (mode := file.stat().st_mode & 0o777) & 0o077 and mode != _SHARED_WITH_GROUP:
                file.chmod(mode & 0o700)
    folder = store.parent
    if folder.name == _OWN_FOLDER:
        _add_rules(folder / ".gitignore", map(_rule, [".gitignore", *names]))
    elif checkout_of(folder):
        exclude_from_checkout(folder, names)
    else:
        # For the day when the folder becomes a checkout.
        _add_rules(folder / ".gitignore", map(_rule, names))


def exclude_from_checkout(folder: Path, names: Iterable[str]) -> None:
    """In the clone's own list, so that nothing changes that the user would have to commit."""
    if top := checkout_of(folder):
        paths = ((folder / name).relative_to(top).as_posix() for name in names)
        with suppress(OSError):
            _add_rules(git_folder(top) / "info/exclude", map(_rule, paths))


def checkout_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def git_folder(checkout: Path) -> Path:
    """Where its config and excludes are. A submodule or a worktree has only a pointer there."""
    folder = checkout / ".git"
    if folder.is_file():
        folder = checkout / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    if (pointer := folder / "commondir").is_file():
        folder /= os.fsdecode(pointer.read_bytes()).strip()
    return folder.resolve()


def is_private(file: Path) -> bool:
    """Whether a plain file is a store, a backup or an export, or belongs beside a store."""
    if file.name.endswith((SECRETS, f"{SECRETS}-journal")):
        return True
    stems = {file.name.removesuffix(suffix) for suffix in SIDE_FILES} - {file.name, ""}
    return any(map(_holds_data, [*map(file.with_name, stems), file]))


def _holds_data(file: Path) -> bool:
    if not file.is_file():
        return False
    # A new store has its mark only in its log, and one that is in use is better left unopened.
    if os.path.lexists(f"{file}-wal"):
        return True
    with file.open("rb") as stream:
        return bool(_BEGINNINGS.match(stream.read(_FIRST_PAGE_BYTES)))


def _rule(path: str) -> bytes:
    """The pattern for one path and no other. A line break can only be matched as any character."""
    return os.fsencode("/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)))


def _add_rules(file: Path, rules: Iterable[bytes]) -> None:
    # Whoever may not write here does not commit here, and whoever does cannot read the files.
    with suppress(OSError):
        text = file.read_bytes() if file.exists() else b""
        if missing := [rule for rule in rules if rule not in text.splitlines()]:
            file.parent.mkdir(exist_ok=True)
            with file.open("ab") as stream:
                stream.write(b"\n" * bool(text) + b"\n".join([b"# Rota's data", *missing, b""]))


@dataclass(frozen=True)
class FolderFiles:
    is_allowed: bool = True

    def read(self, folder: str | None, path: str, max_bytes: int) -> bytes:
        if folder is None:
            raise WebError(
                "not an http(s) URL; file sources work only on SQLite, from an applied folder"
            )
        if not self.is_allowed:
            raise WebError(
                "not an http(s) URL; files are only for `default` and those in ROTA_TRUSTED_USERS"
            )
        try:
            with _locate(Path(folder), path).open("rb") as file:
                body = file.read(max_bytes + 1)
        except OSError as error:
            raise WebError(f"the file cannot be read: {error.strerror}") from None
        except (ValueError, RuntimeError):  # a NUL in the name, or a loop of links
            raise WebError("the path does not lead to a file") from None
        if len(body) > max_bytes:
            raise WebError(f"the file is larger than {max_bytes:,} bytes")
        return body


def _locate(folder: Path, path: str) -> Path:
    file = (folder / path).resolve()
    # Asked first, so that no answer tells what exists outside the folder.
    if not file.is_relative_to(folder.resolve()):
        raise WebError("the file is outside the applied folder")
    if not file.exists():
        raise WebError("there is no such file in the applied folder")
    if not file.is_file():
        raise WebError("not a regular file")
    if is_private(file):
        raise WebError("a store, its copies, its secrets and its token are not sources")
    return file
