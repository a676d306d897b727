import json
import re
import tracemalloc
from functools import partial
from pathlib import Path

import pytest

from rota.cli import creating
from rota.cli.inputs import InputFile, complaint
from tests.support.cli import action, create, items, rota

ROWS = [action("a", agentId="s", title="Café"), {"id": "s", "goal": "g"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in ROWS)
YAML = """\
kind: action
id: a
agent: s
title: Café
type: cleanup
schedule: 0 9 * * *
---
kind: agent
id: s
"""


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=2).encode(),
        ("[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]").encode(),
        json.dumps({"items": ROWS, "next": None}).encode(),
        json.dumps({"items": ROWS, "next": None}, indent=2).encode(),
        "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
        json.dumps({"errors": [], "items": ROWS, "next": None}).encode(),
        YAML.encode(),
        re.sub("kind: .|id:|cleanup", lambda word: word[0].upper(), YAML).encode(),
        re.sub(r'"\w+":', lambda key: key[0].upper(), LINES).encode(),
        YAML.encode("utf-16"),
    ],
    ids=range(14),
)
def test_every_form_of_file_gives_the_same_rows(data):
    assert "2 to create" in rota("create", "-f", "-", "--dry-run", stdin=data).out
    assert not Path(".rota").exists()
    rota("create", "-f", "-", stdin=data)
    assert [(each["agentId"], each["title"]) for each in items("list")] == [("s", "Café")]
    assert "2 unchanged" in rota("create", "-f", "-", stdin=data).out


@pytest.mark.parametrize("options", [["--dry-run"], []])
def test_each_bad_row_is_reported_with_its_line(options):
    rows = [action("a"), action("b", "61 * * * *"), action("c", agentId="x"), action("a", "daily")]
    Path("f.jsonl").write_text('{"id":\n\n7\n' + "\n".join(map(json.dumps, rows)))
    ran = rota("create", "-f", "f.jsonl", "--json", *options, status=1)
    assert [error["line"] for error in ran.json["errors"]] == [1, 3, 5, 6, 7]
    assert [each["id"] for each in ran.json["items"]] == ["a"]
    assert "f.jsonl:5: taskConfig.schedule: '61'" in ran.err


@pytest.mark.parametrize("depth", [100, 700, 900, 5000])
def test_deep_json_is_refused_and_holds_up_no_other_row(depth):
    deep = '{"id": "s", "goal": "g", "sources": ' + "[" * depth + "]" * depth + "}"
    ran = rota("create", "-f", "-", stdin=f"{deep}\n{json.dumps(action('a'))}".encode(), status=1)
    assert re.match("stdin:1: .*nest", ran.err)
    assert "Created action a" in ran.out
    assert "nest" in rota("agents", "update", "s", "--patch", deep, status=1).err


@pytest.mark.parametrize("cut", [1, 2, 40])
def test_a_list_that_was_cut_short_is_refused(cut):
    text = json.dumps([action("a"), action("b")], indent=1)[:-cut]
    assert "is not JSON" in rota("create", "-f", "-", stdin=text.encode(), status=1).err


@pytest.mark.parametrize(
    ("start", "each", "cause"),
    [
        ("[", "{},", "more than 100 rows"),
        ('{"items": [', "{},", "more than 100 rows"),
        ("", "{}\n", "more than 100 rows"),
        ("", "{]\n", "more than 100 rows"),
        ('[{"input": [', "{},", "f.json:1: is longer than the limit"),
        ('{"input": [', "{},", "f.json:1: is longer than the limit"),
        ('[\n{"title": "\U0001f600', "abc", "f.json:2: is longer than the limit"),
    ],
)
def test_a_file_past_a_limit_is_refused_without_being_decoded(monkeypatch, start, each, cause):
    monkeypatch.setattr(creating, "MAX_ROWS", 100)
    monkeypatch.setattr(creating, "_HEAD_CHARACTERS", 1000)
    monkeypatch.setattr(creating, "MAX_ROW_SIZE", 1000)
    Path("f.json").write_text(start + each * 1_000_000)
    monkeypatch.setattr(creating, "InputFile", partial(InputFile, max_bytes=4_000_000))
    tracemalloc.start()
    try:
        assert cause in rota("create", "-f", "f.json", status=1).err
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("indent", [None, 2])
def test_rows_and_faults_are_placed_the_same_however_little_is_held(monkeypatch, indent):
    monkeypatch.setattr(creating, "MAX_ROW_SIZE", 150)
    monkeypatch.setattr(creating, "_USUAL_ROW_BYTES", 1)
    values = [action("a" * n) for n in range(30)]
    (file := Path("f.json")).write_text(text := json.dumps(values, indent=indent))
    rows = creating.read_rows(file, {}).rows
    assert [row.value for row in rows] == values
    assert [row.line for row in rows] == [2 + 7 * n if indent else 1 for n in range(30)]
    file.write_text(spoilt := text[:-30] + "\t?" + text[-30:])
    with pytest.raises(json.JSONDecodeError) as whole:
        json.loads(spoilt)
    (row,) = creating.read_rows(file, {}).rows
    assert (row.line, row.error) == (whole.value.lineno, complaint(whole.value))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_fault_is_placed_by_characters_whatever_ends_the_lines(ending):
    Path("f.json").write_bytes(ending.join(["[", "{},", '{"電池": ?}', "]"]).encode())
    (row,) = creating.read_rows(Path("f.json"), {}).rows
    assert (row.line, row.error) == (3, "is not JSON: Expecting value at column 8")


def test_a_byte_that_is_not_text_is_placed():
    data = b"{}\n" * 500_000 + b'"caf\xe9"\n{}'
    assert "stdin:500001: is not UTF-8" in rota("create", "-f", "-", stdin=data, status=1).err


def test_validate_warns_of_an_agent_that_apply_may_find_in_the_store():
    Path("a.yaml").write_text(YAML.replace("agent: s\n", "agent: ss\n"))
    ran = rota("validate", ".")
    assert "warning: a.yaml:3: agent: these files define no agent 'ss'" in ran.err
    assert "with 1 warning" in ran.out
    create({"id": "ss", "goal": "g"})
    assert "warning" not in rota("apply", ".").err


def test_listed_agents_can_be_created_elsewhere():
    create(*ROWS)
    rota("create", "-f", "-", "--db", "b.db", stdin=rota("agents", "list", "--json").out.encode())
    assert [each["goal"] for each in items("agents", "list", "--db", "b.db")] == ["g"]


def test_apply_places_a_problem_that_only_the_store_can_see():
    Path("a.yaml").write_text("kind: action\nid: a\ntype: digest\nagent: nobody\nschedule: daily\n")
    ran = rota("apply", ".", "--json", status=1)
    assert "a.yaml:4: agent:" in ran.err
    assert "rota.db" in ran.err
    assert ran.json["error"]["problems"][0]["line"] == 4
