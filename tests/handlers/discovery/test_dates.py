from datetime import UTC, datetime

import pytest

from rota.handlers.discovery import feeds
from rota.handlers.discovery.feeds import Dates, read_feed


def published(text, language=""):
    item = f"<item><link>https://news.test/1</link><pubDate>{text}</pubDate></item>"
    feed = f"<rss version='2.0'><channel><language>{language}</language>{item}</channel></rss>"
    return read_feed(feed.encode()).entries[0].published


@pytest.mark.parametrize(
    "text",
    [
        "Tue, 15 Dec 2020 03:15 PM",
        "Tue, 15 Dec 2020 10:15:00 AM -0500",
        "Tue, 15 Dec 2020 10:15 am EST",
        "Tue, 15 Dec 2020 16:15:00 CET",
        "Tue, 15 Dec 2020 20:45:00 +05:30",
        "Tue, 15 Dec 2020 23:15:00 GMT+8",
        "Tue, 15 Dec 20 15:15:00 GMT",
        "Tues, 15 Dec 2020 15:15:00 GMT",
        "Tuesday, December 15, 2020 - 15:15",
        "December 15th, 2020 at 3:15pm",
        "Tue Dec 15 2020 16:15:00 GMT+0100 (Central European Standard Time)",
        "Tue Dec 15 15:15:00 UTC 2020",
        "12/15/2020 3:15:00 PM",
        "15/12/2020 15:15",
        "2020/12/15 15:15",
        "2020-12-15 16:15:00 +0100",
        "1608045300",
        "Di, 15 Dez 2020 16:15:00 +0100",
        "15. Dezember 2020 um 15:15 Uhr",
        "mar., 15 déc. 2020 16:15:00 +0100",
        "mar, 15 dic 2020 16:15:00 +0100",
        "15 de diciembre de 2020 15:15",
        "Ter, 15 Dez 2020 12:15:00 -0300",
        "Вт, 15 дек 2020 18:15:00 +0300",
        "15 grudnia 2020, 15:15",
        "2020年12月15日 15:15",
        "2020년 12월 15일 오후 3:15",
    ],
)
def test_a_date_is_read_as_its_publisher_wrote_it(text):
    assert published(text) == datetime(2020, 12, 15, 15, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "language", "month"),
    [
        ("03/04/2020", "", 3),
        ("03/04/2020", "en-US", 3),
        ("03/04/2020", "en-GB", 4),
        ("03/04/2020", "fr", 4),
        ("03.04.2020", "", 4),
        ("2020-04", "", 4),
        ("2020/04/03", "en-GB", 4),
        ("2020/04/03", "de", 4),
        ("Di, 03 Mar 2020 10:00:00 +0100", "de", 3),
        ("mar, 07 abr 2020 10:00:00 +0200", "es", 4),
    ],
)
def test_a_feeds_language_says_which_number_is_the_month(text, language, month):
    assert published(text, language).month == month


@pytest.mark.parametrize(
    "text",
    ["yesterday", "2 hours ago", "15 Dec", "Tue, 15 Dec 10:00 +0100", "Thu, 01 Jan 1970 00:00 Z"],
)
def test_what_depends_on_today_or_stands_for_none_is_no_date(text):
    assert published(text) is None


def test_odd_forms_are_given_up_in_a_feed_that_is_full_of_unreadable_ones(monkeypatch):
    monkeypatch.setattr(feeds, "MAX_UNREADABLE_DATES", 2)
    reader = Dates()
    assert reader.read("soon", "15 December 2020")
    assert reader.read("later", "15 December 2020") is None
    assert reader.read("2020-12-15")
