"""ministack on loopback with IAM enforced, and the built template deployed to it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from scripts import template
from scripts.local_aws import REGION, LocalAws

BUILD = template.ROOT / ".aws-sam/host"
BIN = template.ROOT / ".venv-ministack/bin"
BUCKET = "artifacts"


def wait_for(what, look, seconds):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return found


@contextmanager
def running(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = os.environ | {
        "AUTH": "true",
        "BIND_HOST": "127.0.0.1",
        "DOCKER_HOST": f"unix://{folder}/no-docker.sock",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "LAMBDA_EXECUTOR": "local",
        "SFTP_ENABLED": "0",
    }
    log = folder / "ministack.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [BIN / "ministack"],
            env=env,
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_for(f"ministack; see {log}", lambda: "Running on" in log.read_text(), 60)
        yield LocalAws(f"http://127.0.0.1:{port}")
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def upload_artifact(aws, folder):
    # The three functions are built from one CodeUri, so one archive serves them all.
    archive = shutil.make_archive(folder / "code", "zip", BUILD / "WorkerFunction")
    s3 = aws.client("s3")
    s3.create_bucket(Bucket=BUCKET)
    s3.put_object(Bucket=BUCKET, Key="code.zip", Body=Path(archive).read_bytes())


def _packaged(endpoint):
    body = deepcopy(template.load(BUILD / "template.yaml"))
    shared = body["Globals"]["Function"]
    # ministack passes the template's empty value on, and empty means real AWS.
    shared["Environment"]["Variables"]["AWS_ENDPOINT_URL"] = endpoint
    # ministack leaves a Number parameter as text, on which its SQS poller then fails.
    wake_ups = body["Resources"]["WorkerFunction"]["Properties"]["Events"]["WakeUps"]["Properties"]
    workers = body["Parameters"]["WorkerConcurrency"]["Default"]
    wake_ups["ScalingConfig"]["MaximumConcurrency"] = workers
    del shared["CodeUri"]
    for resource in body["Resources"].values():
        if resource["Type"] == "AWS::Serverless::Function":
            resource["Properties"]["CodeUri"] = f"s3://{BUCKET}/code.zip"
    # ministack takes no resource from a request that has a path in place of a name.
    (policy,) = body["Resources"]["ApiRole"]["Properties"]["Policies"]
    listing = {"Effect": "Allow", "Action": ["ssm:GetParametersByPath"], "Resource": "*"}
    policy["PolicyDocument"]["Statement"].append(listing)
    # AWS authorizes a batch with sqs:SendMessage. ministack wants an action that IAM lacks.
    send = '"sqs:SendMessage"'
    return json.dumps(body).replace(send, f'{send}, "sqs:SendMessageBatch"')


@dataclass(frozen=True)
class Stack:
    aws: LocalAws
    name: str

    def deploy(self, **parameters):
        cloudformation = self.aws.client("cloudformation")
        cloudformation.create_stack(
            StackName=self.name,
            TemplateBody=_packaged(self.aws.endpoint),
            Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
        )

        def settled():
            (stack,) = cloudformation.describe_stacks(StackName=self.name)["Stacks"]
            return None if stack["StackStatus"].endswith("IN_PROGRESS") else stack

        stack = wait_for("the stack", settled, 120)
        assert stack["StackStatus"] == "CREATE_COMPLETE", stack.get("StackStatusReason")
        self.add_operator_route()
        return self

    def add_operator_route(self):
        """ministack makes no routes from the OpenAPI body that SAM writes."""
        gateway, api = self.aws.client("apigatewayv2"), self.id("OperatorApi")
        function = self.aws.client("lambda").get_function(FunctionName=self.id("ApiFunction"))
        integration = gateway.create_integration(
            ApiId=api,
            IntegrationType="AWS_PROXY",
            IntegrationUri=function["Configuration"]["FunctionArn"],
            PayloadFormatVersion="2.0",
        )
        gateway.create_route(
            ApiId=api,
            RouteKey="$default",
            AuthorizationType="AWS_IAM",
            Target=f"integrations/{integration['IntegrationId']}",
        )

    def id(self, logical_id):
        found = self.aws.client("cloudformation").describe_stack_resource(
            StackName=self.name, LogicalResourceId=logical_id
        )
        return found["StackResourceDetail"]["PhysicalResourceId"]

    def request(self, method, path, body=None, *, api="OperatorApi", signed=True):
        url = f"{self.aws.endpoint}/_aws/execute-api/{self.id(api)}/$default{path}"
        request = AWSRequest(method, url, {"Content-Type": "application/json"}, body)
        if signed:
            SigV4Auth(Credentials("test", "test"), "execute-api", REGION).add_auth(request)
        return urllib3.request(
            method, url, body=body, headers=dict(request.headers), retries=False, timeout=60
        )

    def logs(self, logical_id):
        found = self.aws.client("logs").filter_log_events(logGroupName=self.id(logical_id))
        return "\n".join(event["message"] for event in found["events"])
