"""`rota serve DIR`, when the folder changes."""

import io
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rota import Client
from rota.cli.folders import FolderWatch
from rota.cli.session import Options, Session
from rota.sdk import registry
from tests.support.cli import rota
from tests.support.serve import serve

HANDLER = """
import rota
from lib import words

@rota.handler("say")
def say(ctx):
    if "gate" in ctx.input:
        open(ctx.input["gate"]).read()
    return words.WORD
"""
ACTION = "{kind: action, id: %s, type: say, schedule: manual}"


@pytest.fixture(autouse=True)
def folder():
    Path("d/lib").mkdir(parents=True)
    Path("d/rota.yaml").write_text("handlers: [saying]")
    Path("d/a.yaml").write_text(ACTION % "a")
    Path("d/saying.py").write_text(HANDLER)
    Path("d/lib/words.py").write_text("WORD = 'old'")


def test_new_code_and_yaml_are_loaded_while_a_run_under_way_ends_on_the_old():
    os.mkfifo(gate := Path("gate").absolute())
    env = {"PYTHONDONTWRITEBYTECODE": ""}
    with serve("rota.db", "d", "--reload", env=env) as server, Client(db="rota.db") as api:
        under_way = api.actions.trigger("a", input={"gate": str(gate)})
        with gate.open("w"):
            # Of the same size and in the same second, so that the compiled file looks current.
            before = Path("d/lib/words.py").stat().st_mtime_ns
            Path("d/lib/words.py").write_text("WORD = 'new'")
            os.utime("d/lib/words.py", ns=(before, before ^ 1))
            Path("d/b.yaml").write_text(ACTION % "b")
            server.wait_for("changed. Reloading...")
            server.wait_for("Reloaded: 1 created")
            assert api.runs.wait(api.actions.trigger("b"), 60).result == "new"
        ended = api.runs.wait(under_way, 60)
        assert (ended.result, ended.attempts) == ("old", 1)
        assert api.runs.wait(api.actions.trigger("a"), 60).result == "new"


@pytest.fixture
def told_after(monkeypatch):
    """Gives what is said of some edits, by a watch whose looks the test makes."""
    for name in ("_users_own", "_deferred", "_failures"):
        monkeypatch.setattr(registry, name, {})
    rota("apply", "d")
    options = Options(as_json=True, db=None, url=None, token=None, region=None, user=None)

    def told_after(edits, *, reloads):
        with closing(Session(options, {})) as session:
            session.err.stream = told = io.StringIO()
            watch = FolderWatch(session, Path("d"), reloads=reloads)
            local = session.open(creates=False)
            for name, text in edits.items():
                Path("d", name).write_text(text)
            watch.look(local)
            assert not told.getvalue(), "a file may be half written"
            for _ in range(3):
                watch.look(local)
            assert "processes" not in vars(local.app)
        return told.getvalue()

    yield told_after
    for name in ("saying", "lib", "lib.words"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"lib/words.py": "WORD = ("}, "(words.py, line 1)"),
        ({"lib/words.py": "\nWORD = ("}, "lib/words.py:2: cannot import 'saying': SyntaxError"),
        ({"lib/words.py": "import json\njson.loads('')"}, "lib/words.py:2: cannot import"),
        ({"rota.yaml": "\nhandlers: [sayings]"}, "rota.yaml:2: handlers: cannot import 'sayings'"),
        ({"saying.py": HANDLER.replace('"say"', '"shout"')}, "unknown handler type 'say'"),
        ({"a.yaml": "{kind: action"}, "a.yaml:"),
        ({"a.yaml": ACTION % "a, agent: nobody"}, "unknown agent 'nobody'"),
    ],
)
def test_a_broken_file_keeps_all_of_the_old_version(told_after, edits, cause):
    old = registry.find("say")
    told = told_after(edits | {"b.yaml": ACTION % "b"}, reloads=True)
    assert cause in told
    assert told.count("but is not loaded. The old version goes on.") == 1
    assert registry.find("say") is old
    assert registry.defined_in("saying") == ["say"]
    assert sys.modules["saying"].say is old.function
    assert [each["id"] for each in rota("list", "--json").json["items"]] == ["a"]


def test_without_the_flag_a_change_is_told_once(told_after):
    told = told_after({"a.yaml": "", "lib/words.py": "", "notes.txt": ""}, reloads=False)
    assert told.startswith("warning: a.yaml, lib/words.py changed.")
    assert told.count("--reload") == 1


def test_there_must_be_a_folder():
    assert "needs a DIR" in rota("serve", "--reload", status=2).err
