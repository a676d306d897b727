"""What one YAML document is, and what it says.

It is an agent, an action or a pool; another engine's workflow with a `schedule`; or rota.yaml's
settings, whose defaults fill in the others.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, Literal

from pydantic.alias_generators import to_camel, to_snake

from rota.core.entities.agent import AgentDefinition
from rota.core.entities.budget import Quota
from rota.core.entities.definition import RULE_KEYS, Schedule, block_of
from rota.core.errors import Invalid, Keys, Problem, choices
from rota.core.manifests import DOCUMENTS, ActionDocument
from rota.core.payloads import JsonObject, clip
from rota.core.values import SecretRef, as_declared, check_id, plain, with_keys
from rota.project.nodes import Block, FileReport, Node, Pair, Scalar, follow, listed, text_of
from rota.project.values import ValueReader, expand, typed
from rota.sdk.environment import as_word, check_name
from rota.sdk.registry import BUILT_IN
from rota.timing import TimingError, from_seconds_first, parse_rule

Kind = Literal["agent", "action", "pool", "workflow"]
# From keys in a document, as `plain` words, to the keys under `defaults` that gave their value.
Inherited = dict[Keys, Keys]

DOCUMENT_KEYS = ("type", "agent", "config", "notify", "expect", "pool", "priority")
SCHEDULE_KEYS = tuple(key for key in Schedule.model_fields if key not in RULE_KEYS)
QUOTA_KEYS = ("quota", "quotas", "limits")
SETTINGS_KEYS = ("project", "defaults", "handlers", "env", *QUOTA_KEYS)
MODULE = r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*"

MAX_ENV_VARIABLES = 100
MAX_ENV_VALUE_CHARACTERS = 10_000
# Rota's own settings and credentials. Its handlers' processes need them as they are.
_RESERVED_VARIABLE = re.compile(r"ROTA_|AWS_(?!BEARER_TOKEN)")

_OWN_KINDS: tuple[Kind, ...] = ("agent", "action", "pool")
# Words in their own right, which are slips only where they hold a schedule.
_LOOKALIKE = re.compile(
    r"(re|un)schedul.*|schedul(ers?|ed|ing)|schedul(e|er|ed)[_-].*|.+[_-]sched.*"
)
_SCHEDULE_ONLY_KEYS = {"cron", "every", "timezone", "jitter", "overlap_policy", "catch_up"}
_DESCRIPTION_BYTES = 10_000
_OPTIONAL_KEYS = {*AgentDefinition.model_fields, *ActionDocument.model_fields} - {"schedule"}


def top_entries(node: Block) -> dict[str, Pair]:
    """A document's entries, with the keys that say what it is in Rota's spelling."""
    entries = with_keys(node.entries(), ("id", "schedule", "description", "type", "goal"))
    with_kind = with_keys(entries, ["kind"])
    # `Kind: Pipeline` is another engine's own business.
    is_own = "kind" in with_kind and _nearest_kind(text_of(with_kind["kind"].value))
    return with_kind if is_own else entries


def kind_of(node: Block, report: FileReport) -> Kind | None:
    """None for a document that is to be passed over, with the reason in the report."""
    entries = top_entries(node)
    if "kind" in entries:
        return _named_kind(entries, report)
    for name, (key, value) in entries.items():
        if _is_near(name, "kind", 0.65) and _nearest_kind(text_of(value)):
            report.error(key.line, (name,), "unknown key; did you mean 'kind'?", "unknown_key")
            return None
    if "schedule" not in entries:
        _check_unscheduled(entries, report)
    _warn_of_unread_keys(entries, report)
    return "workflow"


def check_list(node: Node, report: FileReport) -> None:
    """A document that is not a block is another engine's, unless it lists Rota's documents."""
    for item in listed(node):
        entries = top_entries(item) if isinstance(item, Block) else {}
        message = "is in a list, which is not read; separate documents with a line of ---"
        if "kind" in entries and _own_kind(entries):
            report.error(item.line, (), message, "invalid_document")
        elif "schedule" in entries:
            report.warn(entries["schedule"].key.line, ("schedule",), message, "not_read")


def _own_kind(entries: dict[str, Pair]) -> Kind | None:
    kind = text_of(entries["kind"].value)
    # Kubernetes has an `Agent` and an `Action` of its own.
    word = kind if "apiVersion" in entries else plain(kind)
    return next((own for own in _OWN_KINDS if own == word), None)


def _named_kind(entries: dict[str, Pair], report: FileReport) -> Kind | None:
    if own := _own_kind(entries):
        return own
    key, value = entries["kind"]
    kind = text_of(value)
    unknown = f"unknown kind {kind[:100]!r}"
    if "apiVersion" not in entries and (nearest := _nearest_kind(kind)):
        report.error(key.line, ("kind",), f"{unknown}; did you mean {nearest!r}?", "unknown_kind")
    elif any(_means_schedule(name, entry.value) for name, entry in entries.items()):
        message = f"{unknown}; use 'action' or 'agent', or no kind for another engine's workflow"
        report.error(key.line, ("kind",), message, "unknown_kind")
    else:
        report.warn(key.line, ("kind",), f"{unknown}; the document is passed over", "not_read")
    return None


def _check_unscheduled(entries: dict[str, Pair], report: FileReport) -> None:
    for name, (key, value) in entries.items():
        if _means_schedule(name, value):
            report.error(key.line, (name,), "unknown key; did you mean 'schedule'?", "unknown_key")
        elif isinstance(value, Block) and (inner := value.entries().get("schedule")):
            message = "is not read: only a top-level `schedule` schedules a workflow"
            report.warn(inner.key.line, (name, "schedule"), message, "not_read")


def _warn_of_unread_keys(entries: dict[str, Pair], report: FileReport) -> None:
    for name, (key, value) in entries.items():
        if to_snake(name[:100]) in _SCHEDULE_ONLY_KEYS:
            message = "is not read here; if it is meant for Rota, indent it under `schedule`"
        elif name == "goal" or (name == "type" and text_of(value).lower() in BUILT_IN):
            kind = "agent" if name == "goal" else "action"
            message = f"is not read in another engine's workflow; is `kind: {kind}` missing?"
        else:
            continue
        report.warn(key.line, (name,), message, "not_read")


def _means_schedule(name: str, value: Node) -> bool:
    if name.startswith("x-"):
        return False
    if _LOOKALIKE.fullmatch(name[:100].lower()):
        return _is_near(name, "schedule", 0.75) and _holds_schedule(value)
    return _is_near(name, "schedule", 0.8) or (
        _is_near(name, "schedule", 0.7) and _holds_schedule(value)
    )


def _holds_schedule(node: Node) -> bool:
    if isinstance(node, Block):
        return not node.entries().keys().isdisjoint(RULE_KEYS)
    return _is_rule(text_of(node))


def _is_rule(text: str, zone: str | None = None) -> bool:
    try:
        parse_rule(text, zone)
    except TimingError:
        return False
    return True


def _nearest_kind(text: str) -> Kind | None:
    return next((kind for kind in _OWN_KINDS if _is_near(text, kind, 0.75)), None)


def _is_near(text: str, word: str, cutoff: float) -> bool:
    letters = re.sub(r"[\W_]", "", text[:100].lower())
    matcher = SequenceMatcher(None, letters, word)
    return matcher.quick_ratio() >= cutoff and matcher.ratio() >= cutoff


@dataclass
class Defaults:
    document: JsonObject = field(default_factory=dict)
    config: JsonObject = field(default_factory=dict)
    schedule: dict[str, tuple[Keys, Any]] = field(default_factory=dict)

    def fill(self, action: JsonObject) -> tuple[JsonObject, Inherited]:
        action = dict(action)
        inherited: Inherited = {}
        for key, value in self.document.items():
            if key not in action:
                action[key], inherited[key,] = value, (key,)
        if "type" in self.document and plain(action["type"]) == plain(self.document["type"]):
            self._fill_config(action, inherited)
        self._fill_schedule(action, inherited)
        return action, inherited

    def _fill_config(self, action: JsonObject, inherited: Inherited) -> None:
        if "config" not in action:
            inherited["config",] = ("config",)
        own = action.get("config", {})
        if not isinstance(own, dict):
            return
        given = set(map(plain, own))
        missing = {key: value for key, value in self.config.items() if plain(key) not in given}
        inherited.update({("config", plain(key)): ("config", key) for key in missing})
        action["config"] = _with_id(missing, str(action.get("id"))) | own

    def _fill_schedule(self, action: JsonObject, inherited: Inherited) -> None:
        own = _as_block(action["schedule"]) if self.schedule else None
        if own is None:
            return
        given = {plain(key) for key, value in own.items() if value is not None}
        if _names_zone(own):
            given.add("timezone")
        for name, (keys, value) in self.schedule.items():
            if (word := plain(name)) not in given:
                own = {key: each for key, each in own.items() if plain(key) != word}
                action["schedule"] = own = {**own, name: value}
                inherited["schedule", word] = keys


def _as_block(schedule: object) -> JsonObject | None:
    """None for a schedule that is wrong, which is left as it is for the checks to explain."""
    if isinstance(schedule, dict):
        return schedule
    try:
        return block_of(schedule) if isinstance(schedule, str) else None
    except TimingError:
        return None


def _names_zone(block: JsonObject) -> bool:
    """Whether the rule has a zone of its own, as `CRON_TZ=Asia/Tokyo 0 9 * * *` does."""
    rule = next((str(block[key]) for key in RULE_KEYS if block.get(key) is not None), "")
    return _is_rule(rule) and not (_is_rule(rule, "Asia/Tokyo") and _is_rule(rule, "UTC"))


def _with_id(value: Any, action_id: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_id(each, action_id) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_id(each, action_id) for each in value]
    return value.replace("{id}", action_id) if isinstance(value, str) else value


@dataclass
class ProjectSettings:
    file: str = "rota.yaml"
    node: Block | None = None
    project: str | None = None
    defaults: Defaults = field(default_factory=Defaults)
    quota: Quota = field(default_factory=Quota)
    quota_key: str = "quota"
    handlers: list[str] = field(default_factory=list)
    env: JsonObject = field(default_factory=dict)


def read_settings(node: Block, reader: ValueReader) -> ProjectSettings:
    document = with_keys(reader.document(node), SETTINGS_KEYS)
    settings = ProjectSettings(reader.report.file, node)
    reader.report.refuse(node, _unknown_keys(document, SETTINGS_KEYS))
    for read in (_read_project, _read_quota, _read_defaults, _read_handlers, _read_env):
        reader.report.refuse(node, read(document, settings))
    return settings


def _unknown_keys(given: Iterable[str], known: Collection[str], at: Keys = ()) -> Iterator[Problem]:
    spellings = {*known, *map(to_camel, known)}
    for key in given:
        if key not in spellings:
            yield Problem((*at, key), f"unknown key; {choices(key.lower(), known)}", "unknown_key")


def _read_project(document: JsonObject, settings: ProjectSettings) -> Iterator[Problem]:
    if "project" in document:
        project = document["project"]
        try:
            settings.project = check_id(project if isinstance(project, str) else "")
        except ValueError as error:
            yield Problem(("project",), str(error))


def _read_handlers(document: JsonObject, settings: ProjectSettings) -> Iterator[Problem]:
    given = document.get("handlers")
    for module in given if isinstance(given, list) else filter(None, [given]):
        if isinstance(module, str) and re.fullmatch(MODULE, module) and not module.endswith(".py"):
            settings.handlers.append(module)
        else:
            advice = "as `import` takes it: prices for prices.py, acme.jobs for acme/jobs.py"
            yield Problem(("handlers",), f"{module!r:.100} should be a module's name, {advice}")


def _read_env(document: JsonObject, settings: ProjectSettings) -> Iterator[Problem]:
    given = document.get("env") or {}
    if not isinstance(given, dict) or len(given) > MAX_ENV_VARIABLES:
        yield Problem(("env",), f"should be a block of up to {MAX_ENV_VARIABLES} variables")
        return
    for name, value in given.items():
        try:
            settings.env[name] = _variable(name, value)
        except (Invalid, ValueError) as error:
            yield Problem(("env", name), str(error))
    if given and not settings.handlers:
        yield Problem(("env",), "is for the modules in `handlers`; a command has its own `env`")


def _variable(name: str, value: object) -> object:
    if _RESERVED_VARIABLE.match(check_name(name)):
        raise ValueError("is Rota's or AWS's own; set it where Rota is started, or as a parameter")
    if isinstance(value, dict):
        return SecretRef.read(value).written()
    if not isinstance(word := as_word(value), str) or len(word) > MAX_ENV_VALUE_CHARACTERS:
        longest = f"{MAX_ENV_VALUE_CHARACTERS:,} characters"
        raise ValueError(f"should be text of up to {longest}, or {{secret: name}}")
    return word


def _read_quota(document: JsonObject, settings: ProjectSettings) -> Iterator[Problem]:
    given = [key for key in document if key in QUOTA_KEYS and document[key] is not None]
    for key in given[1:]:
        yield Problem((key,), f"means the same as `{given[0]}`; keep one", "duplicate_key")
    if given:
        settings.quota_key = given[0]
        try:
            settings.quota = Quota.read(as_declared(document[given[0]], Quota))
        except Invalid as error:
            yield from (problem.under(given[0]) for problem in error.problems)


def _read_defaults(document: JsonObject, settings: ProjectSettings) -> Iterator[Problem]:
    problems: list[Problem] = []
    given = as_declared(_block_at(document, ("defaults",), problems), ActionDocument, Schedule)
    nested = _block_at(given, ("defaults", "schedule"), problems)
    config = _block_at(given, ("defaults", "config"), problems)
    yield from problems
    yield from _unknown_keys(given, (*DOCUMENT_KEYS, "schedule", *SCHEDULE_KEYS), ("defaults",))
    yield from _unknown_keys(nested, SCHEDULE_KEYS, ("defaults", "schedule"))
    defaults = settings.defaults
    defaults.config = config
    for key in DOCUMENT_KEYS:
        if key != "config" and given.get(key) is not None:
            defaults.document[key] = given[key]
    for name in SCHEDULE_KEYS:
        found = [
            ((*at, key), value)
            for at, block in (((), given), (("schedule",), nested))
            for key, value in block.items()
            if key in (name, to_camel(name)) and value is not None
        ]
        for keys, _ in found[1:]:
            yield Problem(("defaults", *keys), "is given twice in the defaults", "duplicate_key")
        if found:
            defaults.schedule[name] = found[0]


def _block_at(parent: JsonObject, keys: tuple[str, ...], problems: list[Problem]) -> JsonObject:
    value = parent.get(keys[-1])
    if isinstance(value, dict):
        return value
    if value is not None:
        problems.append(Problem(keys, "should be a block of keys and values"))
    return {}


@dataclass(frozen=True)
class PlacedDocument:
    """A document, and what it takes to find the line of any of its keys."""

    file: str
    node: Block
    document: JsonObject
    inherited: Inherited = field(default_factory=dict)


def read_document(
    kind: Kind, node: Block, reader: ValueReader, defaults: Defaults | None
) -> PlacedDocument | None:
    """None if there is nothing to apply. `defaults` is None where rota.yaml is unreadable."""
    report = reader.report
    document = _workflow(node, reader) if kind == "workflow" else _own(kind, node, reader)
    # The rest is never looked at again, and could fill the memory over a folder of such files.
    node = node.with_only(document)
    if kind in ("agent", "pool"):
        return PlacedDocument(report.file, node, document)
    if "schedule" not in document:
        if kind == "action":
            _report_unscheduled(document, node, report)
        return None
    line, keys = follow(node, ("schedule",))
    if document["schedule"] is None:
        message = "is empty; indent its keys beneath it, or remove it to stop the action"
        report.error(line, keys, message, "invalid_schedule")
        return None
    action, inherited = (defaults or Defaults()).fill(document)
    if "type" not in action and (kind == "workflow" or defaults is None):
        if defaults is not None:
            message = (
                "nothing says what to run: give the folder a rota.yaml with `defaults: {type: "
                "webhook, config: {url: ...}}`, or give this document `kind: action` and a `type`"
            )
            report.error(line, keys, message, "no_defaults")
        # It stays out of the manifest, but its errors are still wanted at once.
        try:
            Schedule.read(document["schedule"])
        except Invalid as error:
            report.refuse(node, (each.under("schedule") for each in error.problems))
        return None
    return PlacedDocument(report.file, node, action, inherited)


def _own(kind: Kind, node: Block, reader: ValueReader) -> JsonObject:
    """`config:` with nothing after it is a key not given."""
    model = DOCUMENTS[kind]
    document = as_declared(reader.document(node), model) | {"kind": kind}
    return {k: v for k, v in document.items() if v is not None or k not in _OPTIONAL_KEYS}


def _workflow(node: Block, reader: ValueReader) -> JsonObject:
    entries = top_entries(node)
    if "schedule" not in entries:
        return {}
    read = {entries[name].key.text for name in ("id", "schedule") if name in entries}
    action: JsonObject = as_declared(reader.document(node, read.__contains__), ActionDocument)
    action |= {"kind": "action", "schedule": _seconds_first(action["schedule"], node, reader)}
    # The description is the other engine's too, so whatever it holds is no error.
    description = entries["description"].value if "description" in entries else None
    if isinstance(description, Scalar) and typed(description.text) is not None:
        text, _ = expand(description.text, reader.env)
        action["description"] = clip(text, _DESCRIPTION_BYTES)
    return action


def _seconds_first(schedule: object, node: Block, reader: ValueReader) -> object:
    """The engines whose workflows have six cron fields, such as Compozy, start with the second."""
    try:
        if isinstance(schedule, dict) and isinstance(schedule.get("cron"), str):
            return schedule | {"cron": from_seconds_first(schedule["cron"])}
        return from_seconds_first(schedule) if isinstance(schedule, str) else schedule
    except TimingError as error:
        keys = ("schedule", "cron") if isinstance(schedule, dict) else ("schedule",)
        reader.report.error(*follow(node, keys), str(error), error.code)
        return schedule


def _report_unscheduled(action: JsonObject, node: Block, report: FileReport) -> None:
    if problems := list(_unknown_keys(action, ActionDocument.model_fields)):
        report.refuse(node, problems)
    else:
        message = "is missing, so the action is left out, and applying its folder disables it"
        report.warn(node.line, ("schedule",), message, "not_scheduled")
