"""A YAML file as it was typed: text and lines, and why it does not parse."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import yaml
from yaml.reader import Reader

from rota.core.errors import Keys, Problem
from rota.core.values import plain

MAX_NESTING = 100
MAX_FILE_VALUES = 500_000
MAX_FILE_LINES = 1_000_000
# What a value adds to a node's size, besides its text.
_VALUE_SIZE = 32

ODD_SPACE = re.compile("[\xa0\u2000-\u200b\u202f\u205f\u3000]")
ODD_SPACE_ADVICE = "has a non-breaking space, or the like, where YAML needs an ordinary space"
CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
CURLY_QUOTES_ADVICE = 'has curly quotes, which YAML reads as text; use straight quotes (")'

_LONGEST_LINE_EXAMINED = 500
_KEY = r"(?P<key>[\w-]+): +"
# The first that matches a line is the cause.
_CAUSES = {
    r"^(<{7}|={7}|>{7})": "is part of an unresolved merge conflict",
    r"^```": "is a Markdown fence, pasted along with the YAML; remove it",
    r"^ *(- *)?\t": "is indented with a tab; YAML needs spaces",
    rf"(^ *|:|^ *-){ODD_SPACE.pattern}": ODD_SPACE_ADVICE,
    rf"{_KEY}[{CURLY_QUOTES}]": CURLY_QUOTES_ADVICE,
    rf"{_KEY}(\*(?![A-Za-z_])|[@%`])": (
        'starts with a character that is special in YAML; put it in quotes, as in "*/5 * * * *"'
    ),
    r"\{.*\b(?P<key>cron|schedule): +[^\"'{\s][^:]*,[*\d]": (
        "has a comma, which ends a value inside { }; put the value in quotes"
    ),
    r"(^|: +|- +)[{\[]([^\"']|\"[^\"]*\"|'[^']*')*[$/\w]\{": (
        "has a ${VAR} or {id} inside { } or [ ]; put that value in quotes"
    ),
    rf"{_KEY}\{{(\{{|\w+\}})": "starts with {, which opens a block in YAML; put it in quotes",
    rf'{_KEY}"[^"]*\\[^"\\nt]': "has a backslash inside double quotes; use single quotes",
    rf"{_KEY}(\"[^\"]*|'[^']*)$": "has a quote that is not closed",
    rf"^[ -]*{_KEY}[^\"'{{\[&!#\s][^#]*:( |$)": "has a colon in its text; put the value in quotes",
    r"^ *(?P<key>[\w-]+):[^\s/]": "needs a space after the colon",
}

_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_FOLLOWING_CHARACTERS = 40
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
class FileReport:
    """One file's findings."""

    file: str
    errors: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    _misread: set[tuple[int, str | None]] = field(default_factory=set)

    def error(self, line: int, keys: Keys, message: str, code: str) -> None:
        self.errors.append(Finding(self.file, line, dotted(keys), message, code))
        self._misread.add((line, dotted(keys)))

    def refuse(self, node: "Node", problems: Iterable[Problem]) -> None:
        """A value that could not be read fails its checks too, which would tell nothing new."""
        for each in problems:
            line, keys = follow(node, each.path)
            if (line, dotted(keys)) not in self._misread:
                self.errors.append(Finding(self.file, line, dotted(keys), each.message, each.code))

    def warn(self, line: int, keys: Keys, message: str, code: str) -> None:
        self.warnings.append(Finding(self.file, line, dotted(keys), message, code))


def dotted(keys: Keys) -> str | None:
    return ".".join(str(key)[:_LONGEST_KEY_SHOWN] for key in keys) or None


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """By file and line, and each once, though a bad default is met in every workflow."""
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line))


@dataclass(slots=True, eq=False)
class Node:
    line: int
    tag: str | None
    # Both count what aliases repeat, so a bomb is known before anything is expanded.
    size: float
    height: int


@dataclass(slots=True, eq=False)
class Scalar(Node):
    text: str
    plain: bool
    # The start of what follows it on its line.
    after: str


@dataclass(slots=True, eq=False)
class ListNode(Node):
    children: list[Node] = field(default_factory=list)


class Pair(NamedTuple):
    key: Scalar
    value: Node


@dataclass(slots=True, eq=False)
class Block(Node):
    """A mapping. Its children are keys and values by turns."""

    flow: bool
    children: list[Node] = field(default_factory=list)

    def pairs(self) -> list[tuple[Node, Node]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def with_merged(self) -> list["Block"]:
        """This block and those that `<<` merges into it, the strongest first."""
        found: dict[Block, None] = {}
        waiting: list[Node] = [self]
        while waiting:
            block = waiting.pop()
            if isinstance(block, Block) and block not in found:
                found[block] = None
                for key, value in reversed(block.pairs()):
                    if is_merge(key):
                        waiting += reversed(listed(value))
        return list(found)

    def entries(self) -> dict[str, Pair]:
        entries: dict[str, Pair] = {}
        for block in self.with_merged():
            for key, value in block.pairs():
                if isinstance(key, Scalar) and not is_merge(key):
                    entries.setdefault(key.text, Pair(key, value))
        return entries

    def with_only(self, names: Iterable[str]) -> "Block":
        words = set(map(plain, names))
        kept = (entry for name, entry in self.entries().items() if plain(name) in words)
        return replace(self, children=[node for entry in kept for node in entry])


def is_merge(key: Node) -> bool:
    return isinstance(key, Scalar) and key.plain and key.text == "<<"


def listed(node: Node) -> list[Node]:
    return node.children if isinstance(node, ListNode) else [node]


def text_of(node: Node) -> str:
    return node.text if isinstance(node, Scalar) else ""


def follow(node: Node, keys: Keys) -> tuple[int, Keys]:
    """The line of the deepest of `keys` that is there, and the keys as the file spells them."""
    line = node.line
    for depth, key in enumerate(keys):
        name = str(key)
        if isinstance(node, Block) and (entry := _entry(node, name)):
            line, node = entry.key.line, entry.value
            keys = (*keys[:depth], entry.key.text, *keys[depth + 1 :])
        elif isinstance(node, ListNode) and name.isdecimal() and int(name) < len(node.children):
            node = node.children[int(name)]
            line = node.line
        elif name != "0":  # One item may be written without its list.
            break
    return line, keys


def _entry(block: Block, name: str) -> Pair | None:
    entries = block.entries()
    respelt = (entry for key, entry in entries.items() if plain(key) == plain(name))
    return entries.get(name) or next(respelt, None)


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
        raise _explain(lines, marks, problem) from None


class _Composer:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._open: list[Block | ListNode] = []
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
        return Scalar(line, event.tag, _VALUE_SIZE + len(text), 0, text, plain, after)

    def _is_key(self) -> bool:
        parent = self._open[-1] if self._open else None
        return isinstance(parent, Block) and len(parent.children) % 2 == 0

    def _start(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if len(self._open) >= MAX_NESTING:
            raise BadFile(line, f"is nested more than {MAX_NESTING} levels deep", "too_large")
        # Its size is endless until it ends, and so is that of anything in it that aliases it.
        node: Block | ListNode = (
            Block(line, event.tag, math.inf, 0, bool(event.flow_style))
            if isinstance(event, yaml.MappingStartEvent)
            else ListNode(line, event.tag, math.inf, 0)
        )
        self._note(node, event.anchor)
        self._open.append(node)

    def _end(self) -> Node:
        node = self._open.pop()
        node.size = sum((child.size for child in node.children), float(_VALUE_SIZE))
        node.height = 1 + max((child.height for child in node.children), default=0)
        return node

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            problem = f"*{event.anchor} has no anchor &{event.anchor} above it in this document"
            raise _explain(self._lines, [event.start_mark.line], problem)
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


def _explain(lines: list[str], suspects: list[int], problem: str) -> BadFile:
    """`suspects` index the line where the parser gave up, then the one where it had begun."""
    suspects = [min(index, len(lines) - 1) for index in suspects] or [0]
    # A bad line often reads as the start of a long text, and only the next one is refused.
    for index in (suspects[0], max(suspects[0] - 1, 0), *suspects[1:]):
        line = lines[index][:_LONGEST_LINE_EXAMINED]
        for pattern, advice in _CAUSES.items():
            if not line.lstrip().startswith("#") and (found := re.search(pattern, line)):
                key = found.groupdict().get("key")
                message = f"{advice} (YAML: {problem})"
                return BadFile(index + 1, message, "invalid_yaml", (key,) if key else ())
    message = f"is not valid YAML: {problem}; check the indentation, quotes and brackets"
    if suspects[-1] < suspects[0]:
        message += f" from line {suspects[-1] + 1} on"
    return BadFile(suspects[0] + 1, message, "invalid_yaml")
