"""Handlers by name: the built-in ones, and those that users register with `@handler`."""

import inspect
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib import import_module, invalidate_caches
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from rota.core.errors import Invalid, Keys, Problem, choices
from rota.core.payloads import JsonObject
from rota.core.secrets import HIDDEN, fill_refs, find_refs, hide
from rota.core.values import SecretRef, as_declared, check_id, plain, read
from rota.sdk.environment import Environment

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# No user's handler can have one of these names. A built-in that came later yields to a user's own.
RESERVED = ("cleanup", "digest", "discovery", "prompt", "report", "webhook")
# Each with its module in `rota.handlers`, which is imported when it is first needed.
BUILT_IN = {name: name for name in RESERVED} | {
    "agent": "agent",
    "command": "command",
    "lambda": "aws",
    "step-functions": "aws",
    "watch": "watch",
}


@dataclass(frozen=True)
class Handler:
    name: str
    function: Callable[..., Any]
    takes_config: bool
    config_model: type[BaseModel] | None
    needs_agent: bool
    previews: bool
    for_users: bool = False
    # It takes a `Runtime` between its context and its config.
    is_built_in: bool = False
    env: Environment = field(default_factory=Environment)

    def read_config(self, config: JsonObject) -> BaseModel | JsonObject:
        """The config as the function takes it, or `Invalid`."""
        model = self.config_model
        if model is None:
            return config
        keys = {to_snake(name): each.alias or name for name, each in model.model_fields.items()}
        spelt = {keys.get(to_snake(key), key): value for key, value in config.items()}
        if len(spelt) < len(config):
            raise Invalid.at("", "a key is given twice, in camelCase and in snake_case")
        try:
            return read(model, spelt)
        except Invalid as error:
            written = dict(zip(spelt, config, strict=True))
            raise Invalid(*(_respelt(problem, written) for problem in error.problems)) from None
        except (Exception, SystemExit) as error:
            # Pydantic lets through what a user's own validator raises, if not a ValueError.
            cause = f"{type(error).__name__}: {error}"
            raise Invalid.at("", f"was refused by {model.__name__}: {cause}") from error

    def check_config(self, config: JsonObject) -> JsonObject:
        """The config as it is stored, or `Invalid`. What a secret holds is checked at run time."""
        config = as_declared(config, self.config_model)
        refs = dict(find_refs(config))
        problems = [problem for path, ref in refs.items() for problem in _ref_problems(path, ref)]
        if not problems:
            try:
                self.read_config(fill_refs(config, lambda _: HIDDEN))
            except Invalid as error:
                at_refs = {_place(path) for path in refs}
                problems = [each for each in error.problems if _place(each.path) not in at_refs]
        if problems:
            raise Invalid(*problems)
        return stored_spelling(self.name, config)


def stored_spelling(name: str, config: JsonObject) -> JsonObject:
    """A config with the keys that are Rota's own in camelCase. Users' keys stay as they came."""
    spelt: JsonObject = as_declared(config, find(name).config_model, camel_case=True)
    return spelt


def _respelt(problem: Problem, written: dict[str, str]) -> Problem:
    head = tuple(written.get(str(key), key) for key in problem.path[:1])
    return replace(problem, path=head + problem.path[1:])


def _place(path: Keys) -> tuple[str, ...]:
    """The same however keys are spelt, and whether or not a lone value is written as a list."""
    return tuple(to_snake(str(key)) for key in path if key != 0)


def _ref_problems(path: Keys, ref: JsonObject) -> list[Problem]:
    try:
        SecretRef.read(ref)
    except Invalid:
        return [Problem(path, "a secret's name is letters and digits, joined by single _ . or -")]
    return []


_built_in: dict[str, Handler] = {}
_users_own: dict[str, Handler] = {}
_deferred: dict[str, Environment | None] = {}
# The variables that are set for an import are the whole process's.
_importing = threading.RLock()
# Why each module could not be imported; and the module of each handler that was lost with one.
_failures: dict[str, str] = {}
_lost: dict[str, str] = {}
# The modules that hung or killed another process on import, each with the cause. None is imported.
fatal: dict[str, str] = {}
_is_end_user = ContextVar("is_end_user", default=False)


def handler(
    name: str, *, needs_agent: bool = False, previews: bool = False, for_users: bool = False
) -> Callable[[FunctionT], FunctionT]:
    """Register `function(ctx)` or `function(ctx, config)` as the handler for a type of action.

    Annotate `config` with a pydantic model to have it checked when an action is created.
    `previews` promises that the function changes nothing while `ctx.dry_run` is true.
    `for_users` lets end users schedule it, with any config and input.
    """
    if not isinstance(name, str):
        raise TypeError('@handler needs a name, as in @handler("price-check")')
    check_id(name)

    def register(function: FunctionT) -> FunctionT:
        home = f"{function.__module__}.{function.__qualname__}"
        found = described(function, name, needs_agent=needs_agent, previews=previews)
        registered = _built_in if found.is_built_in else _users_own
        if name in RESERVED and registered is _users_own:
            raise ValueError(f"{name!r} is a built-in handler; choose another name")
        other = registered.get(name)
        if other and f"{other.function.__module__}.{other.function.__qualname__}" != home:
            raise ValueError(f"{other.function.__module__} already has a handler named {name!r}")
        registered[name] = replace(found, for_users=for_users)
        return function

    return register


def described(
    function: Callable[..., Any], name: str, *, needs_agent: bool = False, previews: bool = False
) -> Handler:
    parameters = list(inspect.signature(function).parameters)
    if not parameters:
        raise TypeError(f"handler {name!r} must take (ctx) or (ctx, config)")
    is_built_in = function.__module__.startswith("rota.handlers.")
    rest = parameters[2:] if is_built_in else parameters[1:]
    model = _config_model(function, rest[0]) if rest else None
    return Handler(
        name, function, bool(rest), model, needs_agent, previews, is_built_in=is_built_in
    )


def _config_model(function: Callable[..., Any], parameter: str) -> type[BaseModel] | None:
    # `Context` is often imported for type checkers only, and only the config's hint matters here.
    hint = get_type_hints(function, localns={"Context": object}).get(parameter)
    for candidate in (hint, *get_args(hint)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return candidate
    return None


def load(modules: Iterable[str], env: Environment | None = None) -> dict[str, str]:
    """Import each module that can be imported, and give the error of each other."""
    modules, env = list(modules), env or Environment()
    for module in modules:
        before = set(_users_own)
        try:
            if module in fatal:
                raise ImportError(fatal[module])
            with _importing, env.importing():
                import_module(module)
            _failures.pop(module, None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            cause = hide(f"{type(error).__name__}: {error}", env.revealed.values())
            _failures[module] = f"cannot import {module!r}: {cause}"
        for name in _users_own.keys() - before:
            found = _users_own[name] = replace(_users_own[name], env=env)
            # It would run with half of its module.
            if module in _failures and found.function.__module__ not in sys.modules:
                _lost[name] = module
                del _users_own[name]
        _deferred.pop(module, None)
    return {module: _failures[module] for module in modules if module in _failures}


@contextmanager
def importing_anew(modules: Collection[str]) -> Iterator[None]:
    """Forget modules and their handlers, for the block to import. If it raises, they come back."""
    with _importing:
        old, handlers = {name: sys.modules.pop(name) for name in modules}, dict(_users_own)
        for name, each in handlers.items():
            if each.function.__module__ in old:
                del _users_own[name]
        invalidate_caches()
        try:
            yield
        except BaseException:
            sys.modules.update(old)
            _users_own.update(handlers)
            for name in _users_own.keys() - handlers.keys():
                del _users_own[name]
            raise


def defer(modules: Iterable[str], env: Environment | None = None) -> None:
    """Load them when a name could be theirs, so that no other request depends on their code."""
    _deferred.update(dict.fromkeys(modules, env))


@contextmanager
def asking_as(*, end_user: bool) -> Iterator[None]:
    """Say who is asking around a whole request, so that no way to define an action can forget."""
    token = _is_end_user.set(end_user)
    try:
        yield
    finally:
        _is_end_user.reset(token)


def find(name: str) -> Handler:
    """The handler that an action names."""
    _load_deferred(name)
    if name in _users_own:
        return _users_own[name]
    if name not in BUILT_IN or _lost.get(name) in _failures:
        raise _unknown(name)
    import_module(f"rota.handlers.{BUILT_IN[name]}")
    return _built_in[name]


def find_in_any_case(name: str) -> Handler:
    """The handler for a new definition: of that name, or the only one with another spelling."""
    _load_deferred(name)
    offered = _offered()
    alike = [name] if name in offered else [each for each in offered if plain(each) == plain(name)]
    if len(alike) != 1:
        raise _unknown(name)
    return find(alike[0])


def defined_in(module: str) -> list[str]:
    return [name for name, each in _users_own.items() if each.function.__module__ == module]


def name_of(function: Callable[..., Any]) -> str:
    for name, each in _users_own.items():
        if each.function == function:
            return name
    shown = getattr(function, "__name__", type(function).__name__)
    raise Invalid.at("", f"{shown} is no handler; give a handler's name, or mark it with @handler")


def import_failure(name: str) -> str:
    """What kept a handler from being registered, as far as that is known."""
    return _failures.get(_lost.get(name, "")) or "; ".join(_failures.values())


def _load_deferred(name: str) -> None:
    if name not in RESERVED and name not in _users_own:
        # It may also be on its way in another thread.
        with _importing:
            for module, env in list(_deferred.items()):
                load([module], env)


def _offered() -> set[str]:
    withheld = {name for name, each in _users_own.items() if not each.for_users}
    return {*BUILT_IN, *_users_own} - (withheld if _is_end_user.get() else set())


def _unknown(name: str) -> Invalid:
    """An end user is told the same of a handler that is withheld as of one that is not there."""
    message = f"unknown handler type {name!r}; {choices(name, _offered())}"
    if _is_end_user.get():
        message += ". An operator offers others with `for_users`"
    elif failure := import_failure(name):
        message += f". Perhaps because Rota {failure}"
    return Invalid.at("", message, "unknown_handler")
