"""The actions made from another scheduler's file, with a note for all that did not carry over."""

import re
import sys
from dataclasses import dataclass, field

import yaml

from rota.cli.terminal import plain
from rota.core.errors import TooLarge
from rota.core.limits import LONGEST_TIMEOUT
from rota.core.manifests import MAX_DOCUMENTS, Filed, Manifest
from rota.core.payloads import JsonObject
from rota.operations.checks import check_manifest

# Leaves room for the number that tells two of a name apart.
_LONGEST_STEM = 120


@dataclass(frozen=True)
class Note:
    line: int
    message: str


@dataclass
class Conversion:
    actions: list[JsonObject] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    left_out: int = 0
    _text: list[str] = field(default_factory=list)
    _ids: set[str] = field(default_factory=set)
    _numbers: dict[str, int] = field(default_factory=dict)

    def add(self, line: int, what: str, name: str, action: JsonObject) -> bool:
        """Add an action if it passes the checks of an apply. `what` names it in a note."""
        if len(self.actions) == MAX_DOCUMENTS:
            raise TooLarge(
                f"line {line} is past the limit of {MAX_DOCUMENTS:,} actions in a folder"
            )
        action = {"kind": "action", "id": self._free_id(name), **action}
        manifest = Manifest(documents=[Filed(file="converted.yaml", document=action)])
        if problems := check_manifest(manifest, LONGEST_TIMEOUT).problems:
            self.leave_out(line, what, problems[0].message)
            return False
        self._ids.add(action["id"])
        self.actions.append(action)
        # Unfolded, so that a command stays on one line.
        text = yaml.dump(
            action, None, _Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize
        )
        self._text.append(f"{text}---\n")
        return True

    def comment(self, text: str) -> None:
        self._text.append(f"# {plain(text)}\n")

    def note(self, line: int, message: str) -> None:
        self.notes.append(Note(line, message))

    def leave_out(self, line: int, what: str, why: str) -> None:
        self.left_out += 1
        self.note(line, f"left out {what}: {why}")
        self.comment(f"Left out {what}")

    def yaml(self) -> str:
        return "".join(self._text).removesuffix("---\n")

    def _free_id(self, name: str) -> str:
        stem = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("._-")[:_LONGEST_STEM] or "job"
        free = stem
        while free in self._ids:
            self._numbers[stem] = self._numbers.get(stem, 1) + 1
            free = f"{stem}-{self._numbers[stem]}"
        return free


class _Dumper(yaml.SafeDumper):
    """Writes text so that Rota's reader, and a terminal, take it as it is."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_mapping(
        self, tag: str, mapping: object, flow_style: object = None
    ) -> yaml.MappingNode:
        assert isinstance(mapping, dict)
        node = super().represent_mapping(tag, mapping)
        # Variables are filled in in values only.
        for key, _ in node.value:
            key.value = key.value.replace("$${", "${")
        return node

    def text(self, text: str) -> yaml.ScalarNode:
        style = None if text.isascii() and text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text.replace("${", "$${"), style)

    def number(self, number: float) -> yaml.ScalarNode:
        # Quotes bring out the tag, without which 1e-05 would be read as text.
        style = "'" if "e" in str(number) else None
        return self.represent_scalar("tag:yaml.org,2002:float", str(number), style)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(float, _Dumper.number)
