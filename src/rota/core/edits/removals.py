"""The actions that came from files and are not in a manifest: which stop, and which need a word.

A project says which actions are a folder's own. Without one there is only where they were applied
from, and that is proof only on the store's own machine: two CI jobs may well share a path.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from rota.core.edits.manifest import Manifest, source_of
from rota.core.entities.agent import Origin
from rota.core.entities.entry import Entry
from rota.core.errors import Conflict

_MOST_NAMED = 20


class Removals:
    def __init__(
        self,
        manifest: Manifest,
        wanted: Sequence[Entry],
        stored: Mapping[str, Entry],
        folder: str | None,
        exists: Callable[[PurePath], bool],
    ) -> None:
        """`wanted` are the manifest's actions. `exists` looks for a file on this machine."""
        self._manifest, self._exists = manifest, exists
        self._root = folder if manifest.is_from(folder) else None
        staying = [(stored[new.id].origin, new.origin) for new in wanted if new.id in stored]
        self._projects_left = {old.project for old, _ in staying}
        self._files_left = {old for old, _ in staying}
        self._places_left = {
            (old.project, _place(old)) for old, new in staying if old.file == new.file
        }
        self._files = {new.origin.file for new in wanted}
        created = [new for new in wanted if new.id not in stored]
        self._new_in = {new.origin.file for new in created}
        self._new_as = {new.fingerprint for new in created}
        ids = {new.id for new in wanted}
        self._absent = [
            old for old in stored.values() if old.enabled and old.origin.file and old.id not in ids
        ]

    def to_disable(self) -> list[Entry]:
        """Or `Conflict`, if that is in doubt and the manifest does not settle it."""
        prune = self._manifest.prune
        if prune is False:
            return []
        removed = [old for old in self._absent if self._is_removed(old) or self._may_be(old)]
        if not prune and (doubts := [old for old in removed if not self._is_removed(old)]):
            names = ", ".join(f"{old.id} ({old.origin.file})" for old in doubts[:_MOST_NAMED])
            names += f" and {len(doubts) - _MOST_NAMED:,} more" if doubts[_MOST_NAMED:] else ""
            raise Conflict(
                f"these actions are not in the files, and may have been renamed or removed: "
                f"{names}. Nothing was applied. Run `rota apply` with --prune to disable them, "
                "or with --no-prune to leave them running",
                code="removal_in_doubt",
            )
        return removed

    def _is_removed(self, old: Entry) -> bool:
        manifest, origin = self._manifest, old.origin
        if not manifest.whole_project:
            return False
        if origin.project is None:
            is_own = bool(self._root) and origin.source == manifest.source
            # A folder with nothing at all in it may be a volume that is not mounted.
            return is_own and bool(manifest.project or manifest.documents)
        if origin.project != manifest.project:
            return False
        if manifest.source in (None, _place(origin)) or origin.project in self._projects_left:
            return True
        # Another folder, with none of the project's actions, may have only its name in common.
        return _place(origin) is None and bool(manifest.documents)

    def _may_be(self, old: Entry) -> bool:
        manifest, origin = self._manifest, old.origin
        if manifest.source is None:
            return False
        in_project = manifest.project is not None and origin.project == manifest.project
        is_read = manifest.whole_project or origin.file == manifest.only_file
        if is_read and (in_project or _place(origin) == manifest.source):
            return True
        # Others that were applied with it are here: the folder has moved, or was copied.
        if is_read and (origin.project, _place(origin)) in self._places_left:
            return True
        if _place(origin) is None:
            return origin.project is None and origin.file in self._new_in
        return self._has_left_its_file(old)

    def _has_left_its_file(self, old: Entry) -> bool:
        """Its file is read from another root, or is gone and something here takes after it."""
        origin = old.origin
        if not (self._root and origin.folder and _place(origin) == source_of(origin.folder)):
            return False
        file = PurePath(origin.folder, origin.file or "")
        is_under = file.is_relative_to(self._root)
        if is_under and file.relative_to(self._root).as_posix() in self._files:
            return True
        has_heir = origin.file in self._new_in or old.fingerprint in self._new_as
        is_related = has_heir or origin in self._files_left
        return (is_related or (is_under and self._manifest.whole_project)) and not self._exists(
            file
        )


def takes_over(manifest: Manifest, origin: Origin) -> bool:
    """Whether the user has said that an action's project is this folder's, by its old name."""
    return bool(manifest.prune and manifest.source) and _place(origin) == manifest.source


def _place(origin: Origin) -> str | None:
    return origin.source or (source_of(origin.folder) if origin.folder else None)
