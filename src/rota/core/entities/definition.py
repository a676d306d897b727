"""What a user says that an action is, in JSON or in YAML, with its schedule and its policies."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, model_validator

from rota.core.entities.agent import Channels
from rota.core.entities.event import Hook
from rota.core.errors import Problem
from rota.core.expressions import Expression
from rota.core.ids import digest
from rota.core.limits import LONGEST_RETRY_DELAY, LONGEST_RUN, LONGEST_TIMEOUT, MAX_ATTEMPTS
from rota.core.payloads import JsonObject, canonical_json
from rota.core.values import (
    AnyCase,
    Duration,
    Input,
    Line,
    Model,
    NestedProblems,
    NoFlag,
    between,
    matching,
)
from rota.timing import (
    Interval,
    Manual,
    Once,
    Recurrence,
    Rule,
    Timetable,
    TimingError,
    as_iso,
    is_relative,
    parse_rule,
    parse_time,
    spelt_out,
    zone_name,
)

T = TypeVar("T")

OverlapPolicy = Literal["skip", "allow", "buffer", "buffer_all", "cancel", "terminate"]
CatchUp = Literal["latest", "none", "all"]
RULE_KEYS = ("cron", "every", "at")
# The keys of a definition that YAML and JSON both have, by the same name.
COMMON_KEYS = ("title", "description", "priority", "pool", "notify", "hook", "expect")
# How the error of a run that misses its `expect` begins.
UNMET = "its result is not as expected"

_SECOND = timedelta(seconds=1)
_RuleText = Annotated[Line, AfterValidator(lambda text: spelt_out(_absolute(text)))]
_EveryText = Annotated[
    Line, AfterValidator(lambda text: spelt_out(f"every {text}").removeprefix("every "))
]
_BoundText = Annotated[Line, AfterValidator(lambda text: as_iso(_absolute(text)))]
_BufferOne = BeforeValidator(lambda policy: "buffer" if policy == "buffer_one" else policy)

Priority = Annotated[Literal["low", "medium", "normal", "high", "urgent", "critical"], AnyCase]
Differences = dict[str, tuple[object, object]]

_TERSE = "schedule as one string"
_SHOWN_AS = {"handler": "type", "agent_id": "agent", "terse": _TERSE}


class Schedule(Model):
    """Rules and bounds are kept as text, so a bare date follows a change of zone."""

    cron: _RuleText | None = None
    every: _EveryText | None = None
    at: _RuleText | None = None
    timezone: Annotated[Line, AfterValidator(zone_name)] | None = None
    enabled: bool = True
    jitter: Annotated[Duration, between(timedelta(0), timedelta(days=7))] = timedelta(0)
    overlap_policy: Annotated[OverlapPolicy, _BufferOne, AnyCase] = "skip"
    start_at: _BoundText | None = None
    end_at: _BoundText | None = None
    input: Input = Field(default_factory=dict)
    catch_up: Annotated[CatchUp, AnyCase] = "latest"
    catch_up_window: Annotated[Duration, between(timedelta(minutes=1), timedelta(days=366))] = (
        timedelta(hours=24)
    )
    timeout: Annotated[Duration, between(_SECOND, LONGEST_TIMEOUT)] = timedelta(minutes=5)
    max_duration: Annotated[Duration, between(_SECOND, LONGEST_RUN)] = timedelta(days=30)
    max_attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS), NoFlag] = 3
    retry_delay: Annotated[Duration, between(_SECOND, LONGEST_RETRY_DELAY)] = timedelta(seconds=5)
    pause_after_failures: Annotated[int, Field(ge=1, le=1000), NoFlag] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            return block_of(_absolute(value))
        if isinstance(value, dict):
            # `jitter:` with nothing after it is a key not given.
            return {key: each for key, each in value.items() if each is not None}
        if isinstance(value, Schedule):
            return value
        raise ValueError('should be text, such as "daily" or "0 9 * * 1-5", or a block of keys')

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        given = [key for key in RULE_KEYS if getattr(self, key) is not None]
        if len(given) != 1:
            found = f"has {' and '.join(given)}, but " if given else ""
            message = f"{found}needs exactly one of cron, every and at"
            raise NestedProblems(Problem((), message, "invalid_schedule"))
        rule = _at_key(given[0], lambda: self.rule)
        start, end = _at_key("start_at", lambda: self.start), _at_key("end_at", lambda: self.end)
        if isinstance(rule, Manual):
            return self
        if (start and end) or (isinstance(rule, Once) and (start or end)):
            earliest = rule.at if isinstance(rule, Once) else start
            if earliest and self.timetable(earliest).first_from(earliest) is None:
                message = "would never run: it has no slot from start_at to end_at"
                raise NestedProblems(Problem(("end_at",) * bool(end), message, "invalid_schedule"))
        return self

    @property
    def rule_text(self) -> str:
        if self.every is not None:
            return _with_word("every", self.every)
        return _with_word("at", self.at) if self.at is not None else self.cron or ""

    @property
    def rule(self) -> Rule:
        return parse_rule(self.rule_text, self.timezone)

    @property
    def start(self) -> datetime | None:
        return _bound(self.start_at, self.rule_text, self.timezone, is_end=False)

    @property
    def end(self) -> datetime | None:
        return _bound(self.end_at, self.rule_text, self.timezone, is_end=True)

    def timetable(self, anchor: datetime) -> Timetable:
        return _timetable(self.rule_text, self.timezone, self.start_at, self.end_at, anchor)

    def anchor_for(self, now: datetime, last_run: datetime | None) -> datetime:
        """Where a rule starts to count: `start_at`, else the last run's rhythm, else now."""
        rule = self.rule
        if self.start is not None:
            return self.start
        if isinstance(rule, Recurrence):
            return rule.first_slot(now)
        if isinstance(rule, Interval) and last_run is not None:
            now = max(now, last_run + rule.every)
        return now.replace(microsecond=0)


def block_of(text: str) -> JsonObject:
    """The block that means the same as a schedule in one string."""
    kind = Once if is_relative(text) else type(parse_rule(text))
    return {{Interval: "every", Once: "at", Manual: "at"}.get(kind, "cron"): text}


def _absolute(text: str) -> str:
    """A request's times in words are fixed before this; a file's would move with each apply."""
    if is_relative(text):
        raise TimingError(
            "invalid_schedule",
            f"{text!r} counts from now, so it would move each time that the file is applied. "
            "Write a date, such as 2027-03-01T09:00, or create the action through the API.",
        )
    return text


@lru_cache(maxsize=1024)
def _with_word(word: str, text: str) -> str:
    """`every: 90m` leaves out the rule's first word, and `every: daily` does not."""
    try:
        if isinstance(parse_rule(text), (Interval if word == "every" else Once, Manual)):
            return text
    except TimingError:
        pass
    return f"{word} {text}"


def _bound(text: str | None, rule: str, zone: str | None, *, is_end: bool) -> datetime | None:
    if text is None:
        return None
    time = parse_time(text, parse_rule(rule, zone).timezone, end_of_day=is_end)
    return time if is_end else time.replace(microsecond=0)


# One request or run asks for the same one again and again.
@lru_cache(maxsize=64)
def _timetable(
    rule: str, zone: str | None, start_at: str | None, end_at: str | None, anchor: datetime
) -> Timetable:
    start, end = _bound(start_at, rule, zone, is_end=False), _bound(end_at, rule, zone, is_end=True)
    return Timetable(parse_rule(rule, zone), anchor, start, end)


def _at_key(key: str, parse: Callable[[], T]) -> T:
    try:
        return parse()
    except TimingError as error:
        raise NestedProblems(Problem((key,), str(error), error.code)) from None


class Expectations(Model):
    """What a run that is not green for nothing looks like."""

    result: Expression | None = Field(None, description="JMESPath that must hold of the result.")
    ask: Annotated[str, Field(max_length=2000), matching(r"(?s).*\S.*", "is empty")] | None = Field(
        None, description="A question on the result, to which the agent's model must say yes."
    )
    news_within: Annotated[Duration, between(timedelta(minutes=1), LONGEST_RUN)] | None = Field(
        None, description="With nothing delivered or drafted for this long, it is `quiet`."
    )


def _checked_once(value: object, check: Callable[[object], Schedule]) -> Schedule:
    """An action is read again and again, and most schedules are a few keys of text."""
    if isinstance(value, dict) and all(type(each) is str for each in value.values()):
        return _schedule_of(*value.items())
    return value if isinstance(value, Schedule) else check(value)


@lru_cache(maxsize=64)
def _schedule_of(*block: tuple[str, str]) -> Schedule:
    return Schedule.model_validate(dict(block))


class Definition(Model):
    handler: str
    config: JsonObject = Field(default_factory=dict)
    schedule: Annotated[Schedule, WrapValidator(_checked_once)]
    # Whether the schedule was given as one string. Replies give it back the same way.
    terse: bool = False
    agent_id: str | None = None
    title: str = ""
    description: str = ""
    priority: Priority | None = None
    pool: str | None = None
    notify: Channels = Field(default_factory=list)
    hook: Hook | None = None
    expect: Expectations | None = None

    @classmethod
    def of(cls, given: Model, **own: Any) -> Self:
        """From a document or a request, with the fields that each spells in its own way."""
        return cls(**{key: getattr(given, key) for key in COMMON_KEYS}, **own)

    def disabled(self) -> "Definition":
        schedule = self.schedule.model_copy(update={"enabled": False})
        return self.model_copy(update={"schedule": schedule, "terse": False})

    def written_schedule(self, *, with_defaults: bool) -> str | JsonObject:
        schedule = self.schedule
        if self.terse:
            return schedule.cron or schedule.every or schedule.at or ""
        return schedule.model_dump(
            mode="json", exclude_none=True, exclude_defaults=not with_defaults
        )


def fingerprint(model: Model) -> str:
    return digest(canonical_json(model.model_dump(mode="json", exclude_defaults=True)), length=16)


def differences(old: Model, new: Model) -> Differences:
    """The old and new value of each field that differs, down to a schedule's or config's keys."""
    before, after = _flat(old), _flat(new)
    found: Differences = {
        name: (before.get(name), after.get(name))
        for name in before | after
        if (name in before) != (name in after)
        or canonical_json(before[name]) != canonical_json(after[name])
    }
    # The form of a schedule is worth a mention only when nothing else has changed.
    return {name: pair for name, pair in found.items() if name != _TERSE} or found


def _flat(model: Model) -> JsonObject:
    flat = {}
    for name, value in model.model_dump(mode="json", by_alias=False).items():
        shown = _SHOWN_AS.get(name, name)
        inner = {f"{shown}.{k}": v for k, v in value.items()} if isinstance(value, dict) else None
        flat.update({shown: value} if inner is None else inner)
    return flat
