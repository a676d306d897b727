"""The template's table and queue on an emulator, and never anywhere else."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config

from scripts import template

REGION = "us-east-1"

# With these, no AWS client can find the developer's own credentials.
DUMMY_ENV = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "SAM_CLI_TELEMETRY": "0",
}


def isolated(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with dummy credentials in place of everything that it says about AWS and Rota."""
    ours = ("AWS_", "OTEL_", "POWERTOOLS_", "ROTA_")
    return {name: value for name, value in env.items() if not name.startswith(ours)} | DUMMY_ENV


def is_loopback(endpoint: str) -> bool:
    try:
        url = urlsplit(endpoint)
        host = url.hostname or ""
        if url.scheme != "http" or url.username is not None:
            return False
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class LocalAws:
    endpoint: str

    def __post_init__(self) -> None:
        if not is_loopback(self.endpoint):
            raise ValueError(
                f"the endpoint should be on this machine, such as http://127.0.0.1:5000, "
                f"not {self.endpoint!r}"
            )

    def client(self, service: Any) -> Any:
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            region_name=REGION,
            aws_access_key_id=DUMMY_ENV["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=DUMMY_ENV["AWS_SECRET_ACCESS_KEY"],
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def create_table(self, name: str) -> None:
        table = template.properties("ActionsTable")
        expiry = table.pop("TimeToLiveSpecification")
        del table["PointInTimeRecoverySpecification"]
        dynamodb = self.client("dynamodb")
        dynamodb.create_table(TableName=name, **table)
        dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification=expiry)

    def create_queue(self, name: str) -> str:
        """Create the wake-up queue, with its dead-letter queue, and return its URL."""
        sqs = self.client("sqs")
        dead = sqs.create_queue(QueueName=f"{name}-dead")["QueueUrl"]
        found = sqs.get_queue_attributes(QueueUrl=dead, AttributeNames=["QueueArn"])
        queue = template.properties("WakeQueue")
        queue["RedrivePolicy"] = queue["RedrivePolicy"] | {
            "deadLetterTargetArn": found["Attributes"]["QueueArn"]
        }
        attributes = {key: json.dumps(value) for key, value in queue.items()}
        return str(sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"])
