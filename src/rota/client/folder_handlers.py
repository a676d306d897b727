"""The handlers that applied folders list, noted beside the SQLite file.

So a command that is given no folder, such as `rota trigger --wait`, can still run their actions.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from rota.adapters import files
from rota.core.errors import Misconfigured


def make_importable(folder: Path) -> None:
    # Last, so that no file in it can stand in for an installed module.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


class FolderHandlers:
    def __init__(self, database: Path) -> None:
        self._file = Path(f"{database}-handlers")

    def note(self, folder: Path, modules: Sequence[str]) -> None:
        noted = self._noted()
        if noted.get(str(folder), []) != list(modules):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with files.replacing(self._file) as draft:
                draft.write_text(json.dumps(noted | {str(folder): list(modules)}))

    def of(self, folder: Path) -> list[str]:
        return self._noted().get(str(folder), [])

    def importable(self) -> list[str]:
        """The modules of the folders that are still there, none of them imported yet."""
        modules = []
        for folder, listed in self._noted().items():
            if listed and Path(folder).is_dir():
                make_importable(Path(folder))
                modules += listed
        return modules

    def _noted(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self._file.read_text())) if self._file.is_file() else {}
        except (ValueError, TypeError):
            raise Misconfigured(f"{self._file} is damaged; delete it, and apply again") from None
