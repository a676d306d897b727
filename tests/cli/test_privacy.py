"""A store and its copies are their owner's alone, and git passes over them."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from rota.adapters.sqlite import SqliteStore
from tests.support.cli import action, create, items, rota
from tests.support.git import git, home, unignored

__all__ = ["home"]


def fill(store):
    create(action("a"), options=("--db", store))
    rota("secrets", "put", "key", "--db", store, stdin=b"value")
    rota("token", "--db", store)


def modes(*files):
    return {Path(file).stat().st_mode & 0o777 for file in files}


@pytest.mark.parametrize("umask", [0, 0o022])
def test_every_file_is_its_owners_alone(umask):
    before = os.umask(umask)
    try:
        with closing(SqliteStore(store := ".rota/rota.db")):
            fill(store)
            rota("export", "all.jsonl")
            rota("backup", "copy.db")
            beside = [store + suffix for suffix in ("", "-wal", "-shm", "-secrets", "-token")]
            assert modes(*beside, "all.jsonl", "copy.db") == {0o600}
    finally:
        os.umask(before)


@pytest.mark.parametrize(("old", "new"), [(0o644, 0o600), (0o666, 0o600), (0o660, 0o660)])
def test_an_older_store_is_closed_to_others_unless_it_was_shared_with_a_group(old, new):
    with closing(SqliteStore("old.db")):
        for file in (files := ["old.db", "old.db-wal", "old.db-shm"]):
            Path(file).chmod(old)
        items("list", "--db", "old.db")
        assert modes(*files) == {new}


def test_a_file_that_is_no_store_is_left_as_it_was():
    Path("notes").write_text("These are notes, and long enough to be taken for a database.")
    Path("notes").chmod(0o644)
    rota("list", "--db", "notes", status=1)
    assert (modes("notes"), [file.name for file in Path().iterdir()]) == ({0o644}, ["notes"])


@pytest.mark.parametrize("store", [".rota/rota.db", "jobs", "data/#[a]* b "])
@pytest.mark.parametrize("where", ["checkout", "worktree"])
def test_git_takes_the_users_files_and_none_of_rotas(store, where, monkeypatch):
    git("init", "-q", "checkout")
    git("-C", "checkout", "commit", "-q", "--allow-empty", "-m", "Start")
    git("-C", "checkout", "worktree", "add", "-q", "../worktree")
    monkeypatch.chdir(where)
    own = {".gitignore", f"{store}-notes", "data/#a b ", "more/jobs", "more/copy.db"}
    for file in map(Path, own):
        file.parent.mkdir(exist_ok=True)
        file.write_text("*.log")
    with closing(SqliteStore(store)):
        fill(store)
        rota("export", "data/all.jsonl", "--db", store)
        rota("backup", "copy.db", "--db", store)
        assert unignored() == own
    assert Path(".gitignore").read_text() == "*.log"


def test_a_folder_that_becomes_a_checkout_keeps_its_rules_and_gains_rotas_once():
    Path(".gitignore").write_text("*.log")
    Path("run.log").touch()
    fill("jobs.db")
    git("init", "-q")
    assert unignored() == {".gitignore"}
    assert Path(".gitignore").read_text().count("/jobs.db\n") == 1
