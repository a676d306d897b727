import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.handlers.discovery import feeds
from rota.handlers.discovery.feeds import MAX_ENTRIES, NotAFeed, read_feed

BASE = "https://news.test/blog/feed"
LINK = "<link>https://news.test/1</link>"
REAL_FEEDS = Path(__file__).parents[4] / "shared" / "feeds"


def rss(item):
    return f'<rss version="2.0"><channel><title>News</title><item>{item}</item></channel></rss>'


def atom(entry):
    return f'<feed xmlns="http://www.w3.org/2005/Atom"><entry>{entry}</entry></feed>'


def json_feed(*items):
    return json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": items})


def only(text):
    [entry] = read_feed(text.encode(), BASE).entries
    return entry


@pytest.mark.skipif(not REAL_FEEDS.is_dir(), reason="the real feeds are not part of the project")
def test_real_feeds_give_their_titles_and_links_once(scout):
    expected = json.loads((REAL_FEEDS / "expected.json").read_text())
    scout.run({"folder": str(REAL_FEEDS)}, sources=list(expected), max_drafts=100)
    assert scout.result["errors"] == []
    assert sorted((draft.title, draft.url) for draft in scout.drafts) == sorted(
        (entry["title"], entry["url"]) for entries in expected.values() for entry in entries
    )
    assert scout.run({"folder": str(REAL_FEEDS)}, sources=list(expected)) == []


@pytest.mark.parametrize(
    ("written", "title"),
    [
        ("R&D at AT&T & co", "R&D at AT&T & co"),
        ("Tom &amp;amp; Jerry&amp;#8217;s", "Tom & Jerry\u2019s"),
        ("Caf&eacute;&nbsp;open", "Café open"),
        ("a\x00b\x08c\x1b&#1;&#x110000;d\x0be", "abc\ufffdd e"),
        ("<![CDATA[<b>Big</b> R&D <i>news</i>]]>", "Big R&D news"),
        ("&lt;em&gt;Big&lt;/em&gt;&lt;br&gt;news", "Big news"),
        ("<b>Big</b> news", "Big news"),
        ("&lt;script&gt;alert(1)&lt;/script&gt;Hello", "Hello"),
        ("Vec&lt;T&gt; when a &lt; b", "Vec<T> when a < b"),
        ("Under < 5 kWh", "Under < 5 kWh"),
        ("\n  Two\n  lines\u202e ", "Two lines"),
    ],
)
def test_a_title_is_plain_text(written, title):
    assert only(rss(f"<title>{written}</title>{LINK}")).title == title


def test_an_untitled_entry_is_named_by_its_text_or_its_link():
    assert only(rss(f"<description>Just a note</description>{LINK}")).title == "Just a note"
    assert only(rss(LINK)).title == "https://news.test/1"


@pytest.mark.parametrize(
    ("feed", "url"),
    [
        (rss("<link>../a?x=1&copy=2&amp;y=3</link>"), "https://news.test/a?x=1&copy=2&y=3"),
        (rss("<link>\n //other.test/a b \n</link>"), "https://other.test/a%20b"),
        (rss("<link>https://ann:pw@other.test/a</link>"), "https://other.test/a"),
        (rss("<guid>https://news.test/g</guid>"), "https://news.test/g"),
        (rss(f"<guid>https://news.test/g</guid>{LINK}"), "https://news.test/1"),
        (rss('<guid>7</guid><enclosure url="/7.mp3"/>'), "https://news.test/7.mp3"),
        (atom('<link rel="edit" href="/e"/><link href="a"/>'), "https://news.test/blog/a"),
        (atom('<link xml:base="https://b.test/x/" href="a"/>'), "https://b.test/x/a"),
        (json_feed({"id": 1, "external_url": "/a"}), "https://news.test/a"),
    ],
)
def test_an_entry_keeps_its_own_link(feed, url):
    assert only(feed).url == url


def test_entries_without_a_web_link_are_counted_and_left_out():
    links = ["javascript:alert(1)", "http://[", "http://a:b", "", None, "https://news.test/1"]
    feed = read_feed(json_feed(*({"url": link} for link in links), 7).encode(), BASE)
    assert ([entry.url for entry in feed.entries], feed.skipped) == (["https://news.test/1"], 6)


def test_entries_past_the_limit_are_counted():
    feed = read_feed(json_feed(*[{"url": "/a"}] * (MAX_ENTRIES + 3)).encode(), BASE)
    assert (len(feed.entries), feed.skipped) == (MAX_ENTRIES, 3)


@pytest.mark.parametrize(
    ("title", "actual", "declared", "served"),
    [
        ("Café “€5”", "utf-8", "iso-8859-1", "windows-1252"),
        ("Café “€5”", "cp1252", "utf-8", "utf-8"),
        ("Café “€5”", "cp1252", "iso-8859-1", ""),
        ("Café “€5”", "cp1252", "nonsense", ""),
        ("Café “€5”", "utf-8-sig", "", ""),
        ("Café “€5”", "utf-16", "utf-8", ""),
        ("Новости", "cp1251", "windows-1251", "iso-8859-1"),
        ("蓄電池", "shift_jis", "", "Shift_JIS"),
    ],
)
def test_a_wrong_or_missing_charset_is_survived(title, actual, declared, served):
    head = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    body = (head + rss(f"<title>{title}</title>{LINK}")).encode(actual)
    assert read_feed(body, BASE, f"text/xml; charset={served}").entries[0].title == title


def test_one_stray_byte_spoils_nothing_else():
    body = rss(f"<title>Café#s</title>{LINK}").encode().replace(b"#", b"\x92")
    assert read_feed(body).entries[0].title == "Café\u2019s"


def test_a_preamble_is_passed_over_and_its_entities_are_not_expanded():
    head = '<b>Warning</b>\n<!DOCTYPE rss [\n<!ENTITY big "boom">\n]>'
    assert only(head + rss(f"<title>&big;</title>{LINK}")).title == "&big;"


@pytest.mark.parametrize(
    ("feed", "hour"),
    [
        (rss(f"{LINK}<pubDate>Mon, 04 Jan 2027 09:00:00 +0200</pubDate>"), 7),
        (atom('<link href="/a"/><updated>2027-01-04T09:00:00Z</updated>'), 9),
        (json_feed({"url": "/a", "date_published": "2027-01-04T09:00:00-01:00"}), 10),
        (json_feed({"url": "/a", "date_published": "0001-01-01T00:00:00+01:00"}), None),
        (rss(f"{LINK}<pubDate>soon</pubDate>"), None),
    ],
)
def test_dates(feed, hour):
    assert only(feed).published == (hour and datetime(2027, 1, 4, hour, tzinfo=UTC))


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("<!DOCTYPE html><html><title>Just a moment...</title></html>", "HTML page"),
        (f"<html><body><pre>{rss(LINK)}</pre></body></html>", "HTML page"),
        ("", "empty"),
        ("/etc/hostname", "not RSS"),
        ("<Error><Code>AccessDenied</Code></Error>", "not RSS"),
        ('<rss version="2.0"><channel><title>Ne', "cut short"),
        ('{"error": "slow down"}', "not a JSON Feed"),
        ("[" * 100_000, "JSON is broken"),
        (rss("<title>No link</title>"), "has an http"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_a_feed_is_an_error(body, problem):
    with pytest.raises(NotAFeed, match=problem):
        read_feed(body.encode(), BASE)


@pytest.mark.parametrize("body", ['<rss version="2.0"><channel/></rss>', json_feed()])
def test_an_empty_feed_is_not_an_error(body):
    assert read_feed(body.encode()).entries == []


PIECES = ["<", ">", "&", "&#", ";", "<![", "]]>", "<item>", "</title>", "<a href='", "\0", "9" * 30]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join))
def test_damage_never_costs_the_entry_before_it(damage):
    item = f"<title>Sound</title>{LINK}</item><item><title>{damage}</title><link>{damage}</link>"
    assert read_feed(rss(item).encode(), BASE).entries[0].title == "Sound"


def test_a_comment_before_the_root_is_not_the_root():
    assert only("<!-- not <html> -->" + rss(f"<title>A</title>{LINK}")).title == "A"


def test_a_colour_code_goes_whole():
    assert only(rss(f"<title>\x1b[31mA</title>{LINK}")).title == "A"


def test_a_gzip_file_is_read_up_to_the_size_limit():
    assert len(read_feed(gzip.compress(rss(LINK).encode())).entries) == 1
    with pytest.raises(NotAFeed, match="unzips to more"):
        read_feed(gzip.compress(b" " * (feeds.MAX_SOURCE_BYTES + 1)))
    with pytest.raises(NotAFeed, match="gzip data is broken"):
        read_feed(b"\x1f\x8b not really")


@pytest.mark.parametrize(
    "markup",
    ["<a>" * 600 + "</a>" * 600, "</a>" * 1001, "<a " + 'b=">" ' * 201 + "/>"],
    ids=["nested", "closing", "attributes"],
)
def test_markup_past_the_limit_never_reaches_the_parser(monkeypatch, markup):
    monkeypatch.setattr(feeds, "MAX_MARKUP", 1000)
    with pytest.raises(NotAFeed, match="too many tags"):
        read_feed(rss(LINK + markup).encode())
    feed = read_feed(rss(f"{LINK}</item><item>{LINK}{markup}").encode())
    assert (len(feed.entries), feed.skipped) == (1, 1)
    assert only(rss(f"{LINK}<description><![CDATA[{markup}]]></description>")).url


def test_a_flood_of_ampersands_is_refused():
    with pytest.raises(NotAFeed, match="ampersands"):
        read_feed(rss(LINK + "&" * (feeds.MAX_AMPERSANDS + 1)).encode())


def labelled(label, title):
    head = f'<?xml version="1.0" encoding="{label}"?>'.encode()
    return head + rss(f"<title>#</title>{LINK}").encode().replace(b"#", title)


@pytest.mark.parametrize(
    ("label", "title", "actual"),
    [
        ("Shift_JIS", "①蓄電池髙", "cp932"),
        ("x-sjis", "①蓄電池", "cp932"),
        ("Windows-31J", "①蓄電池", "cp932"),
        ("EUC-JP", "①蓄電池", "euc_jis_2004"),
        ("ISO-2022-JP", "蓄電池", "iso2022_jp"),
        ("GB2312", "朱镕基€", "gb18030"),
        ("x-gbk", "朱镕基", "gbk"),
        ("EUC-KR", "똠방각하", "cp949"),
        ("ks_c_5601-1987", "똠방각하", "cp949"),
        ("cp949", "똠방각하", "cp949"),
        ("Big5", "電池嘅", "big5hkscs"),
        ("ISO-8859-9", "“İş” €5", "cp1254"),
        ("TIS-620", "“ข่าว”", "cp874"),
        ("ISO-8859-8-I", "חדשות", "iso8859_8"),
        ("us-ascii", "Café “€5”", "cp1252"),
    ],
)
def test_a_label_means_what_it_means_in_a_browser(label, title, actual):
    assert read_feed(labelled(label, title.encode(actual))).entries[0].title == title
    unlabelled = rss(f"<title>{title}</title>{LINK}").encode(actual)
    assert read_feed(unlabelled, BASE, f'text/xml; charset="{label}"').entries[0].title == title


@pytest.mark.parametrize(
    ("label", "bad"),
    [("shift_jis", b"\x81"), ("euc-jp", b"\xff"), ("gbk", b"\xff"), ("big5", b"\x81")],
)
def test_one_bad_byte_spoils_one_character(label, bad):
    body = labelled(label, "電池".encode(label) + bad + " 日本".encode(label))
    assert read_feed(body).entries[0].title == "電池\ufffd 日本"


def test_of_two_labels_the_one_that_fits_is_believed():
    body = labelled("EUC-JP", "蓄電池".encode("cp932"))
    assert read_feed(body, BASE, "text/xml; charset=Shift_JIS").entries[0].title == "蓄電池"


@pytest.mark.parametrize(
    "feed",
    [
        atom('<id>https://news.test/1</id><link href=""/>'),
        atom('<link rel="alternate" href=" "/><id>https://news.test/1</id>'),
        atom('<link href="#"/><id>https://news.test/1</id>'),
        atom('<link href=""/><link rel="enclosure" href="/a.mp3"/><id>https://news.test/1</id>'),
        atom('<title>A</title><link href=""/><id>https://news.test/1</id>').replace(
            "<feed ", '<feed xml:base="https://news.test/blog/" '
        ),
        atom('<title>A</title><link href=""/><id>https://news.test/1</id>').replace(
            "<entry>", '<entry xml:base="https://other.test/blog/">'
        ),
        rss('<link></link><guid isPermaLink="false">https://news.test/1</guid>'),
        json_feed({"id": "https://news.test/1", "url": ""}),
    ],
)
def test_an_empty_link_yields_to_an_id_that_is_a_url(feed):
    assert only(feed).url == "https://news.test/1"
