"""Rota's reading of git's rules, against git's own."""

import random
from pathlib import Path

import pytest

from rota.cli.deploy.contents import GitIgnores
from tests.support.git import git, home, unignored

__all__ = ["home"]

FILES = [
    f"{folder}{name}"
    for folder in ("", "a/", "a/b/", "a/b/a/", "keys/")
    for name in ("prod.env", "PROD.ENV", "x.py", "é 1", "#c")
]
PATTERNS = [
    *("*", "*/", "*.env", "prod.env", "/prod.env", "a", "a/", "/a", "b/", "a/b", "a/*", "a/**"),
    *("**/b", "a/**/x.py", "**/a/*.env", "keys/*", "x.py/", "[[:upper:]]*", "[!p]*.*", "?.py  "),
    *("é*", "#c", r"\#c", "a/**/", "/*", "[", "**"),
]


@pytest.fixture(autouse=True)
def files():
    for file in map(Path, FILES):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def kept(folder="."):
    ignores = GitIgnores(Path(folder).resolve())
    inside = [name for name in FILES if Path(name).is_relative_to(folder)]
    return {name for name in inside if not ignores.source(Path(name).resolve())}


def test_any_mix_of_rules_ignores_what_git_does(home):
    git("init", "-q")
    git("config", "--global", "core.excludesFile", "~/ignored")
    places = [home / "ignored", ".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"]
    chance = random.Random(1)
    for _ in range(60):
        rules = {}
        for place in places:
            chosen = chance.sample(PATTERNS, chance.randrange(3))
            rules[place] = [chance.choice(["", "!"]) + pattern for pattern in chosen]
            text = chance.choice(["\n", "\r\n"]).join(rules[place])
            Path(place).write_text(text, chance.choice(["utf-8", "utf-8-sig"]))
        gits = unignored() & set(FILES)
        assert kept() == gits, rules
        assert kept("a") == {name for name in gits if name.startswith("a/")}, rules


def test_settings_for_this_checkout_alone_are_followed(home):
    git("init", "-q")
    git("config", "core.ignoreCase", "true")
    git("config", "--global", f"includeIf.gitdir:{Path.cwd()}/.path", "work")
    (home / "work").write_text("[core]\nexcludesfile = ~/ignored\n")
    (home / "ignored").write_text("*.env")
    assert kept() == unignored() == {name for name in FILES if "." not in name or "py" in name}


def test_a_checkout_inside_the_folder_has_its_own_excludes():
    git("init", "-q", "keys")
    Path("keys/.git/info/exclude").write_text("/prod.env")
    assert set(FILES) - kept() == {"keys/prod.env"}


def test_neither_git_nor_a_repository_is_needed(home, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.ENV")
    Path(".gitignore").write_text("/a/b\n*.env")
    Path("a/.gitignore").write_text("x.py")
    assert kept("a") == {"a/é 1", "a/#c"}
