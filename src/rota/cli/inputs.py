"""What a command is given: the arguments that several share, a file or stdin, JSON and patches."""

import io
import json
import sys
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TextIO, TypedDict

import typer

from rota.core.errors import Invalid, TooLarge
from rota.core.payloads import JsonObject

# Room for the largest body that the API takes, indented and with its text escaped.
MAX_ROW_SIZE = 3 * 1024 * 1024

MAX_FILE_BYTES = 256 * 1024 * 1024
# Far past what the API takes, so that it is the one to state the limit.
_DEEPEST = 200
_PIECE = 1024 * 1024


def option(metavar: str, about: str, *names: str, **rules: Any) -> Any:
    """An option that takes a value. By default it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=about, **rules)


def flag(name: str, about: str, *other_names: str) -> Any:
    return typer.Option(name, *other_names, help=about)


def argument(metavar: str, about: str) -> Any:
    return typer.Argument(metavar=metavar, help=about)


Ids = Annotated[list[str] | None, argument("ID", "The actions.")]
Events = Annotated[list[str] | None, option("JSON", "An event's body. May be repeated.")]
ActionId = Annotated[str, argument("ID", "The action.")]
Agent = Annotated[str | None, option("ID", "Only this agent's actions.", "--agent")]
Project = Annotated[str | None, option("NAME", "Only those of this project.", "--project")]
Wait = Annotated[bool, flag("--wait", "Wait for the end; exit 1 unless it succeeds.")]
DryRun = Annotated[bool, flag("--dry-run", "Say what would happen; write nothing.")]
Limit = Annotated[
    int | None, option("N", "At most N. With --json, the default is all.", "--limit", "-n", min=1)
]
Yes = Annotated[bool, flag("--yes", "Do not ask. Needed with no terminal.", "-y")]
PatchText = Annotated[str | None, option("JSON", "A merge patch, for any other key.", "--patch")]
PatchFile = Annotated[
    Path | None, option("FILE", "A merge patch in JSON; - reads stdin.", "--file", "-f")
]
Description = Annotated[str | None, option("TEXT", "For people to read.")]


class SelectionOptions(TypedDict, total=False):
    agent: Agent
    project: Project


def json_value(name: str, text: str | bytes) -> object:
    try:
        return _shallow(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise Invalid.at(name, complaint(error), "invalid_json") from None


def _shallow(value: object) -> object:
    """Python decodes deeper JSON than it has the stack to respell, merge or send."""
    level = [value]
    for _ in range(_DEEPEST):
        inside = [each.values() for each in level if isinstance(each, dict)]
        level = [*chain(*inside, *(each for each in level if isinstance(each, list)))]
        if not level:
            return value
    raise RecursionError


def json_object(name: str, text: str) -> JsonObject:
    if not isinstance(value := json_value(name, text), dict):
        raise Invalid.at(name, 'should be a JSON object, such as {"topic": "storage"}')
    return value


def events(given: list[str] | None) -> list[object] | None:
    return [json_value("--event", each) for each in given] if given else None


def complaint(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "is nested too deeply, or has too long a number"


class InputFile:
    """Kept as bytes: as one string, a single emoji would make it four times the size."""

    def __init__(self, file: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
        self.name = "stdin" if str(file) == "-" else str(file)
        if str(file) == "-":
            self._data = sys.stdin.buffer.read(max_bytes + 1)
        else:
            with file.open("rb") as stream:
                self._data = stream.read(max_bytes + 1)
        self.require_at_most(max_bytes)
        self._require_text()

    def as_utf8(self) -> bytes:
        """With no byte-order mark, and each line ending in a plain newline."""
        if json.detect_encoding(self._data) == "utf-8" and b"\r" not in self._data:
            return self._data
        return b"".join(piece.encode() for piece in iter(partial(self.open().read, _PIECE), ""))

    def open(self) -> TextIO:
        return io.TextIOWrapper(io.BytesIO(self._data), json.detect_encoding(self._data))

    def require_at_most(self, max_bytes: int, of: str = "") -> None:
        if len(self._data) > max_bytes:
            raise TooLarge(f"{self.name} is over the limit of {max_bytes:,} bytes{of}")

    def _require_text(self) -> None:
        stream = self.open()
        try:
            while stream.read(_PIECE):
                pass
        except UnicodeDecodeError as error:
            at = stream.buffer.tell() - len(error.object) + error.start
            line = self._data.count(b"\n", 0, at) + 1
            raise Invalid.at("", f"{self.name}:{line}: is not UTF-8 or UTF-16 text") from None


def patch_of(text: str | None, file: Path | None, flags: JsonObject) -> JsonObject:
    """The file's patch, then the one in `text`, then the flags; the later wins."""
    source = InputFile(file, MAX_ROW_SIZE) if file else None
    patch = with_our_keys(json_object(source.name, source.open().read())) if source else {}
    if text is not None:
        patch = _merged(patch, with_our_keys(json_object("--patch", text)))
    if not (patch := _merged(patch, flags)):
        raise typer.BadParameter("give something to change")
    return patch


def _merged(under: JsonObject, over: JsonObject) -> JsonObject:
    """Unlike applying a patch, this keeps the nulls."""
    both = {
        key: _merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | both


def with_our_keys(value: JsonObject) -> JsonObject:
    """An agent, an action or a patch of one, with Rota's own keys spelt as the API takes them."""
    from rota.core.entities.definition import Schedule
    from rota.core.manifests import ActionDocument, AgentDocument
    from rota.core.submission import Submission
    from rota.core.values import as_declared, plain, with_keys

    spelt: JsonObject = as_declared(value, AgentDocument, ActionDocument, Submission)
    if isinstance(spelt.get("kind"), str):
        spelt["kind"] = plain(spelt["kind"])
    for key in ("taskConfig", "task_config"):
        if isinstance(spelt.get(key), dict):
            spelt[key] = task = with_keys(spelt[key], ("scheduledType", "schedule"))
            if "schedule" in task:
                task["schedule"] = as_declared(task["schedule"], Schedule)
    return spelt


def as_patch(options: Mapping[str, object]) -> JsonObject:
    """Those that were given, by their keys in the API's JSON."""
    from pydantic.alias_generators import to_camel

    return {to_camel(name): value for name, value in options.items() if value is not None}
