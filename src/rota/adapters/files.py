"""Files as sources: only regular files, and only inside the folder that was applied."""

from dataclasses import dataclass
from pathlib import Path

from rota.adapters.private_files import is_private
from rota.ports.web import WebError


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
