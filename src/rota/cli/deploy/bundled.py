"""Files of the repository that a deploy needs, and that the wheel therefore carries."""

from pathlib import Path

_HERE = Path(__file__).parent
PACKAGE = _HERE.parent.parent


def _find(path: str) -> Path:
    """Beside this module in a wheel, and in its own place in a checkout."""
    in_wheel = _HERE / Path(path).name
    return in_wheel if in_wheel.exists() else PACKAGE.parent.parent / path


TEMPLATE = _find("template.yaml")
PINS = _find("src/requirements.txt")
