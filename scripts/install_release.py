"""Install a released commit into an environment of its own, with its tree beside it."""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def install(commit: str, home: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".zip") as archive:
        subprocess.run(["git", "archive", "--output", archive.name, commit], cwd=ROOT, check=True)
        venv.create(home, clear=True, symlinks=True)
        shutil.unpack_archive(archive.name, home / "tree")
    # This environment's packages come after the release's own, so pip adds only what they lack.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [home / "bin" / "python", "-m", "pip", "install", "--disable-pip-version-check"]
    subprocess.run([*map(str, pip), "--quiet", home / "tree"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("home", type=Path)
    options = parser.parse_args()
    try:
        install(options.commit, options.home.absolute())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The release is not installed, so tests/upgrade will be skipped: {error}")


if __name__ == "__main__":
    main()
