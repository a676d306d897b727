"""Text to nodes. PyYAML's own composer recurses, and in C deep nesting crashes the process."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader

from rota.cli.folder.findings import BadFile
from rota.cli.folder.hints import ODD_SPACE, ODD_SPACE_ADVICE, explain
from rota.cli.folder.nodes import Block, Node, Scalar, Sequence

MAX_NESTING = 100
MAX_FILE_VALUES = 500_000
MAX_FILE_LINES = 1_000_000
# What a value adds to a node's size, besides its text.
VALUE_SIZE = 32

_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_FOLLOWING_CHARACTERS = 40


def parse(text: str) -> Iterator[Node]:
    """Each document of a file, up to the first that raises `BadFile`."""
    lines = _LINE_BREAK.split(text, MAX_FILE_LINES)
    if len(lines) > MAX_FILE_LINES:
        raise BadFile(len(lines), f"the file has more than {MAX_FILE_LINES:,} lines", "too_large")
    if control := Reader.NON_PRINTABLE.search(text):
        message = f"holds the control character U+{ord(control[0]):04X}, which YAML does not allow"
        raise BadFile(text.count("\n", 0, control.start()) + 1, message, "invalid_yaml")
    composer = _Composer(lines)
    try:
        for event in yaml.parse(text, _Parser):
            if document := composer.take(event):
                yield document
    except yaml.MarkedYAMLError as error:
        marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise explain(lines, marks, problem) from None


class _Composer:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._open: list[Block | Sequence] = []
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def take(self, event: Any) -> Node | None:
        """Add an event to the document, and return the document if that completes it."""
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event)
            self._note(node, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._start(event)
            return None
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._end()
        elif isinstance(event, yaml.AliasEvent):
            node = self._alias(event)
        else:
            return None
        if self._open:
            self._open[-1].children.append(node)
            return None
        self._anchors.clear()
        return node

    def _scalar(self, event: Any) -> Scalar:
        line, text, end = event.start_mark.line + 1, event.value, event.end_mark
        plain = not event.style
        if plain and ODD_SPACE.match(text) and self._is_key():
            raise BadFile(line, ODD_SPACE_ADVICE, "invalid_yaml")
        rest = self._lines[min(end.line, len(self._lines) - 1)]
        after = rest[end.column : end.column + _FOLLOWING_CHARACTERS]
        return Scalar(line, event.tag, VALUE_SIZE + len(text), 0, text, plain, after)

    def _is_key(self) -> bool:
        parent = self._open[-1] if self._open else None
        return isinstance(parent, Block) and len(parent.children) % 2 == 0

    def _start(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if len(self._open) >= MAX_NESTING:
            raise BadFile(line, f"is nested more than {MAX_NESTING} levels deep", "too_large")
        # Its size is endless until it ends, and so is that of anything in it that aliases it.
        node: Block | Sequence = (
            Block(line, event.tag, math.inf, 0, bool(event.flow_style))
            if isinstance(event, yaml.MappingStartEvent)
            else Sequence(line, event.tag, math.inf, 0)
        )
        self._note(node, event.anchor)
        self._open.append(node)

    def _end(self) -> Node:
        node = self._open.pop()
        node.size = sum((child.size for child in node.children), float(VALUE_SIZE))
        node.height = 1 + max((child.height for child in node.children), default=0)
        return node

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            problem = f"*{event.anchor} has no anchor &{event.anchor} above it in this document"
            raise explain(self._lines, [event.start_mark.line], problem)
        self._count(event.start_mark.line + 1)
        return self._anchors[event.anchor]

    def _note(self, node: Node, anchor: str | None) -> None:
        self._count(node.line)
        if anchor:
            self._anchors[anchor] = node

    def _count(self, line: int) -> None:
        self._values += 1
        if self._values > MAX_FILE_VALUES:
            raise BadFile(line, f"the file has more than {MAX_FILE_VALUES:,} values", "too_large")
