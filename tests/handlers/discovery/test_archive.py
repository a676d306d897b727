from datetime import UTC, datetime

import pytest

from rota.core.ids import digest
from rota.handlers.discovery import run
from rota.handlers.discovery.entries import page_of
from rota.handlers.discovery.sources import DiscoveryConfig
from rota.ports.web import WebError

FEED, OTHER = "https://news.test/feed", "https://other.test/feed"


def dated(title, date):
    return {"title": title, "link": f"https://news.test/{title}", "pubDate": date}


OLD = [dated(f"old{day}", f"2019-03-{day:02}") for day in range(1, 31)]


def test_an_old_archive_does_not_drip_in_after_the_first_run(scout):
    scout.publish(*OLD)
    assert (len(scout.run()), scout.result["waiting"]) == (10, 0)
    assert scout.run() == []
    assert scout.web.statuses == [200, 304]
    scout.publish(dated("new", "2027-01-06"), *OLD)
    assert [scout.run() for _ in range(5)] == [["new"], [], [], [], []]


@pytest.mark.parametrize("before", ["absent", "empty", "short"])
def test_nor_does_one_that_comes_to_an_action_later(scout, before):
    scout.publish("other", at=OTHER)
    scout.publish(*["recent"] * (before == "short"))
    scout.run(sources=[OTHER] if before == "absent" else [OTHER, FEED])
    scout.publish(*OLD)
    assert [len(scout.run(sources=[OTHER, FEED])) for _ in range(2)] == [10, 0]


def test_an_entry_that_appears_later_is_found_whatever_its_date(scout):
    scout.publish(*OLD)
    scout.run()
    scout.publish(*OLD, dated("backdated", "2018-01-01"))
    assert scout.run() == ["backdated"]


def test_recent_entries_still_wait_their_turn(scout):
    scout.publish(*OLD, *(dated(f"new{day}", f"2026-12-{day}") for day in range(15, 30)))
    first, later = scout.run(), scout.run() + scout.run()
    assert sorted(later) == sorted({f"new{day}" for day in range(15, 30)} - set(first))


def test_a_max_age_says_for_itself_what_is_old(scout):
    scout.publish(*OLD)
    assert [len(scout.run(max_age="3650d")) for _ in range(4)] == [10, 10, 10, 0]


def test_a_new_filter_gets_one_more_look(scout):
    scout.publish(*OLD)
    assert scout.run(include="nothing") == []
    assert [len(scout.run()) for _ in range(2)] == [10, 0]


@pytest.mark.parametrize("job", [{"dry_run": True}, {"cancelled": True}])
def test_a_preview_or_a_cancelled_run_is_not_the_first(scout, job):
    scout.publish(*OLD)
    scout.run(job)
    assert len(scout.run()) == 10


def test_an_archive_outlasts_an_outage_of_its_source(scout):
    scout.agent["sources"] = [FEED, OTHER]
    scout.publish(at=OTHER)
    scout.publish(*OLD)
    scout.run()
    scout.web.pages[FEED] = WebError("down", transient=False)
    scout.run()
    scout.publish(*OLD)
    assert scout.run() == []


def test_one_too_large_to_list_is_whatever_is_old(scout, monkeypatch):
    monkeypatch.setattr(run, "MAX_ARCHIVED", 5)
    scout.publish(*OLD)
    scout.run()
    scout.publish("new", *OLD)
    assert scout.run() == ["new"]


def test_what_format_2_kept_in_notes_still_counts(scout):
    scout.publish(*OLD)
    config = DiscoveryConfig(min_score=0).model_dump_json(exclude={"sources", "max_drafts"})
    names = (
        digest(digest("link", page_of(each["link"])), midnight(each), length=7) for each in OLD
    )
    note = {
        "basis": digest(config, scout.agent["goal"], ""),
        "values": {digest(FEED, length=12): " ".join(names)},
    }
    scout.workspace.save_note("discovery archives action", note)
    assert [scout.run(), scout.run()] == [[], []]
    assert scout.host.memory.current("action")["archives"]["values"].keys() == note["values"].keys()


def midnight(item):
    return datetime.fromisoformat(item["pubDate"]).replace(tzinfo=UTC)
