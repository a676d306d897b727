"""Whose work may reach the machine that Rota runs on."""

from ipaddress import ip_network

import pytest

from rota import handler
from rota.core.ids import Caller
from tests.support.web import loopback
from tests.support.world import World

FEED = "<rss><channel><title>News</title></channel></rss>"


@handler("get")
def get(ctx, config):
    return ctx.fetch(config["url"]).status


def ways(url):
    """Each as the keys of an agent, of a config, and of an action."""
    model = {"provider": "openai", "name": "m", "url": url}
    return {
        "fetch": ({}, {"scheduledType": "get", "url": url}, {}),
        "watch": ({}, {"scheduledType": "watch", "url": url}, {}),
        "webhook": ({}, {"scheduledType": "webhook", "url": url}, {}),
        "feed": ({"sources": [url]}, {"scheduledType": "discovery"}, {}),
        "search": ({"sources": [{"search": url + "/{query}"}]}, {"scheduledType": "discovery"}, {}),
        "model": ({"model": model}, {"scheduledType": "prompt", "prompt": "Hi?"}, {}),
        "channel": ({"deliver": {"webhook": url}}, {"scheduledType": "report"}, {}),
        "notice": ({}, {"scheduledType": "echo", "raise": "x"}, {"notify": {"webhook": url}}),
    }


def run(world, caller, agent, config, more):
    world.call("POST", "/agents", {"id": "scout", "goal": "Heat pumps", **agent}, caller=caller)
    body = {"id": "a", "agentId": "scout", "taskConfig": {"schedule": "manual", **config}, **more}
    world.call("POST", "/actions", body, caller=caller)
    world.call("POST", "/actions/a/trigger", caller=caller)
    world.tick()
    return world.items("/actions/a/runs", caller=caller)[0]


@pytest.fixture
def server():
    with loopback(lambda _: (200, {}, FEED)) as served:
        yield served


@pytest.mark.parametrize("way", ways(""))
def test_only_trusted_users_reach_a_private_address_that_is_not_allowed(server, way):
    def reaches(user, **settings):
        server.requests.clear()
        run(World(**settings), Caller(user), *ways(server.url)[way])
        return bool(server.requests)

    assert not reaches("ann")
    assert reaches("default")
    assert reaches("ann", trusted_users=("ann",))
    assert reaches("ann", allow_networks=(ip_network("127.0.0.1"),))


def test_the_operators_own_model_and_search_may_be_private(server):
    world = World(search=server.url + "/search?q={query}", model="openai:m", model_url=server.url)
    run(world, Caller("ann"), {}, {"scheduledType": "discovery"}, {})
    assert {each.path.partition("?")[0] for each in server.requests} == {
        "/search",
        "/chat/completions",
    }


@pytest.mark.parametrize(("user", "status"), [("bo", "succeeded"), ("ann", "failed")])
def test_only_trusted_users_read_the_served_folder(tmp_path, user, status):
    (tmp_path / "feed.xml").write_text(FEED)
    world, caller = World(trusted_users=("bo",)), Caller(user, folder=str(tmp_path))
    ended = run(world, caller, {"sources": ["feed.xml"]}, {"scheduledType": "discovery"}, {})
    assert ended["status"] == status
    assert ("ROTA_TRUSTED_USERS" in (ended["error"] or "")) == (status == "failed")
