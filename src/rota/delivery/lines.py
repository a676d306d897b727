"""A document as flat lines, for the places with no layout: Slack and a mail's text part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from markdown_it.token import Token

from rota.core.text import shorten

MAX_COLUMN_LABEL = 40
MAX_INDENT_LEVELS = 6


@dataclass(frozen=True)
class Span:
    text: str
    styles: frozenset[str] = frozenset()  # HTML's names: strong, em, s, code
    url: str | None = None


@dataclass(frozen=True)
class Line:
    """With no spans, a blank line."""

    spans: Sequence[Span] = ()
    kind: Literal["text", "heading", "code"] = "text"
    indent: str = ""  # spaces, and a list item's marker
    quoted: bool = False


def lines(tokens: Sequence[Token]) -> list[Line]:
    walk = _Walk()
    for token in tokens:
        walk.take(token)
    return walk.lines[:-1]


class _Walk:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._inside: list[str] = []
        self._marker = ""
        self._labels: list[str] = []
        self._cells: list[list[Span]] = []

    def take(self, token: Token) -> None:
        if token.nesting > 0:
            self._open(token)
        elif token.nesting < 0:
            self._close()
        elif token.type == "inline":
            self._inline(list(_spans(token.children or ())))
        elif token.type == "hr":
            self._add([Span("———")])
        else:
            self._add([Span(token.content.rstrip("\n"))], "code")
        if not self._inside:
            self.lines.append(Line())

    def _open(self, token: Token) -> None:
        self._inside.append(token.tag)
        if token.tag == "li":
            self._marker = f"{token.info}. " if token.info else "• "

    def _close(self) -> None:
        tag = self._inside.pop()
        if tag == "tr":
            cells, self._cells = self._cells, []
            if "thead" in self._inside:
                self._labels = ["".join(span.text for span in cell) for cell in cells]
            else:
                self._marker = "• "
                self._add(list(_row(self._labels, cells)))

    def _inline(self, spans: list[Span]) -> None:
        if "tr" in self._inside:
            self._cells.append(spans)
            return
        row: list[Span] = []
        for span in (*spans, _BREAK):
            if span is _BREAK:
                self._add(row, "heading" if self._inside[-1].startswith("h") else "text")
                row = []
            else:
                row.append(span)

    def _add(self, spans: list[Span], kind: Literal["text", "heading", "code"] = "text") -> None:
        depth = min(self._inside.count("li"), MAX_INDENT_LEVELS)
        indent = "    " * (depth - 1) + (self._marker or "   " * bool(depth))
        self.lines.append(Line(spans, kind, indent, "blockquote" in self._inside))
        self._marker = ""


_BREAK = Span(" ")


def _spans(inline: Sequence[Token]) -> Iterator[Span]:
    current = Span("")
    for token in inline:
        if token.tag == "a":
            current = replace(current, url=str(token.attrs["href"]) if token.attrs else None)
        elif token.nesting > 0:
            current = replace(current, styles=current.styles | {token.tag})
        elif token.nesting < 0:
            current = replace(current, styles=current.styles - {token.tag})
        elif token.tag == "br":
            yield _BREAK
        elif token.content:
            styles = current.styles | {"code"} if token.tag == "code" else current.styles
            yield Span(token.content.replace("\n", " "), styles, current.url)


def _row(labels: Sequence[str], cells: Sequence[list[Span]]) -> Iterator[Span]:
    """A table's row as words, since columns do not survive a proportional font."""
    filled = [(label, cell) for label, cell in zip(labels, cells, strict=True) if cell]
    for place, (label, cell) in enumerate(filled):
        if place:
            yield Span(" · ")
        if label:
            yield Span(f"{shorten(label, MAX_COLUMN_LABEL)}: ")
        yield from cell
