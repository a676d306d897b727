"""The environment variables, and the template's parameters and outputs."""

from collections.abc import Iterator
from dataclasses import fields

from rota.settings import Settings, variable_name
from scripts import template
from scripts.reference.markdown import code, table


def blocks() -> Iterator[str]:
    stack = template.load()
    yield "# Settings"
    yield "## Environment variables"
    yield (
        "An empty variable counts as unset, and a list is separated by commas. The "
        "[command line](commands.md) and the client also read `ROTA_URL`, `ROTA_TOKEN` and "
        "`ROTA_USER`."
    )
    yield table(
        ("Variable", "Default", "Meaning"),
        (
            (code(variable_name(each.name)), code(each.default or None), each.metadata["about"])
            for each in fields(Settings)
        ),
    )
    yield "## Parameters of a stack"
    yield "A [deployed](../how-to/deploy.md) stack sets its variables from these."
    yield table(
        ("Parameter", "Default", "Meaning"),
        (
            (code(name), code(each["Default"]), each["Description"])
            for name, each in stack["Parameters"].items()
        ),
    )
    yield "## Outputs of a stack"
    yield table(
        ("Output", "Meaning"),
        ((code(name), each["Description"]) for name, each in stack["Outputs"].items()),
    )
