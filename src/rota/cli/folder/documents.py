"""One YAML document to one document of the manifest."""

from dataclasses import dataclass, field

from rota.cli.folder.defaults import Defaults, Inherited
from rota.cli.folder.kinds import Kind, top_entries
from rota.cli.folder.nodes import Block, Scalar, follow
from rota.cli.folder.scalars import expand, typed
from rota.cli.folder.settings import unknown_keys
from rota.cli.folder.values import ValueReader, is_not_anchor_holder
from rota.core.edits.manifest import DOCUMENTS, ActionDocument
from rota.core.edits.spelling import as_declared
from rota.core.entities.agent import AgentDefinition
from rota.core.entities.schedule import Schedule
from rota.core.errors import Invalid
from rota.core.payloads import JsonObject, clip
from rota.timing import TimingError, from_seconds_first

_DESCRIPTION_BYTES = 10_000
_OPTIONAL_KEYS = {*AgentDefinition.model_fields, *ActionDocument.model_fields} - {"schedule"}


@dataclass(frozen=True)
class Placed:
    """A document, and what it takes to find the line of any of its keys."""

    file: str
    node: Block
    document: JsonObject
    inherited: Inherited = field(default_factory=dict)


def read_document(
    kind: Kind, node: Block, reader: ValueReader, defaults: Defaults | None
) -> Placed | None:
    """None if there is nothing to apply. `defaults` is None where rota.yaml is unreadable."""
    report = reader.report
    document = _workflow(node, reader) if kind == "workflow" else _own(kind, node, reader)
    # The rest is never looked at again, and could fill the memory over a folder of such files.
    node = node.with_only(document)
    if kind in ("agent", "pool"):
        return Placed(report.file, node, document)
    if "schedule" not in document:
        if kind == "action":
            _report_unscheduled(document, node, reader)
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
        _check_schedule(document["schedule"], node, reader)
        return None
    return Placed(report.file, node, action, inherited)


def _own(kind: Kind, node: Block, reader: ValueReader) -> JsonObject:
    """`config:` with nothing after it is a key not given."""
    model = DOCUMENTS[kind]
    document = as_declared(reader.document(node, is_not_anchor_holder), model) | {"kind": kind}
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


def _report_unscheduled(action: JsonObject, node: Block, reader: ValueReader) -> None:
    problems = list(unknown_keys(action, ActionDocument.model_fields))
    for problem in problems:
        reader.report.error(*follow(node, problem.path), problem.message, problem.code)
    if not problems:
        message = "is missing, so the action is left out, and applying its folder disables it"
        reader.report.warn(node.line, ("schedule",), message, "not_scheduled")


def _check_schedule(schedule: object, node: Block, reader: ValueReader) -> None:
    """For a document that stays out of the manifest, whose errors are still wanted at once."""
    try:
        Schedule.read(schedule)
    except Invalid as error:
        for problem in error.problems:
            line, keys = follow(node, ("schedule", *problem.path))
            reader.report.error_if_first(line, keys, problem.message, problem.code)
