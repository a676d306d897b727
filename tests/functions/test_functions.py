"""The executor and worker functions, on moto, with real handler processes."""

import io
import json
import logging
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from rota.adapters.clocks import ManualClock, SystemClock
from rota.core.errors import AccessDenied, Unavailable
from rota.functions import api, executor, invocation, worker
from rota.sdk import registry
from rota.settings import Settings
from rota.wiring.infrastructure import Infrastructure
from scripts import template
from tests.stack.sqs_event import next_batch
from tests.support import pull_requests
from tests.support.collector import collecting
from tests.support.journal import PATIENCE, until
from tests.support.web import loopback

CONTEXT = SimpleNamespace(aws_request_id="request-1", get_remaining_time_in_millis=lambda: 120_000)


@pytest.fixture
def stack(aws, monkeypatch):
    """No queue, so the executor runs the actions itself."""
    env = aws.env | {"ROTA_QUEUE_URL": "WakeQueue", "ROTA_HANDLERS": "tests.functions.handlers"}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    yield aws
    invocation.engine(Settings.from_env()).close()


@pytest.fixture
def logged(stack, monkeypatch):
    logger, _ = invocation.begin(CONTEXT)
    monkeypatch.setattr(logger.registered_handler, "stream", stream := io.StringIO())
    monkeypatch.setattr(logging.getLogger("rota"), "level", logging.INFO)
    return lambda: [json.loads(line) for line in stream.getvalue().splitlines()]


def call(method, path, body=None):
    event = template.event("create-action") | {"rawPath": path, "body": json.dumps(body or {})}
    event["requestContext"]["http"] |= {"method": method, "path": path}
    reply = api.handler(event, CONTEXT)
    assert reply["statusCode"] < 300, reply
    return json.loads(reply["body"])


def create(name, handler="quick", schedule="daily", **config):
    task_config = {"scheduledType": handler, "schedule": schedule, **config}
    return call("POST", "/actions", {"id": name, "taskConfig": task_config})


def tick(context=CONTEXT):
    reply = executor.handler(template.event("tick"), context)
    assert reply["statusCode"] == 200
    return {each["actionId"]: each for each in json.loads(reply["body"])}


def batch(*bodies):
    (sample,) = template.event("wake")["Records"]
    texts = (body if isinstance(body, str) else json.dumps(body) for body in bodies)
    return {"Records": [sample | {"messageId": str(n), "body": t} for n, t in enumerate(texts)]}


def action_key(name):
    return {"pk": {"S": f"action#default#{name}"}, "sk": {"S": "action"}}


def damage(stack, name):
    stack.client("dynamodb").update_item(
        TableName=stack.table,
        Key=action_key(name),
        UpdateExpression="SET body = :junk",
        ExpressionAttributeValues={":junk": {"N": "1"}},
    )


def test_a_failing_handler_and_an_unreadable_item_hold_up_nothing(stack, logged):
    create("bad", broken=True)
    create("damaged")
    create("good")
    damage(stack, "damaged")
    ran = tick()
    assert (ran["good"]["success"], ran["good"]["result"]) == (True, {"ratio": 0.5})
    assert (ran["bad"]["success"], ran["bad"]["error"]) == (False, "ValueError: no good")
    assert "action#default#damaged" in ran["damaged"]["error"]

    item = stack.client("dynamodb").get_item(TableName=stack.table, Key=action_key("bad"))["Item"]
    assert json.loads(item["lastRunResult"]["S"]) == {"errors": ["ValueError: no good"]}
    assert item["lastRunAt"]["S"] == call("GET", "/actions/bad")["lastRunAt"]
    (line,) = [each for each in logged() if each.get("error") == "ValueError: no good"]
    expected = {"action_id": "bad", "run_id": ran["bad"]["runId"], "attempt": 1, "level": "ERROR"}
    assert line.items() >= (expected | {"request_id": "request-1"}).items()
    assert "Traceback" in line["log"]


def test_each_function_sends_its_spans_before_lambda_freezes_it(stack, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "60000")
    # A slow machine must not end a flush early.
    monkeypatch.setattr("rota.adapters.otel.LONGEST_FLUSH", timedelta(seconds=30))
    with collecting(monkeypatch) as collector:
        create("a")
        worker.handler(batch({"actionId": "a"}), CONTEXT)
        assert collector.paths() == ["run a", "run a > attempt 1"]
        create("b")
        tick()
        assert collector.paths()[2:] == ["run b", "run b > attempt 1"]


def test_with_nothing_due_the_executor_says_when_the_next_run_is(stack):
    create("later", schedule={"at": "2999-01-01T09:00"})
    reply = executor.handler(template.event("tick"), CONTEXT)
    assert (reply["body"], reply["nextRunAt"]) == ("[]", "2999-01-01T09:00:00Z")
    assert call("GET", "/health")["status"] == "ok"


def test_when_the_table_fails_the_invocation_does_and_the_next_tick_recovers(stack, logged):
    create("a")
    store = invocation.engine(Settings.from_env()).store
    store.table = "gone"
    with pytest.raises(Unavailable, match="ResourceNotFound"):
        tick()
    with pytest.raises(ExceptionGroup):
        worker.handler(batch({"actionId": "a"}), CONTEXT)
    assert {"the tick failed", "a wake-up failed"} <= {line["message"] for line in logged()}

    store.table = stack.table
    assert call("GET", "/actions/a")["lastRunAt"] is None
    assert tick()["a"]["success"]


def test_a_handler_is_stopped_before_lambda_stops_the_function(stack, tmp_path):
    create("a", "meet", folder=str(tmp_path))
    clock = invocation.engine(Settings.from_env()).clock = ManualClock(SystemClock().now())
    with ThreadPoolExecutor() as threads:
        ticking = threads.submit(tick, SimpleNamespace(get_remaining_time_in_millis=lambda: 4000))
        try:
            until(lambda: any(tmp_path.iterdir()), "the handler")
            clock.sleep(3)
            ran = ticking.result(PATIENCE)["a"]
        finally:
            # Lets a handler that was not stopped end.
            (tmp_path / "another").touch()
    assert (ran["status"], ran["error"].startswith("timed out")) == ("pending", True)


def test_a_batch_runs_side_by_side_and_reports_only_its_failures(stack, tmp_path, capsys):
    for name in "ab":
        create(name, "meet", {"every": "1d", "timeout": "30s"}, folder=str(tmp_path))
    create("damaged")
    damage(stack, "damaged")
    names = ["a", "a", "b", "damaged", "deleted"]
    reply = worker.handler(batch("not JSON", *({"actionId": name} for name in names)), CONTEXT)
    assert reply == {"batchItemFailures": [{"itemIdentifier": "0"}]}
    for name in "ab":
        assert [run["status"] for run in call("GET", f"/actions/{name}/runs")["items"]] == [
            "succeeded"
        ]

    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    sets = [each for line in lines for each in line.get("_aws", {}).get("CloudWatchMetrics", [])]
    assert {tuple(each["Dimensions"][0]) for each in sets} == {("service",)}
    published = {metric["Name"] for each in sets for metric in each["Metrics"]}
    assert published == {"RunsStarted", "RunDelaySeconds", "RunsSucceeded", "UnreadableItems"}


def test_a_childs_wake_up_comes_through_the_queue_like_any_other(stack, monkeypatch):
    monkeypatch.setenv("ROTA_QUEUE_URL", stack.queue_url)
    create("parent", "maps", schedule="manual")
    path = f"/actions/parent/runs/{call('POST', '/actions/parent/trigger')['id']}"
    while not (run := call("GET", path))["finishedAt"]:
        assert worker.handler(next_batch(stack), CONTEXT) == {"batchItemFailures": []}
    assert run["result"] == [{"ratio": 0.5}]


def test_the_executors_calls_leave_a_worker_with_a_process_for_a_handler(stack, monkeypatch):
    app = invocation.engine(Settings.from_env())
    with loopback(lambda _: (202, {}, "")) as service:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", service.url)
        Infrastructure(replace(app.settings, worker_function="worker")).workers.warm(3)
    calls = [(each.path, each.headers["X-Amz-Invocation-Type"]) for each in service.requests]
    assert calls == [("/2015-03-31/functions/worker/invocations", "Event")] * 3
    assert worker.handler(service.requests[0].json(), CONTEXT) == {}
    assert not app.processes.ready(1), "it had one already"


def test_a_tick_with_a_queue_does_without_pydantic(aws):
    program = (
        "import sys; from rota.functions.executor import handler; handler({}, None); "
        "print({'pydantic', 'typer', 'rich', 'yaml', 'feedparser'} & set(sys.modules))"
    )
    finished = subprocess.run(
        [sys.executable, "-c", program], env=aws.env, capture_output=True, text=True, check=True
    )
    assert finished.stdout.splitlines()[-1] == "set()"


def test_a_broken_module_fails_no_route(stack, monkeypatch, tmp_path):
    (tmp_path / "unfinished.py").write_text("def f(:")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_failures", {})
    monkeypatch.setenv("ROTA_HANDLERS", "unfinished,tests.functions.handlers")
    create("a")
    assert call("POST", "/actions/a/pause")["state"] == "paused"
    body = json.dumps({"taskConfig": {"scheduledType": "its-own", "schedule": "daily"}})
    reply = api.handler(template.event("create-action") | {"body": body}, CONTEXT)
    assert "cannot import 'unfinished': SyntaxError" in reply["body"]


@pytest.mark.parametrize("function", [api, executor, worker])
def test_no_function_can_be_an_actions_target(function):
    sent = {"idempotencyKey": "k", "actionId": "a", "runId": "r"}
    context = SimpleNamespace(client_context=SimpleNamespace(custom=sent))
    with pytest.raises(AccessDenied):
        function.handler(template.event("create-action"), context)


def test_a_hook_checks_the_raw_body_with_a_secret_from_parameter_store(stack, logged, monkeypatch):
    monkeypatch.setenv("ROTA_PUBLIC_URL", "https://hooks.example")
    call("PUT", "/secrets/github-hook", {"value": pull_requests.KEY})
    call("POST", "/apply", pull_requests.manifest("https://model.example/v1"))
    path = call("GET", "/actions/review")["hookUrl"].removeprefix("https://hooks.example")

    def post(body, headers):
        raw = {"body": b64encode(body).decode(), "isBase64Encoded": True, "headers": headers}
        event = template.event("create-action") | raw | {"rawPath": path}
        event["requestContext"].pop("authorizer", None)
        return api.handler(event, CONTEXT)["statusCode"]

    assert [post(*each) for each in pull_requests.deliveries()] == pull_requests.STATUSES
    events = call("GET", "/actions/review/hook")["events"]
    assert [each["status"] for each in events] == ["filtered", "waiting"]
    assert path not in json.dumps(logged())
