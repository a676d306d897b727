"""What a folder brings to the artifact: its files, its requirements and Rota's extras."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path

from rota.cli.deploy.packages import BuildFailed
from rota.cli.folder import Folder
from rota.cli.folder.files import files_under, is_settings, read_text
from rota.cli.folder.findings import BadFile

ARCHIVE = "rota.zip"
REQUIREMENTS = "requirements.txt"
_EXTRA_OF_MODULE = {"rota.pydantic_ai": "agent", "pydantic_ai": "agent", "mcp": "mcp"}
_GENERATED = re.compile(r"__pycache__/|\.db(-\w+)?$")
_ROTA = re.compile(r"(?im)^[ \t]*agent[-_.]rota(?![\w.-]) *(?:\[(.*?)\])?.*")
_INCLUDE = re.compile(r"(?m)^[ \t]*(-[rc]|--requirement|--constraint)[ =]*+(?!\w+://)(\S+)")
# An editable install would only point at this machine.
_EDITABLE = re.compile(r"(?m)^[ \t]*(?:-e|--editable)[ =]+")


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
    reached = list(modules)
    for name in (name for module in reached for name in _sources(module) if name in own):
        imported = set(_imports(_parsed(own[name]).body))
        if missing := sorted(set(map(top_name, imported)) - known):
            raise BuildFailed(
                f"{name} imports {', '.join(missing)}, which Lambda will not have; add the package "
                f"to the folder's {REQUIREMENTS}"
            )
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


def _imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Each module imported, with the packages above it."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            above = [node.module] if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                parts = ".".join([*filter(None, above), alias.name]).split(".")
                yield from (".".join(parts[: n + 1]) for n in range(len(parts)))
