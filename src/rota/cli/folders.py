"""Checking a folder, applying it, and following its changes while `rota serve` runs."""

import errno
import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import asdict
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, NoReturn

import typer

from rota.cli.session import Session
from rota.cli.show import applied_text, short
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.contract.actions import ApplyReply
from rota.core.errors import Conflict, Misconfigured, Problem
from rota.core.limits import LONGEST_LAMBDA_TIMEOUT
from rota.core.secrets import hide
from rota.core.text import counted
from rota.ports.runtime import Clock
from rota.project.loading import (
    Folder,
    check,
    files_under,
    is_settings,
    is_yaml,
    load,
    settings_for,
)
from rota.project.nodes import Finding
from rota.sdk import registry
from rota.sdk.environment import Environment

if TYPE_CHECKING:
    from rota.client.local import Local

LOOK_SECONDS = 0.3
# A large folder is looked at less often, so that this takes a twentieth of the time at most.
_REST_PER_LOOK = 20
_NAMES_CHARACTERS = 200


def checked_folder(session: Session, path: Path, *, for_lambda: bool = False) -> Folder:
    """The folder, if nothing is wrong that can be seen without a database."""
    if not os.path.lexists(path):
        raise FileNotFoundError(errno.ENOENT, "there is no such file or folder", str(path))
    folder = load(path, session.env)
    for warning in folder.warnings:
        session.err.line(f"warning: {warning}")
    # A server may have handlers that are not installed here, and will check for itself.
    is_remote = session.url is not None and not for_lambda
    failures = [] if is_remote else list(_import_failures(session, folder, for_lambda))
    # So will a stack, which is given packages that may not be installed here.
    findings = [each for each in failures if not (for_lambda and each.code == "missing_module")]
    findings += check(
        folder,
        longest_timeout=LONGEST_LAMBDA_TIMEOUT if for_lambda else session.settings.longest_timeout,
        trust_handlers=is_remote or bool(failures),
    )
    if findings:
        _refuse(session, findings)
    return folder


def _import_failures(session: Session, folder: Folder, for_lambda: bool) -> Iterator[Finding]:
    from rota.client.local import load_handlers
    from rota.wiring.modules import environment, make_importable

    if folder.handlers:
        make_importable(folder.root)
    load_handlers(session.settings)
    # With no secrets, as the stack's API will import them.
    env = Environment(folder.env) if for_lambda else environment(folder.env, session.settings)
    for lack in env.read():
        session.err.line(f"warning: {lack}. Until then, the folder's handlers cannot run.")
    for module in folder.handlers:
        try:
            if module in registry.fatal:
                raise ImportError(registry.fatal[module])
            with env.importing():
                import_module(module)
        except (Exception, SystemExit) as error:
            code = "missing_module" if isinstance(error, ImportError) else "misconfigured"
            cause = f"cannot import {module!r}: {type(error).__name__}: {error}"
            problem = Problem(("handlers",), hide(cause, env.revealed.values()), code)
            place = _place_of(error, folder.root)
            yield Finding(*place, None, problem.message, code) if place else folder.locate(problem)


def _place_of(error: BaseException, root: Path) -> tuple[str, int] | None:
    """The last line of the folder's own code on the way to an error."""
    places = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = {str(file): file for file in files_under(root)[0]}
    for name, line in reversed(places):
        if name in own:
            return own[name].relative_to(root).as_posix(), line or 1
    return None


def apply_folder(
    session: Session,
    api: Client,
    folder: Folder,
    *,
    dry_run: bool = False,
    prune: bool | None = None,
) -> ApplyReply:
    if session.local and not dry_run:
        session.local.folder_handlers.note(folder.root, folder.handlers, folder.env)
    manifest = folder.manifest.written() | {"prune": prune}
    try:
        with session.err.progress("Applying") as advance:
            reply = api.apply(manifest, dry_run=dry_run, on_progress=advance)
    except ApiError as refusal:
        if not (problems := refusal.error.get("problems")):
            raise
        found = (Problem(tuple(each["path"]), each["message"], each["code"]) for each in problems)
        _refuse(session, [folder.locate(problem) for problem in found])
    for warning in dict.fromkeys(reply.warnings):
        session.err.line(f"warning: {warning}")
    return reply


def _refuse(session: Session, findings: Sequence[Finding]) -> NoReturn:
    first = findings[0]
    if session.as_json:
        error = {"code": first.code, "message": str(first), "field": first.field}
        session.out.json({"error": error | {"problems": [asdict(each) for each in findings]}})
    for finding in findings:
        session.err.line(str(finding))
    session.err.say(f"{counted(len(findings), 'problem')} found.", "bold red")
    raise typer.Exit(1)


def apply_first(session: Session, path: Path, clock: Clock | None = None) -> Path:
    """Before a tick or a server starts. Gives the folder."""
    root = (path if os.path.isdir(path) else path.parent).resolve()  # noqa: PTH112 (never raises)
    if failure := _broken_since_applied(session, path, root):
        session.err.line(f"warning: {failure}. Until that is mended, {path} runs as last applied.")
        session.open(creates=True, folder=root, clock=clock)
        return root
    folder = checked_folder(session, path)
    api = Client.over(session.open(creates=True, folder=folder.root, clock=clock), session.user)
    reply = apply_folder(session, api, folder)
    session.aside.say(f"Applied {path} to {api.target}: {applied_text(reply)}")
    return folder.root


def _broken_since_applied(session: Session, path: Path, root: Path) -> str:
    """The errors of modules that once worked, which must not stop the folder's other actions."""
    from rota.client.local import load_handlers
    from rota.wiring import modules

    load_handlers(session.settings)
    modules.find_fatal(modules.listed(session.settings))
    if not (root.is_dir() and (applied := modules.FolderHandlers(session.settings).of(root))):
        return ""
    folder = load(next(filter(is_settings, root.iterdir()), path), session.env)
    listed = [module for module in folder.handlers if module in applied]
    env = modules.environment(folder.env, session.settings)
    return "; ".join(registry.load(listed, env).values())


class FolderWatch:
    """Make it before the folder is first read, so that no change is missed."""

    def __init__(self, session: Session, path: Path, *, reloads: bool) -> None:
        # Under `--json`, stdout is for runs alone.
        self._session = copy(session)
        self._session.as_json = False
        self._path, self._reloads = path, reloads
        self._only = None if os.path.isdir(path) else path.parent.resolve() / path.name  # noqa: PTH112
        self._root = settings_for(self._only, session.env).root if self._only else path.resolve()
        self._seen = self._settled = self._stamps()

    @contextmanager
    def watching(self, local: "Local") -> Iterator[None]:
        stopped = Event()

        def watch() -> None:
            while not stopped.wait(max(LOOK_SECONDS, _REST_PER_LOOK * self._look_seconds)):
                self.look(local)

        Thread(target=watch, name="rota-watch", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def look(self, local: "Local") -> None:
        """A change counts once two looks agree, since a file may be half written."""
        before, self._seen = self._seen, self._stamps()
        if self._seen != before or self._seen == self._settled:
            return
        changed = sorted({file for file, _ in self._seen.items() ^ self._settled.items()})
        self._settled, session = self._seen, self._session
        names = ", ".join(str(file.relative_to(self._root)) for file in changed)
        news = f"{short(names, _NAMES_CHARACTERS)} changed"
        try:
            has_code = session.settings.handlers or local.folder_handlers.of(self._root)
            if not (has_code or any(map(is_yaml, changed))):
                return
            if self._reloads:
                # Imports can take seconds, and a run that starts meanwhile gets the old version.
                session.aside.line(f"{news}. Reloading...")
                session.aside.line(f"Reloaded: {self._reload(local, changed)}")
            else:
                session.err.line(f"warning: {news}. Restart to load that, or serve with --reload.")
        except Exception as error:
            # After an exit, the problems have been listed.
            cause = "" if isinstance(error, typer.Exit) else f" ({error})"
            session.err.line(f"warning: {news}, but is not loaded{cause}. The old version goes on.")

    def _reload(self, local: "Local", changed: list[Path]) -> str:
        """Nothing is replaced until all of the folder has passed its checks."""
        from rota.wiring import modules

        session, app = self._session, local.app
        session.local, api = local, Client.over(local, session.user)
        for file in changed:
            # Python takes this for current if the edit kept the size, and came within a second.
            with suppress(OSError):
                Path(cache_from_source(file)).unlink()
        with registry.importing_anew(self._modules(changed)), ExitStack() as unless_kept:
            folder = load(self._path, session.env)
            modules.make_importable(folder.root)
            env = modules.environment(folder.env, session.settings)
            own = dict.fromkeys(folder.handlers, env)
            modules.find_fatal(modules.listed(session.settings) | own)
            folder = checked_folder(session, self._path)
            if failures := registry.load([*session.settings.handlers, *folder.handlers]):
                raise Misconfigured("; ".join(failures.values()))
            apply_folder(session, api, folder, dry_run=True)
            local.folder_handlers.note(folder.root, folder.handlers, folder.env)
            unless_kept.callback((server := app.fork_server()).close)
            server.wait_for_imports()
            if self._stamps() != self._settled:
                raise Conflict("it changed again meanwhile")
            unless_kept.pop_all()
        app.processes.switch_to(server)
        return applied_text(apply_folder(session, api, folder))

    def _modules(self, changed: list[Path]) -> list[str]:
        """Those imported from the folder, with the packages that hold them."""
        files, loaded = {str(file) for file in (*self._seen, *changed)}, dict(sys.modules)
        tops = {
            name.partition(".")[0]
            for name, module in loaded.items()
            if getattr(module, "__dict__", {}).get("__file__") in files
        }
        return [name for name in loaded if name.partition(".")[0] in tops - {"rota", "__main__"}]

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        began, stamps = time.thread_time(), {}
        for file in files_under(self._root)[0]:
            is_read = is_yaml(file) and (self._only in (None, file) or is_settings(file))
            if is_read or file.suffix == ".py":
                with suppress(OSError):
                    stat = file.stat()
                    stamps[file] = stat.st_mtime_ns, stat.st_size
        self._look_seconds = time.thread_time() - began
        return stamps
