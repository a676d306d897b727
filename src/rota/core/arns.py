"""The ARNs that AWS targets have, and the patterns that allow them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_HEAD = r"arn:aws[a-z-]*:{}:[a-z0-9-]+:[0-9]{{12}}"
# Either may end in a version or an alias.
FUNCTION = re.compile(_HEAD.format("lambda") + r":function:[\w.-]+(:[\w$.-]+)?", re.ASCII)
STATE_MACHINE = re.compile(_HEAD.format("states") + r":stateMachine:[^\s:*?]+(:[\w.-]+)?")


def region_of(arn: str) -> str:
    return arn.split(":")[3]


def unqualified(state_machine: str) -> str:
    return ":".join(state_machine.split(":")[:7])


def execution_arn(state_machine: str, name: str) -> str:
    """An execution's ARN names its state machine, without a version or an alias."""
    parts = state_machine.split(":")
    return ":".join([*parts[:5], "execution", parts[6], name])


def is_express(execution: str) -> bool:
    return execution.split(":")[5] == "express"


def is_allowed(arn: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(arn, pattern) for pattern in patterns)
