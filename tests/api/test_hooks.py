import hmac
import json
from dataclasses import replace
from urllib.parse import urlencode, urlsplit

import pytest

from rota import Event
from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.api.public import ANYONE
from rota.core.entities.event import MAX_EVENT_BYTES
from rota.core.entities.run import Outcome
from rota.core.ids import Caller
from rota.sdk.registry import handler
from rota.storage import events as stored_events
from rota.testing import context, start
from tests.support.model_servers import model_server
from tests.support.web import loopback
from tests.support.world import FAILED, TRY_AGAIN, World

FORM = {"content-type": "application/x-www-form-urlencoded"}


@handler("collect", previews=True, for_users=True)
def collect(ctx):
    if ctx.input.get("sleeps"):
        ctx.sleep(ctx.input["sleeps"])
    return [event.body if len(str(event.body)) < 999 else len(event.body) for event in ctx.events]


def hooked(world, hook=None, *, body=None, **block):
    """Make the action, and give a function that posts to its hook."""
    more = {"hook": hook or {}, **(body or {})}
    url = world.create("a", {"at": "manual", **block}, type="collect", body=more)["hookUrl"]
    return poster(world, url)


def poster(world, url):
    def post(body, delivery=None, **headers):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers |= {"x-github-delivery": delivery} if delivery else {}
        request = ApiRequest(
            method="POST", path=urlsplit(url).path, headers=headers, body=raw, caller=ANYONE
        )
        post.reply = respond(world.app.operations, request)
        return post.reply.status

    return post


def results(world):
    return [run["result"] for run in world.runs() if run["status"] == "succeeded"]


def fates(world):
    events = world.call("GET", "/actions/a/hook")["events"]
    return [each["runStatus"] or each["status"] for each in events][::-1]


def keys_of(world):
    return {row[0].partition("#")[0] for row in world.store._db.execute("SELECT sk FROM items")}


def test_a_signed_event_starts_one_run_and_a_forged_one_stores_nothing(any_world):
    world = any_world
    world.call("PUT", "/secrets/key", {"value": "s3cret"})
    hook = {"verify": "github", "secret": {"secret": "key"}, "onlyIf": "action == 'opened'"}
    post = hooked(world, hook)

    def signed(action, delivery, key=b"s3cret"):
        raw = json.dumps({"action": action}).encode()
        signature = f"sha256={hmac.digest(key, raw, 'sha256').hex()}"
        return post(raw, delivery, **{"x-hub-signature-256": signature, "cookie": "c"})

    before = world.dump()
    assert [signed("opened", "1", b"guess"), post({}), post(b"x" * 262_145)] == [401, 401, 413]
    assert world.dump() == before
    assert [signed("opened", "1"), signed("closed", "2"), signed("opened", "1")] == [202] * 3
    world.tick()
    assert signed("opened", "1") == 202
    world.tick()
    [run] = world.runs()
    assert (run["trigger"], run["result"]) == ("event", [{"action": "opened"}])
    assert sorted(fates(world)) == ["filtered", "succeeded"]
    event = world.runner.jobs[0].events[0].event()
    assert (event.id, event.headers) == ("1", {"x-github-delivery": "1"})
    assert not [key for key in world.dump() if key[1].startswith("accepted#")]
    assert world.app.operations.ledger.load(Caller().ref("a")).action.wake_at is None


def test_a_hook_whose_secret_is_missing_takes_nothing(world):
    post = hooked(world, {"verify": "stripe", "secret": {"secret": "never-stored"}})
    assert post({}) == 503
    assert "never-stored" not in post.reply.body


def test_slacks_check_of_the_url_is_answered_and_starts_nothing(world):
    post = hooked(world, {"verify": "slack", "secret": "s3cret"})
    raw, sent = (
        b'{"type": "url_verification", "challenge": "c"}',
        int(world.clock.now().timestamp()),
    )
    signature = hmac.digest(b"s3cret", b"v0:%d:%s" % (sent, raw), "sha256").hex()
    headers = {"x-slack-request-timestamp": str(sent), "x-slack-signature": f"v0={signature}"}
    assert post(raw) == 401
    assert (post(raw, **headers), post.reply.body) == (200, '{"challenge":"c"}')
    assert fates(world) == []


@pytest.mark.parametrize(
    ("hook", "field"),
    [
        ({"verify": "github"}, "hook.secret"),
        ({"secret": "s"}, "hook.verify"),
        ({"onlyIf": "a =="}, "hook.onlyIf"),
        ({"debounce": "2d"}, "hook.debounce"),
    ],
)
def test_a_bad_hook_is_refused(world, hook, field):
    body = {"taskConfig": {"scheduledType": "collect", "schedule": "manual"}, "hook": hook}
    assert world.refused("POST", "/actions", body)["field"] == field


def test_a_url_outlasts_edits_until_it_is_rotated_or_its_hook_is_removed(world):
    post = hooked(world)
    url = world.action()["hookUrl"]
    assert world.call("PATCH", "/actions/a", world.action() | {"title": "t"})["hookUrl"] == url
    wrong = (url[:-1], url.partition("hooks/")[0] + "hooks/_w.%00", url.rpartition(".")[0])
    assert [poster(world, each)({}) for each in (*wrong, url)] == [404, 404, 404, 202]
    new = poster(world, world.call("POST", "/actions/a/hook/rotate")["hookUrl"])
    assert (post([1]), new([2])) == (404, 202)
    assert world.call("PATCH", "/actions/a", {"hook": None})["hookUrl"] is None
    assert new([3]) == 404
    world.tick()
    assert results(world) == [[{}, [2]]]


@pytest.mark.parametrize(
    ("raw", "headers", "body"),
    [
        (b"a=1&b=2&b=%C3%A9", FORM, {"a": "1", "b": ["2", "é"]}),
        (b'{"a": 1}', FORM, {"a": 1}),
        (urlencode({"payload": '{"a": 1}'}).encode(), FORM | {"x-github-event": "x"}, {"a": 1}),
        (b"12", {"content-type": "text/plain"}, "12"),
        (b"12", {"content-type": "application/json"}, 12),
        (b'\xef\xbb\xbf{"a": 1}', {}, {"a": 1}),
        (b"caf\xe9", {"content-type": "text/plain; charset=ISO-8859-1"}, "café"),
        (b'{"a": NaN}', {}, '{"a": NaN}'),
        (b'["\\ud800"]', {}, '["\\ud800"]'),
        (b"", {"x": "\udc80"}, ""),
        pytest.param(b"[" * 9000, {}, 9000, id="deep"),
        pytest.param(b"\0\xff" * 131_072, {"x": "y" * 60_000}, 262_144, id="binary"),
    ],
)
def test_any_body_reaches_the_handler(world, raw, headers, body):
    assert hooked(world)(raw, **headers) == 202
    assert max(len(row[0]) for row in world.store._db.execute("SELECT body FROM items")) < 360_000
    world.tick()
    assert results(world) == [[body]]


def test_a_burst_writes_its_action_once_and_runs_oldest_first(world):
    post, ref = hooked(world), Caller().ref("a")
    post([0])
    revision = world.app.operations.ledger.load(ref).revision
    assert {post([n]) for n in range(1, 130)} == {202}
    assert world.app.operations.ledger.load(ref).revision == revision
    for _ in range(2):
        post(b"x" * (MAX_EVENT_BYTES - 99))
    world.tick()
    bodies = [[event.text[:9] for event in job.events] for job in world.runner.jobs]
    assert bodies[0] + bodies[1] == [f"[{n}]" for n in range(130)]
    assert list(map(len, bodies)) == [100, 30, 1, 1]


@pytest.mark.parametrize("nth", [1, 2, 3, 4, 5, 6])
def test_an_event_that_arrives_just_before_any_commit_of_a_worker_is_run(world, before_commit, nth):
    post = hooked(world)
    post([1])
    before_commit(world, lambda: post([2]), nth)
    world.tick()
    assert sorted(body for each in results(world) for body in each) == [[1], [2]]


def test_debounce_waits_for_quiet_but_no_more_than_ten_times_as_long(world):
    post = hooked(world, {"debounce": "5m"})
    for gap in ["4m", "6m", *["4m"] * 14, "5m"]:
        post({})
        world.run_for(gap)
    assert [(run["slot"][11:16], len(run["result"])) for run in world.runs()] == [
        ("09:09", 2),
        ("10:00", 13),
        ("10:11", 2),
    ]


def test_events_outwait_a_pause_that_is_longer_than_the_history(world, monkeypatch):
    monkeypatch.setattr(stored_events, "MAX_WAITING_EVENTS", 2)
    post = hooked(world)
    world.call("POST", "/actions/a/pause", {"until": "in 200 days"})
    assert [post([1], "1"), post([2]), post([1], "1"), post([3], "3")] == [202, 202, 202, 429]
    assert post.reply.headers["Retry-After"] == "60"
    world.run_for("199d")
    assert fates(world) == ["waiting"] * 2
    world.run_for("2d")
    assert post([3], "3") == 202
    world.tick()
    assert results(world) == [[[1], [2]], [[3]]]
    world.advance("200d")
    assert fates(world) == []


def test_a_run_that_is_skipped_gives_its_events_back():
    world = World(max_runs_per_day=1)
    post = hooked(world, {"maxEvents": 2})
    for n in range(3):
        post([n])
    world.run_for("1h")
    assert fates(world) == ["succeeded", "succeeded", "waiting"]
    skipped = [run for run in world.runs() if run["reason"] == "quota"]
    assert (len(skipped), {len(run["events"]) for run in skipped}) == (9, {0})
    world.run_for("15h")
    assert results(world) == [[[0], [1]], [[2]]]


def test_a_run_in_line_for_a_pool_gives_its_events_back_when_disabled(world):
    world.call("PUT", "/pools/p", {"concurrency": 1})
    world.create("b", "at 2027-01-04T09:00", body={"pool": "p"})
    [holder], post = world.claims(), hooked(world, body={"pool": "p"})
    post([1])
    assert world.claims() == []
    world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": {"enabled": False}}})
    world.finish(holder)
    world.run_for("1h")
    assert fates(world) == ["waiting"]
    world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": {"enabled": True}}})
    world.tick()
    assert results(world) == [[[1]]]


def test_a_run_keeps_its_events_through_a_retry_a_wait_and_a_rerun(world):
    post = hooked(world, input={"sleeps": "20d"})
    post([1])
    world.runner.script += [TRY_AGAIN, FAILED]
    world.run_for("1s")
    post([2])
    world.run_for("25d")
    failed = world.runs()[0]
    world.call("POST", f"/actions/a/runs/{failed['id']}/rerun")
    world.run_for("20d1s")
    assert [each.text for job in world.runner.jobs[:2] for each in job.events] == ["[1]", "[1]"]
    assert [run["result"] for run in world.runs() if run["rerunOf"]] == [[[1]]]


def test_neither_slots_nor_events_starve_the_other(world):
    post = hooked(world, at=None, cron="* * * * *", overlapPolicy="buffer", timeout="1h")
    for _ in range(5):
        [claim] = world.claims()
        post({})
        world.advance("90s")
        world.finish(claim, Outcome("succeeded"))
    triggers = [job.trigger for job in world.runner.jobs]
    assert min(triggers.count("event"), triggers.count("schedule")) == 2


def test_a_preview_can_be_given_events(world):
    hooked(world)
    world.call("POST", "/actions/a/trigger", {"dryRun": True, "events": [{"a": 1}, "text"]})
    world.tick()
    assert results(world) == [[{"a": 1}, "text"]]
    assert world.refused("POST", "/actions/a/trigger", {"events": [1] * 21})["field"] == "events"


def test_waiting_events_are_exported_and_an_old_export_runs_none_again(world):
    hooked(world)([1], "1")
    exported, other = world.items("/export"), World()
    for item in exported:
        other.call("POST", "/import", {"items": [item]})
        other.tick()
    assert poster(other, world.action()["hookUrl"])([1], "1") == 202
    other.call("POST", "/import", {"items": exported})
    poster(other, world.action()["hookUrl"])([2])
    other.tick("1s")
    assert results(other) == [[[1]], [[2]]]


def test_an_action_that_is_made_again_has_neither_the_url_nor_the_events(world):
    old = hooked(world)
    old([1])
    world.call("DELETE", "/actions/a")
    hooked(world)([2])
    assert old([3]) == 404
    world.tick()
    assert results(world) == [[[2]]]


def test_events_go_with_their_user_even_one_that_arrives_meanwhile(world, before_commit):
    ann = replace(Caller(), user="ann ö/1")
    body = {"id": "a", "taskConfig": {"scheduledType": "collect", "schedule": "manual"}, "hook": {}}
    post = poster(world, world.call("POST", "/actions", body, caller=ann)["hookUrl"])
    post([1])
    assert "accepted" in keys_of(world)
    before_commit(world, lambda: world.call("DELETE", "/users/-", id=ann.user), 1)
    assert post([2]) == 404
    assert keys_of(world) == set()


@pytest.mark.parametrize("where", ["world", "rig"])
def test_events_that_overflow_a_runs_budget_are_split_and_one_that_never_fits_fails(request, where):
    world = request.getfixturevalue(where)
    with model_server("openai", "Fine.") as model:
        choice = {"provider": "openai", "name": "m", "url": model.url}
        world.call("POST", "/agents", {"id": "ann", "model": choice})
        body = {"hook": {}, "agentId": "ann"}
        made = world.create("a", "manual", type="prompt", config={"prompt": "Well?"}, body=body)
        for size in (20_000, 20_000, 20_000, 60_000, 10):
            poster(world, made["hookUrl"])(b"x" * size)
        world.run_for("1m")
    assert fates(world) == ["succeeded", "succeeded", "succeeded", "failed", "succeeded"]
    assert sum(each.body.count(b"x" * 20_000) for each in model.requests) == 3


def test_a_webhook_and_a_command_get_events_beside_the_input():
    world = World(allow_commands=True)
    with loopback(lambda _: (200, {}, "{}")) as receiver:
        for name, handler_name, config in [
            ("posts", "webhook", {"url": receiver.url}),
            ("reads", "command", {"run": "cat"}),
            ("is-told", "command", {"run": "cat", "stdin": "Review:"}),
        ]:
            schedule = {"at": "manual", "input": {"day": 4}}
            made = world.create(name, schedule, type=handler_name, config=config, body={"hook": {}})
            poster(world, made["hookUrl"])({"n": "$(true)"}, "d")
        world.tick()
    headers, at = {"x-github-delivery": "d"}, "2027-01-04T09:00:00Z"
    events = [{"id": "d", "body": {"n": "$(true)"}, "headers": headers, "receivedAt": at}]
    [posted] = [each.json() for each in receiver.requests]
    read, told = (world.runs(name)[0]["result"]["output"] for name in ("reads", "is-told"))
    assert (posted["input"], posted["events"]) == ({"day": 4}, events)
    assert json.loads(read) == {"day": 4, "events": events}
    assert json.loads(told.removeprefix("Review:\n")) == {"events": events}


def test_a_test_can_give_bodies_or_whole_events():
    assert start(collect, events=[{"a": 1}, "text"]).result == [{"a": 1}, "text"]
    whole = Event(id="d", body="hi", headers={"x-kind": "k"}, received_at="2027-01-01T00:00Z")
    assert (context(events=[whole]).events, context().events) == ([whole], [])
