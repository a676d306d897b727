"""Following a folder while `rota serve` runs: loading it again, or saying that it has changed."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from importlib.util import cache_from_source
from pathlib import Path
from threading import Event, Thread

import typer

from rota.cli.applying import apply_folder, checked_folder
from rota.cli.session import Session
from rota.cli.show import applied_text, short
from rota.client.client import Client
from rota.client.local import Local
from rota.core.errors import Conflict, Misconfigured
from rota.project.loading import files_under, is_settings, is_yaml, settings_for
from rota.sdk import registry

LOOK_SECONDS = 0.3
# A large folder is looked at less often, so that this takes a twentieth of the time at most.
_REST_PER_LOOK = 20
_NAMES_CHARACTERS = 200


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
    def watching(self, local: Local) -> Iterator[None]:
        stopped = Event()

        def watch() -> None:
            while not stopped.wait(max(LOOK_SECONDS, _REST_PER_LOOK * self._look_seconds)):
                self.look(local)

        Thread(target=watch, name="rota-watch", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def look(self, local: Local) -> None:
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
            if self._reloads and (has_code or any(map(is_yaml, changed))):
                # Imports can take seconds, and a run that starts meanwhile gets the old version.
                session.aside.line(f"{news}. Reloading...")
                session.aside.line(f"Reloaded: {self._reload(local, changed)}")
            elif has_code or any(map(is_yaml, changed)):
                session.err.line(f"warning: {news}. Restart to load that, or serve with --reload.")
        except Exception as error:
            # After an exit, the problems have been listed.
            cause = "" if isinstance(error, typer.Exit) else f" ({error})"
            session.err.line(f"warning: {news}, but is not loaded{cause}. The old version goes on.")

    def _reload(self, local: Local, changed: list[Path]) -> str:
        """Nothing is replaced until all of the folder has passed its checks."""
        session, app = self._session, local.app
        session.local, api = local, Client.over(local, session.user)
        for file in changed:
            # Python takes this for current if the edit kept the size, and came within a second.
            with suppress(OSError):
                Path(cache_from_source(file)).unlink()
        with registry.importing_anew(self._modules(changed)), ExitStack() as unless_kept:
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
