"""The built template on ministack: real functions, the real schedule and the template's IAM."""

import json
from urllib.parse import urlsplit

import pytest
import urllib3

from scripts import template
from scripts.invoke import last_runs
from tests.stack import ministack
from tests.stack.ministack import Stack, wait_for
from tests.support import pull_requests

pytestmark = pytest.mark.built

STATES_MAY_ASSUME = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Action": "sts:AssumeRole",
            "Principal": {"Service": "states.amazonaws.com"},
        }
    ],
}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ministack")
    with ministack.running(folder) as aws:
        ministack.upload_artifact(aws, folder)
        yield aws


@pytest.fixture(scope="module")
def stack(cloud):
    return Stack(cloud, "plain").deploy()


def worker_policy(stack):
    iam = stack.aws.client("iam")
    return json.dumps(iam.get_role_policy(RoleName=stack.id("WorkerRole"), PolicyName="worker"))


def test_every_route_of_the_operators_api_needs_iam(stack):
    processed = stack.aws.client("cloudformation").get_template(
        StackName=stack.name, TemplateStage="Processed"
    )
    resources = processed["TemplateBody"]["Resources"]
    apis = {name for name, each in resources.items() if each["Type"] == "AWS::ApiGatewayV2::Api"}
    assert apis == {"OperatorApi", "PublicApi", "UserApi"}
    paths = resources["OperatorApi"]["Properties"]["Body"]["paths"]
    assert list(paths) == ["$default"]
    assert [route["security"] for route in paths["$default"].values()] == [[{"AWS_IAM": []}]]


def test_schedule_executor_queue_and_worker_run_an_action_made_over_http(stack):
    # The API's own wake-up is lost on purpose, so that only the schedule can start the run.
    functions = stack.aws.client("lambda")
    mapping = stack.id("WorkerFunctionWakeUps")
    functions.update_event_source_mapping(UUID=mapping, Enabled=False)
    for name in ("create-agent", "create-action"):
        event = template.event(name)
        reply = stack.request("POST", event["rawPath"], event["body"])
        assert reply.status == 201, reply.data
    stack.aws.client("sqs").purge_queue(QueueUrl=stack.id("WakeQueue"))
    functions.update_event_source_mapping(UUID=mapping, Enabled=True)

    try:
        (item,) = wait_for("a run", lambda: last_runs(stack.aws, stack.id("ActionsTable")), 200)
    finally:
        print(stack.logs("ExecutorLogs"), stack.logs("WorkerLogs"))

    assert item.keys() == {"lastRunAt", "lastRunResult"}
    action = stack.request("GET", "/actions/daily-digest").json()
    assert action["lastRunStatus"] == "succeeded", action["lastRunResult"]
    assert stack.request("GET", "/health").status == 200


def test_bedrock_mail_and_the_users_api_come_only_when_asked_for(cloud, stack):
    full = Stack(cloud, "full").deploy(
        JwtIssuer="https://issuer.invalid",
        JwtAudience="rota",
        Model="bedrock:us.amazon.nova-lite-v1:0",
        MailFrom="rota@example.com",
    )
    for action in ("bedrock:InvokeModel", "ses:SendEmail"):
        assert action in worker_policy(full)
        assert action not in worker_policy(stack)
    assert full.request("GET", "/actions", api="UserApi", signed=False).status == 401
    assert len(cloud.client("apigatewayv2").get_apis()["Items"]) == 5


def test_a_missing_permission_would_be_noticed(cloud):
    denied = Stack(cloud, "denied").deploy()
    assert denied.request("GET", "/actions").status == 200
    cloud.client("iam").delete_role_policy(RoleName=denied.id("ApiRole"), PolicyName="api")
    assert denied.request("GET", "/actions").status >= 500


def test_commands_and_allowed_targets_run_under_the_workers_role(cloud):
    machines = cloud.client("stepfunctions")
    states = {"Rest": {"Type": "Wait", "Seconds": 2, "End": True}}
    arn = machines.create_state_machine(
        name="etl",
        definition=json.dumps({"StartAt": "Rest", "States": states}),
        roleArn=cloud.client("iam").create_role(
            RoleName="etl", AssumeRolePolicyDocument=json.dumps(STATES_MAY_ASSUME)
        )["Role"]["Arn"],
    )["stateMachineArn"]
    stack = Stack(cloud, "targets").deploy(AllowCommands="1", AllowTargets=f"{arn},{arn}-2")

    def run_of(handler, **config):
        task = {"scheduledType": handler, "schedule": {"every": "1d", "input": {"day": 4}}}
        body = json.dumps({"id": handler, "taskConfig": task | config})
        assert stack.request("POST", "/actions", body).status == 201

        def ended():
            runs = stack.request("GET", f"/actions/{handler}/runs").json()["items"]
            return next((run for run in runs if run["finishedAt"]), None)

        run = wait_for(f"the {handler} run", ended, 200)
        assert run["status"] == "succeeded", run["error"]
        return run["result"]["output"]

    assert json.loads(run_of("command", run="cat")) == {"day": 4}
    assert run_of("step-functions", arn=arn) == {"day": 4}


def test_the_example_runs_its_agent_when_a_pull_request_opens(cloud):
    stack = Stack(cloud, "hooked").deploy(AllowNetworks="127.0.0.0/8")
    with pull_requests.services() as (model_url, secrets):
        for name, value in secrets.items():
            reply = stack.request("PUT", f"/secrets/{name}", json.dumps({"value": value}))
            assert reply.status < 300, reply.data
        reply = stack.request("POST", "/apply", json.dumps(pull_requests.manifest(model_url)))
        assert reply.status == 200, reply.data

        # The URL's host is AWS's own, so its path is sent to ministack's address for that API.
        url = urlsplit(stack.request("GET", "/actions/review").json()["hookUrl"])
        hook = f"{cloud.endpoint}/_aws/execute-api/{stack.id('PublicApi')}/$default{url.path}"
        replies = [
            urllib3.request("POST", hook, body=body, headers=headers, retries=False, timeout=60)
            for body, headers in pull_requests.deliveries()
        ]
        assert [each.status for each in replies] == pull_requests.STATUSES, stack.logs("ApiLogs")

        def ended():
            runs = stack.request("GET", "/actions/review/runs").json()["items"]
            return [run for run in runs if run["finishedAt"]]

        [run] = wait_for("the review", ended, 200)
        assert (run["trigger"], run["status"]) == ("event", "succeeded"), run["error"]
    assert url.path not in stack.logs("ApiLogs")
