"""What differs between two looks, and how that is put in a message."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rota.core.ids import digest
from rota.core.payloads import clip
from rota.core.values import Model
from rota.delivery import markdown
from rota.handlers.writing.document import joined, section

# Of memory's 256 KB. A change past this is noticed, but cannot be shown.
MAX_KEPT_BYTES = 200_000
MAX_LINES_SHOWN = 20
MAX_EXCERPT_BYTES = 4000
_SECTION_CHARACTERS = 20_000


class Look(Model):
    # Of the URL and the selector. A look at something else is nothing to compare with.
    subject: str
    digest: str
    text: str

    @classmethod
    def of(cls, subject: str, lines: Sequence[str]) -> "Look":
        text = "\n".join(lines)
        return cls(subject=subject, digest=digest(text), text=clip(text, MAX_KEPT_BYTES))


@dataclass(frozen=True, kw_only=True)
class Change:
    """The first of the lines that went and came, and the start of each look."""

    removed: list[str]
    added: list[str]
    removed_count: int
    added_count: int
    before: str
    after: str


def compare(old: Look, new: Look) -> Change:
    """By counting lines, since the time of a true diff grows with the square of a page."""
    before, after = Counter(old.text.splitlines()), Counter(new.text.splitlines())
    removed, added = list((before - after).elements()), list((after - before).elements())
    return Change(
        removed=removed[:MAX_LINES_SHOWN],
        added=added[:MAX_LINES_SHOWN],
        removed_count=len(removed),
        added_count=len(added),
        before=clip(old.text, MAX_EXCERPT_BYTES),
        after=clip(new.text, MAX_EXCERPT_BYTES),
    )


def described(change: Change) -> str:
    def listed(heading: str, lines: list[str], total: int) -> str:
        return section(heading, [*map(markdown.text, lines)], _SECTION_CHARACTERS, total=total)

    if not (change.removed or change.added):
        return f"Its lines were reordered, or it changed past its first {MAX_KEPT_BYTES:,} bytes."
    is_swap = change.removed and change.added
    return joined(
        listed("Was" if is_swap else "Removed", change.removed, change.removed_count),
        listed("Now" if is_swap else "Added", change.added, change.added_count),
    ).rstrip()
