"""What git ignores, read from its files, so that neither git nor a repository is needed."""

import os
from codecs import BOM_UTF8
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from dulwich.config import ConfigFile, StackedConfig, match_glob_pattern
from dulwich.ignore import (
    IgnoreFilter,
    Pattern,
    default_user_ignore_filter_path,
    read_ignore_patterns,
)

from rota.adapters.private_files import checkout_of, git_folder


class _Rule(NamedTuple):
    # The folder that the pattern starts from.
    base: Path
    pattern: Pattern
    source: Path


class GitIgnores:
    """For the real paths under one folder. Each file of rules is read once."""

    def __init__(self, root: Path) -> None:
        self._top = checkout_of(root) or Path(root.anchor)
        self._config = cache(_config)
        self._rules = cache(self._rules_in)
        self.source = cache(self._source)

    def _source(self, path: Path) -> Path | None:
        """The file whose rule makes git ignore a path, if it does."""
        if path == self._top:
            return None
        # Nothing brings back what is in an ignored folder.
        if source := self.source(path.parent):
            return source
        is_folder = path.is_dir()
        for base, pattern, source in reversed(self._rules(path.parent)):
            if pattern.matches(os.fsencode(path.relative_to(base)), is_folder):
                return source if pattern.is_exclude else None
        return None

    def _rules_in(self, folder: Path) -> list[_Rule]:
        """The rules for a folder's entries, of which the last that matches decides."""
        checkout = checkout_of(folder)
        config = self._config(checkout)
        rules = [] if folder == self._top else self._rules(folder.parent)
        files = [folder / ".gitignore"]
        if folder == checkout:
            files.insert(0, git_folder(folder) / "info/exclude")
        if folder in (checkout, self._top):
            files.insert(0, folder / Path(default_user_ignore_filter_path(config)).expanduser())
        ignores_case = config.get_boolean(b"core", b"ignorecase", False)
        return rules + [
            _Rule(folder, pattern, file)
            for file in filter(Path.is_file, files)
            for pattern in _patterns(file, ignores_case)
        ]


def _patterns(file: Path, ignores_case: bool) -> list[Pattern]:
    lines = read_ignore_patterns(BytesIO(file.read_bytes().removeprefix(BOM_UTF8)))
    return IgnoreFilter(lines, ignores_case, str(file)).patterns


def _config(checkout: Path | None) -> StackedConfig:
    users = StackedConfig.default_backends()
    if checkout is None:
        return StackedConfig(users)
    folder = git_folder(checkout)

    def is_here(pattern: str) -> bool:
        glob = str(Path("**") / Path(pattern).expanduser()) + "/**" * pattern.endswith("/")
        return match_glob_pattern(str(folder), glob)

    # Read again, for the `includeIf` sections that give some checkouts settings of their own.
    files = [folder / "config", *(Path(os.fsdecode(each.path or "")) for each in users)]
    conditions = {"gitdir:": is_here, "gitdir/i:": is_here}
    return StackedConfig(
        [ConfigFile.from_path(f, condition_matchers=conditions) for f in files if f.is_file()]
    )
