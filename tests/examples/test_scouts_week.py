"""examples/scout for a week: loopback feed, model, Slack and mail, on a simulated clock."""

import json
from collections import Counter
from html import escape
from types import SimpleNamespace

import pytest

from tests.support.folders import apply_example
from tests.support.mail import mail_server
from tests.support.model import fenced_data
from tests.support.web import loopback
from tests.support.world import World

DAY_CAP = 20_000


def feed_of(name, day):
    items = "".join(
        f"<item><title>{kind.title()}{day} builds home batteries on {kind} cells</title>"
        f"<link>https://{name}.example.com/{day}/{kind}</link>"
        f"<description>{escape(f'<a href=https://{kind}{day}.example/>site</a> <!channel>')}"
        "</description></item>"
        for kind in ("lead", "sodium")
    )
    return f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'


def judged(question):
    """A model that follows the owner's examples, and finds all else middling."""
    data = fenced_data(question)
    if "entries" not in data:
        return {"themes": ["Sodium cells are gaining ground."]}

    def score(title):
        kind = title.split()[-2]
        liked, disliked = (
            any(kind in each["title"].lower() for each in data[side])
            for side in ("liked", "disliked")
        )
        return 9 if liked else 1 if disliked else 5

    def candidate(entry):
        company = {"name": entry["title"].split()[0], "url": entry.get("links", [None])[-1]}
        return {"entry": entry["entry"], "score": score(entry["title"]), "why": "Fits.", **company}

    return {"candidates": [candidate(entry) for entry in data["entries"]]}


@pytest.fixture
def week(monkeypatch):
    week = SimpleNamespace(spent=Counter(), slack=[], feed_is_down=False, verbose=False)

    def respond(request):
        today = week.world.clock.now()
        if request.path in ("/news", "/funding"):
            feed = feed_of(request.path[1:], today.day)
            return (503, {}, "") if week.feed_is_down else (200, {}, feed)
        if request.path == "/slack/token-1234":
            week.slack.append(request.body.decode())
            return 200, {}, "ok"
        assert request.headers["Authorization"] == "Bearer operator-key"
        asked = request.json()
        usage = {"prompt_tokens": 900, "completion_tokens": 100}
        if week.verbose:
            usage["prompt_tokens"] = sum(len(each["content"]) for each in asked["messages"])
        week.spent[today.day] += sum(usage.values())
        message = {"content": json.dumps(judged(asked["messages"][1]["content"]))}
        choice = {"message": message, "finish_reason": "stop"}
        return 200, {}, json.dumps({"choices": [choice], "usage": usage})

    with loopback(respond) as web, mail_server() as week.mail:
        monkeypatch.setenv("SLACK_URL", f"{web.url}/slack/token-1234")
        week.world = World(
            model="openai:stand-in",
            model_url=f"{web.url}/v1",
            model_key="operator-key",
            mail_from="rota@example.com",
            smtp_url=week.mail.url,
        )
        week.world.advance("12h")
        apply_example(
            week.world, "scout", NEWS_FEED=f"{web.url}/news", FUNDING_FEED=f"{web.url}/funding"
        )
        week.news = f"{web.url}/news"
        yield week


def test_the_week(week):
    world = week.world

    def new_drafts():
        before = {draft["id"] for draft in world.items("/agents/scout/drafts")}
        world.run_for("1d")
        return [each for each in world.items("/agents/scout/drafts") if each["id"] not in before]

    tuesday = new_drafts()
    assert sorted((draft["type"], draft["url"]) for draft in tuesday) == [
        ("article", "https://news.example.com/5/lead"),
        ("article", "https://news.example.com/5/sodium"),
        ("company", "https://lead5.example/"),
        ("company", "https://sodium5.example/"),
    ]
    for draft in tuesday:
        review = {"score": 9 if "sodium" in draft["url"] else 1}
        world.call("POST", f"/agents/scout/drafts/{draft['id']}/review", review)

    wednesday = new_drafts()
    assert [(draft["score"], "sodium" in draft["url"]) for draft in wednesday] == [(9, True)] * 2

    week.feed_is_down = True
    assert new_drafts() + new_drafts() == []
    assert ["is failing" in message for message in week.slack] == [True] * 4
    assert ["Reminder" in message for message in week.slack] == [False, False, True, True]
    week.feed_is_down = False
    saturday = new_drafts()
    assert ["has recovered" in message for message in week.slack[4:]] == [True, True]

    # The owner tries one new discovery after another, until the day's tokens are gone.
    week.verbose = True
    world.advance("4h")
    for attempt in range(14):
        config = {"scheduledType": "discovery", "schedule": "daily", "minScore": 10}
        body = {
            "id": f"again{attempt}",
            "agentId": "scout",
            "taskConfig": config | {"sources": week.news},
        }
        world.call("POST", "/actions", body)
        world.tick()
        result = world.action(body["id"])["lastRunResult"]
        world.call("POST", f"/actions/{body['id']}/pause")
    assert (result["model"]["used"], "tokens a day" in result["model"]["note"]) == (False, True)
    assert DAY_CAP / 2 < max(week.spent.values()) <= DAY_CAP

    week.verbose = False
    world.run_for("36h")
    drafts = world.items("/agents/scout/drafts")
    (digest,) = world.items("/agents/scout/documents")
    (mail,) = week.mail.mails
    assert len(drafts) > len(tuesday + wednesday + saturday)
    assert [each["delivered"] for each in digest["deliveries"]] == [True, True]
    for text in (digest["content"], mail.html, week.slack[-1]):
        assert all(draft["url"] in text for draft in drafts)
        assert "Sodium cells are gaining ground" in text
        assert "Failed runs" in text
    assert "<!channel>" not in week.slack[-1]

    usage = world.call("GET", "/stats")["agents"][0]["usage"]
    assert usage["inputTokens"] + usage["outputTokens"] == week.spent.total()
    stored = json.dumps(world.items("/export"))
    assert "token-1234" not in stored
    assert "operator-key" not in stored
