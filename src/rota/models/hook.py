"""The hook on HTTP clients' transports, and on starting a program, while a handler runs.

It imports no client. One that the handler itself imports is hooked as it is loaded.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from rota.durable.scopes import Patches
from rota.models.wire.paths import may_be_paid

# Among the arguments of `Popen.__init__`.
_PLACE_OF_ENV = 11


class Doors(Protocol):
    def door(self) -> object: ...

    def environment(self, given: Mapping[str, str], *, adds_model: bool) -> dict[str, str]: ...


class Seam(NamedTuple):
    """A library's function, and the one of `rota.models.clients` that may take its place."""

    function: str
    adapter: str
    # Given the same arguments, whether the call could lead to a model.
    matters: Callable[..., bool]


def _is_a_request_to_a_model(_: object, request: Any, *__: object, **___: object) -> bool:
    return may_be_paid(request.method, str(request.url))


def _is_a_url_of_a_model(_: object, method: str, str_or_url: object, **__: object) -> bool:
    # It may be relative to its session's.
    return may_be_paid(method.upper(), f"/x/{str_or_url}")


def _is_bedrocks(endpoint: Any, operation_model: Any, *_: object, **__: object) -> bool:
    # aiobotocore's endpoints are a subclass, and send through aiohttp.
    is_plain = type(endpoint).__name__ == "Endpoint"
    return is_plain and operation_model.service_model.service_name.startswith("bedrock")


_HTTPX = (
    Seam("HTTPTransport.handle_request", "by_httpx", _is_a_request_to_a_model),
    Seam("MockTransport.handle_request", "by_httpx", _is_a_request_to_a_model),
    Seam("AsyncHTTPTransport.handle_async_request", "by_async_httpx", _is_a_request_to_a_model),
    Seam("MockTransport.handle_async_request", "by_async_httpx", _is_a_request_to_a_model),
)
_SEAMS: dict[str, Sequence[Seam]] = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests.adapters": [Seam("HTTPAdapter.send", "by_requests", _is_a_request_to_a_model)],
    "aiohttp.client": [Seam("ClientSession._request", "by_aiohttp", _is_a_url_of_a_model)],
    "botocore.endpoint": [Seam("Endpoint.make_request", "by_botocore", _is_bedrocks)],
    "subprocess": (),
}


class Hook(Patches):
    """`find` gives what stands behind the handler that is running, if one is."""

    def __init__(self, find: Callable[[], Doors | None]) -> None:
        super().__init__(lambda _: self._install())
        self._find = find

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        finders = [each for each in sys.meta_path if each is not self] if name in _SEAMS else []
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, partial(self._hook, name))  # type: ignore[assignment]
        return spec

    def _install(self) -> None:
        sys.meta_path.insert(0, self)
        self.at_end(self._stop_watching)
        self.wrap(os, "system", lambda _: _system)
        for name in _SEAMS.keys() & sys.modules.keys():
            self._hook(name)

    def _stop_watching(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def _hook(self, name: str) -> None:
        module = sys.modules[name]
        if name == "subprocess":
            self.wrap(module.Popen, "__init__", self._starting)
        for seam in _SEAMS[name]:
            kind, _, function = seam.function.partition(".")
            if hasattr(owner := getattr(module, kind, None), function):
                self.wrap(owner, function, partial(self._hooked, seam, module))

    def _starting(self, original: Callable[..., None]) -> object:
        @wraps(original)
        def start(*args: Any, **kwargs: Any) -> None:
            if len(args) <= _PLACE_OF_ENV and (doors := self._find()):
                env = os.environ if kwargs.get("env") is None else kwargs["env"]
                # A program that was denied the handler's environment is given no model either.
                kwargs["env"] = doors.environment(env, adds_model=env.keys() >= os.environ.keys())
            original(*args, **kwargs)

        return start

    def _hooked(self, seam: Seam, module: ModuleType, original: Callable[..., Any]) -> object:
        @wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            doors = self._find() if seam.matters(*args, **kwargs) else None
            if not (doors and (door := doors.door())):
                return original(*args, **kwargs)
            from rota.models import clients

            return getattr(clients, seam.adapter)(door, module, original, *args, **kwargs)

        return hooked


def _system(command: str) -> int:
    import subprocess

    code = subprocess.call(command, shell=True, close_fds=False)
    return code << 8 if code >= 0 else -code


class _Loader:
    """Stands in for a module's loader until the module has been run."""

    def __init__(self, loader: Any, then: Callable[[], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then()
