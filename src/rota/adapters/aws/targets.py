"""Lambda functions and state machines, each called in the Region that its ARN names."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    HTTPClientError,
    NoCredentialsError,
    ReadTimeoutError,
)
from botocore.exceptions import ConnectionError as NotConnected

from rota.adapters.aws.clients import client, error_code
from rota.core.entities.access import execution_arn, region_of, unqualified
from rota.core.errors import NotFound, Unavailable
from rota.core.payloads import json_or_none
from rota.ports.host import Ending, TargetError

# With these, Lambda says that it has not started the function, and may later.
_NOT_STARTED = (
    "EC2ThrottledException",
    "ENILimitReachedException",
    "ResourceConflictException",
    "ResourceNotReadyException",
    "SnapStartNotReadyException",
    "TooManyRequestsException",
)
_BUSY = ("ExecutionLimitExceeded", "KmsThrottlingException", "ThrottlingException")
_UNDER_WAY = ("RUNNING", "PENDING_REDRIVE")
_EXPRESS = (
    "the state machine is an Express one, whose executions can be neither followed, stopped nor "
    "kept from starting twice, so none was started; use a Standard one, which can call it"
)
_MAY_HAVE_RUN = "the function may have run, so it is not invoked again"


class LambdaFunction:
    def __init__(self, arn: str) -> None:
        self._arn = arn

    def invoke(self, payload: str, seconds: float, context: Mapping[str, str]) -> Ending:
        # A retry by the client would run a slow function again.
        once = Config(
            region_name=region_of(self._arn),
            read_timeout=seconds,
            retries={"mode": "standard", "total_max_attempts": 1},
        )
        custom = b64encode(json.dumps({"custom": dict(context)}).encode()).decode()
        with closing(client("lambda", once)) as functions, _invoking(seconds):
            reply = functions.invoke(FunctionName=self._arn, Payload=payload, ClientContext=custom)
            answer = reply["Payload"].read().decode(errors="replace")
        if reply.get("FunctionError"):
            return Ending(error=f"the function failed: {_exception_in(answer)}")
        return Ending(answer)


@contextmanager
def _invoking(seconds: float) -> Iterator[None]:
    try:
        yield
    except (ConnectTimeoutError, EndpointConnectionError) as error:
        raise Unavailable(f"Lambda cannot be reached: {error}") from error
    except NoCredentialsError as error:
        raise TargetError(f"Lambda cannot be called: {error}") from error
    except ReadTimeoutError as error:
        waited = f"the {seconds:.0f} s that the action's timeout left"
        raise TargetError(f"no answer came in {waited}; {_MAY_HAVE_RUN}") from error
    except BotoCoreError as error:
        raise TargetError(f"{_MAY_HAVE_RUN}: {error}") from error
    except ClientError as error:
        if error_code(error) in _NOT_STARTED or _status(error) == 429:
            raise Unavailable(f"Lambda did not start the function: {error}") from error
        said = "Lambda refused" if _status(error) < 500 else _MAY_HAVE_RUN
        raise TargetError(f"{said}: {error}") from error


def _exception_in(answer: str) -> str:
    thrown = json_or_none(answer)
    if not isinstance(thrown, dict):
        return answer
    return _joined(thrown.get("errorType"), thrown.get("errorMessage")) or answer


class StepFunctions:
    def __init__(self, arn: str) -> None:
        self._arn = arn

    @cached_property
    def _client(self) -> Any:
        return client("stepfunctions", Config(region_name=region_of(self._arn)))

    def start(self, name: str, payload: str) -> str:
        with _asking():
            # Its ARN does not tell its type. The definition is left out, as it may be encrypted.
            found = self._client.describe_state_machine(
                stateMachineArn=unqualified(self._arn), includedData="METADATA_ONLY"
            )
            if found["type"] == "EXPRESS":
                raise TargetError(_EXPRESS)
            try:
                started = self._client.start_execution(
                    stateMachineArn=self._arn, name=name, input=payload
                )
            except self._client.exceptions.ExecutionAlreadyExists:
                # An earlier request started it, and it has ended since.
                return execution_arn(self._arn, name)
        return str(started["executionArn"])

    def ending(self, execution: str) -> Ending | None:
        with _asking():
            try:
                found = self._client.describe_execution(executionArn=execution)
            except self._client.exceptions.ExecutionDoesNotExist:
                raise NotFound("execution", execution) from None
        if (status := found["status"]) in _UNDER_WAY:
            return None
        if status == "SUCCEEDED":
            return Ending(found.get("output") or "")
        ended = f"the execution ended as {status}"
        return Ending(error=_joined(ended, found.get("error"), found.get("cause")))

    def stop(self, execution: str, cause: str) -> None:
        with _asking(), suppress(self._client.exceptions.ExecutionDoesNotExist):
            self._client.stop_execution(executionArn=execution, cause=cause)


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except (NotConnected, HTTPClientError) as error:
        raise Unavailable(f"Step Functions cannot be reached: {error}") from error
    except BotoCoreError as error:
        raise TargetError(f"Step Functions cannot be called: {error}") from error
    except ClientError as error:
        if error_code(error) in _BUSY or _status(error) == 429 or _status(error) >= 500:
            raise Unavailable(f"Step Functions failed: {error}") from error
        raise TargetError(f"Step Functions refused: {error}") from error


def _status(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)


def _joined(*parts: object) -> str:
    return ": ".join(str(part) for part in parts if part)
