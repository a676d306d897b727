"""A YAML document as it was typed: text and lines, with nothing converted or expanded yet."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rota.core.edits.spelling import plain
from rota.core.errors import Keys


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
class Sequence(Node):
    children: list[Node] = field(default_factory=list)


class Entry(NamedTuple):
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

    def entries(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for block in self.with_merged():
            for key, value in block.pairs():
                if isinstance(key, Scalar) and not is_merge(key):
                    entries.setdefault(key.text, Entry(key, value))
        return entries

    def with_only(self, names: Iterable[str]) -> "Block":
        words = set(map(plain, names))
        kept = (entry for name, entry in self.entries().items() if plain(name) in words)
        return replace(self, children=[node for entry in kept for node in entry])


def is_merge(key: Node) -> bool:
    return isinstance(key, Scalar) and key.plain and key.text == "<<"


def listed(node: Node) -> list[Node]:
    return node.children if isinstance(node, Sequence) else [node]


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
        elif isinstance(node, Sequence) and name.isdecimal() and int(name) < len(node.children):
            node = node.children[int(name)]
            line = node.line
        elif name != "0":  # One item may be written without its list.
            break
    return line, keys


def _entry(block: Block, name: str) -> Entry | None:
    entries = block.entries()
    respelt = (entry for key, entry in entries.items() if plain(key) == plain(name))
    return entries.get(name) or next(respelt, None)
