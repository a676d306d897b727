"""The file of `create -f` as rows, in whichever form it was written."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rota.cli.files.json_rows import is_json_lines, json_lines, json_rows
from rota.cli.files.rows import Row
from rota.cli.files.source import Source
from rota.cli.files.yaml_rows import yaml_rows
from rota.cli.folder.findings import BadFile
from rota.cli.folder.values import MAX_EXPANDED_SIZE
from rota.core.errors import Invalid, TooLarge

MAX_ROWS = 250_000

_HEAD_CHARACTERS = 1024 * 1024
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|$)')


@dataclass(frozen=True)
class RowFile:
    name: str
    rows: list[Row]
    # Whether it is one row by itself, and not a list of one.
    is_single: bool


def read_rows(file: Path, env: Mapping[str, str]) -> RowFile:
    source = Source(file)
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


def _json(source: Source, head: str) -> list[Row]:
    try:
        return _listed(source, json_rows(source.open()))
    except BadFile:
        if not is_json_lines(head):
            raise
    return _listed(source, json_lines(source.open()))


def _listed(source: Source, rows: Iterator[Row]) -> list[Row]:
    listed = list(islice(rows, MAX_ROWS + 1))
    if len(listed) > MAX_ROWS:
        raise TooLarge(
            f"{source.name} has more than {MAX_ROWS:,} rows; split it into smaller files"
        )
    return listed
