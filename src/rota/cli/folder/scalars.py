"""What one piece of text stands for."""

import re
from collections.abc import Mapping

_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^${}]*))?\})?", re.ASCII)


def typed(text: str) -> str | int | float | bool | None:
    """An unquoted value. A number is one only if it would be written back as it was typed."""
    if text in _WORDS:
        return _WORDS[text]
    if found := _NUMBER.fullmatch(text):
        number = float(text) if found[1] else int(text)
        if str(number) == text:
            return number
    return text


def expand(text: str, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """The text with its variables filled in, and what is wrong with those left as they were."""
    problems = []

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            problems.append("has a ${ that is not ${NAME} or ${NAME:-default}; $${ is a literal ${")
        elif default is not None:
            return env.get(name) or default
        elif name in env:
            return env[name]
        else:
            problems.append(f"the environment variable {name} is not set")
        return found[0]

    return _REFERENCE.sub(fill, text), problems
