import json
from datetime import timedelta

import pytest

from rota.durable.endings import Fail
from rota.handlers.webhook import webhook
from rota.testing import SLOT, StandInHost, start
from tests.support.web import loopback

RUNNING, DONE = {"status": "running"}, {"status": "succeeded"}


def engine(*answers, start=(202, {"Location": "/runs/1"}, "")):
    """Answers each look with the next of `answers`, and with the last from then on."""
    queue = list(answers)

    def respond(request):
        if request.method == "POST":
            return start
        answer = queue.pop(0) if queue[1:] else queue[0]
        return answer if isinstance(answer, tuple) else (200, {}, json.dumps(answer))

    return loopback(respond)


def run(server, host=None, poll=True, checkpoint=None, **config):
    config = {"url": server.url + "/start", "poll": poll, **config}
    return start(webhook, config=config, host=host, checkpoint=checkpoint)


def attempt(server, host=None, **config):
    ended = run(server, host, **config)
    if ended.error:
        raise Fail(ended.error)
    return ended.result


def methods(server):
    return [request.method for request in server.requests]


def test_a_quick_workflow_is_seen_to_end_quickly():
    host = StandInHost()
    with engine(RUNNING, DONE) as server:
        result = attempt(server, host)
    assert result == {"status": 200, "reply": DONE, "workflowStatus": "succeeded"}
    assert host.clock.now() - SLOT == timedelta(seconds=1)


def test_a_long_workflow_is_started_once_and_is_two_steps():
    with engine(*[RUNNING] * 20, DONE) as server:
        ended = run(server)
    assert (ended.status, [step.name for step in ended.steps]) == (
        "succeeded",
        ["start", "workflow"],
    )
    assert methods(server) == ["POST"] + ["GET"] * 21


def test_an_outage_of_the_status_url_is_waited_out_and_starts_nothing():
    host = StandInHost()
    with engine((429, {"Retry-After": 600}, ""), *[(503, {}, ""), (None, {}, "")] * 4, DONE) as up:
        attempt(up, host)
    assert methods(up).count("POST") == 1
    assert host.clock.now() - SLOT == timedelta(seconds=600 + 8 * 30)


def test_max_wait_ends_the_run_after_one_last_look():
    host = StandInHost()
    with engine(RUNNING) as server, pytest.raises(Fail, match=r"after 2m .*last: running"):
        attempt(server, host, poll={"max_wait": "2m"})
    assert host.clock.now() - SLOT == timedelta(minutes=2)


def test_a_run_that_the_first_release_left_polling_goes_on_and_starts_nothing():
    left = {"since": SLOT.isoformat(), "link": "/runs/1", "values": {}, "badAnswers": 1}
    with engine(RUNNING, DONE) as server:
        assert attempt(server, checkpoint=left)["workflowStatus"] == "succeeded"
        with pytest.raises(Fail, match="poll was removed"):
            attempt(server, checkpoint=left, poll=False)
    assert methods(server) == ["GET", "GET"]


@pytest.mark.parametrize(
    ("answer", "poll", "status"),
    [
        ({"state": "COMPLETED"}, True, "completed"),
        ({"state": {"type": "Completed"}}, True, "completed"),
        ({"runs": [{"over": True}]}, {"status_field": "runs.0.over", "success": True}, "true"),
        ({"status": "Cancelled"}, {"success": ["ok", "cancelled"]}, "cancelled"),
    ],
)
def test_success_is_read_as_engines_write_it(answer, poll, status):
    with engine((202, {}, ""), answer) as server:
        assert attempt(server, poll=poll)["workflowStatus"] == status


@pytest.mark.parametrize(
    ("answer", "poll", "said"),
    [
        ({"status": "FAILED", "error": "disk full"}, True, "failed: .*disk full"),
        ({"status": "Timed-Out"}, True, "timed_out"),
        ({"status": "completed", "conclusion": "failure"}, True, "failure"),
        ({"status": "done"}, {"failure": "done"}, "done"),
    ],
)
def test_a_failed_workflow_fails_the_run(answer, poll, said):
    with engine(answer) as server, pytest.raises(Fail, match=f"ended as {said}"):
        attempt(server, poll=poll)


def test_a_null_status_and_a_few_bad_answers_are_borne():
    bad = [(404, {}, "")] * 3
    with engine(*bad, *[{"status": None}] * 5, *bad, DONE) as server:
        assert attempt(server)["workflowStatus"] == "succeeded"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [((401, {}, ""), "HTTP 401"), ((200, {}, "<html>"), "not JSON"), ({"a": 1}, "no 'status'")],
)
def test_a_status_that_can_never_be_read_fails_soon(answer, cause):
    with engine(answer) as server, pytest.raises(Fail, match=f"was started.*{cause}"):
        attempt(server)
    assert methods(server).count("GET") == 4


@pytest.mark.parametrize(
    ("reply", "poll", "path"),
    [
        ({"statusUrl": "s/1", "status": "success"}, {}, "/s/1"),
        ({"links": {"self": "/s/2"}}, {"url_field": "links.self"}, "/s/2"),
        ({"run": {"id": "a/../b?c"}}, {"url": "/{id}/{run.id}"}, "/action/a%2F..%2Fb%3Fc"),
        ({"id": 7}, {"url": "/runs/{reply.id}"}, "/runs/7"),
    ],
)
def test_the_status_url_comes_from_the_reply(reply, poll, path):
    with engine(DONE, start=(200, {}, json.dumps(reply))) as server:
        attempt(server, poll={"url": server.url + poll["url"]} if "url" in poll else poll)
    assert server.requests[1].path == path


@pytest.mark.parametrize(
    ("reply", "template", "cause"),
    [
        ({}, None, "no Location header"),
        (DONE, None, "no Location header"),
        ({"statusUrl": "ftp://127.0.0.1/x"}, None, "no http or https URL"),
        ({"statusUrl": "http://a.invalid\\@b.invalid/"}, None, "no http or https URL"),
        ({"statusUrl": "/" + "x" * 5000}, None, "too long"),
        ({}, "/{run}", "nothing usable for {run}"),
        ({"run": ".."}, "/{run}", "nothing usable for {run}"),
    ],
)
def test_a_reply_with_no_usable_status_url_fails(reply, template, cause):
    starting = engine(start=(202, {}, json.dumps(reply)))
    with starting as server, pytest.raises(Fail, match=cause):
        attempt(server, poll={"url": template and server.url + template})
    assert methods(server) == ["POST"]


def test_a_workflow_that_ends_at_once_needs_no_status_url():
    with engine(start=(200, {}, json.dumps(DONE))) as server:
        assert attempt(server)["workflowStatus"] == "succeeded"


def test_headers_go_to_their_own_origin_only():
    headers = {"Authorization": "Bearer token"}
    with engine(DONE) as own, engine(start=(202, {"Location": own.url + "/s"}, "")) as other:
        attempt(own, headers=headers)
        attempt(other, headers=headers)
    looks = [each.headers["Authorization"] for each in own.requests if each.method == "GET"]
    assert looks == ["Bearer token", None]


def test_the_steps_keep_nothing_of_a_secret_url():
    def respond(request):
        return 202, {"Location": f"{server.url}{request.path}/1"}, ""

    with loopback(respond) as server:
        ended = run(server, url=server.url + "/hunter2", poll={"max_wait": "1s"})
    assert "hunter2" not in str(ended.steps)
    assert server.requests[1].path == "/hunter2/1"
