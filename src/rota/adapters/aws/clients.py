"""AWS clients, with timeouts and retries chosen rather than inherited."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rota.core.errors import Misconfigured, Unavailable

_CONFIG = Config(
    # The defaults, a minute each, would outlast an API request and a lease's grace.
    connect_timeout=2,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=50,
    tcp_keepalive=True,
)
# Parameter Store allows 40 reads a second, which a burst of runs passes.
PATIENT = Config(retries={"mode": "standard", "total_max_attempts": 5})
# Clients may be shared between threads, but making one is not thread-safe.
_making = threading.Lock()


def client(service: Any, config: Config | None = None) -> Any:
    if os.environ.get("AWS_SAM_LOCAL") and not os.environ.get("AWS_ENDPOINT_URL"):
        raise Misconfigured(
            "under `sam local`, AWS_ENDPOINT_URL must name a local emulator, or calls would go to "
            "real AWS; pass --env-vars as docs/how-to/local-lambda.md shows"
        )
    with _making, failures_of(service):
        return boto3.client(service, config=_CONFIG.merge(config) if config else _CONFIG)


@contextmanager
def failures_of(service: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise Unavailable(f"{service} failed: {error}") from error


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
