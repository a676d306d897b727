"""Real git, with a home of the test's own."""

import subprocess

import pytest


def git(*arguments):
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    return subprocess.check_output(["git", *who, *map(str, arguments)], text=True)


def unignored(folder="."):
    """What `git add` would take."""
    return set(
        git("-C", folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
    )


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)
    return home
