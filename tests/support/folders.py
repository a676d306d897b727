from pathlib import Path

from rota.project.loading import load

ROOT = Path(__file__).parents[2]


def apply_example(world, name, **env):
    folder = load(ROOT / "examples" / name, env)
    assert folder.findings == []
    return world.call("POST", "/apply", folder.manifest.written())
