"""What tells one call of a step from another: the values that it is given, alike in any process.

Those are its arguments, its bound object, and what its function closes over, down to objects'
fields. Two things are read as if they had not happened, since a replay does not repeat them: the
clock's moving, and the changes that steps' bodies make.
"""

import dataclasses
import dis
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Reversible, Sequence, Set
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from functools import cache, cached_property, partial
from hashlib import sha256
from itertools import islice
from numbers import Number
from operator import is_
from pathlib import Path, PurePath
from threading import RLock
from time import monotonic
from time import time as machine_time
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from rota.core.entities.run import Job
from rota.core.entities.step import Identity
from rota.core.ids import digest
from rota.core.payloads import canonical_json
from rota.core.secrets import strike
from rota.core.values import replace
from rota.ports.host import Host
from rota.ports.runtime import Clock
from rota.timing import load_zone

# An ISO time, a stamp such as 20270104-140000, or an epoch time. With the digit that they all begin
# with in front, a search skips quickly over words.
_TIME_IN_TEXT = re.compile(
    r"\d(?:\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|(?<!\d\d)\d{7}[-_T ]?\d{6}(?!\d)"
    r"|(?<![\d.]\d)\d{9}(?:\d{3})?(?:\.\d+)?(?!\d))"
)
_STAMP = re.compile(r"(\d{4})(\d\d)(\d\d)[-_T ]?(\d\d)(\d\d)(\d\d)")
_MOMENT, _MINUTE, _DAY = 0.001, 60, 86_400

_AS_TEXT = (date, time, timedelta, Number, UUID, PurePath, AnyUrl, range)
_CONTAINERS = (Mapping, list, deque, Set, CellType)
_PLAIN = (str, int, float, bytes, list, tuple, dict, set)
_CLOCK = "<clock>"
_DEEPEST = 64
# Objects refer to each other, often in circles, so they are followed only this far.
_DEEPEST_OBJECT = 4
# Anything with more values that is no argument is read once, or a loop over it would be quadratic.
_LARGE = 256
_MISSING = object()


class ClockReadings:
    """Of Rota's clock, which a test can move, and of the machine's."""

    def __init__(self, job: Job, clock: Clock) -> None:
        self._clock, self._timezone = clock, job.timezone
        self._began, self._monotonic = self._now(), monotonic()
        self._age = max(0, self._began[0] - job.started_at.timestamp())

    def is_one(self, value: str | float) -> bool:
        return self._is_monotonic(value) or any(
            began - self._age < end and start <= now
            for began, now in zip(self._began, self._now(), strict=True)
            for start, end in self._meanings(value)
        )

    def is_fresh(self, value: str | float) -> bool:
        """Whether the clock has shown it since the handler was called, and not as the run began."""
        return self._is_monotonic(value) or any(
            began < end and began - self._age < start <= now
            for began, now in zip(self._began, self._now(), strict=True)
            for start, end in self._meanings(value)
        )

    def _now(self) -> tuple[float, float]:
        return self._clock.now().timestamp(), machine_time()

    def _is_monotonic(self, value: object) -> bool:
        seconds = value / 10**9 if isinstance(value, int) else value
        return isinstance(seconds, float) and self._monotonic <= seconds <= monotonic()

    def _meanings(self, value: str | float) -> Iterator[tuple[float, float]]:
        """The start and end, in epoch seconds, of each time that it may stand for."""
        if isinstance(value, str) and (stamp := _STAMP.fullmatch(value)):
            value = "{}-{}-{}T{}:{}:{}".format(*stamp.groups())
        if isinstance(value, str) and "-" in value:
            with suppress(ValueError, OverflowError):
                moment = datetime.fromisoformat(value)
                length = _MOMENT if moment.microsecond else 1 if moment.second else _MINUTE
                for zone in (None, UTC, load_zone(self._timezone)):
                    start = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
                    yield start, start + (length if ":" in value else _DAY)
        elif isinstance(value, str) or 10**9 < value < 10**19:
            for unit in (1, 10**3, 10**6, 10**9):
                start = float(value) / unit
                yield start, start + (_MOMENT if start % 1 else 1)


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]


class _Fields(dict[str, Any]):
    """An object's fields."""

    owner: str


class Reader:
    """Reads the calls of one call of a handler, and notices what their bodies change."""

    def __init__(self, job: Job, host: Host) -> None:
        self.revealed = host.revealed
        self.lock = RLock()
        # The handler, and what it was given. These are the same in each replay, or as good as.
        self.handler: Any = None
        self.given: dict[str, object] = {}
        # By id: a holder that bodies have changed, and what it held. A dict has only the changes.
        self.before: dict[int, tuple[object, Any]] = {}
        # By id and depth: a large value, the items at its ends, and its digest.
        self.large: dict[tuple[int, int], tuple[object, list[object], str]] = {}
        # By id: the contents of each holder that a body under way may be changing.
        self._watched: dict[int, Any] = {}
        self.clock = ClockReadings(job, host.clock)

    def is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        handlers = getattr(self.handler, "__module__", "").partition(".")[0]
        return package != "rota" and (package == handlers or not _is_library(package))

    def contents(self, holder: Any) -> Any:
        if isinstance(holder, CellType):
            return {"": _in(holder)}
        if isinstance(holder, Mapping):
            return dict(holder)
        if isinstance(holder, list | deque | Set):
            return list(holder)
        return _state(holder, is_own=self.is_own(type(holder).__module__))

    def as_before(self, holder: object) -> Any:
        """Its contents, as they were before any body changed them."""
        before = self.before.get(id(holder), (None, None))[1]
        if before is None:
            return self.contents(holder)
        if not isinstance(before, dict):
            return before
        merged = self.contents(holder) | before
        return {key: each for key, each in merged.items() if each is not _MISSING}

    @contextmanager
    def watching(self, reading: "Reading") -> Iterator[None]:
        """Around a body, or the replay of its changes to memory."""
        with self.lock:
            for holder, _ in reading.holders.values():
                self.notice(holder)
                self._watched[id(holder)] = self.contents(holder)
        try:
            yield
        finally:
            self.notice_all(reading)
            with self.lock:
                for key in reading.holders:
                    self._watched.pop(key, None)

    def notice_all(self, reading: "Reading") -> None:
        with self.lock:
            for holder, _ in reading.holders.values():
                self.notice(holder)

    def notice(self, holder: object) -> None:
        if (old := self._watched.get(id(holder))) is None:
            return
        new = self._watched[id(holder)] = self.contents(holder)
        if isinstance(old, dict):
            pairs = ((key, old.get(key, _MISSING), new.get(key, _MISSING)) for key in old | new)
            if changes := {key: was for key, was, now in pairs if not _same(was, now)}:
                earlier = self.before.get(id(holder), (holder, {}))[1]
                self.before[id(holder)] = holder, changes | dict(earlier)
                if len(earlier) + len(changes) > _LARGE:
                    self.before[id(holder)] = holder, MappingProxyType(self.as_before(holder))
        elif len(old) != len(new) or not all(map(is_, old, new)):
            self.before.setdefault(id(holder), (holder, old))


class Reading:
    """One call's values. `by_type` reads them as format 2 did, for a run that began under it."""

    def __init__(
        self, reader: Reader, arguments: object, function: object = None, *, by_type: bool = False
    ) -> None:
        self._reader, self.function, self._by_type = reader, function, by_type
        self._blanks_times = not by_type
        # By id: what a body could change, and the label of the nearest field or variable.
        self.holders: dict[int, tuple[object, str]] = {}
        self._shared: set[str] = set()
        self._code: list[str] = []
        self._times: list[str] = []
        self._count = 0
        self._has_objects = False
        # Whether it holds a time that has been read since the handler was called.
        self.is_fresh = False
        with reader.lock:
            self.variables = {"": arguments} if by_type else _named(arguments)
            self._own_variables = set(self.variables)
            if not by_type and function is not None:
                self.variables = self._carried(function) | self.variables
            trees, digests = self._read()
            self.key = exact = digests[""] if by_type else digest(sorted(digests.items()))
            if times := sorted(self._times):
                self._blanks_times = False
                exact = digest(sorted(self._read()[1].items()))
            # As it is before the body has run.
            self.identity = Identity(
                exact=exact[:16],
                facts=self._facts(trees, digests),
                times=digest(*times, length=8) if times else "",
                code=digest(*sorted(set(self._code)), length=8) if self._code else "",
            )

    def after_its_body(self) -> Identity:
        if not (self.holders or self._shared):
            return self.identity
        self._reader.notice_all(self)
        changed = set(self._shared)
        for key, (holder, label) in self.holders.items():
            if (before := self._reader.before.get(key)) is None:
                continue
            if not isinstance(holder, _CONTAINERS):
                changed |= {f"{type(holder).__name__}.{name}" for name in before[1]}
                continue
            # A batch that its own body empties is still told from others by what it held.
            is_batch = label in self.variables and self._reader.as_before(holder)
            if not is_batch or key in self._lasting or isinstance(holder, CellType):
                changed.add(label)
        return replace(self.identity, changed=tuple(sorted(changed)))

    def values(self) -> dict[str, Any]:
        held = self.variables.items()
        return {name: _in(each) if isinstance(each, CellType) else each for name, each in held}

    def with_only(self, name: str, value: object) -> Identity:
        return Reading(self._reader, Arguments((), {name: value})).identity

    def _read(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Each variable as plain data, and the digest of that."""
        trees, digests = {}, {}
        for name, value in self.variables.items():
            trees[name] = self._plain(value, name, 0, (), is_data=name in self._own_variables)
            digests[name] = self._digest(trees[name])
        return trees, digests

    def _facts(self, trees: dict[str, Any], digests: dict[str, str]) -> dict[str, str]:
        if self._has_objects:
            fields: dict[str, list[Any]] = defaultdict(list)
            digests = {name: self._digest(_split(trees[name], name, fields)) for name in trees}
            digests |= {k: digest(sorted(map(self._digest, each))) for k, each in fields.items()}
        return {label: each[:10] for label, each in digests.items()}

    def _digest(self, tree: Any) -> str:
        """A secret counts by its name, so rotating one makes no new step."""
        return digest(*strike(canonical_json(tree), dict(self._reader.revealed)))

    def _plain(
        self, value: Any, label: str, depth: int, inside: tuple[int, ...], *, is_data: bool
    ) -> Any:
        """`is_data`: it is an argument, or plain data in one. `depth` counts the objects above."""
        self._count += 1
        if isinstance(value, Enum):
            value = value.value
        if value is None or isinstance(value, str | int | float):
            return self._unless_a_time(value)
        if isinstance(value, _AS_TEXT):
            return self._unless_a_time(str(value))
        if isinstance(value, bytes | bytearray):
            return sha256(value).hexdigest()
        is_data = is_data and _is_data(value)
        is_far = id(value) in inside or len(inside) >= _DEEPEST or depth > _DEEPEST_OBJECT
        if is_far or (self._by_type and not is_data):
            return f"<{type(value).__qualname__}>"
        if is_data:
            return self._within(value, label, depth, inside, is_data=True)
        if name := self._lasting.get(id(value)):
            return f"<{name}>"
        large, count = self._reader.large, self._count
        names, times = len(self._code), len(self._times)
        if (key := (id(value), depth)) not in large or _is_refilled(value, large[key][1]):
            tree = self._within(value, label, depth, inside, is_data=False)
            if self._count - count <= _LARGE:
                return tree
            large[key], self._count = (value, _ends(value), self._digest(tree)), count
            del self._code[names:], self._times[times:]
        return large[key][2]

    def _within(
        self, value: Any, label: str, depth: int, inside: tuple[int, ...], *, is_data: bool
    ) -> Any:
        plain = partial(self._plain, depth=depth, inside=(*inside, id(value)), is_data=is_data)
        if isinstance(value, Sequence):
            return [plain(each, label) for each in self._held(value, label)]
        if isinstance(value, Set):
            return sorted(
                (plain(each, label) for each in self._held(value, label)), key=canonical_json
            )
        if isinstance(value, Mapping if is_data else dict):
            pairs = self._held(value, label).items()
            return {str(plain(key, label)): plain(each, label) for key, each in pairs}
        if isinstance(value, CellType):
            return plain(self._held(value, label).get(""), label)
        if not is_data:
            plain = partial(plain, depth=depth + 1, inside=())
        kind = type(value)
        is_own = self._reader.is_own(kind.__module__)
        if not is_own and (carried := self._carried(value, label) if callable(value) else {}):
            return {name: plain(each, label) for name, each in carried.items()}
        if not (is_own or _state(value, is_own=False)):
            return f"<{kind.__qualname__}>"
        self._code.append(kind.__name__)
        fields, self._has_objects = _Fields(), True
        fields.owner = kind.__name__
        for name, each in self._held(value, label).items():
            fields[name] = plain(each, f"{fields.owner}.{name}")
        return fields

    def _held(self, holder: Any, label: str) -> Any:
        """Its steady contents. It is watched while the body runs, unless it is known to change."""
        if isinstance(holder, Sequence | frozenset) and not isinstance(holder, list | deque):
            return holder
        reader = self._reader
        reader.notice(holder)
        before = reader.before.get(id(holder), (None, None))[1]
        if before is not None and isinstance(holder, _CONTAINERS):
            self._shared.add(label)
        if isinstance(before, dict | None):
            self.holders[id(holder)] = holder, label
        return reader.as_before(holder)

    def _carried(self, function: Any, label: str = "") -> dict[str, Any]:
        """The values that a function brings with it."""
        if isinstance(function, partial):
            inner = self._carried(function.func, label)
            return inner | _named(Arguments(function.args, function.keywords))
        if isinstance(function, type):
            self._code.append(function.__name__)
            return {}
        if not isinstance(function, FunctionType):
            self._code.append(getattr(function, "__name__", ""))
            owner = getattr(function, "__self__", None if label else function)
            return {} if isinstance(owner, ModuleType | None) else {"self": owner}
        code = function.__code__
        self._code.append(_name_of(code))
        if "<locals>" not in code.co_qualname or id(function) in self._lasting_functions:
            return {}
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        values = _defaults(function)
        for name, cell in cells.items():
            if id(cell) in self._handlers_cells or (value := _in(cell)) is _MISSING:
                continue
            is_set = name in _assigned_by(code) or id(cell) in self._reader.before
            values[name] = cell if is_set else value
        if self._reader.is_own(function.__globals__.get("__name__", "")):
            return values
        # A library's wrapper keeps its own state beside the function that it wraps.
        return {"function": function.__wrapped__} if hasattr(function, "__wrapped__") else {}

    def _unless_a_time(self, value: Any) -> Any:
        if value is None or not self._blanks_times:
            return value
        if isinstance(value, str):
            return _TIME_IN_TEXT.sub(lambda found: self._blank(found[0]), value)
        return self._blank(value) if isinstance(value, float) or value > 10**9 else value

    def _blank(self, value: Any) -> Any:
        if not self._reader.clock.is_one(value):
            return value
        self.is_fresh |= self._reader.clock.is_fresh(value)
        self._times.append(str(value))
        return _CLOCK

    @cached_property
    def _handlers_cells(self) -> dict[int, tuple[str, object]]:
        """The variables of a function in which the handler is defined are as good as globals."""
        found: dict[int, tuple[str, object]] = {}
        functions = [self._reader.handler]
        for function in (each for each in functions if isinstance(each, FunctionType)):
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                if id(cell) not in found:
                    found[id(cell)] = name, _in(cell)
                    functions.append(_in(cell))
        return found

    @cached_property
    def _lasting_functions(self) -> set[int]:
        return {id(value) for _, value in self._handlers_cells.values()}

    @cached_property
    def _lasting(self) -> dict[int, str]:
        """What outlasts the run, such as a module's client, has a past, and counts by its name."""
        names = {id(value): name for name, value in self._reader.given.items()}
        level = list(self._handlers_cells.values())
        for function in (self._reader.handler, getattr(self.function, "func", self.function)):
            if self._reader.is_own(
                (scope := getattr(function, "__globals__", {})).get("__name__", "rota")
            ):
                level += [each for each in list(scope.items()) if not each[0].startswith("__")]
        for name, value in list(level):
            home = value.__name__ if type(value) is ModuleType else type(value).__module__
            if home != "builtins" and self._reader.is_own(home):
                level += [(f"{name}.{key}", each) for key, each in _attributes(value).items()]
        return {id(value): name for name, value in reversed(level)} | names


def _named(arguments: object) -> dict[str, Any]:
    if not isinstance(arguments, Arguments):
        return {} if arguments is None else {"its data": arguments}
    numbered = {f"argument {n}": each for n, each in enumerate(arguments.positional, 1)}
    return {**numbered, **arguments.keywords}


def _split(tree: Any, variable: str, facts: dict[str, list[Any]]) -> Any:
    """The tree without its objects' fields, each of which goes into a fact of its own."""
    if isinstance(tree, _Fields):
        for name, each in tree.items():
            label = f"{variable}: {tree.owner}.{name}"
            facts[label].append(_split(each, variable, facts))
        return None
    if isinstance(tree, dict):
        return {key: _split(each, variable, facts) for key, each in tree.items()}
    return [_split(each, variable, facts) for each in tree] if isinstance(tree, list) else tree


def _is_data(value: object) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_record or isinstance(value, list | tuple | Set | Mapping | BaseModel)


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, str | int) and old == new)


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    state: Any = vars(value) if isinstance(value, ModuleType) else None
    # As for pickling, so that a class can leave a field out with `__getstate__`.
    with suppress(Exception):
        state = state or value.__getstate__()
    parts = state if isinstance(state, tuple) else [state]
    return {str(k): v for part in parts if isinstance(part, dict) for k, v in list(part.items())}


def _state(value: Any, *, is_own: bool) -> dict[str, Any]:
    """Of a library's object, only what is plain data. A client, which can be closed, has none."""
    if is_own or (_is_data(value) and not isinstance(value, Mapping)):
        # CrewAI counts a tool's calls in it, replayed ones too.
        return {k: v for k, v in _attributes(value).items() if k != "current_usage_count"}
    if isinstance(value, os.PathLike | re.Match):
        return {"text": value[0] if isinstance(value, re.Match) else os.fspath(value)}
    is_client = any(hasattr(type(value), name) for name in ("close", "aclose", "__enter__"))
    if is_client or callable(value) or isinstance(value, Mapping | ModuleType):
        return {}
    with suppress(TypeError, ValueError):
        return {"bytes": sha256(memoryview(value).tobytes()).hexdigest()}
    if any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1]):
        return _attributes(value)
    fields = _attributes(value).items()
    # A mail's fields are private, and its headers are its items.
    items = {"items": str(value.items())} if hasattr(type(value), "items") else {}
    return items | {k: v for k, v in fields if k[0] != "_" and isinstance(v, _PLAIN)}


def _ends(value: object) -> list[object]:
    items = value.values() if isinstance(value, dict) else value
    return [*islice(items, 1), *islice(reversed(items), 1)] if isinstance(items, Reversible) else []


def _is_refilled(value: object, ends: list[object]) -> bool:
    return bool(ends) and not any(map(is_, ends, _ends(value)))


@cache
def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return package != "__main__"
    module = sys.modules.get(package)
    places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
    listed = _installed_in(Path(places[0]).parent) if places[0] else ""
    return f"\n{package}/" in listed or f"\n{package}." in listed


@cache
def _installed_in(folder: Path) -> str:
    """On Lambda, the program's modules and its libraries share a folder."""
    return "".join(f"\n{each.read_text()}" for each in folder.glob("*.dist-info/RECORD"))


def _in(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _defaults(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    pairs = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(pairs) | (function.__kwdefaults__ or {})


@cache
def _assigned_by(code: CodeType) -> frozenset[str]:
    """Its `nonlocal` variables."""
    return frozenset(op.argval for op in dis.get_instructions(code) if op.opname == "STORE_DEREF")


def _name_of(code: CodeType) -> str:
    """A lambda has none, so it goes by the names and constants in it."""
    if code.co_name != "<lambda>":
        return code.co_name
    constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
    return str([code.co_names, code.co_freevars, constants])
