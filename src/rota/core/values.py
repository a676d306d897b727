"""The base of every model, the field types that they share, and the ways to spell their keys.

Keys are read as people type them: `ID`, `Start At` and `max-items` each name one of Rota's own.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import ErrorDetails

from rota.core.errors import Invalid, Problem
from rota.core.limits import MAX_INPUT_BYTES
from rota.core.payloads import JsonObject, check_json
from rota.timing import TimingError, format_duration, format_time, parse_duration, parse_time

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)

_MOST_PROBLEMS = 50


class Model(BaseModel):
    """Read in camelCase or snake_case, written in camelCase. An unknown key is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def read(cls, data: object) -> Self:
        return read(cls, data)

    def written(self) -> JsonObject:
        return self.model_dump(mode="json")


def read(model: type[ModelT], data: object) -> ModelT:
    """Validate outside input, or raise `Invalid` with all its problems."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors(include_url=False)[:_MOST_PROBLEMS]
        # A misspelt key is the cause of the "required" beside it, so it comes first.
        details.sort(key=lambda detail: detail["type"] != "extra_forbidden")
        problems = (problem for detail in details for problem in _problems(model, detail))
        raise Invalid(*problems) from None


def _problems(model: type[BaseModel], detail: ErrorDetails) -> list[Problem]:
    path, cause = detail["loc"], detail.get("ctx", {}).get("error")
    if isinstance(cause, NestedProblems):
        return [problem.under(*path) for problem in cause.problems]
    if isinstance(cause, TimingError):
        return [Problem(path, str(cause), cause.code)]
    if detail["type"] == "extra_forbidden":
        return [Problem(path, _unknown_key(model, str(path[-1])))]
    plain = {"missing": "is required", "model_type": "should be an object of keys and values"}
    return [Problem(path, str(cause) if cause else plain.get(detail["type"], detail["msg"]))]


def _unknown_key(model: type[BaseModel], key: str) -> str:
    known = _keys_within(model)
    nearest = get_close_matches(to_snake(key[:100]), known, n=1, cutoff=0.65)
    if not nearest:
        return "unknown key"
    if nearest[0] == to_snake(key):
        return "unknown key here, or given twice in two spellings"
    return f"unknown key; did you mean {nearest[0] if key.islower() else to_camel(nearest[0])!r}?"


def _keys_within(annotation: object, depth: int = 6) -> set[str]:
    if not depth:
        return set()
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        inner = [field.annotation for field in fields.values()]
        return set(fields).union(*(_keys_within(each, depth - 1) for each in inner))
    arguments = getattr(annotation, "__args__", ())
    return set().union(*(_keys_within(each, depth - 1) for each in arguments))


class NestedProblems(ValueError):
    """Lets a validator report problems at keys beneath its own."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


def one_of(choose: Callable[[Any], type[BaseModel] | None]) -> BeforeValidator:
    """Validate a union as the member that `choose` picks, so its errors are about that one."""

    def validate(value: Any) -> Any:
        model = None if isinstance(value, BaseModel) else choose(value)
        try:
            return value if model is None else read(model, value)
        except Invalid as error:
            raise NestedProblems(*error.problems) from None

    return BeforeValidator(validate)


def _time(value: object) -> datetime:
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.astimezone(UTC)
    if not isinstance(value, str):
        raise ValueError("should be a time, such as 2027-01-04T14:00:00Z")
    return parse_time(value)


def _duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("should be a duration, such as 30s, 5m or 1h30m")
    return parse_duration(value)


def _word(value: object) -> object:
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _whole(value: object) -> object:
    text = value.strip().lower() if isinstance(value, str) else ""
    if re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        raise ValueError(f"{text} is ambiguous. Write {text[:-4]} or {text.replace('.', '')}.")
    if re.fullmatch(r"[1-9][0-9]{0,2}([,\s][0-9]{3}){1,5}", text):
        return re.sub(r"\D", "", text)
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,2})?) ?([km])", text):
        return round(float(match[1]) * {"k": 1000, "m": 1_000_000}[match[2]])
    return _no_flag(value)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}")


def check_id(value: str) -> str:
    if not _ID.fullmatch(value):
        raise ValueError(
            "should be 1 to 128 letters, digits or . _ - : @, starting with a letter or digit"
        )
    return value


def check_user_id(value: str) -> str:
    if not (0 < len(value.encode(errors="replace")) <= 200 and value.isprintable()):
        raise ValueError("should be 1 to 200 bytes of printable text")
    if value != value.strip():
        raise ValueError("should not start or end with a space")
    return value


def storable(max_bytes: int) -> AfterValidator:
    def check(value: object) -> object:
        check_json(value, max_bytes)
        return value

    return AfterValidator(check)


def matching(pattern: str | re.Pattern[str], advice: str) -> AfterValidator:
    """Unlike `Field(pattern=...)`, its refusal says in words what is wanted."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


def between(least: timedelta, most: timedelta) -> AfterValidator:
    def check(value: timedelta) -> timedelta:
        if not least <= value <= most:
            raise ValueError(f"should be from {format_duration(least)} to {format_duration(most)}")
        return value

    return AfterValidator(check)


Id = Annotated[
    str, AfterValidator(check_id), WithJsonSchema({"type": "string", "pattern": f"^{_ID.pattern}$"})
]
UserId = Annotated[str, AfterValidator(check_user_id)]
Line = Annotated[str, Field(max_length=500)]
Text = Annotated[str, Field(max_length=10_000)]
Input = Annotated[JsonObject, storable(MAX_INPUT_BYTES)]
# `Skip`, `buffer-all` and `Buffer All` all name a choice.
AnyCase = BeforeValidator(_word)
# Pydantic would read `true` as 1.
NoFlag = BeforeValidator(_no_flag)
# A large count may be written `200,000` or `200k`.
Large = BeforeValidator(_whole)
OneOrMore = BeforeValidator(_listed)

# Users see whole seconds; storage, marked by its serialization context, keeps the fraction.
STORED = {"stored": True}
Time = Annotated[
    datetime,
    BeforeValidator(_time),
    PlainSerializer(
        lambda time, info: time.isoformat() if info.context else format_time(time),
        return_type=str,
        when_used="json",
    ),
    WithJsonSchema({"type": "string", "examples": ["2027-01-04T14:00:00Z"]}),
]
Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(format_duration, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["30s", "5m", "1h30m"]}),
]


class SecretRef(Model):
    secret: str = Field(pattern=r"^[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*$", max_length=100)


def _text_or_secret(value: object) -> type[SecretRef] | None:
    if isinstance(value, dict):
        return SecretRef
    if not isinstance(value, str) or not 0 < len(value) <= 2000:
        raise ValueError("should be text of up to 2,000 characters, or {secret: name}")
    return None


TextOrSecret = Annotated[str | SecretRef, one_of(_text_or_secret)]


def plain(word: object) -> str:
    """What is left of a word without its case and separators."""
    return re.sub(r"[\s_-]", "", str(word).lower())


def with_keys(block: Mapping[str, T], known: Collection[str]) -> dict[str, T]:
    """The block, with each key that is another spelling of a known one in that one's spelling."""
    return _renamed(block, {plain(key): key for key in known}, known)


def as_declared(value: Any, *annotations: object, camel_case: bool = False) -> Any:
    """A value whose keys are spelt as its models take them. Users' own keys stay as they came.

    Unless `camel_case` is asked for, so does a key that is in snake_case.
    """
    if isinstance(value, list):
        return [as_declared(each, *annotations, camel_case=camel_case) for each in value]
    if not isinstance(value, dict):
        return value
    names, fields, of_any_key = _shape(annotations)
    if not (fields or of_any_key):
        return value
    return {
        key: as_declared(each, *fields.get(key, of_any_key), camel_case=camel_case)
        for key, each in _renamed(value, names, () if camel_case else fields).items()
    }


def _renamed(
    block: Mapping[str, T], names: Mapping[str, str], kept: Container[str]
) -> dict[str, T]:
    """A key that is given in two spellings keeps both, for validation to refuse."""
    others = {key: name for key in block if key not in kept and (name := names.get(plain(key)))}
    if not others:
        return dict(block)
    uses = Counter(names.get(plain(key)) for key in block)
    spelt = {key: name for key, name in others.items() if uses[name] == 1}
    return {spelt.get(key, key): value for key, value in block.items()}


@lru_cache(maxsize=256)
def _shape(
    annotations: tuple[object, ...],
) -> tuple[dict[str, str], dict[str, list[object]], list[object]]:
    """The key for each plain word, the types under each key, and those under any other."""
    names: dict[str, str] = {}
    fields: dict[str, list[object]] = {}
    for block in _blocks(annotations):
        if get_origin(block) is dict:
            return {}, {}, list(_blocks(get_args(block)[1:]))
        for name, field in block.model_fields.items():
            for key in {name, field.alias or name}:
                names[plain(key)] = field.alias or name
                fields.setdefault(key, []).extend(_blocks([field.annotation]))
    return names, fields, []


def _blocks(annotations: Collection[object]) -> Iterator[Any]:
    """The models and mappings among the members of unions and lists."""
    for each in annotations:
        if get_origin(each) is dict or (isinstance(each, type) and issubclass(each, Model)):
            yield each
        elif each is str:
            # In a config, a secret can stand for any text.
            yield SecretRef
        else:
            yield from _blocks(get_args(each))


# `dataclasses.replace`, for plain, frozen dataclasses. A run copies its action about a dozen times,
# and passing each field through `__init__`, as the standard one does, took a sixth of its time.
if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(original, /, **changes):
        copy = object.__new__(type(original))
        copy.__dict__.update(original.__dict__, **changes)
        return copy
