"""How a verb is declared, and the fields and replies that many verbs share.

A verb is a dataclass, whose constructor is also the signature of the client's method. It checks
nothing: the server does, by models that `Route` makes from the same fields. The first fields fill
the path. The others are the query of a GET or a DELETE, and otherwise the keys of the body.

The client leaves out a value that is None, so a default given to `Field` is the server's.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, TypeVar, dataclass_transform, get_args

from pydantic import Field, GetPydanticSchema, create_model
from pydantic.fields import FieldInfo

from rota.core.entities.action import Entry
from rota.core.limits import KB
from rota.core.values import Id, Model
from rota.timing import format_duration

T = TypeVar("T")
ReplyT = TypeVar("ReplyT")
ItemT = TypeVar("ItemT", bound=Model)

MAX_BODY_BYTES = 512 * KB
# Lambda takes 6 MB, and the event's own JSON escaping adds to a body.
MAX_BULK_BODY_BYTES = 4096 * KB
PAGE_ITEMS = 100
MAX_PAGE_ITEMS = 1000

_IN_QUERY = "in the query, whatever the method"


class Verb(Generic[ReplyT]):
    """A request, with the type of its reply."""

    route: ClassVar["Route"]

    @classmethod
    def reply(cls) -> Any:
        return next(kind for base in vars(cls)["__orig_bases__"] for kind in get_args(base))


@dataclass(frozen=True, eq=False)
class Route:
    """How a verb travels over HTTP."""

    verb: type[Any]
    method: str
    path: str
    statuses: tuple[int, ...]
    body_name: str
    repeatable: bool | Callable[[Any], bool]
    for_operators: bool
    max_body_bytes: int

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.verb) or ""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(self.path)) + "/?")

    @cached_property
    def path_fields(self) -> Mapping[str, str]:
        """The field for each name in the path."""
        return dict(zip(re.findall(r"{(\w+)}", self.path), self.verb.__match_args__, strict=False))

    @cached_property
    def query_fields(self) -> Mapping[str, FieldInfo]:
        has_no_body = self.method in ("GET", "DELETE")
        found = self._fields.items()
        return {name: each for name, each in found if has_no_body or _IN_QUERY in each.metadata}

    @cached_property
    def body_fields(self) -> Mapping[str, FieldInfo]:
        """A field that is called `body` is all of it."""
        return {name: each for name, each in self._fields.items() if name not in self.query_fields}

    @cached_property
    def query(self) -> type[Model]:
        return _model(self.verb.__name__, self.query_fields)

    @cached_property
    def body(self) -> Any:
        """A model, or `JsonObject` for a merge patch."""
        whole = self.body_fields.get("body")
        return whole.annotation if whole else _model(self.body_name, self.body_fields)

    @cached_property
    def _fields(self) -> Mapping[str, FieldInfo]:
        found = {}
        for field in fields(self.verb):
            annotation: Any = field.type
            info = FieldInfo.from_annotation(annotation)
            if info.is_required() and field.default is not MISSING:
                info = FieldInfo.from_annotated_attribute(annotation, field.default)
            found[field.name] = info
        return {name: each for name, each in found.items() if name not in self.path_fields.values()}


def _model(title: str, found: Mapping[str, FieldInfo]) -> type[Model]:
    annotated: dict[str, Any] = {name: (each.annotation, each) for name, each in found.items()}
    return create_model(title, __base__=Model, **annotated)


@dataclass_transform(eq_default=False)
def verb(
    method: str,
    path: str,
    *statuses: int,
    body_name: str | None = None,
    repeatable: bool | Callable[[Any], bool] = False,
    for_operators: bool = False,
    max_body_bytes: int = MAX_BODY_BYTES,
) -> Callable[[type[T]], type[T]]:
    """The first status is the usual one. `body_name` is what OpenAPI calls the body.

    `repeatable` says whether a POST or a DELETE can be sent twice with no harm, as the others can.
    """

    def declare(kind: Any) -> Any:
        kind.route = Route(
            dataclass(kind, eq=False, repr=False),
            method,
            path,
            statuses or (200,),
            body_name or kind.__name__,
            repeatable or method not in ("POST", "DELETE"),
            for_operators,
            max_body_bytes,
        )
        return kind

    return declare


def read_as(kind: object) -> GetPydanticSchema:
    """For a field of which Python's callers may give more kinds of value than arrive."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(kind))


def as_text(value: object) -> str:
    """A time or a duration as the API reads it."""
    if isinstance(value, timedelta):
        return format_duration(value)
    return value.isoformat() if isinstance(value, date) else str(value)


_WHEN = Field(
    max_length=100,
    description="With no offset, a day or time is in the schedule's zone if there is one.",
    examples=["2027-01-04T14:00:00Z", "in 3 days", "2h ago", "tomorrow at 9am"],
)
When = Annotated[str | datetime, read_as(str), _WHEN]
WhenOrHowLong = Annotated[str | datetime | timedelta, read_as(str), _WHEN]
DryRun = Annotated[bool, _IN_QUERY, Field(description="Check the request, and write nothing.")]


@dataclass(eq=False, repr=False)
class ById:
    id: str


@dataclass(eq=False, repr=False, kw_only=True)
class Selection:
    agent: Id | None = None
    project: Id | None = None

    def matches(self, entry: Entry) -> bool:
        return self.agent in (None, entry.agent_id) and self.project in (None, entry.origin.project)


class Page(Model, Generic[ItemT]):
    items: list[ItemT]
    next: str | None


@dataclass(eq=False, repr=False, kw_only=True)
class Paged(Verb["Page[ItemT]"], Generic[ItemT]):
    """A list. To the server `limit` is the size of a page; to the client, of all pages together."""

    limit: Annotated[int | None, Field(PAGE_ITEMS, ge=1, le=MAX_PAGE_ITEMS)] = None
    cursor: Annotated[
        str | None, Field(max_length=4000, description="`next` from the page before.")
    ] = None

    @classmethod
    def reply(cls) -> Any:
        return Page.__class_getitem__(super().reply())


class Deleted(Model):
    id: str
    deleted: bool = Field(True, description="If false, there is more to delete: ask again.")


class ProblemView(Model):
    code: str
    message: str
    field: str | None
    path: list[str | int]


class ErrorView(Model):
    code: str
    message: str
    field: str | None = None
    problems: list[ProblemView] = Field(
        [], exclude_if=lambda found: not found, description="All that is wrong with bad input."
    )


class ErrorReply(Model):
    error: ErrorView
