"""Write src/requirements.txt: the part of the lock file that the Lambda functions need."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
CLI_ONLY = frozenset(
    {"dulwich", "packaging", "prometheus-client", "pyyaml", "rich", "typer", "waitress"}
)
# The lock says that pydantic needs it, but only an extra of pydantic does, which a test asks for.
TEST_ONLY = frozenset({"email-validator"})
HEADER = "# Generated from requirements.lock by `make lock`.\n"


@dataclass(frozen=True)
class Pin:
    line: str
    needed_by: frozenset[str]


def package_name(requirement: str) -> str:
    return re.sub(r"[_.]", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def read_pins(lock: str) -> list[Pin]:
    """Each pin, with the names in the indented `# via` comment under it."""
    blocks = re.findall(r"^(\w.*)\n((?: +#.*\n)*)", lock, re.MULTILINE)
    return [Pin(line, frozenset(via.split())) for line, via in blocks]


def render(pyproject: str, lock: str) -> str:
    dependencies = tomllib.loads(pyproject)["project"]["dependencies"]
    pins = [pin for pin in read_pins(lock) if package_name(pin.line) not in TEST_ONLY]
    needed = {package_name(dependency) for dependency in dependencies} - CLI_ONLY
    while more := {package_name(pin.line) for pin in pins if pin.needed_by & needed} - needed:
        needed |= more
    return HEADER + "".join(f"{pin.line}\n" for pin in pins if package_name(pin.line) in needed)


def main() -> None:
    text = render((ROOT / "pyproject.toml").read_text(), (ROOT / "requirements.lock").read_text())
    (ROOT / "src/requirements.txt").write_text(text)


if __name__ == "__main__":
    main()
