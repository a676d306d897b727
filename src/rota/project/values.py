"""Nodes to JSON values, for those parts of a file that are Rota's."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from rota.core.errors import Keys
from rota.core.payloads import JsonObject
from rota.core.values import plain
from rota.project.nodes import (
    CURLY_QUOTES,
    CURLY_QUOTES_ADVICE,
    MAX_NESTING,
    ODD_SPACE,
    ODD_SPACE_ADVICE,
    BadFile,
    Block,
    FileReport,
    ListNode,
    Node,
    Scalar,
    is_merge,
    listed,
)

_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^${}]*))?\})?", re.ASCII)

MAX_EXPANDED_SIZE = 32 * 1024 * 1024

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", f"{_TAG}str", f"{_TAG}timestamp"}
_TYPED_TAGS = {f"{_TAG}{name}" for name in ("int", "float", "bool", "null")}
_KNOWN_TAGS = {None, f"{_TAG}map", f"{_TAG}seq", *_TEXT_TAGS, *_TYPED_TAGS}
# Names and prose are text even where they read `true` or `42`.
_TEXT_KEYS = {"id", "agent", "project", "name", "title", "description", "goal", "instructions"}
_CURLY_QUOTED = re.compile(f"[{CURLY_QUOTES}][^{CURLY_QUOTES}]*[{CURLY_QUOTES}]")
_KEY_AND_ODD_SPACE = re.compile(rf"\w+:{ODD_SPACE.pattern}")
_WITH_EXPONENT = re.compile(r"-?[0-9]+(\.[0-9]+)?e[-+]?[0-9]+")
_NTH_WEEKDAY = re.compile(r"\s+#[1-5]\s*($|[#,}])")

_Wanted = Callable[[str], bool]


def typed(text: str) -> str | int | float | bool | None:
    """An unquoted value. A number is one only if it would be written back as it was typed."""
    if text in _WORDS:
        return _WORDS[text]
    if found := _NUMBER.fullmatch(text):
        number = float(text) if found[1] else int(text)
        if str(number) == text:
            return number
    return text


def expand(text: str, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """The text with its variables filled in, and what is wrong with those left as they were."""
    problems = []

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            problems.append("has a ${ that is not ${NAME} or ${NAME:-default}; $${ is a literal ${")
        elif default is not None:
            return env.get(name) or default
        elif name in env:
            return env[name]
        else:
            problems.append(f"the environment variable {name} is not set")
        return found[0]

    return _REFERENCE.sub(fill, text), problems


def _is_not_anchor_holder(key: str) -> bool:
    return not key.startswith("x-")


class ValueReader:
    """Reads one file's values, reporting what is wrong and going on."""

    def __init__(self, report: FileReport, env: Mapping[str, str]) -> None:
        self.report = report
        self.env = env
        self._room: float = MAX_EXPANDED_SIZE

    def document(self, node: Block, wanted: _Wanted = _is_not_anchor_holder) -> JsonObject:
        """The wanted top-level keys. The others are not looked at."""
        self._check_duplicates(node, (), wanted)
        document = {}
        for name, (key, value) in node.entries().items():
            if wanted(name):
                self._check_size(key, value)
                document[name] = self._value(value, (name,))
        return document

    def _check_size(self, key: Scalar, value: Node) -> None:
        self._room -= value.size
        if self._room < 0 or value.height > MAX_NESTING:
            message = (
                f"its aliases contain themselves, nest more than {MAX_NESTING} levels deep, or "
                f"expand the file past {MAX_EXPANDED_SIZE:,} bytes"
            )
            raise BadFile(key.line, message, "too_large", (key.text,))

    def _value(self, node: Node, keys: Keys) -> Any:
        if node.tag not in _KNOWN_TAGS:
            message = f"has the tag {node.tag}, which Rota does not read; if it is text, quote it"
            self.report.error(node.line, keys, message, "invalid_yaml")
        if isinstance(node, Block):
            return self._block(node, keys)
        if isinstance(node, ListNode):
            return [self._value(item, (*keys, n)) for n, item in enumerate(node.children)]
        assert isinstance(node, Scalar)
        return self._scalar(node, keys)

    def _block(self, node: Block, keys: Keys) -> JsonObject:
        self._check_duplicates(node, keys, lambda _: True)
        self._check_keys(node, keys)
        block = {}
        last = keys
        for name, (key, value) in node.entries().items():
            if node.flow and _has_no_colon(key, value):
                self.report.error(key.line, last, _stray_advice(name), "invalid_yaml")
                continue
            last = (*keys, name)
            self._check_quotes(key, last)
            block[name] = self._value(value, last)
        return block

    def _check_duplicates(self, node: Block, keys: Keys, wanted: _Wanted) -> None:
        for block in node.with_merged():
            lines: dict[str, int] = {}
            for key, _ in block.pairs():
                if isinstance(key, Scalar) and wanted(key.text) and not is_merge(key):
                    if key.text in lines:
                        message = f"duplicate key; it is also on line {lines[key.text]}"
                        self.report.error(key.line, (*keys, key.text), message, "duplicate_key")
                    lines.setdefault(key.text, key.line)

    def _check_keys(self, node: Block, keys: Keys) -> None:
        for key, value in (pair for block in node.with_merged() for pair in block.pairs()):
            if not isinstance(key, Scalar):
                message = "has a key that is not text; put a value such as {{ name }} in quotes"
                self.report.error(key.line, keys, message, "invalid_yaml")
            elif is_merge(key) and not all(isinstance(each, Block) for each in listed(value)):
                message = "can merge only blocks of keys, as in <<: *name"
                self.report.error(key.line, (*keys, "<<"), message, "invalid_yaml")

    def _scalar(self, node: Scalar, keys: Keys) -> Any:
        self._check_quotes(node, keys)
        if node.plain:
            self._check_comment(node, keys)
            if _KEY_AND_ODD_SPACE.match(node.text) and plain(keys[-1]) not in _TEXT_KEYS:
                self.report.error(node.line, keys, ODD_SPACE_ADVICE, "invalid_yaml")
        if "${" in node.text:
            text, problems = expand(node.text, self.env)
            for message in problems:
                self.report.error(node.line, keys, message, "invalid_variable")
            return text
        if node.tag == f"{_TAG}float" and _WITH_EXPONENT.fullmatch(node.text):
            return float(node.text)
        if node.tag in _TYPED_TAGS or (node.plain and node.tag is None):
            value = typed(node.text)
            if value is None or not (len(keys) == 1 and plain(keys[0]) in _TEXT_KEYS):
                return value
        return node.text

    def _check_quotes(self, node: Scalar, keys: Keys) -> None:
        if node.plain and _CURLY_QUOTED.fullmatch(node.text):
            self.report.error(node.line, keys, CURLY_QUOTES_ADVICE, "invalid_yaml")

    def _check_comment(self, node: Scalar, keys: Keys) -> None:
        if "#" not in node.after:
            return
        message = "YAML reads the # as the start of a comment; if it is part of the value, quote it"
        if plain(keys[-1]) in ("cron", "schedule"):
            if _NTH_WEEKDAY.match(node.after):
                self.report.error(node.line, keys, message, "invalid_yaml")
        elif re.match(r" #\d" if node.text else r" #\w", node.after):
            self.report.warn(node.line, keys, message, "comment_in_value")


def _has_no_colon(key: Scalar, value: Node) -> bool:
    empty = isinstance(value, Scalar) and value.plain and not value.text
    return empty and not key.after.lstrip().startswith(":")


def _stray_advice(name: str) -> str:
    if re.match(r"[A-Za-z_]+:\S", name):
        return f"{name[:100]!r} needs a space after the colon"
    return (
        f"{name[:100]!r} is read as a key with no value, since {{ }} holds keys and a comma "
        "ends a value; put the whole value in quotes"
    )
