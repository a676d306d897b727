"""The `step-functions` handler, through boto3, on a loopback server with the service's rules."""

import json

import pytest

from tests.support.world import World

ARN = "arn:aws:states:eu-west-1:123456789012:stateMachine:etl"


class Service:
    def __init__(self):
        self.executions, self.looks, self.refusal = {}, 0, None
        self.type = "STANDARD"

    def __call__(self, request):
        call, body = request.headers["X-Amz-Target"].partition(".")[2], request.json()
        self.looks += call == "DescribeExecution"
        if self.refusal and call == "DescribeExecution":
            return 400, {}, json.dumps({"__type": self.refusal})
        if call == "DescribeStateMachine":
            assert body["stateMachineArn"] == ARN
            return 200, {}, json.dumps({"type": self.type})
        if call == "StartExecution":
            arn = f"{ARN.replace('stateMachine', 'execution')}:{body['name']}"
            if self.executions.setdefault(arn, body | {"status": "RUNNING"})["status"] != "RUNNING":
                return 400, {}, '{"__type": "ExecutionAlreadyExists"}'
            return 200, {}, json.dumps({"executionArn": arn})
        if body["executionArn"] not in self.executions:
            return 400, {}, '{"__type": "ExecutionDoesNotExist"}'
        if call == "StopExecution":
            self.executions[body["executionArn"]]["status"] = "ABORTED"
        return 200, {}, json.dumps(self.executions[body["executionArn"]])

    @property
    def last(self):
        return list(self.executions.values())[-1]


@pytest.fixture
def service(serve):
    serve(service := Service())
    return service


@pytest.fixture
def world(service):
    world = World(allow_targets=(ARN,))
    schedule = {"every": "30d", "input": {"day": 4}, "maxAttempts": 2}
    world.create("a", schedule, type="step-functions", config={"arn": f"{ARN}"})
    return world


def test_a_long_execution_is_followed_with_no_worker(world, service):
    world.run_for("10m")
    (run,) = world.runs()
    assert (run["status"], run["waitingFor"]["kind"]) == ("pending", "poll")
    assert service.looks < 25
    service.last.update(status="SUCCEEDED", output='{"rows": 3}')
    world.run_for("1m")
    (run,), (arn,) = world.runs(), service.executions
    assert (run["result"], run["attempts"]) == ({"output": {"rows": 3}, "executionArn": arn}, 1)
    assert json.loads(service.last["input"]) == {"day": 4}


@pytest.mark.parametrize("status", ["FAILED", "TIMED_OUT", "ABORTED"])
def test_it_fails_when_the_execution_does_and_a_rerun_starts_another(world, service, status):
    world.tick()
    service.last.update(status=status, error="Boom", cause="no rows")
    world.run_for("1m")
    (run,) = world.runs()
    assert (run["error"], run["attempts"]) == (f"the execution ended as {status}: Boom: no rows", 1)
    world.call("POST", f"/actions/a/runs/{run['id']}/rerun", {})
    world.tick()
    assert [each["status"] for each in service.executions.values()] == [status, "RUNNING"]


@pytest.mark.parametrize("meanwhile", ["RUNNING", "SUCCEEDED"])
def test_a_crash_after_the_start_starts_no_other(world, service, lose_step, meanwhile):
    lose_step("start")
    world.tick()
    service.last["status"] = meanwhile
    world.run_for("10s")
    service.last["status"] = "SUCCEEDED"
    world.run_for("10s")
    assert (world.runs()[0]["status"], len(service.executions)) == ("succeeded", 1)


def test_a_cancel_stops_the_execution_of_a_suspended_run(world, service):
    world.run_for("5s")
    world.call("POST", f"/actions/a/runs/{world.runs()[0]['id']}/cancel")
    world.tick()
    assert (world.runs()[0]["status"], service.last["status"]) == ("cancelled", "ABORTED")


@pytest.mark.parametrize(
    ("refusal", "status"),
    [("ExecutionDoesNotExist", "pending"), ("AccessDeniedException", "failed")],
)
def test_a_look_that_fails(world, service, refusal, status):
    service.refusal = refusal
    world.run_for("10s")
    assert world.runs()[0]["status"] == status


@pytest.mark.parametrize("qualifier", ["", ":live"])
def test_an_express_machine_is_refused_before_anything_starts(service, qualifier):
    service.type, world = "EXPRESS", World(allow_targets=(f"{ARN}*",))
    world.create("a", "daily", type="step-functions", config={"arn": ARN + qualifier})
    world.run_for("1h")
    (run,) = world.runs()
    assert (run["status"], run["attempts"], service.executions) == ("failed", 1, {})
    assert "is an Express one" in run["error"]


def test_terminate_stops_the_old_execution_and_not_the_new(service):
    world = World(allow_targets=(ARN,))
    world.create(type="step-functions", config={"arn": ARN}, overlap_policy="terminate")
    world.run_for("1m")
    assert world.history() == ["09:00 terminated", "09:01 pending"]
    assert [each["status"] for each in service.executions.values()] == ["ABORTED", "RUNNING"]


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_an_execution_whose_start_was_never_saved_is_stopped(world, service, lose_step, ending):
    lose_step("start")
    world.tick()
    assert service.last["status"] == "RUNNING"
    if ending == "cancel":
        world.call("POST", f"/actions/a/runs/{world.runs()[0]['id']}/cancel")
    else:
        world.call("DELETE", "/actions/a")
    world.run_for("1m")
    assert [each["status"] for each in service.executions.values()] == ["ABORTED"]
