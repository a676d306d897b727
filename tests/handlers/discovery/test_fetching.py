from datetime import timedelta
from email.utils import format_datetime

import pytest

from rota.adapters.web import HttpWeb
from rota.durable.endings import Fail, TryAgain
from rota.ports.web import Response, WebError
from rota.testing import start
from tests.support.web import loopback

FEED, OTHER = "https://news.test/feed", "https://other.test/feed"


def refusal(status, after=None):
    headers = {} if after is None else {"retry-after": str(after)}
    return Response(status=status, url=FEED, headers=headers, body=b"")


def answer_first(scout, *faults):
    """Has the feed give these before itself. Returns the times at which it is asked."""
    faults, send, times = list(faults), scout.web.send, []

    def faulty(request):
        if request.url != FEED:
            return send(request)
        times.append(scout.host.clock.now())
        if not faults:
            return send(request)
        if isinstance(fault := faults.pop(0), Exception):
            raise fault
        return fault

    scout.web.send = faulty
    scout.publish("A")
    scout.publish("B", at=OTHER)
    return times


def whole_run(scout, **options):
    config = {"sources": [FEED, OTHER], "min_score": 0, **options.pop("config", {})}
    return start("discovery", host=scout.host, agent=scout.agent, config=config, **options)


def titles(scout):
    return sorted(draft.title for draft in scout.workspace.drafts())


@pytest.mark.parametrize(
    ("fault", "wait"),
    [
        (refusal(503, 1), 1),
        (refusal(429, 25), 25),
        (refusal(429), 1),
        (refusal(408), 1),
        (refusal(502, "soon"), 1),
        (WebError("the connection was reset", transient=True), 1),
    ],
)
def test_a_passing_fault_is_tried_again_after_its_wait(scout, fault, wait):
    times = answer_first(scout, fault)
    assert scout.run(sources=[FEED, OTHER]) == ["A", "B"]
    assert scout.result["errors"] == []
    assert (times[1] - times[0]).total_seconds() == pytest.approx(wait, abs=0.01)


@pytest.mark.parametrize("fault", [refusal(404), refusal(403), WebError("bad", transient=False)])
def test_a_lasting_fault_is_not(scout, fault):
    times = answer_first(scout, fault)
    with pytest.raises(Fail):
        scout.run()
    assert len(times) == 1


def test_a_fault_that_outlasts_three_tries_leaves_the_rest_to_the_runs_next_attempt(scout):
    times = answer_first(scout, *[refusal(500)] * 3)
    with pytest.raises(TryAgain, match="HTTP 500"):
        scout.run()
    assert [(time - times[0]).seconds for time in times] == [0, 1, 3]


def test_a_silent_host_is_asked_once(scout):
    def silence(request):
        scout.web.requests.append(request)
        scout.host.clock.sleep(request.seconds)
        raise WebError("timed out", transient=True)

    scout.web.send = silence
    with pytest.raises(TryAgain):
        scout.run()
    assert len(scout.web.requests) == 1


def test_a_long_pause_of_the_only_source_delays_the_next_attempt(scout):
    until = scout.host.clock.now() + timedelta(days=1, hours=2)
    answer_first(scout, refusal(503, format_datetime(until)))
    with pytest.raises(TryAgain) as raised:
        scout.run()
    assert raised.value.after == 7200


def test_a_pause_holds_for_later_runs_and_the_hosts_other_feeds(scout):
    times = answer_first(scout, refusal(429, 30 * 3600))
    scout.publish("C", at=f"{FEED}2")
    assert scout.run(sources=[FEED, OTHER]) == ["B"]
    assert scout.run(sources=[FEED, f"{FEED}2", OTHER]) == []
    assert scout.result["errors"][1].endswith("asked for a pause until 2027-01-06 15:00 UTC")
    assert len(times) == 1
    assert scout.run(sources=[FEED, f"{FEED}2"]) == ["A", "C"]


def test_a_run_saves_what_it_has_and_sleeps_through_a_pause_of_minutes(scout):
    times = answer_first(scout, refusal(503, 300))
    run = whole_run(scout, skip_sleeps=False)
    assert (run.waiting_for.kind, titles(scout)) == ("sleep", ["B"])
    run.skip()
    assert (run.status, run.result["errors"], titles(scout)) == ("succeeded", [], ["A", "B"])
    assert len(run.result["draftIds"]) == 2
    assert [(time - times[0]).seconds for time in times] == [0, 300]


def test_it_sleeps_once_however_often_a_host_asks(scout):
    times = answer_first(scout, *(refusal(503, after) for after in (300, 400, 500)))
    run = whole_run(scout)
    assert (run.status, run.result["errors"]) == ("succeeded", [f"{FEED}: HTTP 503"])
    assert len(times) == 2


@pytest.mark.parametrize("options", [{"dry_run": True}, {"config": {"max_drafts": 1}}])
def test_a_preview_or_a_full_run_does_not_sleep(scout, options):
    answer_first(scout, refusal(503, 300))
    assert whole_run(scout, skip_sleeps=False, **options).status == "succeeded"


def test_every_feed_is_read_from_a_host_that_takes_one_request_a_second(scout):
    feeds, send, clock = (
        [f"{FEED}{number}" for number in range(20)],
        scout.web.send,
        scout.host.clock,
    )
    served = [clock.now()]

    def limited(request):
        if clock.now() - served[-1] < timedelta(seconds=1):
            return refusal(429, 1)
        served.append(clock.now())
        return send(request)

    scout.web.send = limited
    for number, feed in enumerate(feeds):
        scout.publish(str(number), at=feed)
    assert len(scout.run(sources=feeds, max_drafts=20)) == 20


def test_a_feed_that_wants_its_cookie_back_is_read_and_no_cookie_is_kept(scout):
    cookies = []

    def respond(request):
        cookies.append(request.headers["Cookie"])
        if not cookies[-1]:
            return 302, {"Set-Cookie": "ok=1", "Location": request.path}, b""
        return 200, {}, scout.web.pages[FEED]

    scout.publish("A")
    scout.host.web = HttpWeb()
    with loopback(respond) as server:
        assert [scout.run(sources=server.url) for _ in range(2)] == [["A"], []]
    assert cookies == [None, "ok=1"] * 2
