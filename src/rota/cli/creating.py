"""`rota create -f`: each row of a file becomes an agent or an action."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import typer

from rota.cli.inputs import MAX_ROW_SIZE, InputFile, complaint, json_value, with_our_keys
from rota.cli.session import Session, as_json, as_page
from rota.cli.show import outlook, show_error, show_warnings
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.contract.actions import ActionView
from rota.contract.agents import AgentView
from rota.core.errors import MAX_PROBLEMS, Conflict, Invalid, RotaError, TooLarge
from rota.core.ids import digest
from rota.core.payloads import JsonObject, canonical_json, json_or_none
from rota.project.nodes import BadFile, Block, FileReport, Node, Scalar, listed, parse
from rota.project.values import MAX_EXPANDED_SIZE, ValueReader

MAX_ROWS = 250_000
MOST_ROWS_TOLD = 20

_HEAD_CHARACTERS = 1024 * 1024
_USUAL_ROW_BYTES = 1024
_TOO_LONG = f"is longer than the limit of {MAX_ROW_SIZE:,} characters for one action or agent"
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|$)')
# A list, or the page of one that `--json` prints.
_OPENING = rb'\[|\{(\s*"\w+"\s*:\s*(null|"[^"]*"|\[\s*\])\s*,)*\s*"items"\s*:\s*\['
_SPACE = re.compile(rb"[ \t\r\n]*")
# A fault this near the end of a piece may be only a word cut short, such as -Infinity.
_LONGEST_WORD = 16
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_DECODER = json.JSONDecoder()

_AGENT_KEYS = {"goal", "instructions", "name", "sources"}
_ACTION_KEYS = {"taskConfig", "task_config", "taskType", "task_type", "schedule"}
_USER_KEYS = ("userId", "_userId", "user_id")
# Of an agent as `rota agents list --json` prints it.
_AGENT_REPLY_KEYS = {"project", "file", "createdAt", "counters", "budgetLeft"}
_JSON_NAMES = {"agent": "agentId", "grant": "grantId"}


@dataclass(frozen=True, slots=True)
class Row:
    """Kept as its JSON, since a decoded value can be 25 times the size."""

    line: int
    source: bytes = b"null"
    # Why it could not be read.
    error: str | None = None

    @property
    def value(self) -> object:
        return json_value("", self.source)


class _Created(NamedTuple):
    verb: str
    kind: str
    # The row itself, in a dry run of an action whose agent is yet to be created.
    reply: ActionView | AgentView | JsonObject


def create_all(session: Session, file: Path, *, dry_run: bool, paused: bool) -> None:
    read = read_rows(file, session.env)
    rows = read.rows
    api = session.connect(creates=not dry_run, folder=file.absolute().parent.resolve())
    creator = _Creator(api, session.user, dry_run=dry_run, paused=paused)
    made: list[_Created] = []
    warned: list[ActionView] = []
    errors, tally = [], Counter[str]()
    with session.err.progress("Creating") as advance:
        # Agents first, since an action names its agent.
        for row in sorted(rows, key=_is_agent, reverse=True):
            try:
                verb, _, reply = outcome = creator.create(row)
                if (
                    isinstance(reply, ActionView)
                    and reply.warnings
                    and len(warned) < MOST_ROWS_TOLD
                ):
                    warned.append(reply)
                if session.as_json or len(made) <= MOST_ROWS_TOLD:
                    made.append(outcome)
            except RotaError as error:
                verb, refusal = "refused", ApiError.of(error)
                errors.append({**refusal.error, "line": row.line})
                if refusal.is_general:
                    tally.update({verb: 1, "not tried": len(rows) - tally.total() - 1})
                    break
            tally[verb] += 1
            advance(tally.total(), len(rows))
    errors.sort(key=lambda error: error["line"])
    for each in errors:
        show_error(session.err, each, f"{read.name}:{each['line']}")
    for action in warned:
        show_warnings(session.err, action)
    if session.as_json:
        session.out.json(_reply(made, errors, is_one=read.is_single))
    else:
        _tell(session, made, +tally)
    if errors:
        raise typer.Exit(1)


class _Creator:
    def __init__(self, api: Client, user: str | None, *, dry_run: bool, paused: bool) -> None:
        self._api, self._user, self._dry_run, self._paused = api, user, dry_run, paused
        # What a dry run would have created by now, by kind, user and id: a digest of each.
        self._foreseen: dict[tuple[str, str, str], str] = {}

    def create(self, row: Row) -> _Created:
        kind, body = _read(row)
        if self._paused and kind == "action" and body.get("state") in (None, "open", "scheduled"):
            body["state"] = "paused"
        resource = self._api.agents if kind == "agent" else self._api.actions
        try:
            reply, is_new = resource.submit(body, dry_run=self._dry_run)
        except ApiError as refusal:
            agent = self._key("agent", body, body.get("agentId", body.get("agent_id")))
            # The agent is looked for only once the rest of an action has been found good.
            if refusal.field != "agentId" or agent not in self._foreseen:
                raise
            return _Created(self._foresee(kind, body), kind, body)
        if not is_new:
            return _Created("unchanged", kind, reply)
        return _Created(self._foresee(kind, body) if self._dry_run else "created", kind, reply)

    def _foresee(self, kind: str, body: JsonObject) -> str:
        if "id" in body:
            key = self._key(kind, body, body["id"])
            content = digest(canonical_json(body), length=16)
            if self._foreseen.get(key) == content:
                return "unchanged"
            if self._foreseen.setdefault(key, content) != content:
                message = f"{kind} {body['id']!r} is also further up, with another definition"
                raise Conflict(message, field="id", code=f"{kind}_exists")
        return "to create"

    def _key(self, kind: str, body: JsonObject, name: object) -> tuple[str, str, str]:
        user = next((body[key] for key in _USER_KEYS if key in body), self._user or "default")
        return kind, str(user), str(name)


def _reply(made: list[_Created], errors: list[JsonObject], *, is_one: bool) -> JsonObject:
    if is_one:
        return as_json(made[0].reply) if made else {"error": errors[0]}
    return as_page(each.reply for each in made) | {"errors": errors}


def _tell(session: Session, made: list[_Created], tally: Counter[str]) -> None:
    leads = {"created": "Created", "to create": "Would create", "unchanged": "Already have"}
    for verb, kind, reply in made if len(made) <= MOST_ROWS_TOLD else ():
        name = reply.get("id", "with no id") if isinstance(reply, dict) else reply.id
        more = (
            f": {reply.schedule_text}. {outlook(reply)}" if isinstance(reply, ActionView) else "."
        )
        session.out.say(f"{leads[verb]} {kind} {name}{more}")
    if tally.total() > 1:
        session.out.say(", ".join(f"{count:,} {verb}" for verb, count in tally.items()) + ".")


def _read(row: Row) -> tuple[str, JsonObject]:
    """A row's kind, and the body that creates it."""
    if row.error is not None:
        raise Invalid.at("", row.error, "invalid_file")
    if not isinstance(value := row.value, dict):
        raise Invalid.at("", "should be an action or an agent, as a block of keys")
    value = with_our_keys(value)
    looks_like_agent = not _AGENT_KEYS.isdisjoint(value) and _ACTION_KEYS.isdisjoint(value)
    match value.get("kind", "agent" if looks_like_agent else "action"):
        case "pool":
            raise Invalid.at("kind", "a pool is made by `rota apply` or `rota pools set`")
        case "agent":
            left_out = _AGENT_REPLY_KEYS if "createdAt" in value else ()
            return "agent", {key: each for key, each in value.items() if key not in left_out}
    return "action", _as_submission(value)


def _is_agent(row: Row) -> bool:
    with suppress(Invalid):
        return _read(row)[0] == "agent"
    return False


def _as_submission(action: JsonObject) -> JsonObject:
    """An action in the shape of `POST /actions`, if it came in the shape of the YAML."""
    action = {key: value for key, value in action.items() if (key, value) != ("kind", "action")}
    if "taskConfig" in action or "task_config" in action or "schedule" not in action:
        return action
    config = action.pop("config", None) or {}
    if not isinstance(config, dict):
        raise Invalid.at("config", "should be a block of keys")
    task = config | {"scheduledType": action.pop("type", None), "schedule": action.pop("schedule")}
    return {_JSON_NAMES.get(key, key): value for key, value in action.items()} | {
        "taskConfig": task
    }


@dataclass(frozen=True)
class RowFile:
    name: str
    rows: list[Row]
    # Whether it is one row by itself, and not a list of one.
    is_single: bool


def read_rows(file: Path, env: Mapping[str, str]) -> RowFile:
    source = InputFile(file)
    head = source.open().read(_HEAD_CHARACTERS)
    try:
        if _is_json(file, head):
            rows = _json(source, head)
        else:
            source.require_at_most(MAX_EXPANDED_SIZE, " for YAML")
            rows = _listed(source, _yaml_rows(source.open().read(), env))
    except BadFile as error:
        rows = [Row(error.line, error=error.message)]
    if not rows:
        raise Invalid.at("", f"{source.name} has no action or agent in it")
    return RowFile(source.name, rows, len(rows) == 1 and not head.lstrip().startswith("["))


def _is_json(file: Path, head: str) -> bool:
    if file.suffix.lower() in (".yaml", ".yml"):
        return False
    if file.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return True
    return bool(_STARTS_AS_JSON.match(head) or re.search(r'^\{"', head, re.MULTILINE))


def _json(source: InputFile, head: str) -> list[Row]:
    try:
        return _listed(source, _JsonText(source.as_utf8()).rows())
    except BadFile:
        if not _is_json_lines(head):
            raise
    return _listed(source, _json_lines(source.open()))


def _listed(source: InputFile, rows: Iterator[Row]) -> list[Row]:
    listed = list(islice(rows, MAX_ROWS + 1))
    if len(listed) > MAX_ROWS:
        raise TooLarge(
            f"{source.name} has more than {MAX_ROWS:,} rows; split it into smaller files"
        )
    return listed


class _JsonText:
    """Decoded a row at a time. ijson would do that too, but tells no line of a row or a fault."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at, self._line = data, 0, 1

    def rows(self) -> Iterator[Row]:
        """The items of a list, or values one after another, up to one that raises `BadFile`."""
        if not (opening := self._take(_OPENING)):
            while self._take(rb"\Z") is None:
                yield self._row()
            return
        if not self._take(rb"\]"):
            yield self._row()
            while self._take(b","):
                yield self._row()
            if not self._take(rb"\]"):
                raise self._refusal("Expecting ',' delimiter")
        self._take(b"")
        rest = self._data[self._at :]
        if len(rest) > MAX_ROW_SIZE or json_or_none(opening + b"]" + rest) is None:
            raise self._refusal("Extra or missing data after the list")

    def _take(self, pattern: bytes) -> bytes | None:
        """Pass over any space, and then over a match if there is one."""
        if space := _SPACE.match(self._data, self._at):
            self._advance(space.end())
        found = re.compile(pattern).match(self._data, self._at)
        return self._advance(found.end()) if found else None

    def _row(self) -> Row:
        """Little text is decoded, and more only while its end may have cut the row short."""
        self._take(b"")
        size = _USUAL_ROW_BYTES
        while True:
            text, fault = self._data[self._at : self._at + size].decode(errors="ignore"), None
            try:
                _, end = _DECODER.raw_decode(text)
            except json.JSONDecodeError as error:
                end, fault = len(text) if error.msg.startswith("Unterminated") else error.pos, error
            except (ValueError, RecursionError) as error:
                raise BadFile(self._line, complaint(error), "invalid_file") from None
            if end > MAX_ROW_SIZE:
                raise BadFile(self._line, _TOO_LONG, "too_large")
            if end + _LONGEST_WORD < len(text) or self._at + size >= len(self._data):
                break
            size *= 2
        if fault:
            self._advance(self._at + len(text[: fault.pos].encode()))
            raise self._refusal(fault.msg)
        return Row(self._line, self._advance(self._at + len(text[:end].encode())))

    def _advance(self, end: int) -> bytes:
        passed, self._at = self._data[self._at : end], end
        self._line += passed.count(b"\n")
        return passed

    def _refusal(self, cause: str) -> BadFile:
        error = json.JSONDecodeError(cause, "", 0)
        before = self._data[self._data.rfind(b"\n", 0, self._at) + 1 : self._at]
        error.colno += len(before.translate(None, _CONTINUATION_BYTES))
        return BadFile(self._line, complaint(error), "invalid_file")


def _json_lines(stream: TextIO) -> Iterator[Row]:
    """Each line by itself, so that a bad one spoils no other."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_ROW_SIZE + 1), ""), 1):
        if len(line) > MAX_ROW_SIZE:
            raise BadFile(number, _TOO_LONG, "too_large")
        if line.strip():
            try:
                json.loads(line.rstrip())
                yield Row(number, line.encode())
            except (ValueError, RecursionError) as error:
                yield Row(number, error=complaint(error))


def _is_json_lines(head: str) -> bool:
    filled = [line for line in head.split("\n") if line.strip()]
    objects = sum(line.startswith("{") and len(line.strip()) > 1 for line in filled)
    return 2 * objects >= len(filled) and not head.lstrip().startswith("[")


def _yaml_rows(text: str, env: Mapping[str, str]) -> Iterator[Row]:
    """Each document, or each item of one that is a list."""
    reader = ValueReader(FileReport(""), env)
    try:
        for document in parse(text):
            if not isinstance(document, Scalar) or document.text:
                yield from (_row(node, reader) for node in listed(document))
    except BadFile as error:
        yield Row(error.line, error=error.message)


def _row(node: Node, reader: ValueReader) -> Row:
    if not isinstance(node, Block):
        return Row(node.line)
    reader.report = FileReport("")
    value = reader.document(node)
    if errors := reader.report.errors[:MAX_PROBLEMS]:
        told = (": ".join(filter(None, (each.field, each.message))) for each in errors)
        return Row(errors[0].line, error="; ".join(told))
    return Row(node.line, json.dumps(value).encode())
