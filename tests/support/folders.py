import subprocess
import sys
from pathlib import Path

from rota.project.loading import load

ROOT = Path(__file__).parents[2]


def apply_example(world, name, **env):
    folder = load(ROOT / "examples" / name, env)
    assert folder.findings == []
    return world.call("POST", "/apply", folder.manifest.written())


def own_tests(folder, *options):
    """What pytest says of a folder's tests, without the plugins that are installed here."""
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", *options]
    ran = subprocess.run(
        [*command, "-p", "no:cacheprovider", "."], cwd=folder, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout
