"""A folder, or one file: found, read into a manifest, and checked."""

import json
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import BinaryIO

from rota.core.errors import MAX_PROBLEMS, Keys, Problem, choices
from rota.core.manifests import (
    MAX_DOCUMENTS,
    Filed,
    Manifest,
    UnmetNeeds,
    manifest_warnings,
    source_of,
)
from rota.core.payloads import JsonObject, to_json
from rota.core.values import plain, with_keys
from rota.operations.checks import check_manifest
from rota.project.documents import (
    SETTINGS_KEYS,
    Defaults,
    PlacedDocument,
    ProjectSettings,
    check_list,
    kind_of,
    read_document,
    read_settings,
    top_entries,
)
from rota.project.nodes import (
    BadFile,
    Block,
    FileReport,
    Finding,
    Node,
    Scalar,
    dotted,
    follow,
    in_order,
    parse,
)
from rota.project.values import ValueReader

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_FILES = 10_000
MAX_FOLDER_ENTRIES = 200_000
MAX_PATH_CHARACTERS = 500
MAX_MANIFEST_CHARACTERS = 8 * 1024 * 1024

_SETTINGS_NAMES = ("rota.yaml", "rota.yml")
_VIRTUALENV_MARKS = ("pyvenv.cfg", "conda-meta")
_NO_DOCUMENT = "no document has `kind: agent`, or a top-level `schedule`"


@dataclass(frozen=True)
class Folder:
    root: Path
    manifest: Manifest
    findings: list[Finding]
    warnings: list[Finding]
    _settings: ProjectSettings
    _placed: list[PlacedDocument]

    @property
    def handlers(self) -> list[str]:
        """The modules that rota.yaml lists."""
        return self._settings.handlers

    @property
    def env(self) -> JsonObject:
        """The variables for those modules: each is text, or `{secret: name}`."""
        return self._settings.env

    def locate(self, problem: Problem) -> Finding:
        """The file, line and field of a problem with the manifest."""
        file, node, keys = self._place(problem.path)
        line, keys = follow(node, keys) if node else (1, keys)
        return Finding(file, line, dotted(keys), problem.message, problem.code)

    def _place(self, path: Keys) -> tuple[str, Block | None, Keys]:
        settings = self._settings
        match path:
            case ("documents", n, *keys) if str(n).isdecimal() and int(n) < len(self._placed):
                placed = self._placed[int(n)]
                for depth in (2, 1):
                    head = tuple(map(plain, keys[:depth]))
                    if source := placed.inherited.get(head):
                        return settings.file, settings.node, ("defaults", *source, *keys[depth:])
                return placed.file, placed.node, tuple(keys)
            case ("quota", *keys):
                return settings.file, settings.node, (settings.quota_key, *keys)
        return settings.file, settings.node, path


def load(path: Path, env: Mapping[str, str]) -> Folder:
    """Read a folder or one file. Whatever is wrong with them is in the result's `findings`."""
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where it may not look.
        return _load_folder(path.resolve(), env)
    return _load_file(Path(os.path.realpath(path.parent), path.name), env)


def settings_for(file: Path, env: Mapping[str, str]) -> Folder:
    """The folder that any file belongs to, with only its rota.yaml read."""
    return _load_file(file, env, with_documents=False)


def check(
    folder: Folder, *, longest_timeout: timedelta, trust_handlers: bool = False
) -> list[Finding]:
    """All that is wrong with a folder. `trust_handlers` allows handlers that are not known here."""
    problems = check_manifest(folder.manifest, longest_timeout).problems
    if trust_handlers:
        problems = [problem for problem in problems if problem.code != "unknown_handler"]
    # A value that could not be read fails its checks too, which would tell nothing new.
    misread = {(each.file, each.line, each.field) for each in folder.findings}
    located = map(folder.locate, problems)
    fresh = [each for each in located if (each.file, each.line, each.field) not in misread]
    return in_order([*folder.findings, *fresh])


def unknown_names(folder: Folder) -> list[Finding]:
    """Where an action names what the files do not define, though a store might hold it."""
    return in_order([*_undefined(folder, "agent"), *_undefined(folder, "pool")])


def _undefined(folder: Folder, kind: str) -> Iterator[Finding]:
    documents = [filed.document for filed in folder.manifest.documents]
    defined = {str(each.get("id")) for each in documents if each["kind"] == kind}
    missing = [
        (index, str(each[kind]))
        for index, each in enumerate(documents)
        if kind in each and str(each[kind]) not in defined
    ]
    # Once for each name, which a whole folder may share.
    first = {name: index for index, name in reversed(missing[:MAX_PROBLEMS])}
    for name, index in first.items():
        message = f"these files define no {kind} {name!r}, so apply needs it to be in the store"
        message += f"; {choices(name, defined)}" * bool(defined)
        yield folder.locate(Problem(("documents", index, kind), message, f"unknown_{kind}"))


def not_ready(folder: Folder, longest_timeout: timedelta, unmet: UnmetNeeds) -> list[Finding]:
    wanted = check_manifest(folder.manifest, longest_timeout)
    return [
        folder.locate(Problem(("documents", action.index), warning, "not_ready"))
        for action, warning in manifest_warnings(wanted, {}, unmet)
    ]


def _load_folder(root: Path, env: Mapping[str, str]) -> Folder:
    found, findings = files_under(root)
    files = sorted(filter(is_yaml, found))
    loader = _Loader(root, env, findings)
    settings = [file for file in files if file.parent == root and is_settings(file)]
    loader.read_settings(settings, with_documents=True)
    for file in files:
        if not is_settings(file):
            loader.read(file)
        elif file.parent != root:
            loader.refuse(file, "starts a project inside this folder; apply each folder by itself")
    return loader.folder(why_empty=_NO_DOCUMENT if files else _no_yaml(root, found))


def _no_yaml(root: Path, others: list[Path]) -> str:
    cause = "only .yaml and .yml files are read, and none is here, outside hidden folders"
    names = sorted(str(each.relative_to(root)) for each in others)
    if not names:
        return cause
    has_json = any(each.suffix.lower() in (".json", ".jsonl", ".ndjson") for each in others)
    shown = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
    return f"{cause}; passed over {shown}" + "; `rota create -f` reads JSON" * has_json


def _load_file(file: Path, env: Mapping[str, str], *, with_documents: bool = True) -> Folder:
    try:
        settings = [file] if is_settings(file) else _settings_above(file)
    except BadFile as error:
        finding = Finding(file.name, error.line, None, error.message, error.code)
        return _Loader(file.parent, env, [finding]).folder(only=file)
    loader = _Loader((settings[0] if settings else file).parent, env, [])
    loader.read_settings(settings, with_documents=with_documents and is_settings(file))
    if with_documents and not is_settings(file):
        loader.read(file)
    return loader.folder(only=file)


class _Loader:
    def __init__(self, root: Path, env: Mapping[str, str], findings: list[Finding]) -> None:
        self._root, self._env, self._findings = root, env, findings
        self._warnings: list[Finding] = []
        self._settings = ProjectSettings()
        self._defaults: Defaults | None = self._settings.defaults
        self._placed: list[PlacedDocument] = []
        self._room = MAX_MANIFEST_CHARACTERS

    def read_settings(self, files: list[Path], *, with_documents: bool) -> None:
        for other in files[1:]:
            self.refuse(other, f"is beside {files[0].name}; keep one of the two")
        if not files:
            return
        self._defaults = None
        with self._reading(files[0]) as reader:
            nodes = (node for node in parse(read_text(files[0])) if not _is_blank(node))
            first = next(nodes, None)
            if isinstance(first, Block) and "kind" not in top_entries(first):
                self._settings, first = read_settings(first, reader), None
            elif first and not isinstance(first, Block):
                raise BadFile(first.line, "should be a block of keys", "invalid_document")
            self._defaults = self._settings.defaults
            for node in (first, *nodes) if with_documents else ():
                if node:
                    _refuse_late_settings(node, reader.report)
                    self._add(node, reader)

    def read(self, file: Path) -> None:
        if self._room < 0 or len(self._findings) >= MAX_PROBLEMS:
            return
        with self._reading(file) as reader:
            for node in parse(read_text(file)):
                self._add(node, reader)

    def refuse(self, file: Path, message: str) -> None:
        self._findings.append(Finding(self._name(file), 1, None, message, "invalid_folder"))

    def folder(self, *, only: Path | None = None, why_empty: str = _NO_DOCUMENT) -> Folder:
        settings = self._settings
        if not (self._placed or self._findings or settings.handlers):
            message = f"no agent or action was found, so none was checked: {why_empty}"
            self._warnings.append(Finding("", 0, None, message, "nothing_found"))
        manifest = Manifest(
            project=settings.project,
            quota=settings.quota,
            documents=[Filed(file=each.file, document=each.document) for each in self._placed],
            # What could not be read would look as if it had been removed.
            whole_project=only is None and not self._findings,
            source=source_of(str(self._root)),
            only_file=self._name(only)[:MAX_PATH_CHARACTERS] if only else None,
        )
        findings, warnings = in_order(self._findings), in_order(self._warnings)
        return Folder(self._root, manifest, findings, warnings, settings, self._placed)

    @contextmanager
    def _reading(self, file: Path) -> Iterator[ValueReader]:
        report = FileReport(self._name(file))
        try:
            yield ValueReader(report, self._env)
        except BadFile as error:
            report.error(error.line, error.keys, error.message, error.code)
        self._findings += report.errors[:MAX_PROBLEMS]
        self._warnings += report.warnings[: MAX_PROBLEMS - len(self._warnings)]

    def _add(self, node: Node, reader: ValueReader) -> None:
        if not isinstance(node, Block):
            check_list(node, reader.report)
            return
        kind = kind_of(node, reader.report)
        if kind and (placed := read_document(kind, node, reader, self._defaults)):
            self._check_room(placed)
            self._placed.append(placed)

    def _check_room(self, placed: PlacedDocument) -> None:
        self._room -= len(to_json(placed.document))
        if self._room < 0 or len(self._placed) >= MAX_DOCUMENTS:
            self._room = -1
            message = (
                f"is past the limit of {MAX_DOCUMENTS:,} agents and actions in a folder, or of "
                f"{MAX_MANIFEST_CHARACTERS:,} characters for them all, with their defaults"
            )
            raise BadFile(placed.node.line, message, "too_large")
        if len(placed.file) > MAX_PATH_CHARACTERS:
            message = f"its path is longer than {MAX_PATH_CHARACTERS} characters"
            raise BadFile(1, message, "too_large")

    def _name(self, file: Path) -> str:
        return os.fsencode(file.relative_to(self._root).as_posix()).decode(errors="replace")


def _is_blank(node: Node) -> bool:
    return isinstance(node, Scalar) and not node.text


def _refuse_late_settings(node: Node, report: FileReport) -> None:
    entries = with_keys(top_entries(node), SETTINGS_KEYS) if isinstance(node, Block) else {}
    if entries.keys().isdisjoint(("kind", "id")):
        for name in entries.keys() & SETTINGS_KEYS:
            message = "is read only in the first document of the file"
            report.error(entries[name].key.line, (name,), message, "invalid_document")


def is_settings(path: Path) -> bool:
    return path.name.lower() in _SETTINGS_NAMES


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


def _settings_above(file: Path) -> list[Path]:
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
