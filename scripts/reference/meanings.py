from pathlib import Path

import yaml

from scripts.reference.limits import with_values

MEANINGS: dict[str, dict[str, str]] = yaml.safe_load(
    Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
)


def meaning(owner: type, name: str, description: str | None) -> str:
    for each in owner.__mro__:
        if text := MEANINGS.get(each.__name__, {}).get(name):
            return with_values(text)
    if description:
        return description
    raise LookupError(f"{owner.__name__}.{name} needs a description, or a line in meanings.yaml")
