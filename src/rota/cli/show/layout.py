"""Fitting text to a width. An id or a URL is never broken, so that it can be copied."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A cell with no longer word always counts toward its column's width.
_SHORT_WORD = 8
# Holds a date with its time and zone. A column of text is hard to read if it is narrower.
_READABLE = 18
_COPIED = re.compile(r"[\w.:@/*-]{1,300}[,;]?|.*://.*", re.ASCII)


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
        elif width_of(word) <= width or _COPIED.fullmatch(word):
            lines.append(word)
        else:
            # Chinese and Japanese have no spaces, and compact JSON has few.
            from rich.cells import chop_cells

            lines += chop_cells(word, width)
    return lines or [""]


def wrap_cell(text: str, width: int) -> list[str]:
    """Two clauses that each fit take a line each."""
    first, comma, second = text.rpartition(", ")
    if comma and max(width_of(first) + 1, width_of(second)) <= width < width_of(text):
        return [f"{first},", second]
    return wrap(text, width)


class _Needs(NamedTuple):
    """The width that text needs: whole, broken at its commas, to read well, and at the least."""

    whole: int
    clause: int
    readable: int
    word: int

    @classmethod
    def of(cls, text: str) -> "_Needs":
        clause = max(map(width_of, text.replace(", ", ",\n").split("\n")))
        word = max(
            width_of(each) if _COPIED.fullmatch(each) else min(width_of(each), _READABLE)
            for each in text.split(" ")
        )
        return cls(width_of(text), clause, max(word, min(clause, _READABLE)), word)


def fit(columns: Sequence[Sequence[str]], room: int | None) -> list[int]:
    """Each column's width. A word that would cramp the other columns is left to overflow."""
    widths = [max(map(width_of, column)) for column in columns]
    if room is None or sum(widths) <= room:
        return widths
    needs = [set(map(_Needs.of, set(column))) for column in columns]
    lengths = {max(each.word, _SHORT_WORD) for column in needs for each in column}
    for longest in sorted(lengths, reverse=True):
        counted = ([each for each in column if each.word <= longest] for column in needs)
        most = [_Needs(*map(max, zip(*column, (1, 1, 1, 1), strict=True))) for column in counted]
        if sum(each.readable if longest > _READABLE else each.word for each in most) <= room:
            break
    squeezed = _squeezed(most, room)
    # A column whose cells were all left to overflow takes the room that remains.
    for n, column in enumerate(needs):
        wanted = max(min(each.readable, _READABLE) for each in column)
        squeezed[n] += max(0, min(wanted - squeezed[n], room - sum(squeezed)))
    return squeezed


def _squeezed(needs: Sequence[_Needs], room: int) -> list[int]:
    """The widest column gives way first: at its commas, and then between words."""
    widths = [min(each.whole, max(room, each.word)) for each in needs]
    for least in list(zip(*needs, strict=True))[1:]:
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
        if room is not None:
            start = max(0, min(start, room - size))
        if line and used + gap > start:
            yield line
            line, used = [], 0
        line.append((start - used, index))
        used = start + size
    yield line
