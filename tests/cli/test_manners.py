"""How every command treats its options, its terminal and a user's mistakes."""

import os
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rota.cli.terminal import plain
from tests.support.cli import action, create, items, root_command, rota
from tests.support.serve import ROTA
from tests.support.world import World

LONG_ID = "a-very-long-id-" * 8


def test_common_options_go_before_or_after_the_command(monkeypatch):
    create(action("a"), options=["--db", "x.db", "--user", "u"])
    monkeypatch.setenv("ROTA_USER", "another")
    monkeypatch.setenv("ROTA_URL", "not used")
    before = rota("--json", "--db", "x.db", "--user", "u", "list").json
    assert before == rota("--user", "v", "list", "--json", "--db", "x.db", "--user", "u").json
    assert len(before["items"]) == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("list", 0),
        ("stats", 0),
        ("tick", 0),
        ("failures", 0),
        ("schema", 0),
        ("validate .", 0),
        ("apply . --dry-run", 0),
        ("grants list", 0),
        ("users limits u", 0),
        ("health", 1),
        ("show a", 1),
        ("show ..", 1),
        ("show a/b", 1),
        ("show \udcff", 1),
        ("pause a --reason \udcff", 1),
        ("list --state nope", 1),
        ("list --url ftp://x", 1),
        ("list --url http://[", 1),
        ("drafts list", 1),
        ("export e", 1),
        ("import missing", 1),
        ("import .", 1),
        ("apply missing", 1),
        ("create -f missing", 1),
        ("create -f .", 1),
        ("create -f -", 1),
        ("tick --now soon", 1),
        ("trigger a --input [1]", 1),
        ("update a --schedule never", 1),
        ("next daily --timezone Mars", 1),
        ("update a", 2),
        ("backfill a --from 2027-01-01", 2),
        ("list --db a --url b", 2),
        ("list --url=", 2),
        ("tick --url b", 2),
    ],
)
def test_reading_and_mistakes_leave_no_file_and_no_traceback(line, status):
    ran = rota(*line.split(), "--json", status=status)
    assert "Traceback" not in ran.err
    assert ran.out == "" if status == 2 else isinstance(ran.json, dict)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[red]x[/] :smile:", "[red]x[/] :smile:"),
        ("a\x1b[2Jb\x9b\x07", r"a\x1b[2Jb\x9b\x07"),
        ("a\u202eb\u2066", r"a\u202eb\u2066"),
        ("one\r\ntwo\rthree", "one two three"),
        ("naïve 電池 👩\u200d🔬", "naïve 電池 👩\u200d🔬"),
    ],
)
def test_text_stays_text(text, shown):
    assert plain(text) == shown


def test_a_table_fits_80_columns_and_never_cuts_an_id(monkeypatch):
    create(action("morning-scout", {"cron": "0 9 * * 1-5", "timezone": "America/New_York"}))
    assert len(rota("list").out.splitlines()) == 2
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, rota("list").out.splitlines())) <= 80
    create(action(LONG_ID))
    assert LONG_ID in rota("list").out.split()


@pytest.mark.parametrize("length", [12, 25, 46, 78])
@pytest.mark.parametrize("command", ["list", "runs", "agenda", "stats", "failures"])
def test_long_ids_and_zones_fit_80_columns_with_no_column_slipping(command, length, monkeypatch):
    schedule = {"cron": "30 9 * * *", "timezone": "America/Argentina/Buenos_Aires"}
    ids = ["a" * length, "b"]
    for name in ids:
        world = World(database="rota.db")
        world.clock.time = datetime.now(UTC)
        world.create(name, schedule, config={"raise": "no"})
        world.call("POST", f"/actions/{name}/trigger")
        world.tick()
    monkeypatch.setenv("COLUMNS", "80")
    shown = rota(command, "--db", "rota.db").out
    assert max(map(len, shown.splitlines())) <= 80
    assert set(ids) <= set(shown.split())
    for word in ("failed", "scheduled", "0%"):
        assert len({line.find(word) for line in shown.splitlines()} - {-1}) <= 1


def test_an_ascii_locale_and_a_closed_pipe_are_no_error():
    create(action("a", title="Café 電池"), action("b"))
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert rb"Caf\xe9" in subprocess.check_output([*ROTA, "show", "a"], env=env)

    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run([*ROTA, "pause", "a", "b"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert len(items("list", "--state", "paused")) == 2


def test_help_loads_nothing_heavy():
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ran = subprocess.run([*ROTA, "--help"], env=env, capture_output=True, text=True, check=True)
    loaded = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"rich", "pydantic", "yaml", "urllib3", "botocore", "rota.storage"})


def test_help_puts_every_command_under_a_job_and_gives_each_one_line():
    shown = rota("--help").out
    assert re.search(r"Control them:\n  pause +Skip", shown)
    assert set(re.findall(r"(?m)^  ([a-z]+)  +[A-Z]", shown)) == set(root_command().commands)
    assert not re.search(r"(?m)^ {4}", shown.partition("Run Rota:")[2])
    assert "Did you mean 'agenda'" in rota("agneda", status=2).err
    assert "Usage: rota secrets put" in rota("secrets", "put", "-h").out


def test_every_option_has_help():
    commands = [root_command()]
    for each in commands:
        commands += getattr(each, "commands", {}).values()
        assert [one.name for one in each.params if not one.help] == [], each.name
    assert "[OPTIONS] [ID]...\n" in rota("update", "-h").out


def test_the_shell_completes_commands_and_common_options(monkeypatch):
    monkeypatch.setenv("_ROTA_COMPLETE", "complete_bash")
    for words, offered in (("rota hi", "history"), ("rota list --js", "--json")):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert rota().out.split() == [offered]
