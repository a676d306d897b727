"""The one archive that all three functions run: Rota, its dependencies and the folder's code."""

import os
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from rota.cli.deploy import contents
from rota.cli.deploy.bundled import PACKAGE
from rota.cli.deploy.packages import BuildFailed, Platform, install
from rota.cli.folder import Folder

MB = 1024 * 1024
# Lambda's limit on a function's code, unzipped.
MAX_BYTES = 250 * MB
_LARGEST_NAMED = 5
_WITHHELD_NAMED = 20


@dataclass(frozen=True)
class Artifact:
    archive: Path
    unzipped_bytes: int
    extras: list[str]


def build(folder: Folder, platform: Platform, out: Path, warn: Callable[[str], None]) -> Artifact:
    own = contents.own_files(folder)
    withheld = contents.withheld(folder.root, own)
    contents.check_withheld(folder.handlers, own, withheld)
    for name, why in islice(withheld.items(), _WITHHELD_NAMED):
        warn(f"{name} is left out: {why}.")
    if len(withheld) > _WITHHELD_NAMED:
        warn(f"{len(withheld):,} files are left out in all.")
    own = {name: file for name, file in own.items() if name not in withheld}
    check_size(own)
    requirements, extras = contents.own_requirements(folder.root)
    extras |= contents.extras_needed(folder, own.values())
    with TemporaryDirectory(prefix="rota-build-") as scratch:
        packages, listed = Path(scratch, "packages"), Path(scratch, contents.REQUIREMENTS)
        listed.write_text(requirements, encoding="utf-8")
        if not install(packages, platform, extras, listed, folder.root):
            warn(f"{contents.REQUIREMENTS} rules out versions that Rota was tested with.")
        installed = dict(_files(packages, "")) | dict(_files(PACKAGE, "rota/"))
        for name in _shadowing(own, installed):
            warn(f"{name} is left out, as it would hide the installed module of that name.")
            del own[name]
        contents.check_imports(folder.handlers, own, installed.keys())
        files = own | installed
        size = check_size(files)
        out.mkdir(parents=True, exist_ok=True)
        write_archive(out / contents.ARCHIVE, files)
    return Artifact(out / contents.ARCHIVE, size, sorted(extras))


def check_size(files: Mapping[str, Path]) -> int:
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


def write_archive(archive: Path, files: Mapping[str, Path]) -> None:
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
