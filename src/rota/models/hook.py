"""The hook on HTTP clients' transports, and on starting a process, while a handler runs.

It imports no client. One that the handler itself imports is hooked as it is loaded.
"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar, Protocol

from rota.durable.endings import Rejected
from rota.durable.scopes import Patches
from rota.models.wire.paths import may_be_paid

# Among the arguments of `Popen.__init__`.
_PLACE_OF_ENV = 11


class Doors(Protocol):
    def door(self) -> object: ...

    def environment(self, given: Mapping[str, str], *, adds_model: bool) -> dict[str, str]: ...

    def for_another_process(self) -> "Doors | None": ...


# It stands in for a library's function, and gets the doors, its module, itself and its arguments.
Seam = Callable[..., Any]


def _client(adapter: str, matters: Callable[..., bool]) -> Seam:
    """By a function of `rota.models.clients`, if the arguments could lead to a model."""

    def seam(doors: Doors, module: ModuleType, send: Seam, /, *args: Any, **options: Any) -> Any:
        if not (matters(*args, **options) and (door := doors.door())):
            return send(*args, **options)
        from rota.models import clients

        return getattr(clients, adapter)(door, module, send, *args, **options)

    return seam


def _by_request(_: object, request: Any, *__: object, **___: object) -> bool:
    return may_be_paid(request.method, str(request.url))


def _by_path(_: object, method: str, url: object = "", *__: object, **options: object) -> bool:
    # It may be relative to its session's.
    return may_be_paid(method.upper(), f"/x/{options.get('str_or_url', url)}")


def _by_service(endpoint: Any, operation_model: Any, *_: object, **__: object) -> bool:
    # aiobotocore's endpoints are a subclass, and send through aiohttp.
    is_plain = type(endpoint).__name__ == "Endpoint"
    return is_plain and operation_model.service_model.service_name.startswith("bedrock")


def _program(doors: Doors, _: object, start: Seam, /, *args: Any, **options: Any) -> None:
    if len(args) <= _PLACE_OF_ENV:
        env = os.environ if options.get("env") is None else options["env"]
        # A program that was denied the handler's environment is given no model either.
        options["env"] = doors.environment(env, adds_model=env.keys() >= os.environ.keys())
    start(*args, **options)


def _shell(_: Doors, __: object, ___: Seam, command: str) -> int:
    import subprocess

    code = subprocess.call(command, shell=True, close_fds=False)
    return code << 8 if code >= 0 else -code


def _process(doors: Doors, _: object, start: Seam, process: Any) -> None:
    # Forked or pickled, this goes with it.
    process.run = partial(_run_hooked, doors.for_another_process(), process.run)
    start(process)


def _run_hooked(doors: Doors | None, run: Callable[[], None]) -> None:
    ClientHook.parents = doors
    with ClientHook(lambda: None):
        run()


async def _tool_error(_: Doors, agents: Any, tell: Seam, /, **given: Any) -> Any:
    """The Agents SDK hides a tool's error, so its model would take a person's no for a fault."""
    told, error = await tell(**given), given.get("error")
    is_hidden = told == agents.default_tool_error_function(given.get("context"), error)
    return str(error) if is_hidden and isinstance(error, Rejected) else told


_HTTPX = {
    "HTTPTransport.handle_request": _client("by_httpx", _by_request),
    "MockTransport.handle_request": _client("by_httpx", _by_request),
    "AsyncHTTPTransport.handle_async_request": _client("by_async_httpx", _by_request),
    "MockTransport.handle_async_request": _client("by_async_httpx", _by_request),
}
_SEAMS: dict[str, dict[str, Seam]] = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests.adapters": {"HTTPAdapter.send": _client("by_requests", _by_request)},
    "aiohttp.client": {"ClientSession._request": _client("by_aiohttp", _by_path)},
    "botocore.endpoint": {"Endpoint.make_request": _client("by_botocore", _by_service)},
    "http.client": {"HTTPConnection.putrequest": _client("by_http_client", _by_path)},
    "subprocess": {"Popen.__init__": _program},
    "os": {"system": _shell},
    "multiprocessing.process": {"BaseProcess.start": _process},
    "agents.tool": {"maybe_invoke_function_tool_failure_error_function": _tool_error},
}


class ClientHook(Patches):
    """`find` gives what stands behind the handler that is running, if one is."""

    # In a process that a handler has started.
    parents: ClassVar[Doors | None] = None

    def __init__(self, find: Callable[[], Doors | None]) -> None:
        super().__init__(lambda _: self._install())
        self._find = find
        # Each is made once, since they are put in place also for a run that calls no model.
        self._wrapper = lru_cache(self._hooked)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _SEAMS:
            return None
        finders = (each for each in sys.meta_path if not isinstance(each, ClientHook))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and spec.loader:
            spec.loader = _HookingLoader(spec.loader, partial(self._hook, name))  # type: ignore[assignment]
        return spec

    def _install(self) -> None:
        sys.meta_path.insert(0, self)
        self.at_end(self._stop_watching)
        for name in filter(sys.modules.get, _SEAMS):
            self._hook(name)

    def _stop_watching(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def _hook(self, name: str) -> None:
        module = sys.modules[name]
        for path, seam in _SEAMS[name].items():
            kind, _, function = path.rpartition(".")
            if hasattr(owner := getattr(module, kind, None) if kind else module, function):
                self.wrap(owner, function, partial(self._wrapper, seam, module))

    def _hooked(self, seam: Seam, module: ModuleType, original: Seam) -> object:
        @wraps(original)
        def hooked(*args: Any, **options: Any) -> Any:
            if doors := self.parents or self._find():
                return seam(doors, module, original, *args, **options)
            return original(*args, **options)

        return hooked


class _HookingLoader:
    """Stands in for a module's loader until the module has been run."""

    def __init__(self, loader: Any, then: Callable[[], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then()
