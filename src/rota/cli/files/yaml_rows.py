"""YAML for `rota create -f`, read by the same rules as a folder's files."""

import json
from collections.abc import Iterator, Mapping

from rota.cli.files.rows import Row
from rota.cli.folder.findings import BadFile, Report
from rota.cli.folder.nodes import Block, Node, Scalar, listed
from rota.cli.folder.parsing import parse
from rota.cli.folder.values import ValueReader, is_not_anchor_holder
from rota.core.errors import MAX_PROBLEMS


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
