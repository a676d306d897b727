import json
import subprocess
import sys

from scripts import template
from scripts.invoke import invoke, last_runs
from tests.stack.sqs_event import next_batch


def run_script(name, *arguments):
    command = [sys.executable, "-m", f"scripts.{name}", *arguments]
    return subprocess.run(command, cwd=template.ROOT, capture_output=True, text=True, timeout=180)


def test_make_invoke_runs_the_action_with_no_queue():
    finished = run_script("invoke")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    *replies, item = [json.loads(line) for line in finished.stdout.splitlines() if line[:1] == "{"]
    agent, action, tick, wake = replies
    assert (agent["statusCode"], action["statusCode"], tick["statusCode"]) == (201, 201, 200)
    (outcome,) = json.loads(tick["body"])
    assert (outcome["actionId"], outcome["success"]) == ("daily-digest", True)
    assert wake == {"batchItemFailures": []}
    assert item.keys() == {"lastRunAt", "lastRunResult"}


def test_the_events_run_the_action_through_the_queue_and_the_worker(aws):
    # With no queue the API sends nothing, so the only wake-up is the executor's.
    for name in ("create-agent", "create-action"):
        reply = invoke("ApiFunction", template.event(name), aws.env | {"ROTA_QUEUE_URL": ""})
        assert reply["statusCode"] == 201, reply
    invoke("ExecutorFunction", template.event("tick"), aws.env)
    assert last_runs(aws, aws.table) == []

    assert invoke("WorkerFunction", next_batch(aws), aws.env) == {"batchItemFailures": []}
    (item,) = last_runs(aws, aws.table)
    assert item.keys() == {"lastRunAt", "lastRunResult"}


def test_make_table_can_be_repeated(moto_endpoint):
    assert "Created the table rota-local" in run_script("create_table", moto_endpoint).stdout
    again = run_script("create_table", moto_endpoint)
    assert again.returncode == 0
    assert "already exists" in again.stdout
