"""AWS clients, with timeouts and retries chosen rather than inherited, and signed requests."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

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
# Not boto3's default one, which is for users' handlers, and slower to import.
_session = Session()


def client(service: Any, config: Config | None = None) -> Any:
    if os.environ.get("AWS_SAM_LOCAL") and not os.environ.get("AWS_ENDPOINT_URL"):
        raise Misconfigured(
            "under `sam local`, AWS_ENDPOINT_URL must name a local emulator, or calls would go to "
            "real AWS; pass --env-vars as docs/how-to/deploy.md shows"
        )
    with _making, failures_of(service):
        return _session.create_client(service, config=_CONFIG.merge(config) if config else _CONFIG)


@contextmanager
def failures_of(service: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise Unavailable(f"{service} failed: {error}") from error


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


class Signer:
    def __init__(self, region: str) -> None:
        with failures_of("looking for AWS credentials"):
            credentials = Session().get_credentials()
        if credentials is None:
            raise Misconfigured(
                "found no AWS credentials to sign with; set AWS_PROFILE, or give --token"
            )
        self._credentials = credentials
        self._region = region

    def __call__(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> dict[str, str]:
        """The headers, with a signature among them."""
        request = AWSRequest(method, url, dict(headers), body)
        with failures_of("signing the request"):
            frozen = self._credentials.get_frozen_credentials()
            SigV4Auth(frozen, "execute-api", self._region).add_auth(request)
        return dict(request.headers.items())
