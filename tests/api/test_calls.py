import pytest

from rota.core.ids import digest
from rota.operations import calls


def ids(items):
    return "".join(each["id"] for each in items)


def test_every_list_reads_the_same_a_page_at_a_time(world, furnish):
    furnish(world)
    world.tick("1h")
    lists = ["/actions", "/agents", "/grants", "/users", "/failures", "/actions/find/runs"]
    lists += ["/actions/find/changes", "/agents/scout/drafts", "/agents/scout/documents"]
    for path in lists:
        whole = world.call("GET", path)
        assert whole["items"], path
        assert whole["next"] is None
        assert world.items(path, limit=1) == whole["items"], path


def test_an_export_pages_past_the_longest_names(any_world):
    any_world.create("a" * 128, body={"userId": '"' * 200})
    assert any_world.items("/export", limit=1) == any_world.call("GET", "/export")["items"]


def test_filters(world, monkeypatch):
    monkeypatch.setattr(calls, "MAX_EXAMINED", 2)
    world.call("POST", "/agents", {"id": "s"})
    extras = [{"agentId": "s"}, {"project": "p"}, {"state": "paused"}, {"state": "disabled"}]
    for name, extra in zip("abcd", extras, strict=True):
        world.create(name, body=extra)
    filters = [{"agent": "s"}, {"project": "p"}, {"state": "paused"}, {"state": "disabled"}]
    assert [ids(world.items("/actions", **each)) for each in filters] == list("abcd")
    world.run_for("2m")
    world.call("POST", "/actions/a/trigger")
    counts = [len(world.items("/actions/a/runs", status=s)) for s in ("succeeded", "pending")]
    assert counts == [3, 1]


def test_a_page_of_large_items_stays_small(world, monkeypatch):
    monkeypatch.setattr(calls, "MAX_PAGE_BYTES", 5000)
    for name in "abc":
        world.create(name, config={"bulk": "x" * 6000})
    assert ids(world.call("GET", "/actions")["items"]) == "a"
    assert ids(world.items("/actions")) == "abc"


def test_a_cursor_serves_only_the_list_and_user_that_it_came_from(world):
    for name in "ab":
        world.create(name)
    cursor = world.call("GET", "/actions", limit=1)["next"]
    for path, query in [
        ("/grants", {"cursor": cursor}),
        ("/actions", {"cursor": cursor, "userId": "other"}),
        *(("/actions", {"cursor": bad}) for bad in ("Yg" + cursor[2:], cursor[:-1], "é", "._")),
    ]:
        assert world.refused("GET", path, **query)["code"] == "invalid_cursor"


@pytest.mark.parametrize("place", ["!", "~~", "é" * 450, "../user#default", '[1,2,"x"]'])
def test_a_cursor_forged_with_its_checksum_reaches_nothing_of_anothers(any_world, place):
    any_world.create()
    text = calls.urlsafe_b64encode(place.encode()).decode().rstrip("=")

    def forged(path):
        return {"userId": "eve", "cursor": f"{text}.{digest('eve', path, place, length=12)}"}

    assert any_world.items("/actions", **forged("/actions")) == []
    assert any_world.refused("GET", "/export", **forged("/export"))["code"] == "invalid_cursor"
