from contextlib import ExitStack
from dataclasses import replace

import pytest

from rota.adapters.files import FolderFiles
from rota.api.server import Application, Server
from rota.core.ids import Caller
from rota.ports.store import Put
from rota.sdk.registry import handler
from tests.support.stores import world_on
from tests.support.world import World

FEED = """<rss version="2.0"><channel><title>News</title>
<item><title>Home batteries</title><link>https://example.com/1</link></item>
<item><title>Grid batteries</title><link>https://example.com/2</link></item>
<item><title>Gardening</title><link>https://example.com/3</link></item>
</channel></rss>"""


@handler("asking")
def asking(ctx):
    ctx.approval("May scout go on?")


@pytest.fixture
def world():
    return World()


@pytest.fixture(params=["sqlite", "dynamodb"])
def any_world(request):
    """A world on each store. Its `dump()` is every stored item, by key."""
    world = world_on(request.param, request)
    if request.param == "sqlite":
        world.dump = lambda: {r[:2]: r for r in world.store._db.execute("SELECT * FROM items")}
        return world
    aws = request.getfixturevalue("aws")
    client = aws.client("dynamodb")
    world.dump = lambda: {
        (item["pk"]["S"], item["sk"]["S"]): item
        for item in client.scan(TableName=aws.table)["Items"]
    }
    return world


@pytest.fixture
def before_commit(monkeypatch):
    """Has `step` happen just before a world's nth commit from now."""

    def arrange(world, step, nth=1):
        commit, seen = world.store.commit, []

        def interrupted(writes):
            seen.append(writes)
            if len(seen) == nth:
                step()
            return commit(writes)

        monkeypatch.setattr(world.store, "commit", interrupted)

    return arrange


@pytest.fixture
def furnish(tmp_path, monkeypatch):
    """Gives a user one of everything, and returns the ids by the names of path parameters."""
    (tmp_path / "feed.xml").write_text(FEED)
    # Spares each user a server for their feed.
    monkeypatch.setattr("rota.wiring.host.FolderFiles", lambda is_allowed: FolderFiles())

    def furnish(world, user="default"):
        caller = Caller(user=user, name="dana", folder=str(tmp_path))

        def post(path, body):
            return world.call("POST", path, body, caller=caller)

        def first(path):
            return world.items(path, caller=caller)[0]["id"]

        world.call("PUT", "/pools/llm", {"concurrency": 1, "users": [user]})
        post("/agents", {"id": "scout", "goal": "batteries", "sources": ["feed.xml"]})
        for name, config in {
            "find": {"scheduledType": "discovery", "minScore": 0},
            "sum": {"scheduledType": "digest"},
            "ask": {"scheduledType": "asking"},
            "fail": {"scheduledType": "echo", "raise": "no"},
        }.items():
            config |= {"schedule": "hourly"}
            post("/actions", {"id": name, "agentId": "scout", "taskConfig": config, "hook": {}})
            world.tick("1s")
        post("/actions/find/backfill", {"from": "2027-01-04", "to": "2027-01-04T09:00"})
        world.call("PUT", "/secrets/scout-key", {"value": "sk-1"}, caller=caller)
        return {
            "user": user,
            "secret": "scout-key",
            "name": "reply",
            "approval_id": first("/approvals"),
            "action_id": "find",
            "agent_id": "scout",
            "run_id": first("/actions/find/runs"),
            "grant_id": first("/grants"),
            "pool_id": "llm",
            "draft_id": first("/agents/scout/drafts"),
            "document_id": first("/agents/scout/documents"),
        }

    return furnish


@pytest.fixture
def damage():
    """Rewrites a stored item, as a slip in the console or a newer Rota would."""

    def damage(world, key, **changes):
        assert world.store.commit([Put(replace(world.store.get([key])[key], **changes))])

    return damage


@pytest.fixture
def serve():
    """Serves a world on a loopback port of its own."""
    with ExitStack() as stack:

        def serve(world, token="t"):
            application = Application(world.app.operations, Caller(), token)
            return stack.enter_context(Server(application, "127.0.0.1", 0))

        yield serve
