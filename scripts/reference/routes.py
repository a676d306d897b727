"""Every route, from its verb."""

from collections.abc import Iterator

from pydantic import BaseModel

from rota.api import routes
from rota.contract.verbs import Route
from scripts.reference.markdown import code, codes, table

_HEADINGS = ("Route", "Does", "Query", "Body", "Status")


def blocks() -> Iterator[str]:
    yield "# Routes"
    yield (
        "[The command line and the API](interfaces.md#the-http-api) says what all routes share. "
        "`GET /openapi.json` describes each field of every request and reply."
    )
    for heading, for_operators in (("For every user", False), ("For operators only", True)):
        chosen = (each for each in routes.ALL if each.for_operators == for_operators)
        yield f"## {heading}"
        yield table(_HEADINGS, map(_row, sorted(chosen, key=lambda each: each.path)))


def _row(route: Route) -> tuple[str, ...]:
    return (
        code(f"{route.method} {route.path}"),
        route.summary,
        _fields(route.query),
        _fields(route.body),
        ", ".join(map(str, route.statuses)),
    )


def _fields(model: object) -> str:
    if isinstance(model, type) and issubclass(model, BaseModel):
        return codes(model.model_json_schema()["properties"])
    return "A merge patch"
