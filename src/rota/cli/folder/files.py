"""Finding a folder's YAML files, and turning their bytes into text."""

import json
import os
import re
from collections import deque
from pathlib import Path
from typing import BinaryIO

from rota.cli.folder.findings import BadFile, Finding

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_FILES = 10_000
MAX_FOLDER_ENTRIES = 200_000

SETTINGS_NAMES = ("rota.yaml", "rota.yml")
_VIRTUALENV_MARKS = ("pyvenv.cfg", "conda-meta")


def is_settings(path: Path) -> bool:
    return path.name.lower() in SETTINGS_NAMES


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def files_under(root: Path) -> tuple[list[Path], list[Finding]]:
    """Every file under `root`, once however many links lead to it, and what was unreadable."""
    files: list[Path] = []
    yaml_files = 0
    findings = []
    seen: set[str] = set()
    waiting = deque([root])
    while waiting:
        path = waiting.popleft()
        if yaml_files > MAX_FILES or len(seen) > MAX_FOLDER_ENTRIES:
            message = f"holds more than {MAX_FILES:,} YAML files or {MAX_FOLDER_ENTRIES:,} entries"
            return [], [Finding(".", 1, None, message, "too_large")]
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        try:
            if not path.is_dir():
                files.append(path)
                yaml_files += is_yaml(path)
            elif path == root or not _is_third_party(path):
                _queue_children(path, waiting)
        except OSError as error:
            name = path.relative_to(root).as_posix()
            findings.append(Finding(name, 1, None, _refusal(error), "unreadable_file"))
    return files, findings


def _is_third_party(folder: Path) -> bool:
    marked = any((folder / mark).exists() for mark in _VIRTUALENV_MARKS)
    return marked or folder.name == "node_modules"


def _queue_children(folder: Path, waiting: deque[Path]) -> None:
    for child in sorted(folder.iterdir()):
        if child.name.startswith("."):
            continue
        # Links wait until last, so that a file is known by its own name.
        if child.is_symlink() and not is_settings(child):
            waiting.append(child)
        else:
            waiting.appendleft(child)


def settings_above(file: Path) -> list[Path]:
    """The nearest rota.yaml. Outside a git checkout, one further up may be a stranger's."""
    folders = list(file.parents)
    try:
        top = next((n for n, folder in enumerate(folders) if (folder / ".git").exists()), 0)
        for folder in folders[: top + 1]:
            if found := sorted(filter(is_settings, folder.iterdir())):
                return found
    except OSError as error:
        raise BadFile(1, _refusal(error), "unreadable_file") from None
    return []


def read_text(path: Path) -> str:
    try:
        # Opening a pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise BadFile(1, "is not a regular file", "unreadable_file")
        with path.open("rb") as stream:
            return read_stream(stream)
    except OSError as error:
        raise BadFile(1, _refusal(error), "unreadable_file") from None


def read_stream(stream: BinaryIO) -> str:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise BadFile(1, f"is larger than the limit of {MAX_FILE_BYTES:,} bytes", "too_large")
    # Joining files with `cat` leaves a byte-order mark at the start of each.
    return re.sub(r"\r\n?", "\n", _decode(data)).replace("\n\ufeff", "\n")


def _decode(data: bytes) -> str:
    # YAML tells UTF-8, 16 and 32 apart by the same rule as JSON.
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        message = (
            f"byte 0x{error.object[error.start]:02X} is not valid {error.encoding.upper()}; the "
            "file may be in another encoding, such as Windows-1252. Save it as UTF-8"
        )
        raise BadFile(line, message, "invalid_encoding") from None


def _refusal(error: OSError) -> str:
    return f"cannot be read: {error.strerror}"
