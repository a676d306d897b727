"""`rota create -f`: each row of a file becomes an agent or an action."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import typer

from rota.cli.inputs import MAX_ROW_SIZE, InputFile, Row, complaint
from rota.cli.session import Session
from rota.cli.show.actions import outlook, show_warnings
from rota.cli.terminal import show_error
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.core.edits.manifest import ActionDocument, AgentDocument
from rota.core.edits.spelling import as_declared, plain, with_keys
from rota.core.edits.submission import Submission
from rota.core.entities.definition import Schedule
from rota.core.errors import MAX_PROBLEMS, Conflict, Invalid, RotaError, TooLarge
from rota.core.ids import digest
from rota.core.payloads import JsonObject, canonical_json
from rota.project.nodes import BadFile, Block, Node, Report, Scalar, listed, parse
from rota.project.values import MAX_EXPANDED_SIZE, ValueReader, is_not_anchor_holder

_TOO_LONG = f"is longer than the limit of {MAX_ROW_SIZE:,} characters for one action or agent"
_SPACE = re.compile(r"[ \t\r\n]*")
# A list, or the page of one that `--json` prints.
_OPENING = re.compile(r'\[|\{(\s*"\w+"\s*:\s*(null|"[^"]*"|\[\s*\])\s*,)*\s*"items"\s*:\s*\[')
_COMMA, _CLOSING = re.compile(","), re.compile(r"\]")
_DECODER = json.JSONDecoder()

MAX_ROWS = 250_000

_HEAD_CHARACTERS = 1024 * 1024
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|$)')

MOST_ROWS_TOLD = 20

_AGENT_KEYS = {"goal", "instructions", "name", "sources"}
_ACTION_KEYS = {"taskConfig", "task_config", "taskType", "task_type", "schedule"}
_USER_KEYS = ("userId", "_userId", "user_id")
# Of an agent as `rota agents list --json` prints it.
_AGENT_REPLY_KEYS = {"project", "file", "createdAt", "counters", "budgetLeft"}
_JSON_NAMES = {"agent": "agentId", "grant": "grantId"}


def json_rows(stream: TextIO) -> Iterator[Row]:
    """The items of a list, or values one after another, up to one that raises `BadFile`."""
    window = _Window(stream)
    if not (opening := window.take(_OPENING)):
        while window.has_more():
            yield window.row()
        return
    if not window.take(_CLOSING):
        yield window.row()
        while window.take(_COMMA):
            yield window.row()
        if not window.take(_CLOSING):
            raise window.refusal("Expecting ',' delimiter")
    window.finish(opening + "]")


def json_lines(stream: TextIO) -> Iterator[Row]:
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


def is_json_lines(head: str) -> bool:
    filled = [line for line in head.split("\n") if line.strip()]
    objects = sum(line.startswith("{") and len(line.strip()) > 1 for line in filled)
    return 2 * objects >= len(filled) and not head.lstrip().startswith("[")


class _Window:
    """A place in a text, with enough of what follows it to hold any row."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._text, self._at, self._line = "", 0, 1
        # Of the line that `_text` starts in, how much came before it.
        self._dropped_columns = 0

    def has_more(self) -> bool:
        """Pass over any space, and say whether something follows it."""
        while True:
            self._fill()
            space = _SPACE.match(self._text, self._at)
            if not (space and space[0]):
                return self._at < len(self._text)
            self._advance(space.end())

    def take(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self._text, self._at) if self.has_more() else None
        return self._advance(match.end()) if match else None

    def row(self) -> Row:
        self.has_more()
        try:
            _, end = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            if end - self._at <= MAX_ROW_SIZE:
                raise self.refusal(error.msg, error.pos) from None
        except (ValueError, RecursionError) as error:
            raise BadFile(self._line, complaint(error), "invalid_file") from None
        if end - self._at > MAX_ROW_SIZE:
            raise BadFile(self._line, _TOO_LONG, "too_large")
        return Row(self._line, self._advance(end).encode())

    def finish(self, before: str) -> None:
        """Require that the rest of the text completes the JSON that starts with `before`."""
        self.has_more()
        try:
            json.loads(before + self._text[self._at :])
        except (ValueError, RecursionError):
            raise self.refusal("Extra or missing data after the list") from None
        self._advance(len(self._text))
        if self.has_more():
            raise self.refusal("Extra data")

    def refusal(self, cause: str, at: int | None = None) -> BadFile:
        error = json.JSONDecodeError(cause, self._text, self._at if at is None else at)
        error.colno += self._dropped_columns * (error.lineno == 1)
        line = self._line + self._text.count("\n", self._at, error.pos)
        return BadFile(line, complaint(error), "invalid_file")

    def _advance(self, end: int) -> str:
        passed, self._at = self._text[self._at : end], end
        self._line += passed.count("\n")
        return passed

    def _fill(self) -> None:
        # With room to spare, so that a row which the window cuts off is seen to be too long.
        is_low = len(self._text) - self._at < MAX_ROW_SIZE + 100
        if is_low and (more := self._stream.read(MAX_ROW_SIZE + 100)):
            line_start = self._text.rfind("\n", 0, self._at) + 1
            self._dropped_columns = self._dropped_columns * (not line_start) + self._at - line_start
            self._text, self._at = self._text[self._at :] + more, 0


def yaml_rows(text: str, env: Mapping[str, str]) -> Iterator[Row]:
    """Each document, or each item of one that is a list."""
    reader = ValueReader(Report(""), env)
    try:
        for document in parse(text):
            if not isinstance(document, Scalar) or document.text:
                yield from (_row(node, reader) for node in listed(document))
    except BadFile as error:
        yield Row(error.line, error=error.message)


def _row(node: Node, reader: ValueReader) -> Row:
    if not isinstance(node, Block):
        return Row(node.line)
    reader.report = Report("")
    value = reader.document(node, is_not_anchor_holder)
    if errors := reader.report.errors[:MAX_PROBLEMS]:
        told = (": ".join(filter(None, (each.field, each.message))) for each in errors)
        return Row(errors[0].line, error="; ".join(told))
    return Row(node.line, json.dumps(value).encode())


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
            rows = _listed(source, yaml_rows(source.open().read(), env))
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
        return _listed(source, json_rows(source.open()))
    except BadFile:
        if not is_json_lines(head):
            raise
    return _listed(source, json_lines(source.open()))


def _listed(source: InputFile, rows: Iterator[Row]) -> list[Row]:
    listed = list(islice(rows, MAX_ROWS + 1))
    if len(listed) > MAX_ROWS:
        raise TooLarge(
            f"{source.name} has more than {MAX_ROWS:,} rows; split it into smaller files"
        )
    return listed


def value_of(row: Row) -> object:
    return with_our_keys(row.value) if isinstance(row.value, dict) else row.value


def with_our_keys(value: JsonObject) -> JsonObject:
    """An agent, an action or a patch of one, with Rota's own keys spelt as the API takes them."""
    spelt: JsonObject = as_declared(value, AgentDocument, ActionDocument, Submission)
    if isinstance(spelt.get("kind"), str):
        spelt["kind"] = plain(spelt["kind"])
    for key in ("taskConfig", "task_config"):
        if isinstance(spelt.get(key), dict):
            spelt[key] = task = with_keys(spelt[key], ("scheduledType", "schedule"))
            if "schedule" in task:
                task["schedule"] = as_declared(task["schedule"], Schedule)
    return spelt


def kind_of(value: object) -> str:
    if not isinstance(value, dict):
        return "action"
    looks_like_agent = not _AGENT_KEYS.isdisjoint(value) and _ACTION_KEYS.isdisjoint(value)
    return "agent" if value.get("kind", "agent" * looks_like_agent) == "agent" else "action"


def as_submission(action: JsonObject) -> JsonObject:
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


def create_all(session: Session, file: Path, *, dry_run: bool, paused: bool) -> None:
    read = read_rows(file, session.env)
    rows = read.rows
    api = session.connect(creates=not dry_run, folder=file.absolute().parent.resolve())
    creator = _Creator(api, session.user, dry_run=dry_run, paused=paused)
    made: list[tuple[str, str, JsonObject]] = []
    warned: list[JsonObject] = []
    errors, tally = [], Counter[str]()
    with session.err.progress("Creating") as advance:
        # Agents first, since an action names its agent.
        for row in sorted(rows, key=lambda row: kind_of(value_of(row)) != "agent"):
            try:
                verb, kind, reply = creator.create(row)
                if reply.get("warnings") and len(warned) < MOST_ROWS_TOLD:
                    warned.append(reply)
                if session.as_json or len(made) <= MOST_ROWS_TOLD:
                    made.append((verb, kind, reply))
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
    for each in warned:
        show_warnings(session.err, each)
    if session.as_json:
        session.out.json(_reply([reply for _, _, reply in made], errors, is_one=read.is_single))
    else:
        _tell(session, made, +tally)
    if errors:
        raise typer.Exit(1)


class _Creator:
    def __init__(self, api: Client, user: str | None, *, dry_run: bool, paused: bool) -> None:
        self._api, self._user, self._dry_run, self._paused = api, user, dry_run, paused
        # What a dry run would have created by now, by kind, user and id: a digest of each.
        self._foreseen: dict[tuple[str, str, str], str] = {}

    def create(self, row: Row) -> tuple[str, str, JsonObject]:
        """What became of the row, its kind, and the API's reply."""
        kind, body = self._read(row)
        resource = self._api.agents if kind == "agent" else self._api.actions
        try:
            made, is_new = resource.submit(body, dry_run=self._dry_run)
            reply = made.written()
        except ApiError as refusal:
            agent = self._key("agent", body, body.get("agentId", body.get("agent_id")))
            # The agent is looked for only once the rest of an action has been found good.
            if refusal.field != "agentId" or agent not in self._foreseen:
                raise
            is_new, reply = True, body
        if not is_new:
            return "unchanged", kind, reply
        return (self._foresee(kind, body) if self._dry_run else "created"), kind, reply

    def _read(self, row: Row) -> tuple[str, JsonObject]:
        if row.error is not None:
            raise Invalid.at("", row.error, "invalid_file")
        if not isinstance(value := value_of(row), dict):
            raise Invalid.at("", "should be an action or an agent, as a block of keys")
        if value.get("kind") == "pool":
            raise Invalid.at("kind", "a pool is made by `rota apply` or `rota pools set`")
        if kind_of(value) == "agent":
            left_out = _AGENT_REPLY_KEYS if "createdAt" in value else ()
            return "agent", {key: each for key, each in value.items() if key not in left_out}
        body = as_submission(value)
        if self._paused and body.get("state") in (None, "open", "scheduled"):
            body["state"] = "paused"
        return "action", body

    def _foresee(self, kind: str, body: JsonObject) -> str:
        if "id" in body:
            key, content = (
                self._key(kind, body, body["id"]),
                digest(canonical_json(body), length=16),
            )
            if self._foreseen.get(key) == content:
                return "unchanged"
            if self._foreseen.setdefault(key, content) != content:
                message = f"{kind} {body['id']!r} is also further up, with another definition"
                raise Conflict(message, field="id", code=f"{kind}_exists")
        return "to create"

    def _key(self, kind: str, body: JsonObject, name: object) -> tuple[str, str, str]:
        user = next((body[key] for key in _USER_KEYS if key in body), self._user or "default")
        return kind, str(user), str(name)


def _reply(made: list[JsonObject], errors: list[JsonObject], *, is_one: bool) -> JsonObject:
    if is_one:
        return made[0] if made else {"error": errors[0]}
    return {"items": made, "next": None, "errors": errors}


def _tell(session: Session, made: list[tuple[str, str, JsonObject]], tally: Counter[str]) -> None:
    leads = {"created": "Created", "to create": "Would create", "unchanged": "Already have"}
    for verb, kind, reply in made if len(made) <= MOST_ROWS_TOLD else ():
        more = f": {reply['scheduleText']}. {outlook(reply)}" if "scheduleText" in reply else "."
        session.out.say(f"{leads[verb]} {kind} {reply.get('id', 'with no id')}{more}")
    if tally.total() > 1:
        session.out.say(", ".join(f"{count:,} {verb}" for verb, count in tally.items()) + ".")
