"""One CloudFormation stack: what it has now, and changing it through a change set."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError, NoCredentialsError

from rota.adapters.aws.clients import client, error_code, failures_of
from rota.core.errors import Misconfigured, RotaError

_POLL_SECONDS = 2
# A first deploy that stopped in one of these left nothing that works.
_NEVER_CREATED = ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED")
_UNCHANGED = ("didn't contain changes", "No updates are to be performed")
_DONE = ("CREATE_COMPLETE", "UPDATE_COMPLETE")
_EVENT_KEYS = ("EventId", "LogicalResourceId", "ResourceStatus")


class DeployFailed(RotaError):
    code = "deploy_failed"


class ResourceChange(NamedTuple):
    action: str
    resource: str
    type: str
    replaces: bool


@dataclass(frozen=True)
class Deployed:
    status: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)

    @property
    def is_new(self) -> bool:
        return self.status in (None, "REVIEW_IN_PROGRESS", *_NEVER_CREATED)

    @property
    def is_wreck(self) -> bool:
        return self.status in _NEVER_CREATED


class Stack:
    def __init__(self, name: str, region: str | None) -> None:
        with failures_of("reading your AWS configuration"):
            region = region or boto3.Session().region_name
        if not region:
            raise Misconfigured("no AWS Region is set; give --region, or set AWS_REGION")
        self.name, self.region = name, region
        self._config = Config(
            region_name=region,
            connect_timeout=10,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": 5},
        )
        self._cloudformation = self.client("cloudformation")
        with failures_of("STS"):
            try:
                identity = self.client("sts").get_caller_identity()
            except NoCredentialsError:
                message = "found no AWS credentials; set AWS_PROFILE, or use --build-only"
                raise Misconfigured(message) from None
        self.account: str = identity["Account"]
        self.caller: str = identity["Arn"]

    def client(self, service: str) -> Any:
        return client(service, self._config)

    def concurrency(self) -> int:
        """The Lambda invocations at once that no other function has reserved."""
        with failures_of("Lambda"):
            limits = self.client("lambda").get_account_settings()["AccountLimit"]
        return int(limits.get("UnreservedConcurrentExecutions", limits["ConcurrentExecutions"]))

    @failures_of("CloudFormation")
    def current(self) -> Deployed:
        try:
            (stack,) = self._cloudformation.describe_stacks(StackName=self.name)["Stacks"]
        except ClientError as error:
            if "does not exist" in str(error):
                return Deployed()
            raise
        return Deployed(
            None if stack["StackStatus"] == "DELETE_COMPLETE" else stack["StackStatus"],
            {each["ParameterKey"]: each["ParameterValue"] for each in stack.get("Parameters", ())},
            {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", ())},
        )

    @failures_of("CloudFormation")
    def defaults(self) -> dict[str, str]:
        """Those of the parameters, in the template that is deployed."""
        declared = self._cloudformation.get_template_summary(StackName=self.name)["Parameters"]
        return {each["ParameterKey"]: each.get("DefaultValue", "") for each in declared}

    @failures_of("CloudFormation")
    def resource(self, logical_id: str) -> str:
        found = self._cloudformation.describe_stack_resource(
            StackName=self.name, LogicalResourceId=logical_id
        )
        return str(found["StackResourceDetail"]["PhysicalResourceId"])

    def upload(self, archive: Path) -> str:
        """Put code in the account's own bucket, under its hash, and return its URI."""
        s3, bucket = self.client("s3"), f"rota-artifacts-{self.account}-{self.region}"
        code = archive.read_bytes()
        key = f"{self.name}/{hashlib.sha256(code).hexdigest()}.zip"
        # Anyone can take a bucket's name, and would then choose the code that is deployed.
        owned = {"ExpectedBucketOwner": self.account}
        with failures_of("S3"):
            if not _exists(lambda: s3.head_bucket(Bucket=bucket, **owned)):
                location = {"CreateBucketConfiguration": {"LocationConstraint": self.region}}
                s3.create_bucket(Bucket=bucket, **({} if self.region == "us-east-1" else location))
            if not _exists(lambda: s3.head_object(Bucket=bucket, Key=key, **owned)):
                s3.put_object(Bucket=bucket, Key=key, Body=code, **owned)
        return f"s3://{bucket}/{key}"

    @failures_of("CloudFormation")
    def propose(
        self, template: str, parameters: Mapping[str, str], *, is_new: bool
    ) -> tuple[str, list[ResourceChange] | None]:
        """A change set's id and its changes; None if there is nothing to execute."""
        change_set = self._cloudformation.create_change_set(
            StackName=self.name,
            ChangeSetName=f"rota-{token_hex(8)}",
            ChangeSetType="CREATE" if is_new else "UPDATE",
            TemplateBody=template,
            Parameters=[_parameter(name, value) for name, value in parameters.items()],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
        )["Id"]
        describe = self._cloudformation.get_paginator("describe_change_set").paginate
        while True:
            found = describe(ChangeSetName=change_set).build_full_result()
            if not found["Status"].endswith(("PENDING", "IN_PROGRESS")):
                break
            time.sleep(_POLL_SECONDS)
        if found["Status"] != "FAILED":
            return change_set, [
                _change(each["ResourceChange"]) for each in found.get("Changes", ())
            ]
        if not any(words in found["StatusReason"] for words in _UNCHANGED):
            raise DeployFailed(f"CloudFormation refused the changes: {found['StatusReason']}")
        return change_set, None

    @failures_of("CloudFormation")
    def discard(self, change_set: str) -> None:
        self._cloudformation.delete_change_set(ChangeSetName=change_set)

    @failures_of("CloudFormation")
    def execute(self, change_set: str, on_progress: Callable[[int], None]) -> Deployed:
        """Make the changes, telling `on_progress` how many resources are ready."""
        last = next(self._events(None), {}).get("EventId")
        self._cloudformation.execute_change_set(ChangeSetName=change_set)
        causes, status, ready = [], "IN_PROGRESS", 0
        # The stack's own status may still be that of the last deploy; its events cannot be.
        while status.endswith("IN_PROGRESS"):
            time.sleep(_POLL_SECONDS)
            for event in reversed(list(self._events(last))):
                last, name, state = (event[key] for key in _EVENT_KEYS)
                if event["ResourceType"] == "AWS::CloudFormation::Stack":
                    status = state
                elif state in _DONE:
                    on_progress(ready := ready + 1)
                if state.endswith(("FAILED", "ROLLBACK_IN_PROGRESS")):
                    causes.append(f"{name}: {event.get('ResourceStatusReason')}")
        if status not in _DONE:
            # The later failures follow from the first.
            raise DeployFailed(": ".join([f"the stack ended in {status}", *causes[:1]]))
        return self.current()

    @failures_of("CloudFormation")
    def delete(self) -> None:
        self._cloudformation.delete_stack(StackName=self.name)
        waiter = self._cloudformation.get_waiter("stack_delete_complete")
        waiter.wait(StackName=self.name, WaiterConfig={"Delay": _POLL_SECONDS, "MaxAttempts": 900})

    def _events(self, after: str | None) -> Iterator[dict[str, Any]]:
        """Newest first."""
        pages = self._cloudformation.get_paginator("describe_stack_events")
        events = pages.paginate(StackName=self.name).search("StackEvents")
        return takewhile(lambda event: event["EventId"] != after, events)


def _change(change: Mapping[str, str]) -> ResourceChange:
    replaces = change.get("Replacement") == "True"
    return ResourceChange(
        change["Action"].lower(), change["LogicalResourceId"], change["ResourceType"], replaces
    )


def _exists(head: Callable[[], object]) -> bool:
    try:
        head()
    except ClientError as error:
        if error_code(error) not in ("404", "NoSuchBucket", "NoSuchKey"):
            raise
        return False
    return True


def _parameter(name: str, value: str) -> dict[str, object]:
    # CloudFormation shows a NoEcho parameter's value as stars, which must not be sent back.
    if value == "****":
        return {"ParameterKey": name, "UsePreviousValue": True}
    return {"ParameterKey": name, "ParameterValue": value}
