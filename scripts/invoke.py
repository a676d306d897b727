"""`sam local invoke` without Docker: each function on its event, against a moto server."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from boto3.dynamodb.types import TypeDeserializer

from scripts import template
from scripts.emulator import moto_server
from scripts.local_aws import LocalAws, isolated

STEPS = (
    ("ApiFunction", "create-agent"),
    ("ApiFunction", "create-action"),
    ("ExecutorFunction", "tick"),
    ("WorkerFunction", "wake"),
)


def invoke(function: str, event: Mapping[str, Any], variables: Mapping[str, str]) -> Any:
    """Run one of the template's functions in a process of its own, as a cold start would."""
    settings = template.properties(function)
    handler, timeout = settings["Handler"], settings["Timeout"]
    finished = subprocess.run(
        [sys.executable, "-m", "scripts.call_handler", handler, str(timeout)],
        input=json.dumps(event).encode(),
        stdout=subprocess.PIPE,
        # With AWS_SAM_LOCAL set, a function that has no endpoint refuses to start.
        env=isolated(os.environ) | dict(variables) | {"AWS_SAM_LOCAL": "true"},
        cwd=template.ROOT,
        timeout=timeout,
        check=True,
    )
    return json.loads(finished.stdout)


def last_runs(aws: LocalAws, table: str) -> list[dict[str, Any]]:
    """`lastRunAt` and `lastRunResult`, straight from each item that has them."""
    items = aws.client("dynamodb").scan(
        TableName=table,
        FilterExpression="attribute_type(lastRunAt, :text)",
        ExpressionAttributeValues={":text": {"S": "S"}},
        ProjectionExpression="lastRunAt, lastRunResult",
    )["Items"]
    return [TypeDeserializer().deserialize({"M": item}) for item in items]


def main() -> None:
    with moto_server() as endpoint:
        aws = LocalAws(endpoint)
        variables = template.local_variables() | {"AWS_ENDPOINT_URL": endpoint}
        aws.create_table(variables["ROTA_TABLE"])
        for function, name in STEPS:
            print(f"\n{function} < events/{name}.json", flush=True)
            reply = invoke(function, template.event(name), variables)
            print(json.dumps(reply), flush=True)
            if reply.get("statusCode", 200) >= 400 or reply.get("batchItemFailures"):
                sys.exit(f"{function} did not accept events/{name}.json.")
        found = last_runs(aws, variables["ROTA_TABLE"])
    if not found:
        sys.exit("No action has run.")
    print("\nIn the table:", *(json.dumps(item, default=str) for item in found), sep="\n")


if __name__ == "__main__":
    main()
