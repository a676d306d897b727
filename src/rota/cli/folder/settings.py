"""The first document of rota.yaml: the project, its defaults, its quota and its handlers."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from pydantic.alias_generators import to_camel

from rota.cli.folder.defaults import DOCUMENT_KEYS, SCHEDULE_KEYS, Defaults
from rota.cli.folder.nodes import Block, follow
from rota.cli.folder.values import ValueReader, is_not_anchor_holder
from rota.core.edits.manifest import ActionDocument
from rota.core.edits.spelling import as_declared, with_keys
from rota.core.entities.quota import Quota
from rota.core.entities.schedule import Schedule
from rota.core.errors import Invalid, Keys, Problem, choices
from rota.core.payloads import JsonObject
from rota.core.values import check_id

QUOTA_KEYS = ("quota", "quotas", "limits")
SETTINGS_KEYS = ("project", "defaults", "handlers", *QUOTA_KEYS)
MODULE = r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*"


@dataclass
class Settings:
    file: str = "rota.yaml"
    node: Block | None = None
    project: str | None = None
    defaults: Defaults = field(default_factory=Defaults)
    quota: Quota = field(default_factory=Quota)
    quota_key: str = "quota"
    handlers: list[str] = field(default_factory=list)


def read_settings(node: Block, reader: ValueReader) -> Settings:
    document = with_keys(reader.document(node, is_not_anchor_holder), SETTINGS_KEYS)
    settings = Settings(reader.report.file, node)
    problems = [
        *unknown_keys(document, SETTINGS_KEYS),
        *_read_project(document, settings),
        *_read_quota(document, settings),
        *_read_defaults(document, settings),
        *_read_handlers(document, settings),
    ]
    for problem in problems:
        reader.report.error_if_first(*follow(node, problem.path), problem.message, problem.code)
    return settings


def unknown_keys(given: Iterable[str], known: Collection[str], at: Keys = ()) -> Iterator[Problem]:
    spellings = {*known, *map(to_camel, known)}
    for key in given:
        if key not in spellings:
            yield Problem((*at, key), f"unknown key; {choices(key.lower(), known)}", "unknown_key")


def _read_project(document: JsonObject, settings: Settings) -> Iterator[Problem]:
    if "project" in document:
        project = document["project"]
        try:
            settings.project = check_id(project if isinstance(project, str) else "")
        except ValueError as error:
            yield Problem(("project",), str(error))


def _read_handlers(document: JsonObject, settings: Settings) -> Iterator[Problem]:
    given = document.get("handlers")
    for module in given if isinstance(given, list) else filter(None, [given]):
        if isinstance(module, str) and re.fullmatch(MODULE, module) and not module.endswith(".py"):
            settings.handlers.append(module)
        else:
            advice = "as `import` takes it: prices for prices.py, acme.jobs for acme/jobs.py"
            yield Problem(("handlers",), f"{module!r:.100} should be a module's name, {advice}")


def _read_quota(document: JsonObject, settings: Settings) -> Iterator[Problem]:
    given = [key for key in document if key in QUOTA_KEYS and document[key] is not None]
    for key in given[1:]:
        yield Problem((key,), f"means the same as `{given[0]}`; keep one", "duplicate_key")
    if given:
        settings.quota_key = given[0]
        try:
            settings.quota = Quota.read(as_declared(document[given[0]], Quota))
        except Invalid as error:
            yield from (problem.under(given[0]) for problem in error.problems)


def _read_defaults(document: JsonObject, settings: Settings) -> Iterator[Problem]:
    problems: list[Problem] = []
    given = as_declared(_block_at(document, ("defaults",), problems), ActionDocument, Schedule)
    nested = _block_at(given, ("defaults", "schedule"), problems)
    config = _block_at(given, ("defaults", "config"), problems)
    yield from problems
    yield from unknown_keys(given, (*DOCUMENT_KEYS, "schedule", *SCHEDULE_KEYS), ("defaults",))
    yield from unknown_keys(nested, SCHEDULE_KEYS, ("defaults", "schedule"))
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
