"""Signing requests to API Gateway with the caller's own AWS credentials."""

from collections.abc import Mapping

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.session import Session

from rota.adapters.aws.clients import failures_of
from rota.core.errors import Misconfigured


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
