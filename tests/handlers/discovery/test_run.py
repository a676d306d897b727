import gzip
import json
import subprocess
import sys
from threading import Barrier

import pytest

from rota.adapters.web import HttpWeb
from rota.core.errors import Invalid, Unavailable
from rota.durable.endings import Fail, TryAgain
from rota.handlers.discovery import DiscoveryConfig
from rota.ports.web import WebError
from rota.storage.workspace import StoredWorkspace
from tests.support.web import loopback

FEED = "https://news.test/feed"


def test_the_best_entries_become_drafts(scout):
    scout.publish("Football", "A battery", "Home batteries", "Batteries at home, again")
    titles = scout.run(max_drafts=2, min_score=3, draftType="grant")
    assert titles == ["Home batteries", "Batteries at home, again"]
    best = scout.drafts[0]
    assert (best.type, best.agent_id, best.source) == ("grant", "scout", FEED)
    assert best.why == "Matches the goal: home, batteries."
    assert list(scout.workspace.drafts()) == scout.drafts
    assert scout.result == {
        "draftIds": [draft.id for draft in scout.drafts],
        "errors": [],
        "new": 4,
        "waiting": 1,
        "sources": [{"source": FEED, "status": "ok", "entries": 4, "new": 4}],
        "model": {"used": False, "note": "no model is set"},
    }


def test_a_link_whose_host_looks_like_a_sessions_id_stops_no_run(scout):
    scout.publish({"title": "Odd", "link": "http://(S(a))/x:y"}, "Plain")
    assert sorted(scout.run()) == ["Odd", "Plain"]


@pytest.mark.parametrize(
    "config",
    [{"maxDrafts": 101}, {"minScore": 11}, {"maxAge": "0s"}, {"include": "?"}, {"draftType": ""}],
)
def test_a_bad_config_names_its_key(config):
    with pytest.raises(Invalid) as raised:
        DiscoveryConfig.read(config)
    assert raised.value.field.startswith(*config)


def test_checking_a_config_imports_nothing_heavy():
    code = """if True:
        import sys
        from rota.sdk.registry import find
        find("discovery").check_config({"sources": "feed.xml", "include": "batteries"})
        heavy = {"dateparser", "feedparser", "numpy", "safetensors", "Stemmer", "tokenizers"}
        assert not heavy & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        ({}, {"Old cars", "Scared of cafés", "蓄電池"}),
        ({"max_age": "30d"}, {"Scared of cafés", "蓄電池"}),
        ({"exclude": "CAR"}, {"Scared of cafés", "蓄電池"}),
        ({"include": ["cafe", "電池"]}, {"Scared of cafés", "蓄電池"}),
        ({"include": ["old car", "cafe"], "exclude": ["scared"]}, {"Old cars"}),
        ({"exclude": ["news.test"]}, {"Old cars"}),
    ],
)
def test_filters(scout, config, kept):
    old = {"title": "Old cars", "link": "https://a.test/", "pubDate": "01 Jan 2001 00:00 GMT"}
    scout.publish(old, "Scared of cafés", "蓄電池")
    assert set(scout.run(**config)) == kept


def test_one_failing_source_is_reported_and_all_failing_fails_the_run(scout):
    scout.publish("A")
    scout.web.pages["https://down.test/"] = WebError("timed out", transient=True)
    broken = ["https://down.test/", "https://gone.test/", "feed.xml", {"secret": "unset"}]
    scout.agent["sources"] = [*broken, FEED]
    assert scout.run() == ["A"]
    assert [each["status"] for each in scout.result["sources"]] == ["failed"] * 4 + ["ok"]
    assert scout.result["errors"][:2] == [f"{broken[0]}: timed out", f"{broken[1]}: HTTP 404"]
    scout.agent["sources"] = broken
    with pytest.raises(TryAgain, match=r"every source failed.*HTTP 404.*only on SQLite.*not set"):
        scout.run()
    scout.agent["sources"] = broken[1:]
    with pytest.raises(Fail, match="every source failed"):
        scout.run()
    scout.agent["sources"] = []
    with pytest.raises(Fail, match="no sources"):
        scout.run()


def test_sources_are_fetched_side_by_side(scout, monkeypatch):
    sources = [f"https://{number}.test/" for number in range(4)]
    for number, source in enumerate(sources):
        scout.publish(str(number), at=source)
    all_started, send = Barrier(4, timeout=10), scout.web.send
    monkeypatch.setattr(scout.web, "send", lambda request: (all_started.wait(), send(request))[1])
    assert scout.run(sources=sources) == ["0", "1", "2", "3"]


def test_fetching_stops_when_half_the_time_is_gone(scout, monkeypatch):
    scout.web.pages[FEED] = '<html><link type="application/rss+xml" href="/rss">'
    send = scout.web.send
    monkeypatch.setattr(scout.web, "send", lambda r: scout.host.clock.sleep(150) or send(r))
    with pytest.raises(Fail, match="no time left"):
        scout.run()


def test_a_page_a_redirect_gzip_and_304_over_real_http(scout):
    def respond(request):
        if request.path == "/":
            return 200, {}, '<html><link rel="alternate" type="application/rss+xml" href="old">'
        if request.path == "/old":
            return 301, {"Location": "/blog/feed"}, b""
        if request.headers["If-Modified-Since"] == "then":
            return 304, {}, b""
        headers = {"Content-Encoding": "gzip", "Last-Modified": "then"}
        return 200, headers, gzip.compress(scout.web.pages[FEED].encode())

    scout.publish({"title": "A", "link": "a"})
    scout.host.web = HttpWeb()
    with loopback(respond) as server:
        scout.run(sources=server.url)
        assert [draft.url for draft in scout.drafts] == [f"{server.url}/blog/a"]
        assert scout.run(sources=server.url) == []
    assert scout.result["sources"] == [{"source": server.url, "status": "not_modified"}]


def test_a_backlog_drains_before_any_304(scout):
    scout.publish(*map(str, range(500)))
    found = [scout.run(max_drafts=100) for _ in range(6)]
    assert [len(titles) for titles in found] == [100] * 5 + [0]
    assert len({title for titles in found for title in titles}) == 500
    assert scout.web.statuses == [200] * 5 + [304]


@pytest.mark.parametrize("change", ["config", "goal", "action", "review"])
def test_a_304_hides_nothing_that_a_change_lets_in(scout, change):
    scout.publish("Battery of sodium", "Sodium")
    assert scout.run(min_score=3) == ["Battery of sodium"]
    assert scout.run(min_score=3) == []
    assert scout.web.statuses == [200, 304]
    if change == "goal":
        scout.agent["goal"] = "sodium"
    if change == "review":
        scout.review({"Battery of sodium": 10})
    job = {"action_id": "other"} if change == "action" else {}
    assert scout.run(job, min_score=0 if change in {"config", "action"} else 3) == ["Sodium"]


def test_a_retry_completes_what_a_crashed_attempt_began(scout, monkeypatch):
    add = StoredWorkspace.add_draft

    def crash_after_b(workspace, draft, marks):
        add(workspace, draft, marks)
        if draft.title == "B":
            raise Unavailable("the reply was lost")
        return True

    scout.publish(*"ABCD")
    run = {"run_id": "run-1", "started_at": scout.host.clock.now()}
    with monkeypatch.context() as patch, pytest.raises(Unavailable):  # noqa: PT012
        patch.setattr(StoredWorkspace, "add_draft", crash_after_b)
        scout.run(run, max_drafts=3)
    assert scout.run({**run, "attempt": 2}, max_drafts=3) == ["A", "B", "C"]
    assert scout.run({**run, "attempt": 3}, max_drafts=3) == ["A", "B", "C"]
    assert scout.run() == ["D"]


def test_a_run_that_loses_a_race_takes_the_next_entries(scout, monkeypatch):
    add = StoredWorkspace.add_draft

    def rival_goes_first(workspace, draft, marks):
        monkeypatch.undo()
        assert scout.run({"action_id": "rival"}, max_drafts=2) == ["A", "B"]
        return add(workspace, draft, marks)

    scout.publish(*"ABCDE")
    monkeypatch.setattr(StoredWorkspace, "add_draft", rival_goes_first)
    assert scout.run(max_drafts=2) == ["C", "D"]


@pytest.mark.parametrize(("job", "previewed"), [({"dry_run": True}, 2), ({"cancelled": True}, 0)])
def test_a_preview_or_a_cancelled_run_uses_nothing_up(scout, job, previewed):
    scout.publish("A", "B")
    assert scout.run(job) == []
    assert len(scout.result.get("wouldSave", ())) == previewed
    assert scout.run() == ["A", "B"]


@pytest.mark.parametrize("owner", ["action", "agent"])
@pytest.mark.parametrize(
    ("url", "is_secret"),
    [
        ("https://news.test/hunter2hunter2hunter2/feed", True),
        ("https://ann:hunter2hunter2hunter2@news.test/feed", False),
        ("https://news.test/feed?api_key=hunter2hunter2hunter2", False),
    ],
)
def test_no_credential_is_stored(scout, monkeypatch, owner, url, is_secret):
    notes = []
    monkeypatch.setattr(StoredWorkspace, "save_note", lambda _, *note, until: notes.append(note))
    scout.host.secrets = {"good": url, "bad": f"{url}&x"}
    sources = [{"secret": "good"}, {"secret": "bad"}] if is_secret else [url, f"{url}&x"]
    scout.publish(
        {"title": "A", "link": "#a", "description": f"Your feed is {url}"},
        {"title": "B", "link": "/b?id=1&t=hunter2hunter2hunter2"},
        at=url,
    )
    scout.agent["sources"] = sources
    scout.run(**{"sources": sources} if owner == "action" else {})
    assert "https://news.test/b?id=1" in [draft.url for draft in scout.drafts]
    notes += scout.host.memory.current("action")["trusted conditions"]["values"].items()
    assert (len(scout.drafts), len(scout.result["errors"]), len(notes)) == (2, 1, 1)
    notes.append(scout.host.memory.current("action"))
    assert "hunter2" not in json.dumps([scout.result, notes, [d.written() for d in scout.drafts]])
