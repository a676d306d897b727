"""A goal is enough: the stack's search, and what a user is told without one."""

import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from rota import Client
from rota.core.entities.agent import Search
from rota.core.errors import Misconfigured
from rota.durable.endings import Fail
from rota.handlers.discovery.sources import TAVILY_URL
from rota.settings import Settings
from tests.support.cli import items, own_folder, rota
from tests.support.web import loopback

__all__ = ["own_folder"]

URL = "https://search.test/rss?q={query}"
AGENT = {"kind": "agent", "id": "scout", "goal": "Find makers of home batteries"}
ACTION = {
    "kind": "action",
    "id": "find",
    "agent": "scout",
    "type": "discovery",
    "schedule": "daily",
}
RESULTS = """<rss version="2.0"><channel><item>
<title>Voltra makes home batteries</title><link>https://voltra.test/</link>
</item></channel></rss>"""


def folder(agent=AGENT, action=ACTION):
    Path("a.yaml").write_text(f"{json.dumps(agent)}\n---\n{json.dumps(action)}")
    return "a.yaml"


def test_a_goal_is_enough_and_the_operators_keys_stay_hidden(monkeypatch):
    asked = []

    def respond(request):
        query = parse_qs(urlsplit(request.path).query)["q"]
        asked.append((query, request.headers["Authorization"]))
        return (
            200,
            {},
            RESULTS.replace("Voltra makes", f"{request.path.replace('&', ' ')} k3y-of-op"),
        )

    with loopback(respond) as server:
        monkeypatch.setenv("ROTA_SEARCH", server.url + "/rss?token=hunter2hunter2&q={query}")
        monkeypatch.setenv("ROTA_SEARCH_KEY", "k3y-of-op")
        action = ACTION | {"config": {"draftType": "company"}}
        ran = rota("tick", folder(action=action), "--json")
    assert asked == [(["makers home batteries"], "Bearer k3y-of-op")]
    assert "warning" not in ran.err
    [draft] = items("drafts", "list")
    assert (draft["type"], draft["url"]) == ("company", "https://voltra.test/")
    shown = ran.out + json.dumps(draft)
    assert not any(each in shown for each in ("hunter2", "k3y-of-op", server.url))


def test_sources_of_its_own_are_read_in_its_place(scout):
    scout.host.search = Search(search=URL)
    scout.publish("A")
    assert scout.run() == ["A"]
    assert len(scout.web.requests) == 1


def test_the_stacks_search_may_be_tavily(scout):
    scout.agent["sources"], scout.host.search = [], Search(search="tavily")
    with pytest.raises(Fail, match="needs ROTA_SEARCH_KEY"):
        scout.run()
    scout.host.search = Search(search="tavily", api_key="tvly-key")
    scout.web.pages[TAVILY_URL] = json.dumps({"results": [{"title": "A", "url": "https://a.test"}]})
    assert scout.run() == ["A"]
    assert scout.web.requests[0].headers["Authorization"] == "Bearer tvly-key"


@pytest.mark.parametrize("command", ["validate", "apply", "create -f"])
@pytest.mark.parametrize(
    ("search", "agent", "config", "told"),
    [
        ("", {}, {}, "set ROTA_SEARCH"),
        ("Tavily", {}, {}, "ROTA_SEARCH_KEY"),
        (URL, {"goal": ""}, {}, "no `goal`"),
        (URL, {}, {}, ""),
        ("", {"sources": ["feed.xml"]}, {}, ""),
        ("", {}, {"Sources": "feed.xml"}, ""),
    ],
)
def test_the_command_line_says_what_to_set(monkeypatch, command, search, agent, config, told):
    monkeypatch.setenv("ROTA_SEARCH", search)
    ran = rota(*command.split(), folder(AGENT | agent, ACTION | {"config": config}))
    assert ran.err.count("warning: ") == bool(told)
    assert told in " ".join(ran.err.split())


def test_apply_and_update_look_at_the_stored_agent():
    rota("agents", "create", "scout", "--goal", "Find batteries")
    Path("b.yaml").write_text(json.dumps(ACTION))
    assert "ROTA_SEARCH" in rota("apply", "b.yaml").err
    Path("c.json").write_text(json.dumps(ACTION | {"id": "c", "config": {"sources": "feed.xml"}}))
    assert "ROTA_SEARCH" not in rota("create", "-f", "c.json").err
    assert "ROTA_SEARCH" in rota("update", "c", "--config", '{"sources": null}').err


def test_the_api_creates_the_action_and_says_what_to_set():
    with Client(db="rota.db") as api:
        api.agents.submit({"id": "scout", "goal": AGENT["goal"]})
        task = {"scheduledType": "discovery", "schedule": "daily", "draftType": "company"}
        made, is_new = api.actions.submit({"id": "find", "agentId": "scout", "taskConfig": task})
        assert is_new
        assert ["set ROTA_SEARCH" in each for each in made.warnings] == [True]
        # A reply can still be sent back as it came.
        assert api.actions.submit(made.written())[1] is False
        assert api.actions.update("find", config={"sources": ["feed.xml"]}).warnings == []


@pytest.mark.parametrize("value", ["google", "https://search.test/?key=hunter2", "a.xml?{query}"])
def test_a_bad_setting_is_named_and_not_repeated(value):
    with pytest.raises(Misconfigured, match="ROTA_SEARCH: should be tavily, or a URL") as raised:
        Settings.from_env({"ROTA_SEARCH": value})
    assert value not in str(raised.value)


def test_an_agent_with_the_search_tool_is_told_too(monkeypatch):
    monkeypatch.setenv("ROTA_MODEL", "anthropic:any")
    action = ACTION | {"type": "agent", "config": {"task": "Look", "tools": ["Search"]}}
    file = folder(AGENT | {"sources": ["feed.xml"]}, action)
    assert "ROTA_SEARCH" in rota("validate", file).err
    monkeypatch.setenv("ROTA_SEARCH", URL)
    assert rota("validate", file).err == ""
