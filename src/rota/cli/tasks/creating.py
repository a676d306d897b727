"""`rota create -f`: each row of a file becomes an agent or an action."""

from collections import Counter
from pathlib import Path

import typer

from rota.cli.files.reading import read_rows
from rota.cli.files.rows import Row
from rota.cli.session import Session
from rota.cli.show.actions import outlook, show_warnings
from rota.cli.show.errors import show_error
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.core.edits.manifest import ActionDocument, AgentDocument
from rota.core.edits.spelling import as_declared, plain, with_keys
from rota.core.edits.submission import Submission
from rota.core.entities.schedule import Schedule
from rota.core.errors import Conflict, Invalid, RotaError
from rota.core.ids import digest
from rota.core.payloads import JsonObject, canonical_json

MOST_ROWS_TOLD = 20

_AGENT_KEYS = {"goal", "instructions", "name", "sources"}
_ACTION_KEYS = {"taskConfig", "task_config", "taskType", "task_type", "schedule"}
_USER_KEYS = ("userId", "_userId", "user_id")
# Of an agent as `rota agents list --json` prints it.
_AGENT_REPLY_KEYS = {"project", "file", "createdAt", "counters", "budgetLeft"}
_JSON_NAMES = {"agent": "agentId", "grant": "grantId"}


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
