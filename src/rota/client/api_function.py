"""A stack's API, reached by invoking its function. Whoever may deploy the stack may do that."""

import json
from typing import Any
from urllib.parse import unquote

from rota.adapters.aws.clients import failures_of
from rota.client.transport import Outgoing, Transport
from rota.core.errors import Unavailable


class ApiFunction(Transport):
    """Unlike the API's URL, it works the moment that the stack is ready."""

    def __init__(self, client: Any, function: str, *, caller: str, target: str) -> None:
        self.target = target
        self._client = client
        self._function = function
        self._caller = caller

    def send(self, request: Outgoing) -> tuple[int, str]:
        event = {
            "version": "2.0",
            "rawPath": unquote(request.path),
            "queryStringParameters": dict(request.query),
            "headers": dict(request.headers),
            "body": request.body.decode(),
            "requestContext": {
                "http": {"method": request.method},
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

    def close(self) -> None:
        self._client.close()
