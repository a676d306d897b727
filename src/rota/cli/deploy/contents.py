"""What a folder brings to the artifact: the files that git keeps, and its requirements."""

import ast
import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from dulwich.config import ConfigFile, StackedConfig, match_glob_pattern
from dulwich.ignore import (
    IgnoreFilter,
    Pattern,
    default_user_ignore_filter_path,
    read_ignore_patterns,
)

from rota.adapters.files import checkout_of, git_folder, is_private
from rota.core.errors import RotaError
from rota.project.loading import Folder, files_under, is_settings, read_text
from rota.project.nodes import BadFile

ARCHIVE = "rota.zip"
REQUIREMENTS = "requirements.txt"
_EXTRA_OF_MODULE = {"rota.pydantic_ai": "agent", "pydantic_ai": "agent", "mcp": "mcp"}
_GENERATED = re.compile(r"__pycache__/|\.db(-\w+)?$")
_ROTA = re.compile(r"(?im)^[ \t]*agent[-_.]rota(?![\w.-]) *(?:\[(.*?)\])?.*")
_INCLUDE = re.compile(r"(?m)^[ \t]*(-[rc]|--requirement|--constraint)[ =]*+(?!\w+://)(\S+)")
# An editable install would only point at this machine.
_EDITABLE = re.compile(r"(?m)^[ \t]*(?:-e|--editable)[ =]+")


class BuildFailed(RotaError):
    code = "build_failed"


def own_files(folder: Folder) -> dict[str, Path]:
    """The files that the folder's handlers or commands could use, by their names in the archive.

    Hidden files, where keys are kept, and virtualenvs are passed over as they are for YAML.
    """
    documents = folder.manifest.documents
    if not (folder.handlers or any(each.document.get("type") == "command" for each in documents)):
        return {}
    files = files_under(folder.root)[0]
    applied = {each.file for each in documents} | {REQUIREMENTS}
    earlier_builds = {file.parent for file in files if file.name == ARCHIVE}
    return {
        name: file
        for file in files
        if (name := file.relative_to(folder.root).as_posix()) not in applied
        and file.is_file()
        and not (is_settings(file) or _GENERATED.search(name) or file.parent in earlier_builds)
    }


def withheld(root: Path, names: Iterable[str]) -> dict[str, str]:
    """Those of a folder's files that must not leave this machine, each with the reason."""
    root = root.resolve()
    ignores = GitIgnores(root)

    def reason(file: Path) -> str | None:
        # The folder's own files are found under their own names, before any link to them.
        if file.resolve() != file:
            return "a link leads from it to a hidden file, or out of the folder"
        if source := ignores.source(file):
            return f"git ignores it, by {source}"
        return "it holds a store's data or keys" if is_private(file) else None

    return {name: why for name in names if (why := reason(root / name))}


def own_requirements(root: Path) -> tuple[str, set[str]]:
    """The folder's requirements without Rota itself, and the extras that they ask of Rota."""
    text = _with_includes(root / REQUIREMENTS, set()) if (root / REQUIREMENTS).exists() else ""
    extras = {name for found in _ROTA.findall(text) for name in re.findall(r"[\w-]+", found)}
    return _EDITABLE.sub("", _ROTA.sub("", text)), extras


def _with_includes(file: Path, seen: set[Path]) -> str:
    """One requirement a line. pip is given a copy, in another folder."""
    if file.resolve() in seen:
        return ""
    seen.add(file.resolve())
    try:
        text = re.sub(r"(?m)^([^#\n]*)\\\n", r"\1", read_text(file))
    except BadFile as error:
        raise BuildFailed(f"{file.name}:{error.line}: {error.message}") from None

    def included(found: re.Match[str]) -> str:
        other = file.parent / found[2]
        if found[1] in ("-c", "--constraint"):
            return f"-c {other.as_uri()}"
        return _with_includes(other, seen)

    return _INCLUDE.sub(included, text)


def extras_needed(folder: Folder, files: Iterable[Path]) -> set[str]:
    documents = [each.document for each in folder.manifest.documents]
    agents = [each for each in documents if each.get("type") == "agent"]
    extras = {"mcp" for each in agents if (each.get("config") or {}).get("mcp")}
    imported = {name for file in files for name in _imports(ast.walk(_parsed(file)))}
    return extras | {_EXTRA_OF_MODULE[name] for name in imported & _EXTRA_OF_MODULE.keys()}


def check_imports(modules: Sequence[str], own: Mapping[str, Path], installed: Set[str]) -> None:
    """Refuse handlers that would stop at their first lines, for a package that is only here.

    `installed` has the names of the artifact's other files.
    """
    names = own.keys() | installed
    for module in modules:
        if names.isdisjoint(_sources(module)):
            message = f"is neither in the folder nor installed by its {REQUIREMENTS}"
            raise BuildFailed(f"the handlers' module {module} {message}")
    known = {top_name(name) for name in names} | sys.stdlib_module_names
    for name, imported in _reached(modules, own):
        if missing := sorted(set(map(top_name, imported)) - known):
            raise BuildFailed(
                f"{name} imports {', '.join(missing)}, which Lambda will not have; add the package "
                f"to the folder's {REQUIREMENTS}"
            )


def check_withheld(modules: Sequence[str], own: Mapping[str, Path], why: Mapping[str, str]) -> None:
    for name, _ in _reached(modules, own):
        if name in why:
            raise BuildFailed(f"the handlers need {name}, which cannot be packed: {why[name]}")


def _reached(modules: Sequence[str], own: Mapping[str, Path]) -> Iterator[tuple[str, set[str]]]:
    """Each of the folder's files that loading these modules runs, with what it imports."""
    reached = [above for module in modules for above in _with_packages(module)]
    for name in (name for module in reached for name in _sources(module) if name in own):
        imported = set(_imports(_parsed(own[name]).body, name.split("/")[:-1]))
        yield name, imported
        reached += imported - set(reached)


def top_name(name: str) -> str:
    """The top-level module of a module's name, or of a file's."""
    return re.split("[./]", name)[0]


def _sources(module: str) -> tuple[str, str]:
    path = module.replace(".", "/")
    return f"{path}.py", f"{path}/__init__.py"


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes() if file.suffix == ".py" else "")
    except (SyntaxError, ValueError):
        # It may be written for Lambda's Python, or never be imported.
        return ast.Module([], [])


def _imports(nodes: Iterable[ast.AST], package: Sequence[str] = ()) -> Iterator[str]:
    """Each module imported, with the packages above it. Relative imports start at `package`."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            start = package[: len(package) + 1 - level] if level else ()
            if start or not level:
                above = filter(None, [*start, getattr(node, "module", None)])
                prefix = "".join(f"{part}." for part in above)
                for alias in node.names:
                    yield from _with_packages(prefix + alias.name)


def _with_packages(module: str) -> Iterator[str]:
    return accumulate(module.split("."), "{}.{}".format)


class _IgnoreRule(NamedTuple):
    # The folder that the pattern starts from.
    base: Path
    pattern: Pattern
    source: Path


class GitIgnores:
    """For the real paths under one folder. Each file of rules is read once."""

    def __init__(self, root: Path) -> None:
        self._top = checkout_of(root) or Path(root.anchor)
        self._config = cache(_config)
        self._rules = cache(self._rules_in)
        self.source = cache(self._source)

    def _source(self, path: Path) -> Path | None:
        """The file whose rule makes git ignore a path, if it does."""
        if path == self._top:
            return None
        # Nothing brings back what is in an ignored folder.
        if source := self.source(path.parent):
            return source
        is_folder = path.is_dir()
        for base, pattern, source in reversed(self._rules(path.parent)):
            if pattern.matches(os.fsencode(path.relative_to(base)), is_folder):
                return source if pattern.is_exclude else None
        return None

    def _rules_in(self, folder: Path) -> list[_IgnoreRule]:
        """The rules for a folder's entries, of which the last that matches decides."""
        checkout = checkout_of(folder)
        config = self._config(checkout)
        rules = [] if folder == self._top else self._rules(folder.parent)
        files = [folder / ".gitignore"]
        if folder == checkout:
            files.insert(0, git_folder(folder) / "info/exclude")
        if folder in (checkout, self._top):
            files.insert(0, folder / Path(default_user_ignore_filter_path(config)).expanduser())
        ignores_case = config.get_boolean(b"core", b"ignorecase", False)
        return rules + [
            _IgnoreRule(folder, pattern, file)
            for file in filter(Path.is_file, files)
            for pattern in _patterns(file, ignores_case)
        ]


def _patterns(file: Path, ignores_case: bool) -> list[Pattern]:
    lines = read_ignore_patterns(BytesIO(file.read_bytes().removeprefix(BOM_UTF8)))
    return IgnoreFilter(lines, ignores_case, str(file)).patterns


def _config(checkout: Path | None) -> StackedConfig:
    users = StackedConfig.default_backends()
    if checkout is None:
        return StackedConfig(users)
    folder = git_folder(checkout)

    def is_here(pattern: str) -> bool:
        glob = str(Path("**") / Path(pattern).expanduser()) + "/**" * pattern.endswith("/")
        return match_glob_pattern(str(folder), glob)

    # Read again, for the `includeIf` sections that give some checkouts settings of their own.
    files = [folder / "config", *(Path(os.fsdecode(each.path or "")) for each in users)]
    conditions = {"gitdir:": is_here, "gitdir/i:": is_here}
    return StackedConfig(
        [ConfigFile.from_path(f, condition_matchers=conditions) for f in files if f.is_file()]
    )
