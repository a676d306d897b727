"""Fitting text to a width without ever breaking a word, which may be an id or a URL."""

from collections.abc import Sequence

# A longer word, such as a URL in an error, overflows its own row rather than widen every row.
_LONGEST_WORD = 40


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(text: str, width: int | None) -> list[str]:
    if width is None or width_of(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split():
        if lines and width_of(lines[-1]) + 1 + width_of(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines or [""]


def fit(columns: Sequence[Sequence[str]], room: int | None) -> list[int]:
    """Each column's width. The widest that can wrap gives way first."""
    widths = [max(map(width_of, column)) for column in columns]
    if room is None or sum(widths) <= room:
        return widths
    least = [min(_longest_word(column), _LONGEST_WORD) for column in columns]
    widths = [max(min(width, room), low) for width, low in zip(widths, least, strict=True)]
    while sum(widths) > room and (loose := [n for n, w in enumerate(widths) if w > least[n]]):
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _longest_word(column: Sequence[str]) -> int:
    return max((width_of(word) for text in set(column) for word in text.split()), default=0)
