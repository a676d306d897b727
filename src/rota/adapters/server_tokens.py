"""The token of `rota serve`, and how its owner's other programs find it.

A server keeps a note in its owner's home, named for its address, and holds a lock on it while it
listens. A note with no lock counts for nothing, so whatever takes the port later gets no token.
"""

import fcntl
import json
import os
import re
import secrets
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rota.adapters import files
from rota.core.errors import Unavailable

_NOTES = "~/.local/state/rota/servers"
_PLAIN_URL = re.compile(r"http://([\w.]+|\[[\w:]+\])(?::([0-9]{1,5}))?/*")
# The addresses at which a name, or a listener on every interface, is reached from this machine.
_ADDRESSES = {
    "localhost": ("127.0.0.1", "::1"),
    "0.0.0.0": ("127.0.0.1",),
    "::": ("127.0.0.1", "::1"),
}


class ServerRecord(NamedTuple):
    # With an address and never a name, which could lead to another listener.
    url: str
    store: str
    token: str
    public_url: str | None = None


def kept_token(store: Path) -> str:
    """The token beside a store. The first to ask makes it."""
    file = Path(f"{store}{files.TOKEN}")
    try:
        files.create(file)
        files.protect_store(store)
        with file.open("r+", encoding="utf-8-sig") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            if not (token := stream.read().strip()):
                token = files.TOKEN_PREFIX + secrets.token_urlsafe(32)
                file.write_text(f"{token}\n")
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"cannot keep a token in {file}: {error}; set ROTA_TOKEN") from error
    return token


@contextmanager
def announced(
    host: str, port: int, store: Path, token: str, public_url: str | None = None
) -> Iterator[None]:
    """Let this user's clients find the token. Leave the block before the port is given up."""
    with ExitStack() as stack:
        for address in _ADDRESSES.get(host, (host,)):
            file = _note_file(address, port)
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            note = ServerRecord(local_url(address, port), str(store), token, public_url)
            with files.replacing(file) as draft:
                draft.write_text(json.dumps(note))
                fcntl.flock(stack.enter_context(draft.open("r+")), fcntl.LOCK_EX)
            stack.callback(file.unlink, missing_ok=True)
        yield


class ServerNote:
    """A server's note, kept open so that one look at its lock tells whether it still counts."""

    def __init__(self, file: Path) -> None:
        self._descriptor = os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with open(self._descriptor, closefd=False) as stream:
            self.server = ServerRecord(*json.load(stream))

    def is_live(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def note_at(url: str) -> ServerNote | None:
    """That of this user's `rota serve`, if one is listening at this very URL now."""
    if not (parts := _PLAIN_URL.fullmatch(url.lower())):
        return None
    host, port = parts[1].strip("[]"), int(parts[2] or 80)
    return next(_live(_note_file(each, port) for each in _ADDRESSES.get(host, (host,))), None)


def server_at(url: str) -> ServerRecord | None:
    return note.server if (note := note_at(url)) else None


def server_of(store: Path) -> ServerRecord | None:
    servers = (note.server for note in _live(sorted(_notes().glob("[!.]*"))))
    return next((server for server in servers if server.store == str(store)), None)


def local_url(host: str, port: int) -> str:
    address = _ADDRESSES.get(host, (host,))[0]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _notes() -> Path:
    try:
        return Path(_NOTES).expanduser()
    except RuntimeError:
        # A user with no home has no notes, and nothing can be made here.
        return Path("/dev/null")


def _note_file(address: str, port: int) -> Path:
    return _notes() / f"{address}-{port}"


def _live(files: Iterable[Path]) -> Iterator[ServerNote]:
    for file in files:
        with suppress(OSError, TypeError, ValueError):
            if (note := ServerNote(file)).is_live():
                yield note
