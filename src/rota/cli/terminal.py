"""Writing to a terminal or a pipe, in few words and to its width. All text stays text.

Tables are laid out here, since `rich.table` cuts an id that is too wide, has no line that spans
the columns, and takes longer to import than a listing takes to print.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, zip_longest
from typing import NamedTuple, TextIO

# A cell with no longer word always counts toward its column's width.
_SHORT_WORD = 8
# Holds a date with its time and zone. A column of text is hard to read if it is narrower.
_READABLE = 18
_COPIED = re.compile(r"[\w.:@/*-]{1,300}[,;]?|.*://.*", re.ASCII)

_BREAKS = re.compile(r"\r\n|[\t\n\r]")
# Controls, the marks that reorder or hide text, and halves of surrogate pairs.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ud800-\udfff]"
)
_GAP = "  "
_NARROWEST = 40


def plain(text: str) -> str:
    """One line, in which whatever could command a terminal is spelt out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], _BREAKS.sub(" ", text))


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | Styled


class Terminal:
    def __init__(self, stream: TextIO, env: Mapping[str, str]) -> None:
        self.stream = stream
        self._lock = threading.Lock()
        self._is_live = stream.isatty() and env.get("TERM") != "dumb"
        self._has_colour = self._is_live and not env.get("NO_COLOR")
        self.has_unicode = (stream.encoding or "").lower().startswith("utf") and (
            env.get("LC_ALL") not in ("C", "POSIX")
        )
        # None in a pipe, where a row stays on one line for `grep` and `cut`.
        self.width = _screen_width(stream, env)

    def json(self, value: object) -> None:
        self._write([json.dumps(value, indent=2)])

    def line(self, *cells: Cell) -> None:
        self._write(["".join(self._painted(*_safe(cell)) for cell in cells)])

    def say(self, text: str, style: str = "", *, indent: int = 0) -> None:
        """A paragraph, wrapped between words."""
        lines = _wrap(plain(text), self.width and self.width - indent)
        self._write(" " * indent + self._painted(line, style) for line in lines)

    def text(self, text: str, *, indent: int = 0) -> None:
        """Lines, kept as they are."""
        lines = (plain(line.expandtabs(4)) for line in re.split(r"\r?\n", text.rstrip()))
        self._write((" " * indent + line).rstrip() for line in lines)

    def heading(self, text: str) -> None:
        self.line()
        self.say(text, "bold")

    def table(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        *,
        notes: Sequence[str] = (),
        indent: int = 0,
    ) -> None:
        """Cells wrap between words only, so an id is never cut. Empty columns are left out.

        A row's note goes under it, or in a pipe at its end.
        """
        body = [[_safe(cell) for cell in row] for row in rows]
        if not body:
            return
        kept = [n for n in range(len(body[0])) if any(row[n].text for row in body)]
        head = [[Styled(each.upper(), "dim") for each in headings]] if headings else []
        cells = [[row[n] for n in kept] for row in head + body]
        room = self.width and self.width - indent
        columns = [[cell.text for cell in column] for column in zip(*cells, strict=True)]
        widths = _fit(columns, room and room - len(_GAP) * (len(kept) - 1))
        noted = zip_longest(cells, [""] * len(head) + list(notes))
        lines = (line for row, note in noted for line in self._row(row, widths, note or "", room))
        self._write((" " * indent + line).rstrip() for line in lines)

    def facts(self, facts: Mapping[str, Cell | None]) -> None:
        self.table((), [(Styled(name, "dim"), value) for name, value in facts.items() if value])

    @contextmanager
    def progress(self, label: str) -> Iterator[Callable[[int, int | None], None]]:
        """A bar, where someone can watch it. Gives a function of (done, total)."""
        if not self._is_live:
            yield lambda done, total: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        columns = (TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn())
        console = Console(file=self.stream)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)

    def _row(
        self, row: Sequence[Styled], widths: Sequence[int], note: str, room: int | None
    ) -> Iterator[str]:
        if room is None:
            row, widths, note = [*row, Styled(plain(note))], [*widths, 0], ""
        starts = [0, *accumulate(width + len(_GAP) for width in widths[:-1])]
        wrapped = (
            _wrap_cell(cell.text, width) if room else [cell.text]
            for cell, width in zip(row, widths, strict=True)
        )
        for texts in zip_longest(*wrapped, fillvalue=""):
            for line in _placed(texts, starts, len(_GAP), room):
                yield "".join(" " * gap + self._painted(texts[n], row[n].style) for gap, n in line)
        if note and room:
            for text in _wrap(plain(note), room - len(_GAP)):
                yield _GAP + self._painted(text, "dim")

    def _painted(self, text: str, style: str) -> str:
        if not (style and self._has_colour):
            return text
        from rich.style import Style

        return Style.parse(style).render(text)

    def _write(self, lines: Iterable[str]) -> None:
        text = "".join(f"{line}\n" for line in lines)
        with self._lock:
            try:
                self.stream.write(text)
                self.stream.flush()
            except BrokenPipeError:
                # The reader has seen enough. The command still finishes its work.
                with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self.stream.fileno())


def _safe(cell: Cell) -> Styled:
    return Styled(plain(cell)) if isinstance(cell, str) else Styled(plain(cell.text), cell.style)


def _screen_width(stream: TextIO, env: Mapping[str, str]) -> int | None:
    with suppress(ValueError, OSError):
        columns = int(env.get("COLUMNS") or os.get_terminal_size(stream.fileno()).columns)
        return max(columns or 80, _NARROWEST)
    return None


def _width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _wrap(text: str, width: int | None) -> list[str]:
    if width is None or _width_of(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split():
        if lines and _width_of(lines[-1]) + 1 + _width_of(word) <= width:
            lines[-1] += f" {word}"
        elif _width_of(word) <= width or _COPIED.fullmatch(word):
            lines.append(word)
        else:
            # Chinese and Japanese have no spaces, and compact JSON has few.
            from rich.cells import chop_cells

            lines += chop_cells(word, width)
    return lines or [""]


def _wrap_cell(text: str, width: int) -> list[str]:
    """Two clauses that each fit take a line each."""
    first, comma, second = text.rpartition(", ")
    if comma and max(_width_of(first) + 1, _width_of(second)) <= width < _width_of(text):
        return [f"{first},", second]
    return _wrap(text, width)


class _Needs(NamedTuple):
    """The width that text needs: whole, broken at its commas, to read well, and at the least."""

    whole: int
    clause: int
    readable: int
    word: int

    @classmethod
    def of(cls, text: str) -> "_Needs":
        clause = max(map(_width_of, text.replace(", ", ",\n").split("\n")))
        word = max(
            _width_of(each) if _COPIED.fullmatch(each) else min(_width_of(each), _READABLE)
            for each in text.split(" ")
        )
        return cls(_width_of(text), clause, max(word, min(clause, _READABLE)), word)


def _fit(columns: Sequence[Sequence[str]], room: int | None) -> list[int]:
    """Each column's width. A word that would cramp the other columns is left to overflow."""
    widths = [max(map(_width_of, column)) for column in columns]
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


def _placed(
    texts: Sequence[str], starts: Sequence[int], gap: int, room: int | None
) -> Iterator[list[tuple[int, int]]]:
    """Lines of (spaces before, index of text). What a long word would push aside goes beneath."""
    line: list[tuple[int, int]] = []
    used = 0
    for index, (text, start) in enumerate(zip(texts, starts, strict=True)):
        if not (size := _width_of(text)):
            continue
        if room is not None:
            start = max(0, min(start, room - size))
        if line and used + gap > start:
            yield line
            line, used = [], 0
        line.append((start - used, index))
        used = start + size
    yield line
