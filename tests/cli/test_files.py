import json
from pathlib import Path

import pytest

from rota.cli.files import archive
from rota.core.errors import Unavailable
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
        YAML.encode(),
        YAML.encode("utf-16"),
    ],
    ids=range(11),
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


@pytest.mark.parametrize("cut", [1, 2, 40])
def test_a_list_that_was_cut_short_is_refused(cut):
    text = json.dumps([action("a"), action("b")], indent=1)[:-cut]
    assert "is not JSON" in rota("create", "-f", "-", stdin=text.encode(), status=1).err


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


def test_an_export_comes_back_whole_in_batches(monkeypatch):
    monkeypatch.setattr(archive, "BATCH_ITEMS", 2)
    create(*ROWS, action("b", userId="u"))
    count = rota("export", "e.jsonl", "--json").json["items"]
    assert rota("import", "e.jsonl", "--db", "b.db", "--json").json == {"added": count, "kept": 0}
    assert rota("import", "e.jsonl", "--db", "b.db", "--json").json == {"added": 0, "kept": count}
    for user in ("default", "u"):
        assert items("list", "--user", user, "--db", "b.db") == items("list", "--user", user)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: lines[:-1],
        lambda lines: [*lines[:-2], lines[-2][:30]],
        lambda lines: [lines[0], *lines[2:]],
        lambda lines: lines[1:],
        lambda lines: lines * 2,
        lambda lines: [*lines[:-2], lines[-2].replace('"format": ', '"format": 9'), lines[-1]],
    ],
    ids=["no count", "cut in a line", "line lost", "no header", "doubled", "newer item"],
)
def test_a_spoilt_export_writes_nothing(spoil, monkeypatch):
    monkeypatch.setattr(archive, "BATCH_ITEMS", 2)
    create(*ROWS)
    rota("export", file := Path("e.jsonl"))
    file.write_text("\n".join(spoil(file.read_text().splitlines())))
    assert "e.jsonl:" in rota("import", file, "--db", "b.db", status=1).err
    assert not Path("b.db").exists()


def test_a_failed_export_leaves_the_earlier_one():
    def failing():
        yield {"body": "x"}
        raise Unavailable("the store failed")

    (file := Path("e.jsonl")).write_text("earlier")
    with pytest.raises(Unavailable):
        archive.write(file, failing(), lambda done: None)
    assert {each.name: each.read_text() for each in Path().iterdir()} == {"e.jsonl": "earlier"}


def test_an_export_does_not_replace_the_database():
    create(action("a"))
    rota("export", ".rota/rota.db", status=1)
    assert len(items("list")) == 1
