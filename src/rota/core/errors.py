"""Every refusal that Rota gives, and failures beyond Rota. The API maps them to HTTP statuses."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from http import HTTPStatus

# Past this many, looking for more costs time and helps no one.
MAX_PROBLEMS = 2000
_MOST_NAMES_SHOWN = 30
_MOST_NAMES_COMPARED = 200

# The way to a value inside some JSON or YAML.
Keys = tuple[str | int, ...]


class RotaError(Exception):
    code = "error"

    def __init__(self, message: str, *, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        if code is not None:
            self.code = code


@dataclass(frozen=True)
class Problem:
    """One thing wrong with some input, and the keys that lead to it."""

    path: Keys
    message: str
    code: str = "invalid_request"

    @property
    def field(self) -> str | None:
        return ".".join(map(str, self.path)) or None

    def under(self, *path: str | int) -> "Problem":
        return Problem((*path, *self.path), self.message, self.code)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


class Invalid(RotaError):
    """Bad input, with all that is wrong with it. The first problem gives the code and field."""

    def __init__(self, *problems: Problem) -> None:
        first = problems[0]
        super().__init__("; ".join(map(str, problems)), field=first.field, code=first.code)
        self.problems = problems

    @classmethod
    def at(cls, field: str, message: str, code: str = "invalid_request") -> "Invalid":
        return cls(Problem(tuple(field.split(".")) if field else (), message, code))


@contextmanager
def refused_at(field: str) -> Iterator[None]:
    """Have a parser's or a check's `ValueError` refuse a field, with its code if it has one."""
    try:
        yield
    except ValueError as error:
        raise Invalid.at(field, str(error), getattr(error, "code", Problem.code)) from None


class NotFound(RotaError):
    def __init__(self, kind: str, name: str, cause: str = "") -> None:
        message = f"there is no {kind} {name!r}" + (f": {cause}" if cause else "")
        super().__init__(message, code=f"{kind}_not_found")


class AccessDenied(RotaError):
    code = "access_denied"


class GrantRefused(AccessDenied):
    """A grant is missing, revoked, expired or too narrow; the code says which."""


class Conflict(RotaError):
    code = "conflict"


class OverQuota(RotaError):
    code = "quota_exceeded"


OVER_RUN_BUDGET = "run_budget_exceeded"


class OverBudget(OverQuota):
    """A model call does not fit in what is left of a budget, in tokens or in dollars."""


class TooLarge(RotaError):
    code = "too_large"


class Unreadable(RotaError):
    """A stored item is damaged, or comes from a newer Rota. It is left as it is."""

    code = "unreadable_item"


class Unavailable(RotaError):
    """The store or the queue failed. A write that raised this may still have landed."""

    code = "unavailable"


class Misconfigured(RotaError):
    code = "misconfigured"


class OutsideError(Exception):
    """`transient`: it may pass. `after`: the seconds that the other side asked to be left alone."""

    def __init__(
        self, message: str, *, transient: bool = False, after: float | None = None
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.after = after


def is_passing(status: int) -> bool:
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500


def managed_by(kind: str, name: str, file: str) -> Conflict:
    message = f"{kind} {name!r} is defined in {file}; edit that file and apply it"
    return Conflict(message, code="managed_by_yaml")


def choices(given: str, known: Iterable[str]) -> str:
    """The end of a refusal: the nearest known name, and the others."""
    names = sorted(known)
    if not names:
        return "there are none yet"
    shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + (", ..." * (len(names) > _MOST_NAMES_SHOWN))
    nearest = (
        get_close_matches(given[:100], names, n=1) if len(names) <= _MOST_NAMES_COMPARED else []
    )
    return f"did you mean {nearest[0]!r}? Known: {shown}" if nearest else f"known: {shown}"
