"""The `lambda` handler, through boto3, against a loopback server that speaks as Lambda does."""

import json
from base64 import b64decode

import pytest

from tests.support.world import World

ARN = "arn:aws:lambda:eu-west-1:123456789012:function:report"
OK = (200, {}, '{"rows": 3}')
THROTTLED = (429, {"x-amzn-ErrorType": "TooManyRequestsException"}, "{}")
THREW = (
    200,
    {"X-Amz-Function-Error": "Unhandled"},
    '{"errorType": "KeyError", "errorMessage": "x"}',
)


@pytest.fixture
def run(serve):
    def run(*replies, arn=ARN, user="default", allowed=("arn:aws:lambda:*:function:rep*t",)):
        script, headers = list(replies), {"x-rota-user": user}
        run.requests = serve(lambda _: script.pop(0))
        run.world = world = World(allow_targets=allowed)
        task = {
            "scheduledType": "lambda",
            "arn": arn,
            "schedule": {"every": "1d", "input": {"é": 1}},
        }
        world.call("POST", "/actions", {"id": "a", "taskConfig": task}, headers=headers)
        world.run_for("10m")
        return world.items("/actions/a/runs", headers=headers)[0]

    return run


def test_the_input_is_the_payload_and_the_answer_the_output(run):
    ended = run(OK)
    (request,) = run.requests
    assert (request.json(), ended["result"]) == ({"é": 1}, {"output": {"rows": 3}})
    assert "/eu-west-1/lambda/" in request.headers["Authorization"]
    assert (
        json.loads(b64decode(request.headers["X-Amz-Client-Context"]))["custom"]["runId"]
        == ended["id"]
    )


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"allowed": ()}, "ROTA_ALLOW_TARGETS"),
        ({"arn": f"{ARN}-admin"}, "ROTA_ALLOW_TARGETS"),
        ({"user": "eve"}, "ROTA_TRUSTED_USERS"),
    ],
)
def test_what_is_not_allowed_is_never_called(run, options, told):
    assert told in run(OK, **options)["error"]
    assert run.requests == []


def test_a_bare_name_is_refused():
    task = {"scheduledType": "lambda", "arn": "report", "schedule": "daily"}
    assert World().refused("POST", "/actions", {"taskConfig": task})["field"] == "taskConfig.arn"


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (THREW, "the function failed: KeyError: x"),
        ((404, {"x-amzn-ErrorType": "ResourceNotFoundException"}, "{}"), "ResourceNotFound"),
        ((500, {}, "{}"), "may have run"),
        ((None, {}, b""), "may have run"),
    ],
    ids=["it threw", "it is not there", "Lambda failed", "the reply was lost"],
)
def test_a_failure_is_not_tried_again(run, reply, told):
    ended = run(reply, OK)
    assert (ended["status"], len(run.requests)) == ("failed", 1)
    assert told in ended["error"]


def test_a_request_that_was_turned_away_is_made_again(run):
    ended = run(THROTTLED, THROTTLED, OK)
    assert (ended["status"], ended["attempts"], len(run.requests)) == ("succeeded", 3, 3)


def test_being_throttled_is_no_progress(run):
    ended = run(*[THROTTLED] * 3, OK)
    assert (ended["status"], ended["attempts"], len(run.requests)) == ("failed", 3, 3)


def test_a_crash_does_not_invoke_it_twice_but_a_rerun_does(run, lose_step):
    lose_step("invoke")
    ended = run(OK, OK)
    assert (ended["status"], len(run.requests)) == ("failed", 1)
    assert "may have run" in ended["error"]
    run.world.call("POST", f"/actions/a/runs/{ended['id']}/rerun", {})
    run.world.run_for("1m")
    assert (run.world.action()["lastRunStatus"], len(run.requests)) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("answer", "truncated"),
    [("not JSON", None), ("[" * 99 + "]" * 99, None), (json.dumps("x" * 10**6), True)],
    ids=["text", "deep", "large"],
)
def test_an_answer_that_cannot_be_kept_as_it_is_still_succeeds(run, answer, truncated):
    result = run((200, {}, answer))["result"]
    assert (result["output"][:8], result.get("truncated")) == (answer[:8], truncated)
