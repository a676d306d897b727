"""What becomes of an action that is no longer in its files."""

import shutil
from pathlib import Path

import pytest

from rota.project.loading import load
from tests.support.cli import items, rota

PROJECT = {"rota.yaml": "project: p\n"}


def yaml(*names, schedule="0 9 * * *"):
    return "---\n".join(
        f"kind: action\nid: {name}\ntype: cleanup\nschedule: {schedule}\n" for name in names
    )


def write(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text)


def applied(folder, files):
    write(folder, files)
    rota("apply", folder)


def running(actions=None):
    return [each["id"] for each in actions or items("list") if each["state"] != "disabled"]


def is_refused(path, name, *options, command="apply"):
    before = items("list")
    error = rota(command, path, *options, "--json", status=1).json["error"]
    assert (error["code"], items("list")) == ("removal_in_doubt", before)
    return f": {name}. Nothing was applied" in error["message"]


@pytest.mark.parametrize("command", ["apply", "tick"])
@pytest.mark.parametrize(
    ("before", "after", "left"),
    [
        (PROJECT, PROJECT, []),
        ({}, {"a.yaml": yaml("new")}, ["new"]),
        ({}, {"b.yaml": yaml("new")}, ["new"]),
        ({}, {"b.yaml": yaml("old")}, ["old"]),
        ({}, PROJECT | {"a.yaml": yaml("new")}, ["new"]),
    ],
)
def test_a_folder_stops_what_has_left_it(command, before, after, left):
    applied("d", before | {"a.yaml": yaml("old")})
    write("d", after)
    rota(command, "d")
    assert running() == left


def test_a_dry_run_only_says_so():
    applied("d", {"a.yaml": yaml("old")})
    write("d", {"a.yaml": yaml("new")})
    assert "- disable action old" in rota("apply", "d", "--dry-run").out
    assert running() == ["old"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        (PROJECT, {}),
        (PROJECT, {"a.yaml": yaml("new")}),
        (PROJECT, {"rota.yaml": "project: q", "a.yaml": yaml("new")}),
    ],
)
def test_an_emptied_folder_or_a_changed_project_is_in_doubt(before, after):
    applied("d", before | {"a.yaml": yaml("old")})
    write("d", after)
    assert is_refused("d", "old (a.yaml)")
    assert is_refused("d", "old (a.yaml)", "--dry-run")
    assert is_refused("d", "old (a.yaml)", command="tick")


@pytest.mark.parametrize("others", [{}, {"b.yaml": yaml("other")}])
def test_another_folder_with_the_projects_name_does_not_wipe_it(others):
    applied("d", PROJECT | {"a.yaml": yaml("old")})
    write("wrong", PROJECT | others)
    assert is_refused("wrong", "old (a.yaml)")


@pytest.mark.parametrize(("word", "left"), [("--prune", ["new"]), ("--no-prune", ["new", "old"])])
def test_the_user_settles_a_doubt(word, left):
    applied("d", {"a.yaml": yaml("old")})
    write("d", {"a.yaml": yaml("new")})
    rota("apply", "d/a.yaml", word)
    assert running() == left


def test_a_project_is_followed_to_another_checkout():
    applied("d", PROJECT | {"a.yaml": yaml("kept", "old")})
    applied("e", PROJECT | {"a.yaml": yaml("kept", "new")})
    assert running() == ["kept", "new"]


@pytest.mark.parametrize("settings", [{}, PROJECT])
def test_one_file_answers_only_for_what_came_from_it(settings):
    applied("d", settings | {"a.yaml": yaml("old"), "b.yaml": yaml("b")})
    rota("apply", "d/a.yaml")
    Path("d/a.yaml").write_text(yaml("new"))
    assert is_refused("d/a.yaml", "old (a.yaml)")
    Path("d/a.yaml").rename("d/c.yaml")
    assert is_refused("d/c.yaml", "old (a.yaml)")
    rota("apply", "d")
    assert running() == ["b", "new"]


@pytest.mark.parametrize("kept", [[], ["kept"]])
def test_a_rename_in_a_moved_folder_is_in_doubt(kept):
    applied("d", {"a.yaml": yaml("old", *kept)})
    shutil.rmtree("d")
    write("moved", {"a.yaml": yaml("new", *kept)})
    assert is_refused("moved", "old (a.yaml)")


def test_a_subfolder_answers_only_for_its_own_files():
    applied("d", PROJECT | {"a.yaml": yaml("a"), "sub/b.yaml": yaml("old")})
    Path("d/sub/b.yaml").write_text(yaml("new"))
    assert is_refused("d/sub", "old (sub/b.yaml)")


def test_unrelated_folders_leave_each_other_alone():
    applied("one", {"a.yaml": yaml("a")})
    applied("two", {"a.yaml": yaml("b")})
    applied("one", {"a.yaml": yaml("c")})
    applied("empty", {})
    assert running() == ["b", "c"]


def sent(folder, files, **more):
    """The request of `rota apply --url`, to a server that has none of the files."""
    write(folder, files)
    return "POST", "/apply", load(Path(folder), {}).manifest.written() | more


@pytest.mark.parametrize(("prune", "left"), [(True, ["b", "new"]), (False, ["b", "new", "old"])])
@pytest.mark.parametrize("stored", [{}, {"source": None}], ids=["now", "by the last release"])
def test_a_server_asks_about_a_folder_with_no_project(world, stored, prune, left):
    world.call(*sent("one", {"a.yaml": yaml("old")}, **stored))
    world.call(*sent("two", {"b.yaml": yaml("b")}, **stored))
    status, refusal = world.request(*sent("one", {"a.yaml": yaml("new")}))
    assert (status, ": old (a.yaml). " in refusal["error"]["message"]) == (409, True)
    world.call(*sent("one", {"a.yaml": yaml("new")}, prune=prune))
    assert running(world.items("/actions")) == left


def test_a_server_tells_folders_apart_and_follows_a_project_without_a_write(world):
    for folder in ("one", "two"):
        world.call(*sent(folder, {"a.yaml": yaml(folder)}))
    world.call(*sent("job-1", PROJECT | {"a.yaml": yaml("p")}))
    assert world.call(*sent("job-2", PROJECT | {"a.yaml": yaml("p")}))["changes"] == []
    world.call(*sent("job-1", PROJECT))
    assert running(world.items("/actions")) == ["one", "two"]


def test_a_project_is_renamed_only_on_request_and_from_its_own_folder(world):
    world.call(*sent("d", PROJECT | {"a.yaml": yaml("a")}))
    renamed = {"rota.yaml": "project: q", "a.yaml": yaml("a")}
    assert "--prune" in world.refused(*sent("d", renamed))["message"]
    assert world.refused(*sent("e", renamed, prune=True))["code"] == "owned_by_another_project"
    world.call(*sent("d", renamed, prune=True))
    assert world.action()["project"] == "q"


def test_a_long_list_of_doubts_is_cut_short(world):
    world.call(*sent("d", {"a.yaml": yaml(*(f"a{n}" for n in range(23)))}))
    assert "and 3 more." in world.refused(*sent("d", {}))["message"]
