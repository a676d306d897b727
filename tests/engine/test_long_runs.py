"""A run that waits or has died holds up nothing, and one that cannot finish is not green."""

import asyncio
from contextlib import closing, suppress

import pytest

from rota import TryAgain
from rota.adapters.clocks import SystemClock
from tests.support.durable import Calls, runs
from tests.support.journal import wait_for_death
from tests.support.rig import HANDLERS, Rig
from tests.support.serve import serve
from tests.support.web import loopback

__all__ = ["runs"]

FEED = """<rss version="2.0"><channel>
<item><title>News for {0}</title><link>https://example.com/{0}</link></item>
</channel></rss>"""


@pytest.fixture
def feeds():
    with loopback(lambda request: (200, {}, FEED.format(request.path[1:]))) as server:
        yield server.url


def test_digests_that_could_fill_every_worker_each_get_their_discoverys_drafts(make_rig, feeds):
    rig, agents = make_rig(concurrency=5), "abcde"
    for agent in agents:
        rig.call("POST", "/agents", {"id": agent, "goal": "News", "sources": [f"{feeds}/{agent}"]})
        owner = {"agentId": agent}
        rig.create(f"digest-{agent}", "0 9 * * *", type="digest", body=owner | {"priority": "high"})
        config = {"minScore": 0}
        rig.create(f"find-{agent}", "0 9 * * *", type="discovery", config=config, body=owner)
    with rig.serving():
        # The clock stands still, so no digest makes room by giving up.
        for agent in agents:
            rig.wait_for(f"find-{agent}", "succeeded")
        assert any(rig.runs(f"digest-{agent}")[0]["status"] != "succeeded" for agent in agents)
        rig.advance("1m")
        for agent in agents:
            rig.wait_for(f"digest-{agent}", "succeeded")

    for agent in agents:
        [digest] = rig.items(f"/agents/{agent}/documents")
        assert f"News for {agent}" in digest["content"]


def test_a_killed_servers_run_is_tried_again_within_two_minutes(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        rig.clock.time = SystemClock().now()
        rig.add("a", "wait_for_gate", schedule={"every": "1d", "timeout": "6h"})
        with serve(rig.app.settings.database, env={"ROTA_HANDLERS": HANDLERS}) as served:
            entry = rig.journal.first_of("a")
            served.process.kill()
        wait_for_death(*entry.pids)
        rig.journal.open_gate()
        rig.clock.time = SystemClock().now()
        rig.run_for("2m")

        assert [(run["result"], run["attempts"]) for run in rig.runs("a")] == [("through", 2)]


@pytest.mark.parametrize("lived", [0, 30, 3 * 3600])
def test_a_worker_that_falls_silent_late_in_a_run_is_replaced_as_soon(runs, lived):
    world = runs.world

    def handler(ctx):
        if ctx.attempt == 1:
            for _ in range(lived // 10):
                world.advance("10s")
                assert not ctx.cancelled
                world.tick()
            assert len(world.runner.jobs) == 1
            world.run_for("2m")
        return ctx.attempt

    assert runs.start(handler, timeout="6h")["result"] == 2


def test_a_gather_that_is_cut_short_again_and_again_gets_to_its_end(runs):
    paid = Calls()

    async def handler(ctx):
        async def work(number):
            if number > ctx.attempt:
                await asyncio.sleep(0)
                raise TryAgain
            return paid(number)

        return await asyncio.gather(*(ctx.step("work", work, each) for each in (3, 1, 2)))

    runs.start(handler, max_attempts=3)
    assert (runs.after("1h")["result"], paid) == ([3, 1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        (lambda ctx: ctx.wait_for("nothing"), "timed_out"),
        (lambda ctx: ctx.step("unsaved", object), "failed"),
    ],
)
def test_a_run_that_says_done_but_did_not_finish_fails_and_is_told(
    runs, monkeypatch, trouble, status
):
    told = []
    monkeypatch.setattr("rota.delivery.send", lambda message, *_: told.append(message))

    def handler(ctx):
        with suppress(BaseException):
            trouble(ctx)
        return "done"

    runs.start(handler, max_duration="1h", notify=[{"email": "ops@example.com"}])
    run = runs.after("2h")
    assert (run["status"], run["result"], len(told)) == (status, None, 1)
