import json

import pytest

from rota.adapters.files import FolderFiles
from rota.durable.endings import Fail
from rota.handlers.discovery import sources

SITE = "https://news.test/"


def page(*feeds):
    link = '<link rel="alternate" type="application/rss+xml" href="{}" title="{}">'
    return f"<html><head>{''.join(link.format(*each) for each in feeds)}</head></html>"


def opml(*urls):
    outlines = "".join(f'<outline type="rss" text="A & B" xmlUrl="{url}"/>' for url in urls)
    folder = f'<outline text="News">{outlines}</outline>'
    return f'<?xml version="1.0"?><opml version="2.0"><head/><body>{folder}</body></opml>'


@pytest.mark.parametrize(
    "first",
    [
        ("comments/feed/", ""),
        ("?feed=comments-rss2", ""),
        ("wp-commentsrss2.php", ""),
        ("talk", "News » Comments Feed"),
        ("talk", "News » Kommentar-Feed"),
        ("talk", "Flux des commentaires"),
    ],
)
def test_a_feed_of_comments_is_passed_over_even_when_the_other_fails(scout, first):
    scout.web.pages[SITE] = page(first, ("feed", "News"))
    scout.publish("Comment", at=SITE + first[0])
    with pytest.raises(Fail, match="the feed that this page names failed: HTTP 404"):
        scout.run(sources=SITE)
    scout.publish("Post")
    assert scout.run(sources=SITE) == ["Post"]


@pytest.mark.parametrize("first", [None, "<html>Gone</html>", "<rss version='2.0'></rss>"])
def test_a_feed_that_is_missing_broken_or_empty_yields_to_the_next(scout, first):
    scout.web.pages |= {SITE: page(("first", ""), ("feed", "")), f"{SITE}first": first}
    for title in "AB":
        scout.publish(title)
        assert scout.run(sources=SITE) == [title]


def test_a_site_may_have_comments_in_its_name(scout):
    feeds = ("talk", "Comments on Law » Comments Feed"), ("feed", "Comments on Law » Feed")
    scout.web.pages[SITE] = page(*feeds)
    scout.publish("Post")
    assert scout.run(sources=SITE) == ["Post"]


def test_the_feeds_of_a_list_are_read_and_one_that_fails_stops_no_other(scout):
    one, two, gone = "https://one.test/?a=1&b=2", "http://two.test/", "https://gone.test/"
    scout.web.pages[SITE] = opml(one, gone, "feed://two.test/", "/feed", one)
    scout.publish("A", at=one)
    scout.publish("B", at=two)
    scout.publish("C")
    assert scout.run(sources=SITE) == ["A", "B", "C"]
    assert scout.drafts[1].source == two
    assert scout.result["errors"] == [f"{gone}: HTTP 404"]
    row = {"source": SITE, "status": "ok", "entries": 3, "new": 3, "feeds": 4}
    assert scout.result["sources"] == [row]
    assert scout.run(sources=[SITE, two]) == []
    assert scout.result["sources"][0]["status"] == "not_modified"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_may_be_a_file_but_may_name_no_file(scout, tmp_path, encoding):
    scout.publish("From a file")
    (tmp_path / "local.xml").write_text(scout.web.pages[f"{SITE}feed"])
    listed = opml("local.xml", f"file://{tmp_path}/local.xml", f"{SITE}feed")
    (tmp_path / "feeds.opml").write_text(listed, encoding)
    scout.publish("From the web")
    scout.host.files = FolderFiles()
    assert scout.run({"folder": str(tmp_path)}, sources="feeds.opml") == ["From the web"]


def test_a_list_within_a_list_and_an_empty_one_are_errors(scout):
    scout.web.pages |= {SITE: opml("/inner"), f"{SITE}inner": opml(SITE), f"{SITE}none": opml()}
    with pytest.raises(Fail, match="a subscription list within another is not read"):
        scout.run(sources=SITE)
    with pytest.raises(Fail, match="has no feed with an http"):
        scout.run(sources=f"{SITE}none")


def test_feeds_past_the_limit_are_reported(scout, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LISTED_FEEDS", 2)
    scout.web.pages[SITE] = opml("/A", "/B", "/C")
    for title in "ABC":
        scout.publish(title, at=SITE + title)
    assert scout.run(sources=SITE) == ["A", "B"]
    assert scout.result["errors"] == [f"{SITE}: lists may hold 2 feeds; the rest were not read"]


def test_the_feeds_of_a_secret_list_are_secret(scout):
    scout.host.secrets["list"] = SITE
    scout.web.pages[SITE] = opml("https://one.test/hunter2", "https://gone.test/hunter2")
    scout.publish("A", at="https://one.test/hunter2")
    assert scout.run(sources=[{"secret": "list"}]) == ["A"]
    assert scout.result["errors"] == ["secret list, feed 2: HTTP 404"]
    assert "hunter2" not in json.dumps([scout.result, scout.drafts[0].written()])
