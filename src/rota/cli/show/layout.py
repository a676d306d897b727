"""Fitting text to a width without ever breaking a word, which may be an id or a URL."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A cell with no longer word always counts toward its column's width.
_SHORT_WORD = 8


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


def wrap_cell(text: str, width: int) -> list[str]:
    """Two clauses that each fit take a line each."""
    first, comma, second = text.rpartition(", ")
    if comma and max(width_of(first) + 1, width_of(second)) <= width < width_of(text):
        return [f"{first},", second]
    return wrap(text, width)


class _Needs(NamedTuple):
    """The width that text needs: whole, broken at its commas, and broken between its words."""

    whole: int
    clause: int
    word: int

    @classmethod
    def of(cls, text: str) -> "_Needs":
        clauses = text.replace(", ", ",\n").split("\n")
        return cls(*(max(map(width_of, each)) for each in ([text], clauses, text.split(" "))))


def fit(columns: Sequence[Sequence[str]], room: int | None) -> list[int]:
    """Each column's width. Where words alone are too wide, the longest are left to overflow."""
    widths = [max(map(width_of, column)) for column in columns]
    if room is None or sum(widths) <= room:
        return widths
    needs = [set(map(_Needs.of, set(column))) for column in columns]
    lengths = {max(each.word, _SHORT_WORD) for column in needs for each in column}
    for longest in sorted(lengths, reverse=True):
        counted = ([each for each in column if each.word <= longest] for column in needs)
        most = [_Needs(*map(max, zip(*column, (1, 1, 1), strict=True))) for column in counted]
        if sum(each.word for each in most) <= room:
            break
    return _squeezed(most, room)


def _squeezed(needs: Sequence[_Needs], room: int) -> list[int]:
    """The widest column gives way first: at its commas, and then between words."""
    widths = [min(each.whole, max(room, each.word)) for each in needs]
    for least in ([each.clause for each in needs], [each.word for each in needs]):
        while sum(widths) > room and (loose := [n for n, w in enumerate(widths) if w > least[n]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def placed(
    texts: Sequence[str], starts: Sequence[int], gap: int, room: int | None
) -> Iterator[list[tuple[int, int]]]:
    """Lines of (spaces before, index of text). What a long word would push aside goes beneath."""
    line: list[tuple[int, int]] = []
    used = 0
    for index, (text, start) in enumerate(zip(texts, starts, strict=True)):
        if not (size := width_of(text)):
            continue
        if room is not None and size <= room:
            start = min(start, room - size)
        if line and used + gap > start:
            yield line
            line, used = [], 0
        line.append((start - used, index))
        used = start + size
    yield line
