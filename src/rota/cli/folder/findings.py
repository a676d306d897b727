"""What is wrong with a file, and where."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rota.core.errors import Keys

_LONGEST_KEY_SHOWN = 100


@dataclass(frozen=True)
class Finding:
    # Empty where it concerns no one file.
    file: str
    line: int
    field: str | None
    message: str
    code: str

    def __str__(self) -> str:
        parts = (self.file and f"{self.file}:{self.line}", self.field, self.message)
        text = ": ".join(part for part in parts if part)
        # A key or a file's name may hold a terminal's escapes, or characters that cannot be seen.
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class BadFile(Exception):
    """The rest of a file cannot be read."""

    def __init__(self, line: int, message: str, code: str, keys: Keys = ()) -> None:
        super().__init__(message)
        self.line, self.message, self.code, self.keys = line, message, code, keys


@dataclass
class Report:
    """One file's findings."""

    file: str
    errors: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    _misread: set[tuple[int, str | None]] = field(default_factory=set)

    def error(self, line: int, keys: Keys, message: str, code: str) -> None:
        self.errors.append(Finding(self.file, line, dotted(keys), message, code))
        self._misread.add((line, dotted(keys)))

    def error_if_first(self, line: int, keys: Keys, message: str, code: str) -> None:
        """A value that could not be read fails its checks too, which would tell nothing new."""
        if (line, dotted(keys)) not in self._misread:
            self.errors.append(Finding(self.file, line, dotted(keys), message, code))

    def warn(self, line: int, keys: Keys, message: str, code: str) -> None:
        self.warnings.append(Finding(self.file, line, dotted(keys), message, code))


def dotted(keys: Keys) -> str | None:
    return ".".join(str(key)[:_LONGEST_KEY_SHOWN] for key in keys) or None


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """By file and line, and each once, though a bad default is met in every workflow."""
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line))
