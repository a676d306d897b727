"""The modules with users' own handlers: where they are, and the `env` that each is imported in."""

import json
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rota.adapters import files
from rota.core.errors import Misconfigured, RotaError
from rota.core.ids import DEFAULT_USER
from rota.core.payloads import JsonObject
from rota.sdk import registry
from rota.sdk.environment import Environment
from rota.settings import Settings
from rota.wiring.app import App

# `rota deploy` puts its folder's `env` here, in the artifact. It names secrets, and holds none.
PACKED_ENV = Path(__file__).with_name("env.json")


def make_importable(folder: Path) -> None:
    # Last, so that no file in it can stand in for an installed module.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def environment(variables: JsonObject, settings: Settings) -> Environment:
    return Environment(variables, partial(_operators_secret, settings))


def _operators_secret(settings: Settings, name: str) -> str:
    # By an app of its own, whose connection no fork of this process will share.
    return App(settings).secrets.of_user(DEFAULT_USER, name)


def packed_env() -> JsonObject:
    return json.loads(PACKED_ENV.read_bytes()) if PACKED_ENV.exists() else {}


class FolderHandlers:
    """The handlers that applied folders list, noted beside the SQLite file.

    So a command that is given no folder, such as `rota trigger --wait`, can run their actions.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._file = Path(f"{Path(settings.database).resolve()}-handlers")

    def note(self, folder: Path, modules: Sequence[str], env: JsonObject) -> None:
        noted, entry = self._noted(), {"handlers": list(modules), "env": env}
        if noted.get(str(folder)) != entry and (modules or str(folder) in noted):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with files.replacing(self._file) as draft:
                draft.write_text(json.dumps(noted | {str(folder): entry}))

    def of(self, folder: Path) -> list[str]:
        return list(self._noted().get(str(folder), {}).get("handlers", ()))

    def importable(self) -> dict[str, Environment]:
        """The modules of the folders that are still there, none of them imported yet."""
        modules: dict[str, Environment] = {}
        for folder, noted in self._noted().items():
            if noted["handlers"] and Path(folder).is_dir():
                make_importable(Path(folder))
                env = environment(noted["env"], self._settings)
                modules |= dict.fromkeys(noted["handlers"], env)
        return modules

    def _noted(self) -> dict[str, Any]:
        try:
            noted = dict(json.loads(self._file.read_text())) if self._file.is_file() else {}
        except (ValueError, TypeError):
            raise Misconfigured(f"{self._file} is damaged; delete it, and apply again") from None
        # Format 2 noted only the list.
        return {
            k: {"handlers": v, "env": {}} if isinstance(v, list) else v for k, v in noted.items()
        }


def listed(settings: Settings) -> dict[str, Environment]:
    """Every module whose handlers may be run here."""
    own = dict.fromkeys(settings.handlers, environment(packed_env(), settings))
    return own | FolderHandlers(settings).importable()


def find_fatal(modules: Mapping[str, Environment]) -> None:
    """Have another process import them first, so that none can hang this one or kill it."""
    from rota.adapters.processes.child import Allowance
    from rota.adapters.processes.forkserver import ForkServer

    if untried := {name: env for name, env in modules.items() if name not in sys.modules}:
        for name in untried:
            registry.fatal.pop(name, None)
        server = ForkServer(f"{__name__}:_try_imports", [untried], Allowance(0), registry.fatal)
        # If no process can be started, the runs will say so.
        with closing(server), suppress(OSError):
            server.wait_for_imports()


def _try_imports(
    modules: Mapping[str, Environment], fatal: Mapping[str, str], announce: Callable[[str], None]
) -> None:
    registry.fatal.update(fatal)
    for module, env in modules.items():
        announce(module)
        registry.load([module], env)


class RunnableModules:
    """A module makes its clients as it is imported, so that waits until it has its secrets."""

    def __init__(self, settings: Settings) -> None:
        self._waiting = listed(settings)

    def load(self, announce: Callable[[str], None] | None = None) -> list[RotaError]:
        """Import those that can be imported by now, and give what the others lack."""
        lacking = []
        for module, env in list(self._waiting.items()):
            lacking += (errors := env.read())
            if not errors:
                if announce:
                    announce(module)
                for failure in registry.load([module], self._waiting.pop(module)).values():
                    logging.getLogger("rota").error("%s; its actions will fail", failure)
        return lacking
