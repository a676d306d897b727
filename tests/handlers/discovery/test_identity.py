import pytest


def item(title, path, guid=None, **more):
    link = path if "//" in path else f"https://news.test/{path}"
    return {"title": title, "link": link, **({"guid": guid} if guid else {}), **more}


# What the feed holds on each day, and the titles that are new on that day.
HISTORIES = {
    "one guid on many entries": [
        ([item("A", "a", "x")], "A"),
        ([item("B", "b", "x")], "B"),
        ([item("B", "b", "x"), item("C", "c", "x"), item("D", "d", "x")], "CD"),
    ],
    "many entries on one link": [
        ([item("A", "log", "1")], "A"),
        ([item("A", "log", "1"), item("B", "log", "2"), item("C", "log", "3")], "BC"),
        ([item("D", "log", "4")], "D"),
        ([item("D", "log", "4"), item("B, corrected", "log", "2")], ""),
    ],
    "one link and no guids": [
        ([item("A", "log"), item("B", "log")], "AB"),
        ([item("A", "log", description="edited"), item("B", "log"), item("C", "log")], "C"),
    ],
    "one link and one title": [
        ([item("A", "log", "1", description="up"), item("A", "log", "2", description="down")], "AA")
    ],
    "anchors on one page": [([item("A", "log#1")], "A"), ([item("B", "log#2")], "B")],
    "retitled": [([item("A", "a", "1")], "A"), ([item("B", "a", "1")], "")],
    "retitled with no guid": [([item("A", "a")], "A"), ([item("B", "a")], "")],
    "moved": [([item("A", "a", "1")], "A"), ([item("A", "b", "1")], "")],
    "retitled and so moved": [
        ([item("A", "a", "1", description="x"), item("B", "b", "2", description="y")], "AB"),
        ([item("C", "c", "1", description="x"), item("B", "b", "2", description="y")], ""),
    ],
    "guids that count places, and one text on all": [
        ([item("A", "a", "1", description="x"), item("B", "b", "2", description="x")], "AB"),
        ([item("C", "c", "1", description="x"), item("A", "a", "2", description="x")], "C"),
    ],
    "a new guid each time": [([item("A", "a", "1")], "A"), ([item("A", "a", "2")], "")],
    "listed twice": [([item("A", "a", "1"), item("A", "a?utm_source=x", "2")], "A")],
    "one title on many links": [([item("A", "?id=1"), item("A", "?id=2")], "AA")],
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_each_entry_is_found_once(scout, history):
    for items, new in history:
        scout.publish(*items)
        assert "".join(scout.run()) == new


@pytest.mark.parametrize("same_run", [True, False])
def test_one_link_in_two_feeds_is_one_draft_with_the_link_as_given(scout, same_run):
    first, second = "https://one.test/", "https://two.test/"
    link = "https://news.test/a?id=1&utm_source=one"
    scout.publish(item("A", link, "1"), at=first)
    scout.publish(item("B", "http://www.News.test/a/?fbclid=2&id=1#top", "9"), at=second)
    scout.run(sources=[first, second] if same_run else [first])
    assert [draft.url for draft in scout.drafts] == [link]
    assert scout.run(sources=[second]) == []


def test_two_feeds_may_use_the_same_guid(scout):
    scout.publish(item("Weekly", "a", "1"), at="https://one.test/")
    scout.publish(item("Weekly", "b", "1"), at="https://two.test/")
    assert len(scout.run(sources=["https://one.test/", "https://two.test/"])) == 2


def test_a_deleted_draft_is_not_found_again(scout):
    scout.publish("A")
    scout.run()
    assert scout.workspace.delete_draft(scout.drafts[0].id)
    scout.publish("A", "B")
    assert scout.run() == ["B"]


SESSIONS = [
    "a;jsessionid={}",
    "a;JSESSIONID={}.node1?id=7",
    "a%3Bjsessionid%3D{}",
    "a?PHPSESSID={}",
    "a?id=7&jsessionid={}&page=2",
    "a?CFID={0}&CFTOKEN={0}&id=7",
    "a?session_id={}",
    "a?ASP.NET_SessionId={}",
    "viewtopic.php?t=7&sid={:0<32}",
    "(S({}))/a.aspx",
]


@pytest.mark.parametrize("is_guid", [False, True])
@pytest.mark.parametrize("path", SESSIONS)
def test_a_link_is_the_same_in_any_session(scout, path, is_guid):
    for session, new in (("AB12", ["A"]), ("CD34", [])):
        link = f"https://news.test/{path.format(session)}"
        scout.publish(item("A", link, link if is_guid else None))
        assert scout.run() == new
        # The marks alone must be enough.
        for draft in scout.drafts:
            scout.workspace.delete_draft(draft.id)


@pytest.mark.parametrize("path", ["a?sid={}", "bills?session={}", "a;v={}", "talk?sessionid={}"])
def test_an_id_that_is_no_sessions_tells_pages_apart(scout, path):
    for number in (117, 118):
        scout.publish(item("A", path.format(number)))
        assert scout.run() == ["A"]


def outage(guid, day, title="Down"):
    date = f"2027-01-{day:02}T12:00:00Z"
    return item(title, "status", guid, description="We are looking into it.", pubDate=date)


# As above, from 5 January on.
RECURRENCES = {
    "in place of the last": [([outage("1", 4)], 1), ([outage("2", 5)], 1), ([outage("2", 5)], 0)],
    "before the last": [([outage("1", 4)], 1), ([outage("2", 5), outage("1", 4)], 1)],
    "after the last": [([outage("1", 4)], 1), ([outage("1", 4), outage("2", 5)], 1)],
    "both at once": [([outage("2", 3), outage("1", 2)], 2), ([outage("2", 3), outage("1", 2)], 0)],
    "among others": [
        ([outage("2", 3, "Up"), outage("1", 2)], 2),
        ([outage("4", 5, "Up"), outage("3", 4), outage("2", 3, "Up"), outage("1", 2)], 2),
    ],
    "only a new date": [([outage("1", 4)], 1), ([outage("1", 5)], 0)],
    "only a new guid": [([outage("1", 4)], 1), ([outage("2", 4)], 0)],
    "new guids, and the time of the request as every date": [
        ([outage("1", 4), outage("2", 4, "Up")], 2),
        ([outage("3", 6), outage("4", 6, "Up")], 0),
    ],
}


@pytest.mark.parametrize("history", RECURRENCES.values(), ids=RECURRENCES)
def test_an_entry_recurs_under_a_new_guid_and_a_new_date(scout, history):
    for items, new in history:
        scout.publish(*items)
        assert len(scout.run()) == new


def test_another_feeds_copy_with_its_own_guid_and_date_is_no_recurrence(scout):
    scout.publish(outage("1", 4), at="https://one.test/")
    scout.publish(outage("9", 6), at="https://two.test/")
    assert scout.run(sources="https://one.test/") == ["Down"]
    assert scout.run(sources="https://two.test/") == []
