"""A stack's API, reached by invoking its function. Whoever may deploy the stack may do that."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from rota.adapters.aws.clients import failures_of
from rota.core.errors import Unavailable
from rota.core.ids import ActionRef


class ApiFunction:
    """A client's transport. Unlike the API's URL, it works the moment that the stack is ready."""

    def __init__(self, client: Any, function: str, *, caller: str, target: str) -> None:
        self.target = target
        self._client = client
        self._function = function
        self._caller = caller

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes,
        *,
        user: str | None,
        repeatable: bool,
    ) -> tuple[int, str]:
        event = {
            "version": "2.0",
            "rawPath": unquote(path),
            "queryStringParameters": dict(query),
            "headers": {} if user is None else {"x-rota-user": user},
            "body": body.decode(),
            "requestContext": {
                "http": {"method": method},
                "authorizer": {"iam": {"userArn": self._caller}},
            },
        }
        payload = json.dumps(event, ensure_ascii=False).encode()
        with failures_of("Lambda"):
            invoked = self._client.invoke(FunctionName=self._function, Payload=payload)
            reply = json.load(invoked["Payload"])
        if invoked.get("FunctionError"):
            raise Unavailable(f"the stack's API failed: {reply.get('errorMessage', reply)}")
        return reply["statusCode"], reply["body"]

    def advance(self, action: ActionRef, seconds: float) -> bool:
        return False

    def would_run_for_real(self, action: ActionRef) -> bool:
        return False

    def close(self) -> None:
        self._client.close()
