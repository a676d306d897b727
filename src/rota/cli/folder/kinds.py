"""Telling what a document is, without reading a slip of the finger as "not scheduled"."""

import re
from difflib import SequenceMatcher
from typing import Literal

from pydantic.alias_generators import to_snake

from rota.cli.folder.findings import Report
from rota.cli.folder.nodes import Block, Entry, Node, listed, text_of
from rota.core.edits.spelling import plain, with_keys
from rota.core.entities.schedule import RULE_KEYS
from rota.sdk.registry import BUILT_IN
from rota.timing import TimingError, parse_rule

Kind = Literal["agent", "action", "pool", "workflow"]

_OWN_KINDS: tuple[Kind, ...] = ("agent", "action", "pool")
# Words in their own right, which are slips only where they hold a schedule.
_LOOKALIKE = re.compile(
    r"(re|un)schedul.*|schedul(ers?|ed|ing)|schedul(e|er|ed)[_-].*|.+[_-]sched.*"
)
_SCHEDULE_ONLY_KEYS = {"cron", "every", "timezone", "jitter", "overlap_policy", "catch_up"}


def top_entries(node: Block) -> dict[str, Entry]:
    """A document's entries, with the keys that say what it is in Rota's spelling."""
    entries = with_keys(node.entries(), ("id", "schedule", "description", "type", "goal"))
    with_kind = with_keys(entries, ["kind"])
    # `Kind: Pipeline` is another engine's own business.
    is_own = "kind" in with_kind and _nearest_kind(text_of(with_kind["kind"].value))
    return with_kind if is_own else entries


def kind_of(node: Block, report: Report) -> Kind | None:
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


def check_list(node: Node, report: Report) -> None:
    """A document that is not a block is another engine's, unless it lists Rota's documents."""
    for item in listed(node):
        entries = top_entries(item) if isinstance(item, Block) else {}
        message = "is in a list, which is not read; separate documents with a line of ---"
        if "kind" in entries and _own_kind(entries):
            report.error(item.line, (), message, "invalid_document")
        elif "schedule" in entries:
            report.warn(entries["schedule"].key.line, ("schedule",), message, "not_read")


def _own_kind(entries: dict[str, Entry]) -> Kind | None:
    kind = text_of(entries["kind"].value)
    # Kubernetes has an `Agent` and an `Action` of its own.
    word = kind if "apiVersion" in entries else plain(kind)
    return next((own for own in _OWN_KINDS if own == word), None)


def _named_kind(entries: dict[str, Entry], report: Report) -> Kind | None:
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


def _check_unscheduled(entries: dict[str, Entry], report: Report) -> None:
    for name, (key, value) in entries.items():
        if _means_schedule(name, value):
            report.error(key.line, (name,), "unknown key; did you mean 'schedule'?", "unknown_key")
        elif isinstance(value, Block) and (inner := value.entries().get("schedule")):
            message = "is not read: only a top-level `schedule` schedules a workflow"
            report.warn(inner.key.line, (name, "schedule"), message, "not_read")


def _warn_of_unread_keys(entries: dict[str, Entry], report: Report) -> None:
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
    try:
        parse_rule(text_of(node))
    except TimingError:
        return False
    return True


def _nearest_kind(text: str) -> Kind | None:
    return next((kind for kind in _OWN_KINDS if _is_near(text, kind, 0.75)), None)


def _is_near(text: str, word: str, cutoff: float) -> bool:
    letters = re.sub(r"[\W_]", "", text[:100].lower())
    matcher = SequenceMatcher(None, letters, word)
    return matcher.quick_ratio() >= cutoff and matcher.ratio() >= cutoff
