"""A store with every kind of item, and the fixtures made from it.

A release that brings a new format runs `python -m tests.stored.sample` once, and commits the
files beside the earlier formats'. Those are never made again: they stand for users' data.
"""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from rota import handler
from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.api.public import ANYONE
from rota.core.entities.run import Outcome, Usage, Wait, WaitingFor
from rota.core.ids import ActionRef, Caller
from rota.ports.runtime import WakeUp
from rota.ports.store import FORMAT
from tests.support.world import FAILED, SUCCEEDED, TRY_AGAIN, World

HERE = Path(__file__).parent
FEED = """{"version": "https://jsonfeed.org/version/1.1", "title": "News", "items": [
{"id": "1", "url": "https://example.com/1", "title": "Home batteries für alle"},
{"id": "2", "url": "https://example.com/2", "title": "Sodium batteries"}]}"""


class Files:
    def __init__(self, is_allowed):
        pass

    def read(self, folder, path, max_bytes):
        return FEED.encode()


@handler("stored-sample")
def patient(ctx):
    """Stored runs replay this, so it must never change."""

    def pay():
        price = {"input": 1, "output": 2}
        with ctx.spend(input_tokens=100, output_tokens=100, price=price) as call:
            call.used(input_tokens=100, output_tokens=50)
        return ctx.now().isoformat()

    ctx.memory["paid"] = ctx.agent_memory["paid"] = paid = ctx.step("pay", pay)
    if not ctx.input:
        return ctx.run_again("in 3 days").isoformat()
    answers = [bool(ctx.approval("First?")), bool(ctx.approval("Second?", data={"n": 1}))]
    ctx.sleep("1m")
    return {"paid": paid, "answers": answers, "signal": ctx.wait_for("reply")}


@handler("stored-child")
def double(ctx):
    ctx.sleep("1m")
    return 2 * ctx.input


@handler("stored-parent")
def parent(ctx):
    """Stored runs replay this too."""
    return [ctx.map(double, event.body, concurrency=2) for event in ctx.events]


def fill(world, monkeypatch):
    monkeypatch.setattr("rota.wiring.host.FolderFiles", Files)
    world.call("PUT", "/users/default/limits", {"maxActions": 50, "maxRunsPerDay": 5000})
    world.call("POST", "/agents", {"id": "former"})
    world.call("DELETE", "/agents/former")
    world.call("POST", "/agents", {"id": "theirs"}, caller=Caller("auth0|ü"))
    _agents_work(world)
    _ended_runs(world)
    _live_runs(world)
    _inside_runs(world)


def _agents_work(world):
    in_berlin = {"cron": "daily at 10:01", "timezone": "Europe/Berlin"}
    agent = {"kind": "agent", "id": "scout", "goal": "batteries", "sources": ["news.json"]}
    documents = [agent | {"budget": {"per_day": 1000}, "model": {"provider": "none"}}] + [
        {"kind": "action", "id": name, "type": name, "agent": "scout", "schedule": schedule}
        for name, schedule in [("discovery", "daily"), ("digest", in_berlin)]
    ]
    filed = [{"file": "scout.yaml", "document": each} for each in documents]
    world.call("POST", "/apply", {"project": "p", "quota": {"max_actions": 9}, "documents": filed})
    world.tick()
    draft = world.items("/agents/scout/drafts")[0]
    world.call("POST", f"/agents/scout/drafts/{draft['id']}/review", {"score": 8, "note": "Good"})
    world.run_for("1m")


def _ended_runs(world):
    world.create("deleted", "daily")
    world.call("DELETE", "/actions/deleted")
    world.create("behind", catch_up="all", max_attempts=2, input={"ratio": 0.1})
    world.runner.script = [TRY_AGAIN, FAILED, Outcome("succeeded", usage=Usage(7, 3, 1), log="hi")]
    world.run_for("1m")
    world.advance("10m")
    world.app.heartbeat.beat(world.clock.now())


def _live_runs(world):
    world.call("POST", "/grants", {"id": "wide", "scopes": ["run:*"], "expiresAt": "2999-01-01"})
    world.create("busy", overlap_policy="buffer", jitter="1s", body={"grantId": "wide"})
    world.create("polling", "daily")
    notify = {"notify": [{"slack": {"secret": "not-set"}}]}
    revoked = world.create("revoked", "hourly", body=notify)["grantId"]
    world.call("POST", f"/grants/{revoked}/revoke")
    world.advance("1s")
    claims = {claim.committed.plan.action.id: claim for claim in world.claims()}
    world.finish(claims["behind"], SUCCEEDED)
    nap = WaitingFor(kind="sleep", until=world.clock.now() + timedelta(minutes=9))
    world.finish(claims["polling"], Outcome("suspended", waits=(Wait(shown=nap),)))
    world.advance("3m")
    world.call("POST", "/actions/busy/trigger", {"idempotencyKey": "k", "input": {"n": 1}})
    world.call(
        "POST", "/actions/busy/backfill", {"from": "2027-01-04T08:00", "to": "2027-01-04T08:02"}
    )
    world.call("POST", "/actions/busy/pause", {"reason": "Upgrade", "from": "2027-01-04T09:30"})


def _inside_runs(world):
    world.call("POST", "/pools", {"id": "one", "concurrency": 1})
    world.call("POST", "/agents", {"id": "payer", "budget": {"usdPerDay": 2}})
    world.create("patient", "manual", type="stored-sample", body={"agentId": "payer"})
    for run_input in ({}, {"ask": True}):
        run = world.call("POST", "/actions/patient/trigger", {"input": run_input})
        world.finish(_claim(world, "patient"))
    world.call("POST", f"/approvals/{world.items('/approvals')[0]['id']}/approve", {})
    world.finish(_claim(world, "patient"))
    world.call("POST", f"/actions/patient/runs/{run['id']}/signals/reply", {"data": "early"})


def _crowd_the_pool(world):
    """Apart from `fill`, since a pool's places and line are not exported."""
    for name in ("holding", "in-line"):
        world.create(name, "manual", body={"pool": "one", "priority": "high"})
        world.call("POST", f"/actions/{name}/trigger")
        _claim(world, name)


def _events_and_children(world):
    """One event's run is midway through its map, and another event waits."""
    url = world.create("parent", "manual", type="stored-parent", body={"hook": {}})["hookUrl"]
    for body in (b"[1, 2, 3]", b"[4]"):
        request = ApiRequest(method="POST", path=urlsplit(url).path, body=body, caller=ANYONE)
        assert respond(world.app.operations, request).status == 202
        if claim := _claim(world, "parent"):
            world.app.worker.carry_out(claim)


def _claim(world, action_id):
    return world.app.worker.claim(WakeUp(ActionRef("default", action_id)))


def replies(world):
    """All that the API says of the data."""
    paths = ["/actions", "/agents", "/grants", "/failures", "/users"]
    paths += ["/agents/scout/drafts", "/agents/scout/documents"]
    for action in world.items("/actions"):
        paths += [f"/actions/{action['id']}/runs", f"/actions/{action['id']}/changes"]
    single = ["/limits"]
    for run in world.runs("patient") if "/actions/patient/runs" in paths else ():
        paths.append(f"/actions/patient/runs/{run['id']}/steps")
        paths += ["/approvals", "/pools"]
        single += ["/actions/patient/memory", "/agents/payer/memory", "/agents/payer"]
    listed = {path: world.items(path) for path in paths}
    return listed | {path: world.call("GET", path) for path in single}


def write_fixtures():
    import pytest

    from scripts.emulator import moto_server
    from scripts.local_aws import LocalAws

    stem = f"format-{FORMAT}"
    with moto_server() as endpoint, pytest.MonkeyPatch.context() as monkeypatch:
        aws = LocalAws(endpoint)
        aws.create_table("sample")
        client = aws.client("dynamodb")
        worlds = {"sqlite": World(), "dynamodb": World(DynamoDbStore(client, "sample"))}
        for name, world in worlds.items():
            fill(world, monkeypatch)
            _crowd_the_pool(world)
            _events_and_children(world)
            said = {"now": world.clock.now().isoformat(), "replies": replies(world)}
            (HERE / f"{stem}.{name}.replies.json").write_text(json.dumps(said) + "\n")
        items = client.scan(TableName="sample")["Items"]
    (HERE / f"{stem}.dynamodb.jsonl").write_text("".join(json.dumps(each) + "\n" for each in items))
    with closing(sqlite3.connect(HERE / f"{stem}.sqlite")) as copy:
        worlds["sqlite"].store._db.backup(copy)


if __name__ == "__main__":
    write_fixtures()
