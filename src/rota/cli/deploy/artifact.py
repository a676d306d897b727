"""The one archive that all the functions run: Rota, its dependencies and the folder's code."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rota.cli.deploy import contents
from rota.cli.deploy.contents import BuildFailed
from rota.core.errors import choices
from rota.project.loading import Folder
from rota.wiring.modules import PACKED_ENV

_HERE = Path(__file__).parent
PACKAGE = _HERE.parent.parent

DISTRIBUTION = "agent-rota"
# Lambda runs on Amazon Linux 2023, whose glibc is 2.34.
_GLIBC_MINORS = range(34, 16, -1)
# Earlier ones check wheels against this Python, not Lambda's. Later ones may break `_RUN_PIP`.
PIP = Requirement("pip>=24.2,<27")
# pip picks wheels for `--platform`, yet would judge markers such as `sys_platform` by this machine.
_RUN_PIP = """import json, runpy, sys
sys.path.insert(0, sys.argv.pop(1))
from pip._vendor.packaging import markers
environment = markers.default_environment() | json.loads(sys.argv.pop(1))
markers.default_environment = environment.copy
runpy.run_module("pip", run_name="__main__")"""
_INSTALL = ["install", "--no-input", "--disable-pip-version-check", "--no-warn-conflicts"]
# pip's bytecode would be for this Python, and would go stale as it is zipped.
_AS_FILES = ["--no-user", "--only-binary=:all:", "--no-compile"]
_LINES_OF_PIP_SHOWN = 12
_HASH = re.compile(r"[ \t]+--hash[= ]\S+|^--require-hashes", re.MULTILINE)
# In a process of its own, where the same source always gives the same bytes.
_COMPILE = """import json, pathlib, py_compile, sys
if sys.implementation.cache_tag != sys.argv[1]:
    sys.exit(1)
unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
for source, target, name in json.loads(pathlib.Path(sys.argv[2]).read_bytes()):
    py_compile.compile(source, target, name, invalidation_mode=unchecked, quiet=2)"""
_NEVER_IMPORTED = re.compile(r"^rota/cli/|/tests/")

MB = 1024 * 1024
# Lambda's limit on a function's code, unzipped.
MAX_BYTES = 250 * MB
_LARGEST_NAMED = 5
_WITHHELD_NAMED = 20


def _find(path: str) -> Path:
    """Beside this module in a wheel, and in its own place in a checkout."""
    in_wheel = _HERE / Path(path).name
    return in_wheel if in_wheel.exists() else PACKAGE.parent.parent / path


TEMPLATE = _find("template.yaml")
PINS = _find("src/requirements.txt")


@dataclass(frozen=True)
class Platform:
    python: str
    architecture: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.architecture}"

    @property
    def machine(self) -> str:
        return "aarch64" if self.architecture == "arm64" else self.architecture

    @property
    def markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.machine,
        }

    @property
    def pip_options(self) -> list[str]:
        systems = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014"]
        platforms = [f"--platform={system}_{self.machine}" for system in systems]
        return [*platforms, f"--python-version={self.python}", "--implementation=cp"]


@dataclass(frozen=True)
class Artifact:
    archive: Path
    unzipped_bytes: int
    extras: list[str]


def build(
    folder: Folder,
    platform: Platform,
    out: Path,
    warn: Callable[[str], None],
    *,
    is_traced: bool = False,
    has_layer: bool = False,
) -> Artifact:
    own = contents.own_files(folder)
    withheld = contents.withheld(folder.root, own)
    contents.check_withheld(folder.handlers, own, withheld)
    for name, why in islice(withheld.items(), _WITHHELD_NAMED):
        warn(f"{name} is left out: {why}.")
    if len(withheld) > _WITHHELD_NAMED:
        warn(f"{len(withheld):,} files are left out in all.")
    own = {name: file for name, file in own.items() if name not in withheld}
    _check_size(own)
    requirements, extras = contents.own_requirements(folder.root)
    extras |= contents.extras_needed(folder, own.values()) | ({"otel"} if is_traced else set())
    with TemporaryDirectory(prefix="rota-build-") as scratch:
        packages, listed = Path(scratch, "packages"), Path(scratch, contents.REQUIREMENTS)
        listed.write_text(requirements, encoding="utf-8")
        if not install(packages, platform, extras, listed, folder.root):
            warn(f"{contents.REQUIREMENTS} rules out versions that Rota was tested with.")
        installed = dict(_files(packages, "")) | dict(_files(PACKAGE, "rota/"))
        if folder.env:
            (env := Path(scratch, "env")).write_text(json.dumps(folder.env, sort_keys=True))
            installed[PACKED_ENV.relative_to(PACKAGE.parent).as_posix()] = env
        for name in _shadowing(own, installed):
            warn(f"{name} is left out, as it would hide the installed module of that name.")
            del own[name]
        contents.check_imports(folder.handlers, own, installed.keys())
        files = own | installed
        room = MAX_BYTES - _check_size(files)
        # A layer counts toward the same limit, and its size is not known here.
        if not has_layer:
            files |= _bytecode(installed, platform, Path(scratch), room, warn)
        size = _check_size(files)
        out.mkdir(parents=True, exist_ok=True)
        _write_archive(out / contents.ARCHIVE, files)
    return Artifact(out / contents.ARCHIVE, size, sorted(extras))


def install(
    target: Path, platform: Platform, extras: Collection[str], own: Path, cwd: Path
) -> bool:
    """Install Rota's dependencies and the requirements in `own`; say whether Rota's pins held."""
    offered = metadata.metadata(DISTRIBUTION).get_all("Provides-Extra") or []
    if unknown := sorted(set(extras) - set(offered)):
        raise BuildFailed(f"Rota has no extra {unknown[0]!r}; {choices(unknown[0], offered)}")
    pip = _pip(target, platform, cwd)
    _check_and_drop_hashes(pip, platform, own)
    base = set(_declared(platform, ""))
    added = {each for extra in extras for each in _declared(platform, extra)} - base
    wanted = [*sorted(map(str, added)), f"--requirement={own}"]
    said = pip(f"--requirement={PINS}", *wanted)
    pins_held = said is None or "ResolutionImpossible" not in said
    if not pins_held:
        pinned = set(re.findall(r"(?m)^([\w-]+)==", PINS.read_text()))
        ranges = sorted(str(each) for each in base if canonicalize_name(each.name) in pinned)
        said = pip(*ranges, *wanted)
    if said is not None:
        raise BuildFailed(_failure(said, platform))
    if foreign := sorted(_built_for_others(target, platform)):
        raise BuildFailed(f"{', '.join(foreign)} was built for this machine, not for {platform}")
    return pins_held


def _check_and_drop_hashes(pip: Callable[..., str | None], platform: Platform, own: Path) -> None:
    """One hash makes pip want them for everything, and Rota's own pins have none."""
    text = own.read_text(encoding="utf-8")
    if not _HASH.search(text):
        return
    hashed = (line for line in text.splitlines() if _HASH.search(line) or line.startswith("-"))
    own.write_text("\n".join(hashed), encoding="utf-8")
    if said := pip("--dry-run", "--no-deps", f"--requirement={own}"):
        raise BuildFailed(_failure(said, platform))
    own.write_text(_HASH.sub("", text), encoding="utf-8")


def _declared(platform: Platform, extra: str) -> Iterator[Requirement]:
    for each in map(Requirement, metadata.requires(DISTRIBUTION) or ()):
        if each.marker is None or each.marker.evaluate(platform.markers | {"extra": extra}):
            each.marker = None
            yield each


def _pip(target: Path, platform: Platform, cwd: Path) -> Callable[..., str | None]:
    """A function that installs into `target`, and gives None or what pip said as it failed."""
    folder = target.with_name("pip")
    _fetch_pip_if_needed(folder)
    pip = [sys.executable, "-P", "-c", _RUN_PIP, str(folder), json.dumps(platform.markers)]
    options = [*_INSTALL, *_AS_FILES, f"--target={target}", *platform.pip_options]
    return partial(_run, *pip, *options, cwd=cwd)


def _fetch_pip_if_needed(folder: Path) -> None:
    """The user's own pip is never changed, and an environment from uv has none."""
    own, python = next(iter(metadata.distributions(name="pip")), None), sys.executable
    if own and PIP.specifier.contains(own.version):
        return
    if own is None:
        environment = folder.with_name("environment")
        python = str(environment / "bin/python")
        if _run(sys.executable, "-P", "-m", "venv", str(environment)) is not None:
            raise BuildFailed(
                f"the build needs pip, which {sys.executable} neither has nor can set up. Add it "
                f"with `uv pip install --python {sys.executable} pip`, or install python3-venv"
            )
    if said := _run(python, "-P", "-m", "pip", *_INSTALL, *_AS_FILES, f"-t{folder}", str(PIP)):
        raise BuildFailed(
            f"the build needs {PIP}, and could not fetch it; install it beside Rota. "
            f"pip said: {said.strip().splitlines()[-1]}"
        )


def _run(*command: str, cwd: Path | None = None) -> str | None:
    """None, or what it said as it failed."""
    finished = subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return finished.stdout if finished.returncode else None


def _failure(said: str, platform: Platform) -> str:
    if cut_off := re.search(r"Retrying .* after connection broken by (.*)", said):
        return f"pip cannot reach its package index: {cut_off[1]}"
    if missing := re.search(r"No matching distribution found for (.*)", said):
        return (
            f"{missing[1]} has no wheel for Lambda ({platform}), or does not exist. Choose a "
            "version that has one, or build one and name its file in requirements.txt"
        )
    lines = said[said.find("ERROR:") :].partition("To fix this")[0] if "ERROR:" in said else said
    kept = [line.strip() for line in lines.splitlines() if line.strip()][-_LINES_OF_PIP_SHOWN:]
    return f"pip found no set of wheels for Lambda ({platform}): {' '.join(kept)}"


def _built_for_others(target: Path, platform: Platform) -> Iterator[str]:
    """pip builds a folder or a git URL here, whatever the platform that it was given."""
    for package in metadata.distributions(path=[str(target)]):
        tags = re.findall(r"(?m)^Tag: .*-(\S+)", package.read_text("WHEEL") or "")
        fits = [
            tag == "any" or (tag.endswith(f"_{platform.machine}") and "linux" in tag)
            for tag in tags
        ]
        if package.read_text("direct_url.json") and not any(fits):
            yield package.name


def _bytecode(
    files: Mapping[str, Path],
    platform: Platform,
    scratch: Path,
    room: int,
    warn: Callable[[str], None],
) -> dict[str, Path]:
    """As much as there is room for. Lambda cannot save any, so each cold start would compile."""
    tag = f"cpython-{platform.python.replace('.', '')}"
    sources = [name for name in files if name.endswith(".py") and not _NEVER_IMPORTED.search(name)]
    sources.sort(key=lambda name: (not name.startswith("rota/"), name))
    jobs = [(str(files[name]), str(scratch / f"{n}.pyc"), name) for n, name in enumerate(sources)]
    (listed := scratch / "sources.json").write_text(json.dumps(jobs))
    pythons = filter(None, (sys.executable, shutil.which(f"python{platform.python}")))
    if all(_run(each, "-IS", "-c", _COMPILE, tag, str(listed)) is not None for each in pythons):
        warn(f"with no python{platform.python} here to compile the code, cold starts are slower.")
        return {}
    compiled = {}
    for _, target, name in jobs:
        # A package may hold a file that is not valid Python, and is never imported.
        if (file := Path(target)).exists():
            if (room := room - file.stat().st_size) < 0:
                warn("there is no room for all of the bytecode, so cold starts are slower.")
                break
            source = PurePosixPath(name)
            compiled[str(source.parent / "__pycache__" / f"{source.stem}.{tag}.pyc")] = file
    return compiled


def _check_size(files: Mapping[str, Path]) -> int:
    sizes = Counter[str]()
    for name, file in files.items():
        sizes[name.partition("/")[0]] += file.stat().st_size
    if sizes.total() > MAX_BYTES:
        largest = (
            f"{name} ({size / MB:,.0f} MB)" for name, size in sizes.most_common(_LARGEST_NAMED)
        )
        raise BuildFailed(
            f"the code is too large: {sizes.total() / MB:,.0f} MB unzipped, and Lambda takes "
            f"{MAX_BYTES // MB} MB. The largest parts are {', '.join(largest)}"
        )
    return sizes.total()


def _write_archive(archive: Path, files: Mapping[str, Path]) -> None:
    """The same files give the same bytes, so a deploy that changes nothing updates nothing."""
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, file in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            # Lambda reads its code as another user.
            entry.external_attr = (0o100755 if os.access(file, os.X_OK) else 0o100644) << 16
            content = file.read_bytes()
            if name.endswith(".dist-info/RECORD"):
                # It tells libraries from the folder's modules, but has the hashes of scripts too.
                content = re.sub(rb"(?m)^(\.\./|bin/).*\n|,.*", b"", content)
            zipped.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _files(root: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for file in root.rglob("*"):
        parts = file.relative_to(root).parts
        # Scripts name this machine's Python.
        is_local = parts[0] == "bin" or "__pycache__" in parts
        if file.is_file() and not is_local:
            yield prefix + "/".join(parts), file


def _shadowing(own: Mapping[str, Path], installed: Mapping[str, Path]) -> list[str]:
    """Here the folder comes last on Python's path, but on Lambda it comes first."""
    taken = set(map(contents.top_name, installed)) | sys.stdlib_module_names
    return [
        name
        for name in own
        if (top := contents.top_name(name)) in taken and name in (f"{top}.py", f"{top}/__init__.py")
    ]
