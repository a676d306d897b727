"""The limits: the words are in limits.txt, and each `{module.NAME}` there is the code's value."""

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from pkgutil import resolve_name

from rota.core.limits import KB
from scripts.reference.markdown import codes

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def blocks() -> Iterator[str]:
    yield with_values(Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").strip())


def with_values(text: str) -> str:
    return re.sub(r"\{([\w.]*[A-Z]{2}\w*)\}", lambda found: _value(found[1]), text)


def _value(path: str) -> str:
    module, _, name = path.rpartition(".")
    value = resolve_name(f"rota.{module or 'core.limits'}:{name}")
    if isinstance(value, tuple):
        return codes(value)
    if isinstance(value, timedelta):
        return _duration(value.total_seconds())
    if name.endswith("SECONDS"):
        return _duration(value)
    if "BYTES" in name or name.endswith(("EXPANDED_SIZE", "ROW_SIZE")):
        unit, size = next(
            each for each in (("MB", KB * KB), ("KB", KB), ("bytes", 1)) if not value % each[1]
        )
        return f"{value // size:,} {unit}"
    return f"{value:,}" + " characters" * name.endswith("CHARACTERS")


def _duration(seconds: float) -> str:
    unit, length = next(each for each in _UNITS.items() if not seconds % each[1])
    count = int(seconds // length)
    return f"{count:,} {unit}{'s' * (count != 1)}"
