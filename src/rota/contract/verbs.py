"""How a verb is declared, and the fields and replies that many verbs share.

A verb is a dataclass, whose constructor is also the signature of the client's method. It checks
nothing: the server does, by models that `Route` makes from the same fields. The first fields fill
the path. The others are the query of a GET or a DELETE, and otherwise the keys of the body.

The client leaves out a value that is None, so a default given to `Field` is the server's.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, TypeVar, dataclass_transform, get_args

from pydantic import Field, GetPydanticSchema, create_model
from pydantic.fields import FieldInfo

from rota.core.entities.action import Entry
from rota.core.errors import Invalid
from rota.core.limits import KB
from rota.core.payloads import JsonObject
from rota.core.values import Id, Line, Model
from rota.timing import format_duration

T = TypeVar("T")
ReplyT = TypeVar("ReplyT")
ItemT = TypeVar("ItemT", bound=Model)

MAX_BODY_BYTES = 512 * KB
# Lambda takes 6 MB, and the event's own JSON escaping adds to a body.
MAX_BULK_BODY_BYTES = 4096 * KB
MAX_PAGE_ITEMS = 1000

_IN_QUERY = "in the query, whatever the method"


class Verb(Generic[ReplyT]):
    """A request, with the type of its reply."""

    route: ClassVar["Route"]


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
    def gives(self) -> Any:
        """The type of the reply or, for a list, of its items."""
        return next(kind for base in self.verb.__orig_bases__ for kind in get_args(base))

    @cached_property
    def reply(self) -> Any:
        return self.verb.page_of(self.gives) if issubclass(self.verb, Paged) else self.gives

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

    def ids_of(self, request: object) -> dict[str, str]:
        return {name: str(getattr(request, field)) for name, field in self.path_fields.items()}

    @cached_property
    def query(self) -> type[Model]:
        return self._model(self.verb.__name__, in_query=True)

    @cached_property
    def body(self) -> Any:
        """A field that is called `body` is all of it: a model, or `JsonObject` for a patch."""
        whole = inspect.get_annotations(self.verb).get("body")
        return whole or self._model(self.body_name, in_query=False)

    def read(self, ids: Iterable[str], body: JsonObject, query: Mapping[str, str]) -> Any:
        """The verb as it arrived, or `Invalid`. A stray `dryRun` never goes unnoticed."""
        if "body" in self.verb.__match_args__:
            values: JsonObject = {"body": body if self.body == JsonObject else self.body.read(body)}
        else:
            values = vars(self.body.read(body)) if body else self._no_body
        values = values | (vars(self.query.read(query)) if query else self._no_query)
        return self.verb(*ids, **values)

    @cached_property
    def _no_body(self) -> JsonObject:
        return dict(self.body.read({}))

    @cached_property
    def _no_query(self) -> JsonObject:
        return dict(self.query.read({}))

    def _model(self, title: str, *, in_query: bool) -> type[Model]:
        chosen: dict[str, Any] = {}
        for field in fields(self.verb):
            notes = getattr(field.type, "__metadata__", ())
            is_in_query = self.method in ("GET", "DELETE") or _IN_QUERY in notes
            if is_in_query == in_query and field.name not in self.path_fields.values():
                has_own = any(isinstance(n, FieldInfo) and not n.is_required() for n in notes)
                is_bare = has_own or field.default is MISSING
                chosen[field.name] = field.type if is_bare else (field.type, field.default)
        return create_model(title, __base__=Model, **chosen)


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


def encoded(body: object) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, separators=(",", ":"), default=_plain).encode()
    except UnicodeEncodeError:
        raise Invalid.at("", "some of the text given is not valid Unicode") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid.at("", f"what was given cannot be sent as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, date | timedelta):
        return as_text(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json")
    raise TypeError(f"it has a {type(value).__name__}")


_WHEN = Field(
    max_length=100,
    description="With no offset, a day or time is in the schedule's zone if there is one.",
    examples=["2027-01-04T14:00:00Z", "in 3 days", "2h ago", "tomorrow at 9am"],
)
When = Annotated[str | datetime, read_as(str), _WHEN]
WhenOrHowLong = Annotated[str | datetime | timedelta, read_as(str), _WHEN]
IdempotencyKey = Annotated[
    Line | None,
    Field(description="The same key again does nothing more. Or the Idempotency-Key header."),
]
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

    limit: Annotated[int | None, Field(100, ge=1, le=MAX_PAGE_ITEMS)] = None
    cursor: Annotated[
        str | None, Field(max_length=4000, description="`next` from the page before.")
    ] = None

    @classmethod
    def page_of(cls, item: Any) -> Any:
        return Page[item]

    def shows(self, item: ItemT) -> bool:
        """Whether an item passes the request's filters."""
        return True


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
